"""Compares one step of every rank with the same step on one device."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Literal

import numpy as np

from shardcheck.compare.start.starts import Start
from shardcheck.compare.tolerance import Expected, is_float, wide
from shardcheck.model.layout import Array, Piece, assemble, covers
from shardcheck.model.program import Program
from shardcheck.model.records import Step
from shardcheck.model.text import shape_text

Kind = Literal["output", "gradient", "state"]
Key = tuple[Kind, str]
Held = dict[int, tuple[Piece, Array]]


@dataclass(frozen=True)
class Match:
    """One result of one device, and what the ranks have for it.

    `problem` is set where they could not even be lined up. `guessed` means that nothing says which
    block of an output a rank should hold. With `shares`, the ranks may hold terms of the result.
    `terms` may then list the sets of ranks whose values make it up: of replicas, only one.
    """

    key: Key
    expected: Expected
    held: Held
    problem: str = ""
    guessed: bool = False
    shares: Sequence[str] = ()
    terms: Sequence[Collection[int]] = ()

    @property
    def sums(self) -> list[Held]:
        return [{rank: self.held[rank] for rank in ranks} for ranks in self.terms] or [self.held]

    @cached_property
    def wrong_ranks(self) -> tuple[int, ...]:
        if self.problem:
            return tuple(self.held) or (0,)
        ranks = differing(self.held, self.expected)
        if not (ranks and self.shares):
            return ranks
        return () if self._combination else ranks

    @cached_property
    def _combination(self) -> tuple[Held, str] | None:
        options = product(self.sums, self.shares)
        return next((o for o in options if combines(o[0], self.expected, o[1:], once=False)), None)

    def combined(self, values: Mapping[int, Array]) -> Array:
        """Other values of the ranks, put together in the way in which their shares fit."""
        whole = self.expected.values
        held, way = self._combination or (self.held, "mean")
        terms = _by_piece({rank: (piece, values[rank]) for rank, (piece, _) in held.items()})
        totals = ((piece, getattr(np, way)(parts, axis=0)) for piece, parts in terms.items())
        return assemble(totals, whole).astype(whole.dtype)


def label(key: Key, programs: Sequence[Program]) -> str:
    kind, name = key
    if kind == "output":
        return f"output {name}"
    roles = {p.variables[name].role for p in programs if name in p.variables}
    if kind == "state" and "weight" not in roles:
        return f"`{name}`"
    return f"the {'gradient' if kind == 'gradient' else 'update'} of `{name}`"


def quantities(step: Step) -> Iterator[tuple[Key, Array]]:
    yield from ((("output", str(n)), value) for n, value in enumerate(step.outputs))
    yield from ((("gradient", name), value) for name, value in step.gradients.items())
    yield from ((("state", name), value) for name, value in step.state.items())


def differing(held: Held, expected: Expected) -> tuple[int, ...]:
    verdicts: dict[tuple[Piece, int], bool] = {}  # replicas often share one array
    for piece, values in held.values():
        if (piece, id(values)) not in verdicts:
            verdicts[piece, id(values)] = expected.part(piece).differs(values)
    return tuple(rank for rank, (piece, values) in held.items() if verdicts[piece, id(values)])


def combines(held: Held, expected: Expected, ways: Sequence[str], *, once: bool = True) -> bool:
    """Whether the ranks that hold each piece have terms of it, to be combined in one of the ways.

    With `once`, equal terms may also count once. That is a guess, and good only for a diagnosis.
    """

    def fits(way: str, piece: Piece, parts: list[Array]) -> bool:
        distinct = list({part.tobytes(): part for part in parts}.values())
        combine = np.linalg.norm if way == "norm" else getattr(np, way)
        with np.errstate(all="ignore"):
            totals = [np.asarray(combine(some, axis=0)) for some in (parts, distinct)[: 1 + once]]
        return not all(expected.part(piece).differs(total) for total in totals)

    terms = _by_piece(held)
    return any(all(fits(way, *item) for item in terms.items()) for way in ways)


def _by_piece(held: Held) -> dict[Piece, list[Array]]:
    terms: dict[Piece, list[Array]] = {}
    for piece, values in held.values():
        terms.setdefault(piece, []).append(wide(values))
    return terms


def drifting(held: Held, expected: Expected) -> tuple[int, int] | None:
    """Two ranks that hold the same piece, with different values."""
    for (one, (piece, mine)), (other, (same, theirs)) in combinations(held.items(), 2):
        if piece == same and mine is not theirs:
            near = replace(expected.part(piece), values=mine)
            if replace(near, noise=near.allowed if near.relative else None).differs(theirs):
                return one, other
    return None


def of_parameter(key: Key, expected: Expected, start: Start, actual: Mapping[int, Step]) -> Match:
    kind, name = key
    held: Held = {}
    for rank, piece in start.pieces.get(name, {}).items():
        step = actual.get(rank)
        if step and name in (values := step.state if kind == "state" else step.gradients):
            held[rank] = piece, values[name]
    return Match(key, expected, held, misfit(held, expected.values))


def has_gaps(match: Match) -> bool:
    return not covers(piece for piece, _ in match.held.values())


def misfit(held: Held, whole: Array) -> str:
    for rank, (piece, values) in held.items():
        if values.shape != piece.local_shape:
            shapes = shape_text(values.shape), shape_text(piece.local_shape)
            return f"is {shapes[0]} on rank {rank}, where its slice is {shapes[1]}"
        if values.dtype != whole.dtype and not (is_float(values) and is_float(whole)):
            return f"is {values.dtype.name} on rank {rank}, and {whole.dtype.name} on one device"
    return ""
