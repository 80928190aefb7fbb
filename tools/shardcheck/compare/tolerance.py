"""How far a sharded result may lie from the single-device one. docs/numbers.md has the method."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import ml_dtypes
import numpy as np

from shardcheck.model.layout import Array, Piece, rows
from shardcheck.model.program import Program, tensors_in

# Relative tolerance by dtype. Integers and booleans must be equal.
RELATIVE = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
}
# Elements that are this many times larger than all below them are a mask, or as good as one.
_GAP = 30
# Below this, float32 has lost digits to underflow.
_UNDERFLOW = 1e-32
_SAMPLE, _MANY = 1 << 16, 1 << 10


def is_float(array: Array) -> bool:
    return array.dtype.name in RELATIVE


def coarsest(programs: Iterable[Program]) -> float:
    """A float32 gradient that came through float16 is no more exact than float16."""
    types = (node.type for program in programs for node in program.nodes())
    dtypes = {tensor.dtype for type_ in types for tensor in tensors_in(type_)}
    return max((RELATIVE.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def wide(array: Array) -> Array:
    """Floats in a type in which differences are exact enough."""
    return array.astype(np.float32) if array.itemsize == 2 and is_float(array) else array


def magnitude(array: Array) -> Array:
    """Absolute values, with zero for NaN and infinity."""
    size = np.abs(wide(array) if is_float(array) else array.astype(np.float64))
    return np.where(np.isfinite(size), size, 0)


def gap(one: Array, other: Array) -> Array:
    with np.errstate(all="ignore"):
        return magnitude(np.asarray(wide(one) * 1.0 - wide(other) * 1.0))


def typical(sizes: Array) -> float:
    """The median of what is not zero. One huge element must not excuse errors in the others."""
    positive = sizes[sizes > 0]
    if not positive.size:
        return 0.0
    positive.partition(middle := positive.size // 2)  # np.median takes three passes of this
    upper = float(positive[middle])
    return upper if positive.size % 2 else upper / 2 + float(positive[:middle].max()) / 2


def _bands(sizes: Array) -> tuple[tuple[float, float], ...]:
    """From the top down: below which size an element counts which other size as typical."""
    positive = sizes[sizes > 0]
    bands = [(np.inf, typical(positive))]
    # Sorting is slow. A gap spans whole powers of two, so only those that hold nothing are tried.
    powers = np.frexp(positive)[1]
    lowest = powers.min(initial=0)
    held = np.flatnonzero(np.bincount(powers - lowest)) + lowest
    for power in held[:-1][np.diff(held) >= int(np.log2(_GAP))][::-1]:
        below, least = positive[powers <= power], float(positive[powers > power].min())
        if least > _GAP * float(below.max()):
            bands.append((least / 2, min(typical(below), bands[-1][1])))
    return tuple(bands)


@dataclass(frozen=True)
class Expected:
    """One device's tensor, and the distance allowed at each of its elements.

    State is judged by its change since `before`, or a wrong small update would hide. `noise` is
    what is allowed on top, once rounding has been measured.
    """

    values: Array
    before: Array | None
    relative: float
    bands: tuple[tuple[float, float], ...] = ()
    noise: Array | None = None

    @classmethod
    def of(cls, whole: Array, before: Array | None = None, floor: float = 0.0) -> Expected:
        """`floor` is the tolerance of the least exact type that the net computes in."""
        if not is_float(whole):
            return cls(whole, None, 0.0)
        before = before if before is not None and before.shape == whole.shape else None
        expected = cls(whole, before, max(RELATIVE[whole.dtype.name], floor))
        stride = whole.size // _SAMPLE | 1
        sample = expected._mapped(
            lambda x: (x.ravel() if x.flags.c_contiguous else x.flat)[::stride]
        )
        return replace(expected, bands=_bands(sample.signal))

    def part(self, piece: Piece) -> Expected:
        return self._mapped(piece.take)

    def _mapped(self, function: Any) -> Expected:
        before, noise = (None if x is None else function(x) for x in (self.before, self.noise))
        return replace(self, values=function(self.values), before=before, noise=noise)

    @property
    def signal(self) -> Array:
        return magnitude(self.values) if self.before is None else gap(self.values, self.before)

    @property
    def _storing(self) -> float:
        """Storing the sum of a weight and its update rounds it."""
        return 2 * float(ml_dtypes.finfo(self.values.dtype).eps)

    @property
    def allowed(self) -> Array:
        signal = self.signal
        usual = np.zeros_like(signal)
        for below, size in self.bands:
            usual[signal < below] = size
        allowed = self.relative * (signal + usual) + _UNDERFLOW
        if self.before is not None:
            allowed += self._storing * magnitude(self.values)
        return np.asarray(allowed if self.noise is None else allowed + self.noise)

    def outside(self, actual: Array) -> Array:
        """Which elements differ. NaN matches only NaN, and an infinity only itself."""
        if not self._goes_in_runs(actual):
            return self._outside(actual)
        differs = np.zeros(actual.shape, bool)
        for run, places in self._in_runs(actual):
            differs[run].flat[places] = True
        return differs

    def differs(self, actual: Array) -> bool:
        """Whether any element is `outside`."""
        if not self._goes_in_runs(actual):
            return bool(self._outside(actual).any())
        return any(places.size for _, places in self._in_runs(actual))

    def _goes_in_runs(self, actual: Array) -> bool:
        return self.values.shape == actual.shape and actual.size >= _MANY and bool(self.bands)

    def _in_runs(self, actual: Array) -> Iterator[tuple[Any, Array]]:
        for run in rows(actual.shape):
            part, theirs = self._mapped(itemgetter(run)), actual[run]
            if (left := part._doubtful(theirs)).size:
                few = part._mapped(partial(np.take, indices=left))
                yield run, left[few._outside(theirs.take(left))]

    def _doubtful(self, actual: Array) -> Array:
        """The flat places that the least distance allowed anywhere does not cover."""
        with np.errstate(all="ignore"):
            distance = np.abs(wide(actual) - wide(self.values))
            if self.before is not None:
                distance -= self._storing * np.abs(wide(self.values))
        return np.flatnonzero(~(distance <= self.relative * self.bands[-1][1]))

    def is_zero(self) -> bool:
        runs = (self._mapped(itemgetter(run)) for run in rows(self.values.shape))
        return not any(run.signal.any() for run in runs)

    def _outside(self, actual: Array) -> Array:
        mine, theirs = wide(self.values), wide(actual)
        differs = np.asarray(mine != theirs)
        if not differs.any():
            return differs
        if not self.relative:
            return differs if self.noise is None else differs & (self.noise == 0)
        with np.errstate(all="ignore"):
            near = (np.abs(theirs - mine) <= self.allowed) | (np.isnan(mine) & np.isnan(theirs))
        return np.asarray(differs & ~near)
