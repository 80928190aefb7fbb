"""Every way to cut an operator's inputs over some devices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice, product
from typing import Any

from shardcheck.model.layout import Shape
from shardcheck.model.program import Strategy


def cuts_of(shape: Shape, devices: int) -> list[Shape]:
    """The even cuts of one tensor. With fewer pieces than devices, the rest repeat the work."""
    divisors = [n for n in range(1, devices + 1) if devices % n == 0]
    found: list[Shape] = [()]
    for size in shape:
        found = [
            (*cuts, n)
            for cuts in found
            for n in divisors
            if (size < 0 or size % n == 0) and devices % (math.prod(cuts) * n) == 0
        ]
    return found


def all_strategies(
    shapes: Sequence[Shape], devices: int, most: int | None = None
) -> list[Strategy]:
    """Whether one suits an operator is for MindSpore to say."""
    return list(islice(product(*(cuts_of(shape, devices) for shape in shapes)), most))


def is_split(strategy: Strategy | None) -> bool:
    return any(cut > 1 for cuts in strategy or () for cut in cuts)


def by_tensor(strategy: Sequence[Any]) -> Strategy:
    """The cuts of each tensor. A list of tensors nests its cuts, and a scalar or None has ()."""
    found: list[Shape] = []
    for cuts in filter(None, strategy):
        found += by_tensor(cuts) if isinstance(cuts[0], Sequence) else [tuple(cuts)]
    return tuple(found)


def same_strategy(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return by_tensor(one) == by_tensor(other)
