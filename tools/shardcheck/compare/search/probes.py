"""Other float values for a case's weights and inputs. They are the same in every run."""

from __future__ import annotations

import zlib
from collections.abc import Collection
from typing import Literal

import numpy as np

from shardcheck.analysis.graph import Flow
from shardcheck.compare import state
from shardcheck.compare.search.integers import input_ids
from shardcheck.compare.tolerance import is_float, wide
from shardcheck.model.layout import Array
from shardcheck.model.program import Node, Program, tensors_in
from shardcheck.model.records import Values
from shardcheck.model.traits import SUMMING

# From the boldest to the most careful. A net's domain shows only in whether it stays finite.
Style = Literal["free", "free matrices", "gentle", "slight"]
STYLES: dict[Style, str] = {
    "free": "random weights and inputs",
    "free matrices": "random matrices, and other values shrunk by random factors",
    "gentle": "the given values shrunk by random factors",
    "slight": "the given values slightly disturbed",
}


class Probes:
    """Redraws the float weights and inputs among the `tied` tensors, and constant buffers."""

    def __init__(self, single: Program, given: Values, tied: Collection[str]) -> None:
        self._given, flow, written = given, Flow(single), state.written(single)
        floats = [n for n in given if n in tied and given[n].size and _is_real(given[n])]
        fed = dict(zip(single.inputs or (), input_ids(single), strict=False))
        self.weights = [n for n in floats if n not in fed and single.variables[n].role == "weight"]
        self.inputs = [n for n in floats if n in fed and not _is_index(flow, fed[n], given[n])]
        self._buffers = [
            name
            for name in floats
            if name not in fed and name not in written and single.variables[name].role == "buffer"
            if _is_constant(given[name]) and (given[name].size > 1 or given[name].item() in (0, 1))
            if not _is_index(flow, single.variables[name].id, given[name])
        ]
        self.masks = {name for name in self.inputs if _is_mask(given[name])}
        self.integers = [
            name
            for name in fed
            if name in tied and given[name].size and name not in self.inputs
            if given[name].dtype.kind != "c"
        ]
        self._rates = [
            name
            for name in floats
            if name not in fed and name not in written and name not in self.weights
            if given[name].ndim < 2 and 0 <= given[name].min() < 1e-3
        ]

    def generic(self, style: Style, round_: int = 0) -> Values:
        drawn = {}
        for name in (*self.weights, *self.inputs, *self._buffers):
            given = self._given[name]
            rng = np.random.default_rng([zlib.crc32(name.encode()), round_])
            if name in self.masks:
                values = rng.permuted(given) if style == "free" else given
            else:
                values = _draw(wide(given), name in self.inputs, style, rng)
            drawn[name] = np.asarray(values).astype(given.dtype, copy=False)
        return drawn

    @property
    def free(self) -> list[str]:
        """The tensors whose elements may be any numbers."""
        return [n for n in (*self.weights, *self.inputs, *self._buffers) if n not in self.masks]

    @property
    def data(self) -> list[str]:
        """The float inputs that are no masks."""
        return [name for name in self.inputs if name not in self.masks]

    def scaled(self, style: Style, inputs: float, weights: float) -> Values:
        values = self.generic(style, 1)
        return values | self.times(values, inputs, weights)

    def times(self, values: Values, inputs: float, weights: float) -> Values:
        factors = dict.fromkeys(self.weights, weights) | dict.fromkeys(self.inputs, inputs)
        return {n: _times(values[n], by) for n, by in factors.items() if n not in self.masks}

    def similar(self, values: Values) -> Values:
        """Rows that are nearly alike add up, where random ones cancel."""
        rows = {}
        for name in (*self.inputs, *self.integers):
            if name in values and name not in self.masks and values[name].ndim:
                own = wide(values[name])
                alike = 0.95 * own[:1] + 0.05 * own if name in self.inputs else own[:1]
                rows[name] = np.broadcast_to(alike, own.shape).astype(values[name].dtype)
        return values | rows

    def sensitive(self, style: Style) -> Values:
        """Values on which a tiny update shows: some elements of each weight are zero."""
        values = self.generic(style, 2)
        for name in self.weights:
            if values[name].size > 1:
                kept = np.random.default_rng(0).permutation(values[name].size) % 3 > 0
                values[name] = _times(values[name], kept.reshape(values[name].shape))
            else:
                values[name] = _times(values[name], 1e-6)
        return values

    def raised_rates(self) -> Values:
        """A learning rate that the host sets from step to step may be zero at first."""
        return {name: np.full_like(self._given[name], 0.01) for name in self._rates}

    @property
    def _tensors(self) -> list[str]:
        """A weight of one element may be a loss scale, which an overflow must be seen to change."""
        return [name for name in self.weights if self._given[name].size > 1] or self.weights

    def infinite(self, style: Style) -> Values:
        endless = {name: np.full_like(self._given[name], np.inf) for name in self._tensors}
        return self.generic(style, 3) | endless

    def lopsided(self, style: Style, first: float, rest: float) -> Values:
        """The first element of each input, which few ranks are fed, has a factor of its own."""
        values = self.generic(style, 3)
        chosen = self.data or self._tensors
        for name in chosen if np.isfinite(first) or self.inputs else chosen[:1]:
            factors = np.full(values[name].shape, float(rest))
            factors.flat[0] = first
            values[name] = _times(values[name], factors)
        return values


def _draw(given: Array, is_input: bool, style: Style, rng: np.random.Generator) -> Array:
    shape, finite = given.shape, np.isfinite(given)
    matrix = given.ndim > 1 and not is_input
    drawn: Array
    if style == "free" or (style == "free matrices" and matrix):
        known = given if finite.all() else given[finite]
        low, high = known.min(initial=np.inf), known.max(initial=0)
        if 0 < low < high:  # positive on purpose, it seems
            drawn = rng.uniform(low, high, shape)
        elif low == high != 0 and not (matrix or is_input):  # a gain, a variance or a temperature
            drawn = given * rng.uniform(0.5, 1.5, shape)
        else:
            drawn = rng.standard_normal(shape, np.float32)
            drawn *= given.size**-0.25 if matrix else 1
    elif given.any():
        drawn = rng.random(shape, np.float32)
        drawn *= -0.001 if style == "slight" else -0.6
        drawn += 1
        drawn = drawn * given
    else:
        drawn = rng.uniform(0.2, 1, shape) * (1e-3 if style == "slight" else 0.25)
    return drawn if finite.all() else np.where(finite, drawn, given)


def _times(values: Array, factor: float | Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(wide(values) * factor).astype(values.dtype, copy=False)


def _is_real(values: Array) -> bool:
    return is_float(values) and values.dtype.kind != "c"


def _is_constant(values: Array) -> bool:
    return bool((values == values.flat[0]).all())


def _is_mask(values: Array) -> bool:
    """Zeros and one other value. A probe moves them about, and leaves them what they are."""
    others = values[values != 0]
    return 0 < others.size < values.size and _is_constant(others)


def _is_index(flow: Flow, value: int, given: Array) -> bool:
    """Whole numbers that are cast to integers, and so must stay what they are."""
    if not np.array_equal(wide(given), np.round(wide(given))):
        return False

    def passes_on(node: Node) -> bool:
        floats = all("float" in tensor.dtype for tensor in tensors_in(node.type))
        return floats and not SUMMING.search(node.op)

    casts = (node for node in flow.users([value], passes_on) if node.op == "Cast")
    return any(t.dtype in ("int32", "int64") for node in casts for t in tensors_in(node.type))
