"""Clips the gradient of an activation."""

from __future__ import annotations

import math
from typing import Any

import mindspore
from mindspore import nn, ops

from shardcheck.cells.policies import ClipByValue


class ErrorClipByValue(nn.Cell):
    """The identity, which on the way back keeps its gradient between `min` and `max`.

    Where ranks repeat a tensor, each has only a share of its gradient, and clipping a share is
    wrong. So the tensor is first spread over all devices, where each element's gradient is whole.
    That may add a redistribution, and needs a size that the number of devices divides.
    """

    def __init__(self, max: float, min: float | None = None) -> None:
        super().__init__()
        bounds = ClipByValue(max, min)
        self.low, self.high = bounds.min, bounds.max
        self.hook = ops.InsertGradientOf(self.clip_negated)

    def clip_negated(self, gradient: Any) -> Any:
        share = _gradient_scale()
        return ops.clip_by_value(gradient, -self.high * share, -self.low * share)

    def construct(self, x: Any) -> Any:
        # An exact operator that pins the layout on both sides of the hook. Identity would be
        # optimised away before sharding.
        negate = _spread_negation(x.shape)
        return ops.reshape(negate(self.hook(negate(ops.reshape(x, (-1,))))), x.shape)


@ops.constexpr(reuse_result=False)
def _gradient_scale() -> int:
    """With data_parallel and gradients_mean, each rank differentiates its own rows' mean."""
    context = mindspore.get_auto_parallel_context
    averaged = context("parallel_mode") == "data_parallel" and context("gradients_mean")
    return context("device_num") if averaged else 1


@ops.constexpr(reuse_result=False)
def _spread_negation(shape: tuple[int, ...]) -> Any:
    """Runs at compile time, when the AutoParallel wrapper has set its context too."""
    context = mindspore.get_auto_parallel_context
    mode = context("parallel_mode")
    if mode not in ("semi_auto_parallel", "auto_parallel"):
        return ops.Neg()
    if mode == "auto_parallel" and context("search_mode") != "sharding_propagation":
        raise ValueError(
            f"ErrorClipByValue must fix its own layout, which {context('search_mode')} would "
            "ignore. Use semi_auto_parallel or sharding_propagation."
        )
    devices = context("device_num") // context("pipeline_stages")
    if math.prod(shape) % devices:
        raise ValueError(
            f"ErrorClipByValue cannot spread a tensor of shape {shape} evenly over {devices} "
            "devices, and would clip only a share of its gradient. Pad it, or clip elsewhere."
        )
    return ops.Neg().shard(((devices,),))
