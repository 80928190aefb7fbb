"""Jobs that tests run in a worker, where MindSpore's private API may be used."""

import numpy as np

from shardcheck._mindspore import building, device


def slices_by_mindspore(parcel, rank):
    """Compiles as a real process does, and returns the parameters that MindSpore sliced."""
    built = building.build(parcel, rank)
    with device.install().compiling():
        built.cell.compile(*built.inputs)
    return {p.name: np.array(p.asnumpy()) for p in built.cell.get_parameters()}
