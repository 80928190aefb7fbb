"""Finds the first operator that differs from one device's, among those that a wrong result needs.

This only words a failure; the verdict never depends on it. An operator agrees if each rank has its
slice of the whole output, either straight away or after the nodes that the compiler put behind it.
Where no layout is known, any block will do. So will a share that the net goes on to add up.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardcheck.analysis.graph import Flow, users
from shardcheck.analysis.layouts import layout_of, output_values, slice_of
from shardcheck.compare import state
from shardcheck.compare.start.starts import Start
from shardcheck.compare.tolerance import Expected, gap, is_float, magnitude
from shardcheck.compare.verdict.comparison import Comparison
from shardcheck.compare.verdict.matches import Held, Match, combines, differing
from shardcheck.compare.verdict.outputs import nearest_block
from shardcheck.model import names
from shardcheck.model.layout import Array, Piece, Selection
from shardcheck.model.program import Node, Program, data_inputs
from shardcheck.model.records import leaves
from shardcheck.model.resources import free_memory
from shardcheck.model.traits import PLUMBING, UNPACKING
from shardcheck.simulate.interpreter import deref

_WAYS = ("sum", "max", "min", "mean", "prod", "norm")
# Every value that a node gave in one step; a loop or a shared sub-function gives several.
Trace = dict[int, list[Any]]


@dataclass(frozen=True)
class Culprit:
    """`output` is set for an operator with several. `partial` means that it reduces a slice."""

    program: Program
    node: Node
    output: int | None
    expected: Expected
    held: Held
    partial: bool
    after_gradients: bool


class Locator:
    """Runs the step again on both sides, and keeps every node's value.

    That is far more than a step holds at once. At half of the free memory, it gives up.
    """

    def __init__(self, comparison: Comparison, start: Start) -> None:
        self._comparison, self._single = comparison, comparison.single
        self.operands: dict[str, list[Any]] = {}
        self._whole: Trace = {}
        self._updated: set[str] = set()
        self._late: set[int] = set()
        self._traces: dict[int, Trace] = {program.rank: {} for program in comparison.programs}
        self._verdicts: dict[int, Culprit | None] = {}
        self._spare, self.gave_up = free_memory() // 2, False
        try:
            comparison.alone(start.single, self._on_one_device)
            comparison.ranks.step(start.ranks, self._on_rank)
        except MemoryError:
            self._whole, self._traces, self.gave_up = {}, {}, True
        pieces = (piece for held in start.pieces.values() for piece in held.values())
        self._by_hand = [piece for piece in pieces if isinstance(piece, Selection)]

    def _keep(self, trace: Trace, node: Node, result: Any) -> None:
        trace.setdefault(node.id, []).append(value := deref(result))
        if node.op not in PLUMBING:
            self._spare -= sum(getattr(leaf, "nbytes", 0) for leaf in leaves(value))
        if self._spare < 0:
            raise MemoryError

    def _on_one_device(self, _: Program, node: Node, inputs: list[Any], result: Any) -> None:
        self._keep(self._whole, node, result)
        if node.provenance.weight and node.writes:
            self._updated.add(node.provenance.weight)
        reads = node.op == "Load" and self._single.parameter_of(node.inputs[0]) in self._updated
        if reads or node.provenance.phase == "update" or self._late.intersection(data_inputs(node)):
            self._late.add(node.id)
        for name in (names.base(node.name), names.join(node.cell, node.op)):
            self.operands.setdefault(name, list(map(deref, inputs)))

    def _on_rank(self, program: Program, node: Node, _: list[Any], result: Any) -> None:
        self._keep(self._traces[program.rank], node, result)

    def culprit(self, wrong: Match) -> Culprit | None:
        single, (kind, name) = self._single, wrong.key
        if kind == "output":
            outputs = output_values(single)
            root = outputs[int(name)] if int(name) < len(outputs) else None
            roots = [single.graphs[single.main].output if root is None else root]
        else:
            roots = [
                n.id for n in state.updates(single) if name in map(single.parameter_of, n.inputs)
            ]

        def does_not_agree(node: Node) -> bool:
            return not self._is_comparable(node) or self._differs(node) is not None

        cone = set(Flow(single).sources(roots, does_not_agree))
        return next(filter(None, (self._verdicts.get(n) for n in self._whole if n in cone)), None)

    def _is_comparable(self, node: Node) -> bool:
        if not node.name or node.in_bprop or node.id not in self._whole or self._target(node):
            return False
        return any(self._twins(program, node) for program in self._comparison.programs)

    def _target(self, node: Node) -> str | None:
        """The Parameter that a node updates."""
        return self._single.parameter_of(node.inputs[0]) if node.writes and node.inputs else None

    def _twins(self, program: Program, node: Node) -> list[Node]:
        """One that the compiler rewrote may have lost its attribute's name for that of its kind."""
        base, nodes = names.base(node.name), [n for n in program.by_name.values() if n.id >= 0]
        if any(folded.name == base for folded in program.folded):
            nodes = [n for n in nodes if n.name not in self._single.by_name]
            base = names.join(node.cell, node.op)
        return [n for n in nodes if names.base(n.name) == base]

    def _differs(self, node: Node) -> Culprit | None:
        if node.id not in self._verdicts:
            found = (self._judge(node, *result) for result in self._results(node))
            self._verdicts[node.id] = next(filter(None, found), None)
        return self._verdicts[node.id]

    def _results(self, node: Node) -> Iterator[tuple[int | None, Array]]:
        """Of several outputs, only those that the net uses: others may be a slice's statistics."""
        single = self._single
        takers = [user for user in single.consumers.get(node.id, []) if not user.backward]
        used = {single.constants.get(user.inputs[1]) for user in takers if user.op in UNPACKING}
        for value in self._whole[node.id]:
            if isinstance(value, np.ndarray):
                yield None, value
            elif isinstance(value, tuple):
                for position, item in enumerate(value):
                    if isinstance(item, np.ndarray) and (position in used or not used):
                        yield position, item

    def _judge(self, node: Node, output: int | None, value: Array) -> Culprit | None:
        expected = Expected.of(value, floor=4 * self._comparison.floor)
        if expected.relative:  # no noise was measured here, and cancellation has made some
            usual = max(size for _, size in expected.bands)
            expected = replace(expected, bands=((np.inf, min(usual, 1e3)),))
        found = {
            p.rank: (p, twins) for p in self._comparison.programs if (twins := self._twins(p, node))
        }
        nearest = {rank: self._nearest(*found[rank], output, expected) for rank in found}
        held = {rank: best for rank, best in nearest.items() if best}
        program, twins = next(iter(found.values()))
        twin = program.by_name.get(node.name, twins[0])
        # Stages may share a name, as when they share a primitive. One of them made this value.
        stages = {found[rank][0].stage for rank in held}
        wrong = {found[rank][0].stage for rank in differing(held, expected)}
        if not held or wrong != stages or self._is_selection(held, expected):
            return None
        partial = combines(held, expected, _WAYS)
        if partial and self._is_meant_as_share(program, twin, value):
            return None
        return Culprit(program, twin, output, expected, held, partial, node.id in self._late)

    def _is_meant_as_share(self, program: Program, node: Node, value: Array) -> bool:
        own_loss = program.mode == "data_parallel" and value.size == 1
        flow = Flow(program)
        returned = node.id in flow.sources(filter(None, output_values(program)))
        return state.is_reduced(flow, node.id) or (
            own_loss and returned and node.provenance.phase != "update"
        )

    def _is_selection(self, held: Held, expected: Expected) -> bool:
        """Behind a weight that was sliced by hand, a rank's values need not be one block."""
        if not self._by_hand or not is_float(expected.values):
            return False
        ordered = np.sort(expected.values, axis=None)
        for piece, values in held.values():
            at = np.searchsorted(ordered, values).clip(1, ordered.size - 1)
            nearest = np.minimum(gap(ordered[at], values), gap(ordered[at - 1], values))
            if values.shape == piece.shape or (nearest > 1e-5 * magnitude(ordered).max()).any():
                return False
        return True

    def _nearest(
        self, program: Program, twins: list[Node], output: int | None, expected: Expected
    ) -> tuple[Piece, Array] | None:
        """The candidate that agrees, or else the one that comes closest."""
        scored = []
        for value, values in self._candidates(program, twins, output):
            if is_float(values) != is_float(expected.values):
                continue
            piece = slice_of(program, value, values.shape, expected.values.shape)
            if piece := piece or nearest_block(values, expected, []):
                wanted = expected.part(piece)
                if not wanted.differs(values):
                    return piece, values
                unreduced = bool((layout := layout_of(program, value)) and layout.partial)
                scored.append(
                    ((unreduced, gap(values, wanted.values).max(initial=0)), piece, values)
                )
        return min(scored, key=lambda item: item[0])[1:] if scored else None

    def _candidates(
        self, program: Program, twins: list[Node], output: int | None
    ) -> Iterator[tuple[int, Array]]:
        def inserted(node: Node) -> bool:
            return not (node.name or node.backward or node.provenance.in_optimizer)

        behind = filter(inserted, users(program, [twin.id for twin in twins], inserted))
        for node in (*twins, *behind):
            for value in self._traces[program.rank].get(node.id, ()):
                several = output is not None and node.name and isinstance(value, tuple)
                arrays = leaves(value[output] if several else value)
                yield from (
                    (-1 if several else node.id, x) for x in arrays if isinstance(x, np.ndarray)
                )
