"""Lines up what each rank's own build() made with what one device's made.

A tensor is *tied* if each rank holds a known piece of one device's. Probes change it on both sides,
and it is compared after each step. Any other tensor keeps each side's own values, and is judged by
what it causes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product

import numpy as np

from shardcheck.checks.starts import unlike_replicas
from shardcheck.compare.start import placing
from shardcheck.compare.start.placing import Pieces
from shardcheck.compare.tolerance import is_float, wide
from shardcheck.model import no_reference
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.layout import Array, Piece, assemble, covers, identical
from shardcheck.model.program import Program, Variable
from shardcheck.model.records import Values
from shardcheck.model.text import shape_text
from shardcheck.simulate.randomness import generator_state

_MOST_GUESSES = 12
# Two draws are this many standard errors from unrelated once in a million times.
_SIGMAS = 5


@dataclass(frozen=True)
class Start:
    """The values before a step. `pieces` has the tied tensors."""

    single: Values
    ranks: Mapping[int, Values]
    pieces: Mapping[str, Pieces]

    def with_values(self, wholes: Values) -> Start:
        ranks = {rank: dict(values) for rank, values in self.ranks.items()}
        for name, whole in wholes.items():
            taken = {piece: piece.take(whole) for piece in set(self.pieces[name].values())}
            for rank, piece in self.pieces[name].items():
                ranks[rank][name] = np.asarray(taken[piece])
        return Start(self.single | wholes, ranks, self.pieces)

    def tying(self, name: str, pieces: Pieces) -> Start:
        """One device takes over the ranks' values."""
        held = ((piece, self.ranks[rank][name]) for rank, piece in pieces.items())
        whole = assemble(held, self.single[name]).astype(self.single[name].dtype, copy=False)
        return Start(self.single | {name: whole}, self.ranks, {**self.pieces, name: pieces})


@dataclass
class Setup:
    """`apart` says of each tensor that is not tied how it differs. `unplaced` has, for those that
    were sliced by hand and whose values do not tell how, the ways in which they may have been.
    Those that are `drawn` are random numbers of the ranks' own, and no parts of one device's."""

    start: Start
    apart: dict[str, Finding] = field(default_factory=dict)
    unplaced: dict[str, list[Pieces]] = field(default_factory=dict)
    drawn: set[str] = field(default_factory=set)

    def candidates(self) -> list[Start]:
        """Tensors of one shape, such as a weight and its moments, are taken to be cut alike."""
        ways = {str(options): options for options in self.unplaced.values()}
        found = []
        for choice in islice(product(*ways.values()), _MOST_GUESSES):
            start, chosen = self.start, dict(zip(ways, choice, strict=True))
            for name, options in self.unplaced.items():
                start = start.tying(name, chosen[str(options)])
            kept = (name for name in self.unplaced if name not in self.drawn)
            if all(_holds(start, name) for name in self.unplaced) and all(
                _is_close(start.single[name], self.start.single[name]) for name in kept
            ):
                found.append(start)
        return found


def own_values(programs: Sequence[Program]) -> dict[int, Values]:
    """What each rank holds before its first step, once `parameter_broadcast` has run."""
    values = {}
    for program in programs:
        if program.inputs is None:
            raise Halt(no_reference.unknown_inputs())
        held = program.tensors.items()
        values[program.rank] = {name: v.initial for name, v in held if v.initial is not None}
        sent = (name for name, variable in held if variable.broadcast and name in values[0])
        values[program.rank] |= {name: values[0][name] for name in sent}
    return values


def reconcile(programs: Sequence[Program], single: Program) -> Setup:
    """Raises Halt where the starting values alone show that the ranks are wrong."""
    setup = Setup(Start(own_values([single])[0], own_values(programs), {}))
    _require_same_inputs(programs, single)
    by_hand, seeds = {}, generator_state(single)
    for name, whole in setup.start.single.items():
        if name in seeds:  # draws have stand-ins
            continue
        held = {p.rank: p.tensors[name] for p in programs if _has_own(p, name)}
        if any(variable.slice.shape != whole.shape for variable in held.values()):
            by_hand[name] = held
        elif held:
            _line_up(setup, name, held, single, programs[0].mode)
    _place(setup, by_hand)
    return setup


