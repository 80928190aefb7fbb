"""A train step that clips."""

from __future__ import annotations

import math
from typing import Any

import mindspore
from mindspore import nn, ops

from shardcheck.cells.policies import (
    ClipByGlobalNorm,
    ClipByNorm,
    ClipByValue,
    NoClip,
    Policy,
    positive,
)

_POLICIES = "ClipByValue, ClipByNorm, ClipByGlobalNorm, NoClip or None"


class ClippedTrainStep(nn.TrainOneStepCell):
    """Computes the loss and its gradients, clips them, updates the weights, and returns the loss.

    Args:
        net: a Cell that returns the loss.
        optimizer: updates the weights.
        clip: the policy of each weight that has no `clip_attr` of its own. None does not clip.
        sens: the backward pass starts from this, and the gradients are divided by it before they
            are clipped.
    """

    def __init__(
        self, net: Any, optimizer: Any, clip: Policy | None = None, sens: float = 1.0
    ) -> None:
        if clip is not None and not isinstance(clip, Policy):
            raise TypeError(f"clip must be {_POLICIES}, not {clip!r}.")
        _devices()
        super().__init__(net, optimizer, sens=positive("sens", sens))
        policies = [_policy_of(weight, clip or NoClip()) for weight in self.weights]
        groups: dict[tuple[float, int], list[int]] = {}
        for position, policy in enumerate(policies):
            if isinstance(policy, (ClipByNorm, ClipByGlobalNorm)):
                alone = position if isinstance(policy, ClipByNorm) else -1
                groups.setdefault((policy.max_norm, alone), []).append(position)
        self.norm_groups = tuple((norm, tuple(group)) for (norm, _), group in groups.items())
        self.bounds = tuple(
            (p.min, p.max) if isinstance(p, ClipByValue) else None for p in policies
        )

    def construct(self, *inputs: Any) -> Any:
        loss = self.network(*inputs)
        seed = ops.fill(loss.dtype, loss.shape, self.sens)
        scaled = self.grad_reducer(self.grad(self.network, self.weights)(*inputs, seed))
        gradients = []
        for position in range(len(scaled)):
            gradient, bounds = scaled[position], self.bounds[position]
            if self.sens != 1:
                gradient = gradient / self.sens
            if bounds is not None:
                gradient = ops.clip_by_value(gradient, bounds[0], bounds[1])
            gradients.append(gradient)
        for max_norm, group in self.norm_groups:
            factor = shrinkage(tuple([gradients[n] for n in group]), max_norm)
            for position in group:
                gradient = gradients[position]
                gradients[position] = gradient * ops.cast(factor, gradient.dtype)
        return ops.depend(loss, self.optimizer(tuple(gradients)))


def shrinkage(gradients: tuple[Any, ...], max_norm: float) -> Any:
    """The factor that brings the joint norm of whole gradients down to `max_norm`.

    Each rank sees only its slice. But slices are equally large and equally often repeated, so the
    mean square of the whole is the mean over all ranks of their slices' mean squares, whatever the
    layout. The shape is the whole tensor's: it becomes a constant before the graph is sharded.
    """
    squares = 0
    for gradient in gradients:
        mean = ops.ReduceMean()(ops.square(ops.cast(gradient, mindspore.float32)))
        squares = squares + mean * _share(gradient.shape)
    all_reduce = _all_reduce()
    if all_reduce is not None:
        squares = all_reduce(squares)
    return max_norm / ops.maximum(ops.sqrt(squares), max_norm)


def _devices() -> int:
    context = mindspore.get_auto_parallel_context
    if context("pipeline_stages") > 1:
        raise ValueError("ClippedTrainStep cannot accumulate the micro-batches of a pipeline.")
    sharded = context("parallel_mode") in ("semi_auto_parallel", "auto_parallel")
    return context("device_num") if sharded else 1


# These run at compile time, when the AutoParallel wrapper has set its context too.
@ops.constexpr(reuse_result=False)
def _share(shape: tuple[int, ...]) -> float:
    return math.prod(shape) / _devices()


@ops.constexpr(reuse_result=False)
def _all_reduce() -> Any:
    return ops.AllReduce() if _devices() > 1 else None


def _policy_of(weight: Any, default: Policy) -> Policy:
    own = getattr(weight, "clip_attr", None)
    if own is not None and not isinstance(own, Policy):
        raise TypeError(f"The clip_attr of `{weight.name}` must be {_POLICIES}, not {own!r}.")
    return own or default
