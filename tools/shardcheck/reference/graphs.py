"""Holds each call of a compiled graph to one device's. The first call also gets the probes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from shardcheck.compare import judging
from shardcheck.compare.start import starts
from shardcheck.compare.start.placing import Pieces
from shardcheck.compare.start.starts import Setup, Start
from shardcheck.compare.tolerance import is_float, wide
from shardcheck.compare.verdict.comparison import Comparison, Trial
from shardcheck.compare.verdict.runs import Refuted, Run
from shardcheck.diagnose import mismatches
from shardcheck.model import no_reference, patterns, traits
from shardcheck.model.findings import Finding, Halt, verdict_of
from shardcheck.model.layout import Array, Piece, Slice
from shardcheck.model.options import Options
from shardcheck.model.program import Node, Program, TensorType, Variable
from shardcheck.model.recording import Turn
from shardcheck.model.records import Step, Values
from shardcheck.model.script import FirstStep
from shardcheck.reference import accepting, batch_norm
from shardcheck.reference.batches import Joined
from shardcheck.reference.mean import MeanOfRanks, mean
from shardcheck.simulate import randomness
from shardcheck.simulate.machine import Machine

# One device takes the joined batch at once, or the mean of its gradients on each rank's batch.
Way = Literal["joined", "mean"]


@dataclass(frozen=True)
class GraphCall:
    """One call on all ranks, and one device's part in it.

    Attributes:
        own: one device's Parameters.
        ranks: those of the ranks.
        pieces: how the two were lined up in earlier calls.
        single: gives one device's program for such inputs, or None if it does not compile.
        suspects: some replicas are not proved to stay equal.
    """

    turn: Turn
    programs: Sequence[Program]
    batch: Joined
    own: Values
    ranks: Mapping[int, Values]
    pieces: Mapping[str, Pieces]
    single: Callable[[Sequence[Array]], Program | None]
    suspects: bool


@dataclass(frozen=True)
class Agreed:
    """How one device goes on after a call. Of the `local` state, each rank keeps its own."""

    following: Start
    outputs: Sequence[Array]
    local: set[str]


@dataclass
class GraphJudge:
    machine: Machine
    options: Options
    findings: list[Finding] = field(default_factory=list)
    compared: int = 0
    exact: list[bool] = field(default_factory=list)
    first: FirstStep | None = None
    _refuted: dict[tuple[str, Way], tuple[Finding, ...]] = field(default_factory=dict)
    _comparisons: dict[object, Comparison] = field(default_factory=dict)

    def compare(self, call: GraphCall) -> Agreed:
        """Raises Halt. A way of being one device that has failed once for a graph stays out."""
        first = next(iter(call.turn.values()))
        ways = self._ways(call)
        for way in (way for way in ways if (first.key, way) not in self._refuted):
            try:
                agreed = self._under(way, call)
            except Halt as halt:
                if halt.findings[0].code not in (
                    "value-mismatch",
                    "no-reference",
                    "replicas-differ",
                ):
                    raise
                self._refuted[first.key, way] = halt.findings
            else:
                if way == "mean" and first.trains:
                    self.findings += self._depends_on_split(call, first.key)
                return agreed
        failures = [self._refuted[first.key, way] for way in ways]
        raise Halt(*min(failures, key=_distance))

    def _ways(self, call: GraphCall) -> list[Way]:
        """BatchNorm over each rank's rows never equals that over all, which saves a compile."""
        trains = next(iter(call.turn.values())).trains
        if not (call.batch.is_per_rank or (call.batch.axis == 0 and not trains)):
            return ["joined"]
        return ["mean", "joined"] if trains and _batch_norm(call) else ["joined", "mean"]

    def _depends_on_split(self, call: GraphCall, key: str) -> Iterator[Finding]:
        advice = "So the result depends on how many devices share the batch."
        if node := _batch_norm(call):
            message = f"{node} takes its statistics over each rank's own batch. {advice}"
            if "batch-norm" not in self.options.accept:
                yield Finding("depends-on-split", message, node.location, node.name or None)
        elif (cause := self._refuted[key, "joined"][-1]).code == "value-mismatch":
            where = (
                f"`{cause.operator}`" if cause.operator else f"the gradient of `{cause.parameter}`"
            )
            message = (
                "The ranks compute the mean of one device's gradients on their batches. On the "
                f"joined batch it computes others, from {where} on. {advice}"
            )
            yield Finding("depends-on-split", message, cause.location, cause.operator)

    def _under(self, way: Way, call: GraphCall) -> Agreed:
        inputs = {f"input {n}": x for n, x in enumerate(call.batch.arrays)}
        fed = {
            rank: values | {f"input {n}": x.load() for n, x in enumerate(call.turn[rank].inputs)}
            for rank, values in call.ranks.items()
        }
        start = Start(call.own | inputs, fed, call.pieces)
        key = (
            way,
            tuple((c.graph, *(x.shape for x in c.inputs)) for c in call.turn.values()),
            tuple(call.batch.readers),
        )
        if known := self._comparisons.get(key):
            return self._step(known, [start], call)
        comparison = self._comparison(way, call, start)
        options = [start]
        if call.batch.is_even:
            options = self._judged(comparison, call)
        self._comparisons[key] = comparison
        return self._step(comparison, options, call)

    def _comparison(self, way: Way, call: GraphCall, start: Start) -> Comparison:
        batch, accept = call.batch, self.options.accept
        programs = [
            _with_values(p, start.ranks[p.rank], [held[p.rank] for held in batch.pieces])
            for p in map(functools.partial(_with_sources, call.turn), call.programs)
        ]
        if batch.axis == 0:  # each rank then returns the loss of its own rows
            programs = [replace(program, mode="data_parallel") for program in programs]
        singles = []
        for arrays in batch.parts(batch.arrays) if way == "mean" else [batch.arrays]:
            if (single := call.single(arrays)) is None:
                raise Halt(
                    no_reference.refused_alone("not for the ranks' batch", call.turn[0].location)
                )
            single = _with_values(
                single, start.single, [Slice.whole(x.shape) for x in batch.arrays]
            )
            singles.append(single)
        machine = replace(self.machine, stand_in=randomness.shared(patterns.periods_of(programs)))
        if way == "mean":
            singles = [accepting.summing(single, programs, accept) for single in singles]
            return MeanOfRanks(programs, singles, machine, batch)
        if call.turn[0].updates and batch.is_even:
            self.first = self.first or FirstStep(call.turn[0].key, programs, singles[0])
        return accepting.comparison(programs, singles[0], machine, accept)

    def _judged(self, comparison: Comparison, call: GraphCall) -> list[Start]:
        """Gives the starts from which the call itself may be followed."""
        options = replace(self.options, steps=1, keep_state=False)
        outcome = judging.judge(
            comparison, options, self._explain(comparison, call), call.suspects, None
        )
        if verdict_of(outcome.findings) == "fail":
            raise Halt(*outcome.findings)
        self.findings += outcome.findings
        self.exact.append(outcome.exact)
        if call.suspects:
            message = (
                "No run made those replicas drift apart, but that is no proof that none would."
            )
            self.findings.append(Finding("unproved", message))
        setup = starts.reconcile(comparison.programs, comparison.single)
        return [*setup.candidates(), setup.start]

    def _explain(self, comparison: Comparison, call: GraphCall) -> judging.Explain:
        def explain(refuted: Refuted, setup: Setup) -> list[Finding]:
            refuted = replace(
                refuted, step=refuted.step + (not refuted.run.words) * call.turn[0].step
            )
            found = mismatches.explain(
                refuted, setup, locates=not isinstance(comparison, MeanOfRanks)
            )
            return [replace(f, location=f.location or call.turn[0].location) for f in found]

        return explain

    def _step(self, comparison: Comparison, options: Sequence[Start], call: GraphCall) -> Agreed:
        """What the ranks really computed is compared first. Their draws and their halves' rounding
        are their own, so a difference counts once it shows without those."""
        recorded = {
            rank: Step(
                tuple(x.load() for x in c.outputs), {}, {n: x.load() for n, x in c.after.items()}
            )
            for rank, c in call.turn.items()
        }
        draws = any(node.op in traits.DRAWING for p in comparison.programs for node in p.nodes())
        failures = []
        for start in options:
            wanted = comparison.alone(start.single)
            as_recorded = not draws and all(
                starts.same(x.load(), start.ranks[rank][name])
                for rank, c in call.turn.items()
                for name, x in c.before.items()
            )
            trial = comparison.trial(start, wanted, recorded) if as_recorded else None
            if trial is None or trial.wrong:
                wider, trial = _again(comparison, start)
            if trial.wrong:
                failures.append(Refuted(wider, Run("", trial.start), 0, trial))
                continue
            self.compared += len(trial.right)
            local = _shares_as_recorded(trial, recorded)
            outputs: Sequence[Array] = wanted.outputs
            if isinstance(comparison, MeanOfRanks):
                outputs = [
                    mean(list(x)) if is_float(x) and x[0].size == 1 else np.asarray(x[0])
                    for x in outputs
                ]
            following = replace(start, single=start.single | wanted.state | local)
            return Agreed(following, outputs, set(local))
        raise Halt(*self._explain(comparison, call)(failures[0], Setup(options[0])))