def _has_own(program: Program, name: str) -> bool:
    return name in (program.inputs or ()) or (
        name in program.variables and name not in program.borrowed
    )


def _require_same_inputs(programs: Sequence[Program], single: Program) -> None:
    def shapes(program: Program) -> list[object]:
        return [fed.slice.shape for fed in (program.inputs or {}).values()]

    for program in programs:
        if shapes(program) != shapes(single):
            message = (
                f"build() gives rank {program.rank} other input shapes than one device. It must "
                "return the whole inputs; set dataset_strategy in the context to split them."
            )
            raise Halt(Finding("bad-case", message))


def _line_up(
    setup: Setup, name: str, held: Mapping[int, Variable], single: Program, mode: str
) -> None:
    """For a tensor whose pieces the compiler, or the mode, has laid out."""
    start, first = setup.start, next(iter(held.values()))
    pieces = {rank: variable.slice for rank, variable in held.items()}
    shown = name if name not in single.variables else f"`{name}`"
    tied = replace(start, pieces={**start.pieces, name: pieces})
    whole = start.single[name]
    if all(identical(start.ranks[rank][name], p.take(whole)) for rank, p in pieces.items()):
        setup.start = tied.with_values({name: whole})  # what shares memory is computed once
    elif _holds(tied, name):
        setup.start = tied
    elif pair := _unlike_replicas(start, name, pieces):
        setup.apart[name] = unlike_replicas(name, pair, is_input=name not in single.variables)
        if first.role == "weight" and mode != "stand_alone":
            raise Halt(setup.apart[name])
    elif first.source == "deterministic" and first.slice.pieces > 1:
        message = (
            f"The initialiser of {shown} runs on each {shape_text(first.type.shape)} slice, and "
            "the slices do not make what it gives for the whole. Call init_data() on it first."
        )
        raise Halt(Finding("value-mismatch", message, parameter=name))
    elif first.source == "random":
        setup.start = start.tying(name, pieces)
    elif moved := placing.by_values(start.single[name], {r: start.ranks[r][name] for r in held}):
        setup.start = replace(start, pieces={**start.pieces, name: moved})
    elif _drawn_anew(start, name, held, single):
        setup.start = start.tying(name, pieces)
    else:
        message = f"build() gives {shown} other values on the ranks than on one device."
        setup.apart[name] = Finding("not-compared", message, parameter=name)


def _holds(start: Start, name: str) -> bool:
    """Whether each rank has exactly its piece of one device's values."""
    whole = start.single[name]
    pieces = start.pieces[name].items()
    return all(same(start.ranks[rank][name], piece.take(whole)) for rank, piece in pieces)


def same(one: Array, other: Array) -> bool:
    pair = wide(one), wide(np.asarray(other))
    return np.array_equal(*pair) or np.array_equal(*pair, equal_nan=is_float(one))


def _is_close(one: Array, other: Array) -> bool:
    """Up to the rounding of a few operations, as when a slice is normalised and not the whole."""
    return same(one, other) or (is_float(one) and np.allclose(wide(one), wide(other), 1e-6, 0))


def _unlike_replicas(start: Start, name: str, pieces: Pieces) -> tuple[int, int] | None:
    first: dict[Piece, int] = {}
    for rank, piece in pieces.items():
        other = first.setdefault(piece, rank)
        if not same(start.ranks[rank][name], start.ranks[other][name]):
            return other, rank
    return None


def _drawn_anew(start: Start, name: str, held: Mapping[int, Variable], single: Program) -> bool:
    """Whether the ranks' values are just another draw, and so as good a start as one device's.

    They are not if only some ranks were given other values, or if they are a multiple of those.
    """
    first = next(iter(held.values()))
    if first.broadcast and first.slice.pieces == 1:  # a few numbers say nothing of their spread
        return _is_unrelated(start.ranks[next(iter(held))][name], start.single[name])
    if not first.slice.shape or (name in single.variables and not is_float(start.single[name])):
        return False
    joined = start.tying(name, {r: v.slice for r, v in held.items()}).single[name]
    if _is_made_from(joined, start.single[name], reorders=name in single.variables):
        return False
    if name not in single.variables:
        return True
    made = {variable.fingerprint for variable in held.values()}
    if 1 < len(made) < first.slice.pieces:
        return False
    whole = wide(start.single[name]).astype(np.float64)
    if _is_table(whole) or not whole.std() / 3 < wide(joined).std() < 3 * whole.std():
        return False
    pairs = [(start.ranks[r][name], v.slice.take(start.single[name])) for r, v in held.items()]
    return all(same(*pair) or _is_unrelated(*pair) for pair in pairs)


