"""The second judge: a net that passes in floats is compared in exact arithmetic on unknowns.

It fails no net itself. Where the expressions differ, it looks for floats that show it.
"""

from __future__ import annotations

import contextlib
import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shardcheck.compare import state
from shardcheck.compare.search import steering
from shardcheck.compare.search.probes import Probes
from shardcheck.compare.search.probing import Probing
from shardcheck.compare.search.steering import Guard
from shardcheck.compare.start.starts import Start
from shardcheck.compare.tolerance import is_float, wide
from shardcheck.compare.verdict import identity
from shardcheck.compare.verdict.comparison import Comparison, Trial
from shardcheck.compare.verdict.identity import Forced, Identity, Sample
from shardcheck.compare.verdict.matches import Key, label
from shardcheck.compare.verdict.runs import Run, Runs
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.message import CannotRunError
from shardcheck.model.program import Node
from shardcheck.model.records import Values
from shardcheck.model.text import listing
from shardcheck.model.traits import DRAWING

# In elements that one step computes: the most for a judgement, for settling a doubtful difference
# of floats, and for the laws and the steering, which go element by element.
MOST_WORK, _MOST_TO_SETTLE, _MOST_BY_ELEMENT = 20_000_000, 100_000_000, 2_000_000
_MOST_TO_MIX, _MOST_GUARDS = 200_000, 8
# The factors of the inputs and of the weights under which one term or another stands out.
_SCALES = (
    (1, 1), (1e-3, 1), (1e-6, 1), (0, 1), (1, 1e-3), (1e-3, 1e-3), (1e-6, 1e-6), (1e-12, 1), (0, 0),
    (1e3, 1), (1, 1e3), (1e-3, 1e3), (1e6, 1e-6),
)  # fmt: skip


def is_rounding(comparison: Comparison, trial: Trial) -> bool | None:
    """Whether the difference in a trial vanishes in exact arithmetic, or in float64. None if
    that cannot be told.

    An overflow that only the ranks have would too, and is a fault.
    """
    start = trial.start
    for match in trial.wrong:
        lost = any(not np.isfinite(wide(x)).all() for _, x in match.held.values())
        if match.problem or (lost and np.isfinite(wide(match.expected.values)).all()):
            return False
    if not comparison.takes_exact_numbers or identity.work(comparison) > _MOST_TO_SETTLE:
        return None
    unknown = Probes(comparison.single, start.single, comparison.variable_in(start)).free
    try:
        sample = Identity(comparison, unknown).sample(start)
    except (CannotRunError, Halt):
        return None
    if not set(sample.differing) & set(sample.apart):
        return True
    return None if sample.ledger.opaque else False  # those operators ran in float32


def _untied(comparison: Comparison, start: Start) -> bool:
    held = comparison.single.variables
    moments = (name for name in state.written(comparison.single) if held[name].role == "optimizer")
    loose = any(name not in start.pieces and start.single[name].size > 1 for name in moments)
    return comparison.by_hand and (loose or bool(comparison.own_state))


def _has_rounded_ends(comparison: Comparison) -> bool:
    """To split a LinSpaceExt, the compiler works out each rank's ends in float32. After its several
    roundings, they no longer tell which numbers were meant."""
    whole, *ranks = (
        {node.type for node in program.nodes() if node.op == "LinSpaceExt"}
        for program in (comparison.single, *comparison.programs)
    )
    return not comparison.by_hand and any(types - whole for types in ranks)


