"""Runs one step on the ranks and on one device, from the same values, and compares the results."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shardcheck.analysis.graph import Flow
from shardcheck.analysis.layouts import output_values
from shardcheck.checks.replicas import one_part_each
from shardcheck.compare import state
from shardcheck.compare.start.starts import Start
from shardcheck.compare.tolerance import Expected, coarsest
from shardcheck.compare.verdict import noise, outputs
from shardcheck.compare.verdict.matches import (
    Key,
    Match,
    differing,
    has_gaps,
    of_parameter,
    quantities,
)
from shardcheck.model.program import Program, Variable
from shardcheck.model.records import Step, Values
from shardcheck.model.traits import COLLECTIVES
from shardcheck.simulate.machine import Machine, Perturb
from shardcheck.simulate.running import Runner, Watch
from shardcheck.simulate.symbolic import Proof, facts, prove
from shardcheck.simulate.widening import has_halves, widened


@dataclass(frozen=True)
class Trial:
    """One step on both sides, and its results by whether they agree."""

    start: Start
    wanted: Step
    actual: Mapping[int, Step]
    right: list[Match]
    wrong: list[Match]

    def following(self) -> Start:
        """One device goes on from the ranks' state, so that rounding does not add up over steps.

        The ranks whose values it takes then share its memory.
        """
        start = Start(
            self.start.single | self.wanted.state,
            {rank: values | self.actual[rank].state for rank, values in self.start.ranks.items()},
            self.start.pieces,
        )
        for match in self.right:
            kind, name = match.key
            if kind == "state" and match.held and not match.shares:
                pieces = {rank: piece for rank, (piece, _) in match.held.items()}
                start = replace(start.tying(name, pieces), pieces=start.pieces)
                joined = dict(match.held.values())
                for rank, (piece, values) in match.held.items():
                    if values is joined[piece] and values.dtype == start.single[name].dtype:
                        start.ranks[rank][name] = np.asarray(piece.take(start.single[name]))
        return start


class Comparison:
    """A subclass whose `alone` is more than a run of `single` says what it cannot take: exact
    numbers, or inputs of other sizes."""

    takes_exact_numbers = True
    takes_other_sizes = True

    def __init__(self, programs: Sequence[Program], single: Program, machine: Machine) -> None:
        self.programs, self.single, self.machine = programs, single, machine
        self.ranks, self._alone = Runner(programs, machine), Runner([single], machine)
        self.halves = any(map(has_halves, [*programs, single]))
        self.floor = coarsest([*programs, single])
        self._flows: dict[int, Flow] = {}
        self._written = {program.rank: state.written(program) for program in programs}
        self._overwritten = state.overwritten(single, self.flow(single))
        self._places = outputs.places_of_outputs(single, outputs.last_of(programs))
        # The outputs of which each stage of a pipeline returns only its own.
        self.by_stage = {position for position, place in enumerate(self._places) if place is None}
        self._fed = self._written
        if any(program.stage for program in programs):
            self._fed = {p.rank: state.fed_by_data(p, self.flow(p)) for p in programs}

    @cached_property
    def by_hand(self) -> bool:
        """Whether the user's own collectives, and not the compiler's, put the parts together."""
        nodes = (node for p in self.programs if "auto_parallel" not in p.mode for node in p.nodes())
        return any(node.op in COLLECTIVES and not node.provenance.purpose for node in nodes)

    def widened(self) -> Comparison:
        if not self.halves:
            return self
        return Comparison(list(map(widened, self.programs)), widened(self.single), self.machine)

    @cached_property
    def own_state(self) -> dict[str, Variable]:
        """What the ranks' optimizers write and one device lacks, as under sharding by hand."""
        return {
            name: variable
            for program in self.programs
            for name, variable in program.variables.items()
            if name in self._written[program.rank] and name not in self.single.variables
            if variable.role != "buffer" and "auto_parallel" not in program.mode
        }

    @cached_property
    def has_copies(self) -> bool:
        """Whether some of that may be a copy of weights, which a probe would leave behind."""
        starts = (variable.initial for variable in self.own_state.values())
        return any(x is not None and x.size > 1 and (x != x.flat[0]).any() for x in starts)

    def variable_in(self, start: Start) -> list[str]:
        """The tied tensors to which a probe may give other values."""
        held = self.single.variables if self.has_copies else {}
        return [name for name in start.pieces if name not in held or held[name].role != "weight"]

    def on(self, machine: Machine) -> Comparison:
        """The same programs, with other kernels."""
        other = copy.copy(self)
        other.machine, other.ranks, other._alone = (
            machine,
            copy.copy(self.ranks),
            copy.copy(self._alone),
        )
        other.ranks.machine = other._alone.machine = machine
        return other

    def alone(
        self, values: Values, watch: Watch | None = None, perturb: Perturb | None = None
    ) -> Step:
        return self._alone.step({0: values}, watch, replace(self.machine, perturb=perturb))[0]

    def trial(self, start: Start, wanted: Step, actual: Mapping[int, Step]) -> Trial:
        found = self.matches(start, wanted, actual)
        matches = {m.key: m for m in found if m.key[0] != "gradient" or m.held}
        wrong = [match for match in matches.values() if match.wrong_ranks]
        if doubtful := [match for match in wrong if not match.problem]:
            excused = noise.excuse(
                doubtful,
                wanted,
                lambda how: self.alone(start.single, None, how),
                halves=self.halves,
            )
            matches |= {match.key: _whole_if_equal(match) for match in excused}
            wrong = [matches[match.key] for match in wrong if matches[match.key].wrong_ranks]
        failed = {match.key for match in wrong}
        right = [match for key, match in matches.items() if key not in failed]
        return Trial(start, wanted, actual, right, wrong)

    def matches(self, start: Start, wanted: Step, actual: Mapping[int, Step]) -> Iterator[Match]:
        for key, whole in quantities(wanted):
            kind, name = key
            updated = kind == "state" and name not in self._overwritten
            expected = Expected.of(whole, start.single[name] if updated else None, self.floor)
            if kind == "output":
                if int(name) in self.by_stage:
                    continue
                match = outputs.of_output(
                    int(name), len(wanted.outputs), expected, self.programs, actual, self._places
                )
                if match.shares and differing(match.held, match.expected):
                    match = replace(match, terms=[self._one_of_each(match)])
            elif name in start.pieces:
                match = self._of_parameter(key, expected, start, actual)
            elif any(name in values for values in start.ranks.values()):
                continue  # it is not tied
            elif self.own_state and self.single.variables[name].role == "optimizer":
                continue  # the ranks keep it in a form of their own
            elif kind == "state" and expected.differs(start.single[name]):
                match = Match(key, expected, {}, "changes on one device, but no rank has it")
            else:
                continue
            has_gap = match.held and has_gaps(match) and not match.wrong_ranks
            if has_gap and (kind != "state" or expected.differs(start.single[name])):
                match = replace(match, problem="has parts that no rank holds")
            yield match

    def _of_parameter(
        self, key: Key, expected: Expected, start: Start, actual: Mapping[int, Step]
    ) -> Match:
        """What only some stages of a pipeline write is compared on those alone."""
        kind, name = key
        stages = {p.stage for p in self.programs if name in self._fed[p.rank]}
        stages = stages or {p.stage for p in self.programs if name in self._written[p.rank]}
        writers = {p.rank: actual[p.rank] for p in self.programs if p.stage in stages}
        match = of_parameter(key, expected, start, writers or actual)
        if kind == "state" and match.wrong_ranks and (shares := self._shares(name)):
            holders = [program for program in self.programs if program.rank in match.held]
            summed = all(state.is_only_reduced(p, self.flow(p), name) for p in holders)
            everyone = [list(match.held)] if summed and len(shares) > 1 else []
            return replace(match, shares=shares, terms=[self._one_of_each(match), *everyone])
        return match

    @cached_property
    def _proof(self) -> Proof:
        return prove(self.programs, one_part_each(self.programs, lambda: self.single))

    def _one_of_each(self, match: Match) -> list[int]:
        """The ranks that hold a result, less those that are proved to repeat another's."""
        kind, name = match.key

        def number(rank: int) -> int:
            if kind == "state":
                return self._proof.always[rank][name].number
            program = next(p for p in self.programs if p.rank == rank)
            found = [facts.digest(x, {}).number for x in facts.leaves(self._proof.outputs[rank])]
            whole = len(found) != len(output_values(program))
            return hash(tuple(found)) if whole else found[int(name)]

        return list({(piece, number(r)): r for r, (piece, _) in match.held.items()}.values())

    def _shares(self, name: str) -> tuple[str, ...]:
        """How the ranks' values of a local accumulator combine; empty for all other state."""
        holders = [program for program in self.programs if name in program.variables]
        trained = {
            weight for taps in self.ranks.taps[holders[0].rank].values() for weight, _ in taps
        }
        if name in trained:
            return ()
        if all(state.is_reduced(self.flow(p), p.variables[name].id) for p in holders):
            return "sum", "mean", "max", "min"
        by_hand = "auto_parallel" not in holders[0].mode
        return ("sum",) if by_hand and holders[0].variables[name].role == "buffer" else ()

    def flow(self, program: Program) -> Flow:
        if id(program) not in self._flows:
            self._flows[id(program)] = Flow(program)
        return self._flows[id(program)]


def _whole_if_equal(match: Match) -> Match:
    """State that only rounding made look like shares must stay tied to one device's."""
    is_whole = match.key[0] == "state" and not differing(match.held, match.expected)
    return replace(match, shares=()) if is_whole else match
