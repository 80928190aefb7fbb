"""Keeps one device in step with the ranks' recording: its calls, settings and Parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from shardcheck._mindspore.build.blame import current_line
from shardcheck._mindspore.host import executors
from shardcheck._mindspore.read.reader import CompiledGraph
from shardcheck._mindspore.tensors import initialised, overwrite, to_numpy
from shardcheck.compare.tolerance import RELATIVE
from shardcheck.compare.verdict.matches import Match, drifting
from shardcheck.live import graphs
from shardcheck.live.alone import Alone
from shardcheck.live.retaking import Gradients
from shardcheck.model import no_reference
from shardcheck.model.case import Case
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.layout import Array
from shardcheck.model.options import Options
from shardcheck.model.program import ParameterRole, numpy_dtype
from shardcheck.model.recording import Compiled, Made, Recording, Turn
from shardcheck.model.records import Values
from shardcheck.model.script import Busy, Channel, Followed, Following
from shardcheck.model.text import listing
from shardcheck.reference import batches, eager, settings, ties
from shardcheck.reference.batches import Joined
from shardcheck.reference.graphs import GraphJudge
from shardcheck.reference.samples import Samples
from shardcheck.simulate import kernels


class Tracker(Alone):
    """Its k-th call that trains is the ranks' k-th. After their last, it coasts."""

    def __init__(
        self,
        case: Case,
        channel: Channel,
        folder: Path,
        recording: Recording,
        options: Options,
        how: Following,
    ) -> None:
        super().__init__(case, channel, folder, pretends=how.pretends, periods=how.periods)
        self._recording, self._options, self._how = recording, options, how
        self._turns = recording.turns()
        self._turn: Turn | None = next(self._turns, None)
        self._made, self._sides = recording.entries(0, Made), recording.side_turns()
        self._programs = {rank: recording.programs(rank) for rank in recording.ranks}
        self._judge, self._ties = GraphJudge(self.machine, options), ties.Ties()
        self._samples = Samples(finished=how.finished)
        self._result, self._adopted = Followed(), list[settings.Adopted]()
        self._held: dict[str, Any] = {}
        self._suspects: dict[object, bool] = {}
        self._taken: Gradients | None = None
        self._redrawn, self._seen = set[int](), set[int]()
        self._same_batch: bool | None = None
        self._unfollowed, self._calls_before = list[str](), 0

    def ended(self, failure: Finding | None) -> NoReturn:
        with self.ours():
            self._finish_turns()
        if self._turn:
            first = self._turn[0]
            why = (
                failure.message
                if failure
                else f"On one device the script ends before step {first.step + 1}."
            )
            if failure or not first.step:
                self._stuck(
                    no_reference.cannot_run_alone(why, failure.location if failure else None)
                )
            self._result.findings.append(
                Finding("not-compared", f"{why} From there on, only the replicas were compared.")
            )
        elif failure and any(map(self._matters, self._sides)):
            self._stuck(no_reference.cannot_run_alone(failure.message, failure.location))
        self._samples.ended = not failure
        self.halt()

    def halt(self, *findings: Finding) -> NoReturn:
        result, accept = self._result, self._options.accept
        result.findings += [*findings, *self._judge.findings]
        if not findings and not self._turn:
            result.findings += [
                no_reference.never_called_alone(t[0].key, t[0].location)
                for t in self._sides
                if self._matters(t)
            ]
        result.findings += settings.findings(
            self._adopted, accept, same_batch=bool(self._same_batch)
        )
        if self._unfollowed:
            names = listing(f"`{name}`" for name in dict.fromkeys(self._unfollowed))
            message = (
                f"Between steps, only the ranks or only one device changed {names}. Their epochs "
                "end at other steps, so that was not compared."
            )
            result.findings.append(Finding("not-compared", message))
        result.findings += self._samples.findings(accept, alone=not self.pretends)
        result.compared += self._judge.compared
        result.exact = bool(self._judge.exact) and all(self._judge.exact) and not result.black_box
        result.pieces, result.same_batch = self._ties.named, bool(self._same_batch)
        result.state = self._ties.state if self._options.keep_state else {}
        if self._how.keeps_first and (first := self._judge.first):
            packed = cloudpickle.dumps(kernels.REGISTERED)
            single, *ranks = (replace(p, kernels=packed) for p in (first.single, *first.programs))
            result.first = replace(first, programs=ranks, single=single)
        self.channel.finish(result)

    def compile(
        self, graph: CompiledGraph, arguments: Sequence[Any], proceed: executors.Compile
    ) -> Any:
        """A script that is told it is rank 0 reads that rank's part, where its net takes wholes."""
        key = graphs.key_of(graphs.callable_of(graph.source))
        fed = (c.program.inputs for c in self._recording.entries(0, Compiled) if c.key == key)
        inputs = list((next(fed, None) or {}).values()) if self.pretends else []
        given = graphs.batch_in(list(arguments))
        is_cut = any(v.slice.pieces > 1 for v in inputs)
        if is_cut and [x.shape for x in given] == [v.type.shape for v in inputs]:
            wholes = (np.zeros(v.slice.shape, numpy_dtype(v.type.dtype)) for v in inputs)
            arguments = graphs.refilled(tuple(arguments), wholes)
        return super().compile(graph, arguments, proceed)

    def _stuck(self, why: Finding) -> NoReturn:
        self._result.stuck = why
        self.halt(why)

    def _adopt(self, changed: Mapping[str, tuple[Any, Any]], step: int) -> None:
        self._adopted += [
            settings.Adopted(name, *pair, step, current_line()) for name, pair in changed.items()
        ]

    def _next(self, *, differentiates: bool, updates: bool) -> Turn | None:
        """The ranks' call that goes with this one, if they got so far."""
        self._finish_turns()
        if (turn := self._turn) is None:
            return None
        self.channel.send(Busy(f"comparing step {turn[0].step + 1} with one device"))
        if any((c.differentiates, c.updates) != (differentiates, updates) for c in turn.values()):
            self._stuck(no_reference.unlike_calls(turn[0].step, turn[0].location))
        self._turn = next(self._turns, None)
        return turn

    def _finish_turns(self) -> None:
        """Where the script's own Python moves the weights, the last step shows only at the end."""
        if self._turn and self._turn[0].kind == "end":
            turn, self._turn = self._turn, None
            if self._taken:
                self._arrive(turn, self._held, at_end=True)

    def _join(self, turn: Turn, own: Sequence[Array]) -> Joined:
        batch = batches.join(turn, own)
        if batch is None:
            self._stuck(no_reference.unlike_calls(turn[0].step, turn[0].location))
        if turn[0].differentiates:
            self._same_batch = batch.is_own if self._same_batch is None else self._same_batch
            self._result.per_rank |= batch.is_per_rank
        return batch

    def _note_samples(
        self, turn: Turn | None, own: Sequence[Array], held: Mapping[str, Any]
    ) -> None:
        """Once the ranks' calls are used up, one device reads on until their samples are known."""
        self._samples.add_own(own, self.epoch)
        if turn:
            programs = {
                r: self._programs[r][c.graph] for r, c in turn.items() if c.graph is not None
            }
            self._samples.add(turn, programs, self._ties.pieces(keys_of(held)))
        elif self._samples.has_enough() and not any(map(self._matters, self._sides)):
            self.halt()

    def _arrive(self, turn: Turn, held: Mapping[str, Any], *, at_end: bool = False) -> None:
        """What the two sides' Python has done to the Parameters since their last call."""
        self._held |= held
        changes = self._ties.changes(keys_of(held), values_of(held), turn, "before", self._floor)
        wrong = []
        for match, sides in changes:
            name, own = match.key[1], match.expected.values
            if not match.wrong_ranks or (at_end and sides < 2):
                continue
            facts = next(call.described[name] for call in turn.values() if name in call.described)
            kept = all(c.updates and c.before.get(name) == c.after.get(name) for c in turn.values())
            is_scalar = own.size == 1 and (facts.role != "weight" or kept)
            if is_scalar and not drifting(match.held, match.expected):
                theirs = next(iter(match.held.values()))[1]
                self._adopted.append(
                    settings.Adopted(name, own, theirs, turn[0].step, turn[0].location)
                )
            elif sides == 2 or self._same_batch:
                wrong.append(match)
            else:
                self._unfollowed.append(name)
        if wrong := self._beyond_rounding(wrong):
            raise Halt(
                eager.mismatch(
                    wrong,
                    turn,
                    f"After step {turn[0].step}" if turn[0].step else "Before the first step",
                )
            )
        self._result.compared += sum(sides == 2 and not m.wrong_ranks for m, sides in changes)
        self._follow(turn, held, [match for match, _ in changes], "before")

    def _follow(
        self, turn: Turn, held: Mapping[str, Any], matches: Sequence[Match], side: str
    ) -> None:
        assign(held, self._ties.follow(keys_of(held), matches, turn, side))

    @property
    def _floor(self) -> float:
        return RELATIVE[self._how.coarsest]

    def _beyond_rounding(self, matches: Sequence[Match]) -> list[Match]:
        return eager.beyond_rounding(
            matches, self._taken.again if self._taken else None, self._how.coarsest
        )

    def _matters(self, turn: Turn) -> bool:
        """A graph with no weights that nothing splits is a helper, such as a counter."""
        programs = [self._programs[rank][call.graph or 0] for rank, call in turn.items()]
        has_weights = any(v.role == "weight" for v in programs[0].variables.values())
        differs = len({call.inputs for call in turn.values()}) > 1
        communicates = any(node.members for program in programs for node in program.nodes())
        return "auto_parallel" in programs[0].mode or (
            has_weights and (communicates or (differs and not self._samples.seen))
        )

    def _before(
        self, turn: Turn, held: Mapping[str, Any], roles: Mapping[str, ParameterRole]
    ) -> None:
        with self.ours():
            for name, whole in self._how.weights.items():
                if (
                    name in held
                    and id(held[name]) not in self._redrawn
                    and whole.shape == held[name].shape
                ):
                    self._redrawn.add(id(held[name]))
                    overwrite(held[name], whole)
            self._arrive(turn, held)
            keys = keys_of(held)
            new = [
                name
                for name, key in keys.items()
                if key not in self._ties and key not in self._seen
            ]
            self._seen.update(keys.values())
            if new:
                self._line_up(turn, held, roles, new)

    def _with_rates(
        self, turn: Turn, own: Values, roles: Mapping[str, ParameterRole], new: Sequence[str]
    ) -> Values:
        """One device takes over the optimizer's scalars on which all ranks agree."""
        taken = dict(own)
        for name in (name for name in new if roles[name] == "optimizer" and own[name].size == 1):
            theirs = {
                x.load().tobytes(): x.load() for x in ties.stored(turn, name, "before").values()
            }
            if len(theirs) == 1 and (value := next(iter(theirs.values()))).shape == own[name].shape:
                is_slice = own[name].ndim and any(name.endswith(f".{w}") for w in own)
                if value != own[name] and not is_slice:
                    where = turn[0].step, turn[0].location
                    self._adopted.append(settings.Adopted(name, own[name], value, *where))
                    taken[name] = value
        return taken

    def _line_up(
        self,
        turn: Turn,
        held: Mapping[str, Any],
        roles: Mapping[str, ParameterRole],
        new: list[str],
    ) -> None:
        keys, own = keys_of(held), values_of(held)
        own = {name: x for name, x in own.items() if name not in self._ties.local(keys)}
        own = self._with_rates(turn, own, roles, new)
        setup = ties.line_up(turn, own, roles)
        start = next(iter(setup.candidates()), setup.start)
        self._result.causes += [
            cause for cause in setup.apart.values() if cause.severity == "error"
        ]
        unsure = [name for name in new if len(setup.unplaced.get(name, [None])) != 1]
        self._result.unplaced += [name for name in unsure if roles[name] == "weight"]
        assign(held, {name: start.single[name] for name in new})
        self._ties.tie({name: keys[name] for name in new}, start, turn, "before")
        self._result.weights |= {
            name: start.single[name]
            for name in new
            if roles[name] == "weight" and name in start.pieces
        }

    def _after(
        self,
        turn: Turn,
        held: Mapping[str, Any],
        *,
        local: bool = False,
        causes: Sequence[Match] = (),
    ) -> None:
        with self.ours():
            changes = self._ties.changes(keys_of(held), values_of(held), turn, "after", self._floor)
            matches = [
                replace(m, shares=("mean",)) if local and m.wrong_ranks else m for m, _ in changes
            ]
            if wrong := self._beyond_rounding(matches):
                raise Halt(eager.mismatch(causes or wrong, turn, f"In step {turn[0].step + 1}"))
            self._result.compared += len(matches)
            self._follow(turn, held, matches, "after")


def keys_of(held: Mapping[str, Any]) -> dict[str, int]:
    return {name: id(parameter) for name, parameter in held.items()}


def values_of(held: Mapping[str, Any]) -> Values:
    return {name: to_numpy(initialised(parameter)) for name, parameter in held.items()}


def assign(held: Mapping[str, Any], values: Values) -> None:
    for name in held.keys() & values.keys():
        overwrite(held[name], values[name])