def _is_unrelated(own: Array, reference: Array) -> bool:
    """A few elements may well look related, but a draw does not make them all alike."""
    mine, theirs = (wide(np.asarray(x)).ravel().astype(np.float64) for x in (own, reference))
    if not mine.any() or (mine.size > 1 and not mine.std()):
        return False
    by_chance = math.tanh(_SIGMAS / math.sqrt(max(mine.size - 3, 1)))
    related = max(by_chance, 0.4) if mine.size >= 16 else 1 - 1e-9
    return mine.size < 3 or not abs(np.corrcoef(mine, theirs)[0, 1]) > related


def _is_made_from(own: Array, reference: Array, *, reorders: bool) -> bool:
    """Whether floats are one device's, scaled or shifted, and perhaps put in another order."""
    mine, theirs = (wide(x).ravel().astype(np.float64) for x in (own, reference))
    if not is_float(own) or mine.size < 4 or not (np.isfinite(mine) & np.isfinite(theirs)).all():
        return False
    if not (np.ptp(mine) and np.ptp(theirs)):
        return not (np.ptp(mine) or np.ptp(theirs))
    pair = (np.sort(mine), np.sort(theirs)) if reorders else (mine, theirs)
    return bool(abs(np.corrcoef(*pair)[0, 1]) > 1 - 1e-9)


def _is_table(whole: Array) -> bool:
    """Values that only rise, or only fall, were computed and not drawn."""
    steps = np.diff(whole.ravel())
    return whole.size >= 6 and bool((steps >= 0).all() or (steps <= 0).all())


def _is_another_draw(
    start: Start, name: str, held: Mapping[int, Variable], ways: list[Pieces]
) -> bool:
    """Values that were computed from one device's are not, however they were cut and scaled."""
    whole, parts = start.single[name], {rank: start.ranks[rank][name] for rank in held}
    if not ways or not is_float(whole) or (whole == whole.flat[0]).all():
        return False
    if all(variable.source == "random" for variable in held.values()):
        return True
    joined, given = (
        wide(x).astype(np.float64) for x in (start.tying(name, ways[0]).single[name], whole)
    )
    spread = 3 * len(parts) ** 0.5 + 100 / whole.size  # an initialiser may go by the local width
    if not given.std() / spread < joined.std() < spread * given.std():
        return False
    if _is_table(given) or _is_made_from(joined, given, reorders=True):
        return False
    return all(
        same(*pair) or _is_unrelated(*pair)
        for way in ways
        for pair in ((part, way[rank].take(whole)) for rank, part in parts.items())
    )


def _place(setup: Setup, by_hand: Mapping[str, Mapping[int, Variable]]) -> None:
    start, placed = setup.start, {}
    parts = {name: {r: start.ranks[r][name] for r in held} for name, held in by_hand.items()}
    for name in by_hand:
        if pieces := placing.by_values(start.single[name], parts[name]):
            placed[name] = pieces
    for name in [name for name in by_hand if name not in placed]:
        shape, local = start.single[name].shape, next(iter(parts[name].values())).shape
        owners = [p for owner, p in placed.items() if name.endswith(f".{owner}")]
        owners = [p for p in owners if {piece.shape for piece in p.values()} == {shape}]
        even = all(part.shape == local for part in parts[name].values())
        ways = placing.guesses(shape, local, list(parts[name]), placed.values()) if even else []
        setup.unplaced[name] = owners[:1] or [way for way in ways if covers(way.values())]
        if _is_another_draw(start, name, by_hand[name], setup.unplaced[name]):
            setup.drawn.add(name)
    setup.start = replace(start, pieces={**start.pieces, **placed})
