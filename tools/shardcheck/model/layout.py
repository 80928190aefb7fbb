"""Which part of a tensor a rank holds."""

from __future__ import annotations

import math
import mmap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
_RUN = 1 << 17


@dataclass(frozen=True)
class Slice:
    """One block of an evenly cut tensor.

    The tensor, seen with the shape `view`, is cut into `cuts[d]` pieces along each dimension d,
    and this is piece `index`. The view differs from `shape` only where a `Layout` spreads one
    dimension over several mesh axes. A sharded optimizer then keeps part `part` of `parts` of
    the block, along its first dimension.
    """

    shape: Shape
    local_shape: Shape
    view: Shape
    cuts: Shape
    index: Shape
    part: int = 0
    parts: int = 1

    @classmethod
    def block(cls, shape: Shape, cuts: Shape, index: Shape) -> Slice:
        local = tuple(size // cut for size, cut in zip(shape, cuts, strict=True))
        return cls(shape, local, shape, cuts, index)

    @classmethod
    def whole(cls, shape: Shape) -> Slice:
        return cls.block(shape, (1,) * len(shape), (0,) * len(shape))

    @classmethod
    def on_mesh(cls, shape: Shape, mesh: Shape, tensor_map: Sequence[int], rank: int) -> Slice:
        """The block of `rank`. A tensor map counts mesh axes from the right; -1 is not split."""
        place = np.unravel_index(rank % math.prod(mesh), mesh)
        cuts = tuple(1 if axis < 0 else mesh[-1 - axis] for axis in tensor_map)
        index = tuple(0 if axis < 0 else int(place[-1 - axis]) for axis in tensor_map)
        return cls.block(shape, cuts, index)

    @property
    def pieces(self) -> int:
        """How many different slices make the whole."""
        return math.prod(self.cuts) * self.parts

    @property
    def number(self) -> int:
        """Which of the pieces this is; replicas have the same number."""
        block = int(np.ravel_multi_index(self.index, self.cuts)) if self.cuts else 0
        return block * self.parts + self.part

    def take(self, whole: Array) -> Array:
        if self.pieces == 1:
            return whole.reshape(self.local_shape)
        bounds = tuple(
            slice(size // cut * at, size // cut * (at + 1))
            for size, cut, at in zip(self.view, self.cuts, self.index, strict=True)
        )
        block = whole.reshape(self.view)[bounds]
        return block.reshape(self.parts, *self.local_shape)[self.part]


@dataclass(frozen=True)
class Selection:
    """What a rank took from a tensor by hand: some indices of each dimension, in its own order."""

    shape: Shape
    local_shape: Shape
    indices: tuple[Shape, ...]

    def take(self, whole: Array) -> Array:
        return whole[np.ix_(*self.indices)].reshape(self.local_shape)


# Ranks whose pieces are equal are replicas of each other.
Piece = Slice | Selection


@dataclass(frozen=True)
class Layout:
    """How a value lies on the ranks of a stage, which are arranged in a `mesh`.

    Dimension d is split along the mesh axes `split[d]`, the first being the coarsest. Along the
    `partial` axes, ranks hold terms that a reduction has yet to combine. Along all others, they
    hold replicas.
    """

    mesh: Shape
    split: tuple[Shape, ...]
    partial: Shape = ()

    @property
    def replicated(self) -> Shape:
        used = {*self.partial, *(axis for axes in self.split for axis in axes)}
        return tuple(axis for axis, size in enumerate(self.mesh) if size > 1 and axis not in used)

    @property
    def cuts(self) -> Shape:
        return tuple(math.prod(self.mesh[axis] for axis in axes) for axes in self.split)

    def slice(self, local_shape: Shape, rank: int) -> Slice:
        shape = tuple(size * cut for size, cut in zip(local_shape, self.cuts, strict=True))
        return Slice.block(shape, self.cuts, tuple(self._place(axes, rank) for axes in self.split))

    def term(self, rank: int) -> int:
        """Which of a partial value's terms a rank holds."""
        return self._place(self.partial, rank)

    def _place(self, axes: Shape, rank: int) -> int:
        number = 0
        for axis in axes:
            at = rank // math.prod(self.mesh[axis + 1 :]) % self.mesh[axis]
            number = number * self.mesh[axis] + at
        return number


def blocks(shape: Shape, local_shape: Shape) -> Iterator[Slice]:
    """Every block of `local_shape` in an even cut of `shape`; none if there is no such cut."""
    if shape == local_shape:
        yield Slice.whole(shape)
    elif len(shape) == len(local_shape) and all(
        0 < local <= size and size % local == 0
        for size, local in zip(shape, local_shape, strict=True)
    ):
        cuts = tuple(size // local for size, local in zip(shape, local_shape, strict=True))
        for index in product(*map(range, cuts)):
            yield Slice.block(shape, cuts, index)


def covers(pieces: Iterable[Piece]) -> bool:
    """Whether each element of the whole is in one of the pieces."""
    distinct = set(pieces)
    slices = [piece for piece in distinct if isinstance(piece, Slice)]
    if len(slices) == len(distinct):
        kinds = Counter((piece.view, piece.cuts, piece.parts, piece.pieces) for piece in slices)
        return any(count == kind[-1] for kind, count in kinds.items())
    held = [(piece, np.ones(piece.local_shape, bool)) for piece in distinct]
    return bool(assemble(held, np.zeros(held[0][0].shape, bool)).all())


def assemble(pieces: Iterable[tuple[Piece, Array]], over: Array | None = None) -> Array:
    """The whole tensor from its pieces. Of replicas, the last one counts.

    What no piece has comes from `over`. Without that, the pieces must cover the whole.
    """
    held = dict(pieces)
    first, sample = next(iter(held.items()))
    if first == Slice.whole(first.shape):
        return sample
    if over is None and not covers(held):
        raise ValueError("The slices leave some elements uncovered.")
    whole = np.zeros(first.shape, sample.dtype) if over is None else over.copy()
    for piece, values in held.items():
        if np.may_share_memory(part := piece.take(whole), whole):
            part[...] = values
        else:
            whole.flat[piece.take(np.arange(whole.size).reshape(whole.shape))] = values
    return whole


def rows(shape: Shape) -> Iterator[Any]:
    """Indices that cut a large array into runs of rows, so that work on it needs little memory."""
    size = math.prod(shape)
    if size <= _RUN:
        yield ...
        return
    axis = next(axis for axis, length in enumerate(shape) if length > 1)
    step = max(1, _RUN * shape[axis] // size)
    for first in range(0, shape[axis], step):
        yield (*[slice(None)] * axis, slice(first, first + step))


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def fresh_zeros(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Fresh pages take no memory until they are written. The allocator's may have been used."""
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE)
    return np.frombuffer(pages, dtype).reshape(shape)


def identical(one: Array, other: Array) -> bool:
    """Bit for bit."""
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if one.itemsize not in (1, 2, 4, 8):
        return digest(one) == digest(other)
    bits = f"u{one.itemsize}"
    return all(
        np.array_equal(one[run].view(bits), other[run].view(bits)) for run in rows(one.shape)
    )


def digest(array: Array) -> bytes:
    """128 bits that stand for its bytes."""
    return xxhash.xxh3_128_digest(bytes_of(array))