def _shares_as_recorded(trial: Trial, recorded: Mapping[int, Step]) -> Values:
    """State of which each rank keeps a share. The ranks go on from their own draws and rounding."""
    shared = {m.key[1]: m for m in trial.right if m.key[0] == "state" and m.shares}
    return {
        name: match.combined({rank: recorded[rank].state[name] for rank in match.held})
        for name, match in shared.items()
    }


def _again(comparison: Comparison, start: Start) -> tuple[Comparison, Trial]:
    wider = _widened(comparison)
    ranks = {rank: {n: wide(x) for n, x in held.items()} for rank, held in start.ranks.items()}
    start = Start({n: wide(x) for n, x in start.single.items()}, ranks, start.pieces)
    return wider, wider.trial(start, wider.alone(start.single), wider.ranks.step(start.ranks))


@functools.lru_cache(4)
def _widened(comparison: Comparison) -> Comparison:
    return comparison.widened()


def _distance(findings: Sequence[Finding]) -> tuple[bool, bool]:
    """Of two failures, the one whose forward pass agrees lies nearer to the cause."""
    return verdict_of(findings) != "fail", findings[-1].parameter is None


def _batch_norm(call: GraphCall) -> Node | None:
    first = call.programs[0]
    return next((n for n in first.nodes() if batch_norm.takes_statistics(first, n)), None)


def _with_sources(turn: Turn, program: Program) -> Program:
    """How a lazy Parameter is initialised was not yet known when its graph was recorded."""
    described = turn[program.rank].described
    variables = {n: replace(v, source=described[n].source) for n, v in program.variables.items()}
    return replace(program, variables=variables)


def _with_values(program: Program, values: Values, pieces: Sequence[Piece]) -> Program:
    variables = {
        n: replace(v, initial=values[n], broadcast=False) for n, v in program.variables.items()
    }
    inputs = {}
    for n, piece in enumerate(pieces):
        x = values[f"input {n}"]
        placed = piece if isinstance(piece, Slice) else Slice.whole(x.shape)
        inputs[f"input {n}"] = Variable(
            -1, TensorType(x.dtype.name, x.shape), placed, "buffer", x, x.tobytes()
        )
    return replace(program, variables=variables, inputs=inputs)
