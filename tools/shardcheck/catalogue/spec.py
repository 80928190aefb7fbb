"""The words in which samples are written.

Inputs are made so that a wrong rule cannot pass by accident. No two dimensions are alike where an
operator allows it, no two inputs share a seed, the extremes of a row lie on different ranks, and
indices repeat. The net around a sample gives each output element a gradient of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardcheck.catalogue.axes import Axes
from shardcheck.model.layout import Array, Shape
from shardcheck.model.program import Strategy
from shardcheck.model.strategies import all_strategies

# Divisible by 8 both ways.
MATRIX = (8, 16)


@dataclass(frozen=True, eq=False)
class Input:
    """A tensor. It gets a gradient if it is `learned`, and is a Parameter unless `constant`."""

    shape: Shape
    dtype: str = "float32"
    low: float = -2.0
    high: float = 2.0
    learned: bool = False
    constant: bool = False
    exactly: Any = None
    ties: bool = False

    def values(self, seed: int) -> Array:
        if self.exactly is not None:
            return np.asarray(self.exactly).astype(self.dtype)
        generator = np.random.default_rng(seed)
        if self.dtype == "bool":
            return generator.uniform(size=self.shape) < self.high
        if "int" in self.dtype:
            return generator.integers(int(self.low), int(self.high), self.shape).astype(self.dtype)
        real, imaginary = generator.uniform(self.low, self.high, (2, *self.shape))
        if self.ties:
            real = np.round(real)
        return np.asarray(real + 1j * imaginary if "complex" in self.dtype else real, self.dtype)


def real(*shape: int, low: float = -2.0, high: float = 2.0, ties: bool = False) -> Input:
    return Input(shape, low=low, high=high, learned=True, ties=ties)


def positive(*shape: int) -> Input:
    return real(*shape, low=0.3, high=2.5)


def half(*shape: int) -> Input:
    return Input(shape, "float16")


def ints(*shape: int, low: int = 0, high: int = 8, dtype: str = "int32") -> Input:
    return Input(shape, dtype, low, high)


def bools(*shape: int, share: float = 0.5) -> Input:
    return Input(shape, "bool", high=share)


def complexes(*shape: int) -> Input:
    return Input(shape, "complex64")


def given(values: Any, dtype: str = "float32", *, learned: bool = False) -> Input:
    return Input(np.shape(values), dtype, exactly=values, learned=learned)


def constant(value: Any, dtype: str = "float32") -> Input:
    """A tensor that is part of the graph."""
    return replace(given(value, dtype), constant=True)


def fixed(tensor: Input) -> Input:
    """The same values, without a gradient."""
    return replace(tensor, learned=False)


@dataclass(frozen=True, eq=False)
class Sample:
    """One call of a primitive.

    Attributes:
        op: the primitive's name.
        arguments: those of the call: Inputs, lists of Inputs, and constants.
        init: those of the constructor. A string such as "mindspore.int32" names a dtype.
        attrs: attributes to add to the primitive.
        label: tells samples of one operator apart.
        gradient: false if the operator has no gradient, or none that a CPU can compute.
        outputs: for an operator with several outputs, which of them to compare.
        complex: the output is complex.
        cut: the shapes that a strategy cuts, where they are not those of the tensors.
        carried: the operator takes no strategy, so it is fed by one that does.
        dynamic: the one tensor is an input of the graph, and its first dimension is not fixed.
        make: returns the primitive, where its name and `init` are not enough.
        nested: the rule wants a tuple of cuts for each list of tensors, and for each None.
        per_rank: arguments of the constructor that count what one rank has, each with the input
            and the dimension whose cut divides it.
        axes: the operator takes Layouts, and these are the ones to try. See `Axes`.
    """

    op: str
    arguments: tuple[Any, ...]
    init: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    gradient: bool = True
    outputs: tuple[int, ...] | None = None
    complex: bool = False
    cut: tuple[Shape, ...] | None = None
    carried: bool = False
    dynamic: bool = False
    make: Callable[[], Any] | None = None
    nested: bool = False
    per_rank: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    axes: str = ""

    @property
    def name(self) -> str:
        return f"{self.op}-{self.label}" if self.label else self.op

    @property
    def tensors(self) -> list[Input]:
        groups = (a if isinstance(a, list) else [a] for a in self.arguments)
        return [item for group in groups for item in group if isinstance(item, Input)]

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.cut or tuple(tensor.shape for tensor in self.tensors)

    def strategies(self, devices: int) -> list[Strategy]:
        found = all_strategies(self.shapes, devices)
        if not self.axes:
            return found
        axes = Axes.parse(self.axes, self.shapes)
        return [
            strategy
            for strategy in found
            if (cuts := axes.cuts(strategy)) is not None and devices % math.prod(cuts.values()) == 0
        ]

    @property
    def differentiated(self) -> bool:
        learned = any(tensor.learned for tensor in self.tensors)
        return self.gradient and learned


def sample(op: str, *arguments: Any, **more: Any) -> Sample:
    return Sample(op, arguments, **more)


def each(ops: str, *arguments: Any, **more: Any) -> list[Sample]:
    """The same sample for each of several operators, whose names are separated by spaces."""
    return [Sample(op, arguments, **more) for op in ops.split()]