class Judge:
    """`doubt` is a difference that no floats have shown. `limits` say why there is no judgement."""

    def __init__(self, runs: Runs, probing: Probing) -> None:
        self._runs, self._probing, self._comparison = runs, probing, runs.comparison
        self._work = identity.work(self._comparison)
        self._laws = False
        self._sampled: set[str] = set()
        self._opaque: dict[str, Node] = {}
        self._zero: list[set[str]] = []
        self._doubt: Finding | None = None
        self._limits: list[str] = []

    def run(self) -> None:
        """Raises Refuted."""
        if not self._comparison.takes_exact_numbers:
            self._limits.append("one device takes the ranks' rows in turn")
            return
        if _untied(self._comparison, self._probing.start()):
            self._limits.append("the ranks keep the optimizer's state in a form of their own")
            return
        if _has_rounded_ends(self._comparison):
            self._limits.append("the compiler has rounded the ends of each rank's LinSpaceExt")
            return
        if self._work > MOST_WORK:
            self._limits.append("the net is too large")
            return
        start = self._probing.run("", self._probing.probes.generic(self._probing.style, 9)).start
        start = start.with_values(moments := self._state(start))
        self._identity = Identity(self._comparison, [*self._probing.probes.free, *moments])
        try:
            first = self._sample(start)
            if first.differing:
                self._show(start, first)
            else:
                self._turn(start, steering.guards(first.ledger))
                self._force(start, steering.guards(first.ledger, whole=True))
        except CannotRunError as error:
            self._limits.append(f"{error.node} has no rule for these values")
        if self._zero and not self._runs.evidence.fixed:
            self._runs.evidence.vanishing = set.intersection(*self._zero)

    def _state(self, start: Start) -> Values:
        """With any values in an optimizer's moments, and in the buffers that steps change, one step
        stands for all. Shares and counters have values that they cannot take."""
        single, evidence = self._comparison.single, self._runs.evidence
        found = {}
        for name in sorted(state.written(single) & start.pieces.keys() - evidence.counters.keys()):
            given, role = start.single[name], single.variables[name].role
            if not is_float(given) or ("state", name) in evidence.local or "accu_grads." in name:
                continue
            is_moment = role == "optimizer" and name.partition(".")[2] in single.variables
            is_buffer = role == "buffer" and name in evidence.kept
            if is_moment or (is_buffer and given.size > 1):
                drawn = np.random.default_rng(zlib.crc32(name.encode())).random(given.shape)
                found[name] = np.asarray(given + 0.01 + 0.1 * drawn, given.dtype)
            elif is_buffer and given.any():
                found[name] = given
        return found

    def _sample(self, start: Start, forced: Forced | None = None) -> Sample:
        sample = self._identity.sample(start, forced, laws=self._laws)
        if sample.differing and not (self._laws or sample.apart) and self._work <= _MOST_BY_ELEMENT:
            self._laws = True
            sample = self._identity.sample(start, forced, laws=True)
        self._sampled |= sample.ledger.sampled
        self._opaque |= sample.ledger.opaque
        self._zero.append(sample.zero)
        return sample

    def _show(self, start: Start, sample: Sample, where: str = "") -> None:
        """Looks for floats on which a difference of the expressions is more than rounding."""
        for words, values in self._variations(start):
            said = f"values found in exact arithmetic{where}{words}"
            self._runs.follow(Run(said, start.with_values(values), extreme=True))
        if self._opaque:
            return
        if not self._laws and not sample.apart:
            self._limits.append("the net is too large for the laws of exp, log and roots")
        else:
            self._note_doubt(start, sample.differing[0], None, where)

    def _variations(self, start: Start) -> Iterator[tuple[str, Values]]:
        probes, given = self._probing.probes, self._probing.start().single
        moments = {name: given[name] for name in self._identity.unknown if name not in probes.free}
        yield "", {}
        if rates := probes.raised_rates():
            yield f", with {listing(f'`{name}`' for name in rates)} at 0.01", rates
        for inputs, weights in _SCALES[: 3 if self._opaque else None]:
            values = probes.times(start.single, inputs, weights) | moments
            yield f", with the inputs scaled by {inputs:g} and the weights by {weights:g}", values

    def _note_doubt(self, start: Start, key: Key, forced: Forced | None, where: str) -> None:
        if self._doubt:
            return
        node = self._identity.first_differing(start, key, forced, laws=self._laws)
        message = (
            f"In exact arithmetic{where}, {label(key, self._comparison.programs)} is another "
            f"expression on the ranks than on one device{f', from {node} on' if node else ''}. No "
            "floats were found that show it. If the two are equal, pass --accept not-identical."
        )
        place = (node.location, node.name or None) if node else ()
        self._doubt = Finding("not-identical", message, *place)

    def _turn(self, start: Start, guards: list[Guard]) -> None:
        """Comparisons that went one way only are made to go the other: all at once, and then each.

        That may be a state that no values reach, so a difference only says where to steer.
        """
        most = min(_MOST_GUARDS, MOST_WORK // max(self._work, 1) - 2)
        each = [[guard] for guard in guards if len(guards) > 1 and not guard.node.backward]
        for chosen in itertools.islice([guards] * bool(guards) + each, max(most, 0) + 1):
            try:
                differing = self._sample(start, steering.forcing(chosen)).differing
            except (Halt, CannotRunError):  # as when only some ranks then enter a collective
                differing = None
            evidence = self._runs.evidence
            # A fault may need some elements on either side, which forcing does not give.
            mixes = self._comparison.by_hand and self._work <= _MOST_TO_MIX
            if differing != [] or mixes or evidence.untaken() or evidence.never_run():
                self._steer(start, chosen, differing)

    def _force(self, start: Start, guards: list[Guard]) -> None:
        """The same for the tests of integer inputs and counters that no probe has turned."""
        evidence = self._runs.evidence
        undecided = {node.id for node in evidence.undecided() if evidence.is_data(node.inputs)}
        left = [
            guard
            for guard in guards
            if self._comparison.by_hand and not self._went_both_ways(guard)
            if any(site.rank is None and site.node in undecided for site in guard.sites)
        ]
        for guard in left[: min(_MOST_GUARDS, MOST_WORK // max(self._work, 1))]:
            forced = steering.forcing([guard])
            with contextlib.suppress(Halt, CannotRunError):
                if (differing := self._sample(start, forced).differing) and not self._opaque:
                    self._note_doubt(start, differing[0], forced, _where([guard]))

    def _steer(self, start: Start, chosen: Sequence[Guard], differing: list[Key] | None) -> None:
        turned: list[Guard] = []
        where = _where(chosen)
        if self._work > _MOST_BY_ELEMENT:
            self._limits += ["the net is too large to reach all its thresholds"] * bool(differing)
            return
        sides = {guard.on_ranks_only for guard in chosen} | {
            bool(differing) or self._comparison.by_hand
        }
        for on_ranks, margin in itertools.product(sorted(sides), (0.5, 1e-3)):
            found, now = steering.steered(self._identity, start, chosen, margin, on_ranks=on_ranks)
            if not now:
                continue
            turned += now
            there = _where(now)
            if (sample := self._sample(found)).differing:
                self._show(found, sample, there)
            else:
                said = f"values found in exact arithmetic{there}"
                self._runs.follow(Run(said, found, extreme=True))
            if len(now) == len(chosen) and not differing:
                break
        unreached = len(chosen) == 1 and not turned and not self._opaque
        if differing and unreached and chosen[0].orders and not self._went_both_ways(chosen[0]):
            self._note_doubt(start, differing[0], steering.forcing(chosen), where)

    def _went_both_ways(self, guard: Guard) -> bool:
        ways = self._runs.evidence.seen.ways
        return any(
            {((s.rank, s.node), True), ((s.rank, s.node), False)} <= ways for s in guard.sites
        )

    @property
    def exact(self) -> bool:
        return not (self._doubt or self._limits or self._opaque)

    def findings(self, accept: Sequence[str]) -> Iterator[Finding]:
        if self._doubt and "not-identical" in accept:
            what = self._doubt.message.partition(" No floats")[0]
            yield replace(self._doubt, code="accepted", message=f"Accepted as meant: {what}")
        elif self._doubt:
            yield self._doubt
        elif not self.exact:
            missing = [f"there is no rule for {listing(sorted(self._opaque))}"] * bool(self._opaque)
            why = listing(dict.fromkeys(self._limits + missing))
            yield Finding("exactness", f"Compared in floats only, since {why}.")
        else:
            single = self._comparison.single
            draws = any(node.op in DRAWING for node in single.nodes())
            kinds = sorted(self._sampled) + ["random draws"] * draws
            kinds += ["integer inputs"] * bool(self._probing.probes.integers)
            kinds += ["masks"] * bool(self._probing.probes.masks)
            kinds += ["dynamic sizes"] * any(map(any, single.extents))
            if kinds:
                message = f"The expressions are the same. Only sampled: {listing(kinds, 8)}."
                yield Finding("exactness", message)


def _where(guards: Sequence[Guard]) -> str:
    nodes = (guard.node for guard in guards)
    places = (f"{n.op} at line {n.location.line}" if n.location else n.op for n in nodes)
    return f", where {listing(dict.fromkeys(places), 4)} goes the other way"
