"""Jobs that tests run in a worker, where MindSpore's private API may be used."""

import os

import numpy as np

from shardcheck._mindspore import building, device
from shardcheck.workers.aside import aside


def slices_by_mindspore(parcel, rank):
    """Compiles as a real process does, and returns the parameters that MindSpore sliced."""
    built = building.build(parcel, rank)
    with device.install().compiling():
        built.cell.compile(*built.inputs)
    return {p.name: np.array(p.asnumpy()) for p in built.cell.get_parameters()}


def work_aside(dies):
    """This job's process id, and that of the process that did the work."""
    job = os.getpid()

    def work():
        if dies and os.getpid() != job:
            os.abort()
        return os.getpid()

    return job, aside(work)()
