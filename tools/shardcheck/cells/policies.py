"""How a gradient is clipped."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if math.isnan(value):
        raise ValueError(f"{name} must not be NaN.")
    return float(value)


def positive(name: str, value: object) -> float:
    checked = number(name, value)
    if not 0 < checked < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return checked


@dataclass(frozen=True)
class NoClip:
    """Leaves the gradient as it is."""


@dataclass(frozen=True, init=False)
class ClipByValue:
    """Keeps each element between `min` and `max`. `min` defaults to `-max`."""

    max: float
    min: float

    def __init__(self, max: float, min: float | None = None) -> None:
        high = number("max", max)
        low = -high if min is None else number("min", min)
        if low > high:
            raise ValueError(f"min must not be above max, but min is {low} and max is {high}.")
        object.__setattr__(self, "max", high)
        object.__setattr__(self, "min", low)


@dataclass(frozen=True)
class _ByNorm:
    max_norm: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_norm", positive("max_norm", self.max_norm))


class ClipByNorm(_ByNorm):
    """Scales each gradient down, so that the whole tensor's norm is at most `max_norm`."""


class ClipByGlobalNorm(_ByNorm):
    """Scales down together all the gradients that have an equal policy, to a joint `max_norm`."""


Policy = NoClip | ClipByValue | ClipByNorm | ClipByGlobalNorm
