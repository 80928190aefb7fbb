"""Lines up the ranks' outputs with one device's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from shardcheck.analysis.layouts import output_values, slice_of
from shardcheck.compare.tolerance import Expected, gap
from shardcheck.compare.verdict.matches import Held, Key, Match, misfit
from shardcheck.model.layout import Array, Piece, Slice, blocks
from shardcheck.model.program import Program, Type
from shardcheck.model.records import Step, leaves
from shardcheck.model.text import shape_text


def last_of(programs: Sequence[Program]) -> Program:
    return next(program for program in reversed(programs) if program.has_output)


def places_of_outputs(single: Program, program: Program) -> list[int | None]:
    """Where the last stage of a pipeline has each output; empty if that is where one device has it.

    A stage returns the gradients of its own weights only, so such a tuple gets no places.
    """

    def places(whole: Type, own: Type, first: int) -> Iterator[int | None]:
        if not isinstance(whole, tuple) or not isinstance(own, tuple):
            yield from range(first, first + len(leaves(whole)))
        elif len(own) < len(whole) and all(item in weights for item in shapes(whole)):
            yield from [None] * len(leaves(whole))
        else:
            for one, other in zip(whole, own, strict=False):
                yield from places(one, other, first)
                first += len(leaves(other))

    def shapes(type_: Type) -> list[object]:
        return [getattr(leaf, "shape", None) for leaf in leaves(type_)]

    weights = [v.type.shape for v in single.variables.values() if v.role == "weight"]
    whole, own = (p.types.get(p.graphs[p.main].output) for p in (single, program))
    found = list(places(whole, own, 0)) if program.stages > 1 else []
    return found if None in found else []


def of_output(
    position: int,
    count: int,
    expected: Expected,
    programs: Sequence[Program],
    actual: Mapping[int, Step],
    places: Sequence[int | None],
) -> Match:
    """In a pipeline, only the last stage has the output."""
    key: Key = "output", str(position)
    shape, guessed = expected.values.shape, False
    if len(places) == count:
        position, count = places[position] or 0, len(output_values(last_of(programs)))
    held: Held = {}
    for program in (p for p in programs if p.has_output):
        rank, outputs, ids = program.rank, actual[program.rank].outputs, output_values(program)
        if len(outputs) != count:
            problem = f"is one of {len(outputs)} on rank {rank}, and of {count} on one device"
            return Match(key, expected, {}, problem)
        values, value = outputs[position], ids[position] if len(ids) == count else None
        piece = slice_of(program, -1 if value is None else value, values.shape, shape)
        guessed |= piece is None
        piece = piece or nearest_block(values, expected, [other for other, _ in held.values()])
        if piece is None:
            sizes = shape_text(values.shape), shape_text(shape)
            problem = f"is {sizes[0]} on rank {rank}, which is no slice of one device's {sizes[1]}"
            return Match(key, expected, {}, problem)
        held[rank] = piece, values
    # In data_parallel mode nothing reduces the loss: each rank has that of its own rows.
    loss = programs[0].mode == "data_parallel" and expected.values.size == 1 and expected.relative
    shares = ("mean", "sum") if loss else ()
    return Match(key, expected, held, misfit(held, expected.values), guessed, shares)


def nearest_block(values: Array, expected: Expected, taken: Sequence[Piece]) -> Slice | None:
    """Among blocks that fit equally well, the one that the fewest ranks have so far."""

    def distance(piece: Slice) -> tuple[float, int]:
        wanted = expected.part(piece)
        wrong = wanted.differs(values)
        return float(gap(values, wanted.values).sum()) if wrong else -1.0, taken.count(piece)

    options = list(blocks(expected.values.shape, values.shape))
    return min(options, key=distance) if len(options) > 1 else next(iter(options), None)
