"""MindSpore's own run of a case, in graph mode on one CPU device.

PyNative mode would not do: it gives other gradients for a Cell with its own `bprop`.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn, ops

from shardcheck._mindspore import reach
from shardcheck._mindspore.build.building import Built
from shardcheck._mindspore.build.feeding import Feed
from shardcheck._mindspore.read import reader
from shardcheck._mindspore.tensors import to_numpy, to_tensor
from shardcheck.model import patterns
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.records import Step, Values, flatten
from shardcheck.model.traits import IDENTITY_ALONE


class Reference:
    def __init__(self, built: Built, feed: Feed) -> None:
        self._cell, self._feed = built.cell, feed
        for member in built.tree.members:
            stand_in = _stand_in(member.primitive)
            if stand_in and getattr(member.cell, member.attribute) is member.primitive:
                delattr(member.cell, member.attribute)
                setattr(member.cell, member.attribute, stand_in)
        for _, part in reach.named_objects(self._cell):
            if isinstance(part, nn.Cell) and getattr(part, "enable_allfinite", False):
                part.enable_allfinite = False  # loss scaling then uses IsFinite, which a CPU has
        self._cell.compile(*feed.arguments(feed.values()))
        # A function's Dropout can pass for a Cell's of the same rate, and is not replaced.
        drops = any(member.primitive.name == "Dropout" for member in built.tree.members)
        if drops and "Dropout" in reader.operators_of(self._cell, Path.cwd()):
            raise Halt(Finding("simulated-reference", "Dropout draws its own random numbers"))
        self._parameters = reader.parameters_of(self._cell)

    def step(self, start: Values) -> Step:
        """The state that it gives lasts only until the next step."""
        shared = {name: held for name, held in self._parameters.items() if name in start}
        for name, parameter in shared.items():
            # After set_data, a branch of the graph would go on writing into the old memory.
            ops.assign(parameter, to_tensor(start[name], copy=False))
        inputs = [start[name] for name in self._feed.variables(values=False)]
        mindspore.set_context(mode=mindspore.GRAPH_MODE)
        try:
            outputs = flatten(to_numpy(self._cell(*self._feed.arguments(inputs))))
        finally:  # in between, the simulator runs single operators
            mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
        return Step(
            outputs, {}, {name: to_numpy(held, copy=False) for name, held in shared.items()}
        )


def _stand_in(primitive: Any) -> Any:
    if primitive.name == "Dropout":
        return _FixedDropout(primitive)
    return nn.Identity() if primitive.name in IDENTITY_ALONE else None


class _FixedDropout(nn.Cell):
    """Dropout with the mask that the simulator gives it."""

    def __init__(self, primitive: Any) -> None:
        super().__init__()
        self.keep_prob = float(np.float32(primitive.keep_prob))

    def construct(self, x: Any) -> Any:
        keep = ops.cast(_mask(x.shape, self.keep_prob), x.dtype)
        return x * keep / self.keep_prob, keep


@ops.constexpr
def _mask(shape: Any, keep_prob: float) -> Any:
    return Tensor(patterns.pattern(tuple(shape), {}) < keep_prob, mindspore.float32)
