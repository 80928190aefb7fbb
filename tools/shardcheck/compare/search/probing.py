"""Which probes are run, and in which order. docs/numbers.md lists them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from shardcheck.compare import state
from shardcheck.compare.search import batches, integers, sizes
from shardcheck.compare.search.probes import STYLES, Probes, Style
from shardcheck.compare.start.starts import Start
from shardcheck.compare.verdict.evidence import is_scalar, is_threshold
from shardcheck.compare.verdict.runs import Run, Runs
from shardcheck.model.layout import Array
from shardcheck.model.patterns import FEW, single_draws
from shardcheck.model.program import Node, Program, tensors_in
from shardcheck.model.records import Values
from shardcheck.model.text import listing
from shardcheck.model.traits import CHOOSING, DRAWING, OVERFLOW_CHECKS

# The factors of the inputs and of the weights. The first two are always tried.
_SCALES = (
    (4, 2), (1 / 8, 1 / 2),
    (32, 1), (1 / 100, 1 / 10), (4, 16), (1000, 1), (1e-4, 1e-3), (1000, 100), (1e6, 1),
)  # fmt: skip
_LATE_STEPS = (100, 1000, 10_000, 100_000)
_MOST_JUMPS = 8
# So many nodes may be run in all, to try scalar inputs in every combination.
_NODES_FOR_FLAGS = 60_000


def probe(runs: Runs, start: Start, *, suspects: bool) -> Probing:
    """Raises Refuted."""
    probing = Probing(runs, start)
    # A write that only an overflow causes is not worth waiting for.
    waits = not probing.unfired()
    probing.generic(waits=waits)
    if probing.integers() and runs.evidence.unchanged():
        probing.generic(waits=waits)
    if not waits:
        probing.overflow(suspects=False)
        if runs.evidence.never_run():
            probing.generic(waits=True)
    probing.draws()
    probing.sizes()
    probing.late_steps()
    probing.small_updates()
    probing.scales()
    probing.batches()
    probing.overflow(suspects=suspects)
    if suspects:
        probing.lopsided()
    return probing


class Probing:
    """Integers that were given as one constant are placeholders, which later probes replace."""

    def __init__(self, runs: Runs, start: Start) -> None:
        self._runs, self._start, self._evidence = runs, start, runs.evidence
        self._single = runs.comparison.single
        self.probes = Probes(self._single, start.single, runs.comparison.variable_in(start))
        self.style: Style = "slight"
        self._whole: Values = {}
        self._uses: dict[str, integers.Use] = {}

    def start(self) -> Start:
        """One with no special values."""
        return self._start.with_values(self._whole | self.probes.generic(self.style))

    def run(self, words: str, values: Values, steps: int = 1, *, overflows: bool = False) -> Run:
        start = self._start.with_values(self._evidence.awake | self._whole | values)
        words += ", with other integers in the inputs" * bool(self._whole)
        return Run(f"{STYLES[self.style]}, {words}", start, steps, overflows=overflows)

    def integers(self) -> bool:
        """Whether it found better ones than were given."""
        given, runs = self._start.single, self._runs
        self._uses = uses = integers.uses(runs.comparison, self._start, self.probes.integers)
        floats, varied = self.probes.generic(self.style, 4), dict[str, Array]()

        def takes(values: Values) -> bool:
            said = (
                f"{x.item():g} for {n}" if x.size == 1 else f"other integers in {n}"
                for n, x in values.items()
            )
            before = self._evidence.probed
            runs.follow(self.run(f"and {listing(said)}", floats | values))
            if taken := self._evidence.probed > before:
                varied.update({name: x for name, x in values.items() if name not in varied})
            return taken

        programs = (*runs.comparison.programs, self._single)
        most = max(48, _NODES_FOR_FLAGS // sum(len(program.producers) for program in programs))
        rounds, untried = integers.rounds(uses, given, most)
        self._evidence.uncombined = untried
        for values in rounds:
            if not takes(values) and len(values) > 1:
                for name, held in values.items():
                    takes({name: held})
        for name in (name for name in uses if name not in varied):
            node = uses[name].fixed
            self._evidence.fixed[name] = f"{node.op} takes it" if node else "no others were valid"
        several = {name: x for name, x in varied.items() if x.size > 1}
        if self._thresholds() != (False, False):
            values = self.probes.similar(floats | several)
            self._follow_for_thresholds(self.run("and a batch of similar rows", values))
        self._whole = {n: x for n, x in several.items() if (given[n] == given[n].flat[0]).all()}
        return bool(self._whole)

    def draws(self) -> None:
        """A draw of one element needs several rounds to fall on both sides of its threshold."""
        sizes = [tensors_in(n.type)[0].shape for n in self._single.nodes() if n.op in DRAWING]
        count = len(sizes[:1])
        if any(math.prod(shape) < FEW for shape in sizes):
            apart = single_draws([*self._runs.comparison.programs, self._single])
            count = 4 + 2 * max((len(apart) - 1).bit_length() - 1, 0)
        for number in range(1, count + 1):
            run = self.run("and other random draws", self.probes.generic(self.style, 4 + number))
            self._runs.follow(replace(run, draws=number))

    def sizes(self) -> None:
        if not (self._runs.comparison.takes_other_sizes and any(map(any, self._single.extents))):
            return
        for words, start in sizes.resized(self._runs.comparison, self.start()):
            self._runs.follow(Run(f"{STYLES[self.style]}, {words}", start, reshapes=True))

    def generic(self, *, waits: bool) -> None:
        """A second step shows what the first did to the state."""
        steps = 2 if state.written(self._single) else 1
        for self.style, words in STYLES.items():
            if self._runs.follow(Run(words, self._start, steps, True, self._draw, waits)):
                return
        self.style = "gentle"

    def _draw(self, step: int) -> Values:
        return self._whole | self.probes.generic(self.style, step and 10 + step)

    def late_steps(self) -> None:
        """Sets the step counters to just below the numbers that they are compared with."""
        evidence = self._evidence
        alone = self._limits((self._single, node) for node in evidence.undecided())
        on_ranks = self._limits(evidence.undecided_on_ranks())
        for limit in (*sorted(alone | on_ranks)[:_MOST_JUMPS], *_LATE_STEPS):
            slight = evidence.unmoved() and evidence.reads_counters()
            waiting = evidence.never_run() or evidence.unchanged() or slight
            if evidence.counters and (limit in alone | on_ranks or waiting):
                run = self._at(limit, 5, before=2)
                (self._runs.follow if limit in on_ranks else self._runs.follow_if_new)(run)
        if evidence.has_schedule():  # which may change what is computed without any comparison
            self._runs.follow(self._at(_LATE_STEPS[2], 1))

    def _at(self, limit: int, steps: int, before: int = 0) -> Run:
        given, strides = self._start.single, self._evidence.counters
        counts = {name: max(limit - before * stride, 0) for name, stride in strides.items()}
        values = {name: np.full_like(given[name], count) for name, count in counts.items()}
        values = self.probes.generic(self.style) | values
        return self.run(f"and the step counters at {max(counts.values())}", values, steps)

    def _limits(self, decisions: Iterable[tuple[Program, Node]]) -> set[int]:
        """A count that is divided first, as steps are into epochs, reaches its limit later."""
        found: set[int] = set()
        for program, node in decisions:
            values = self._evidence.counted(program, node)
            numbers = {n for value in values for n in _whole_number(program, value)}
            makers = filter(None, map(program.producers.get, values))
            divisors = [m.inputs[1] for m in makers if "Div" in m.op and len(m.inputs) > 1]
            found |= numbers | {
                n * divisor
                for value in self._runs.comparison.flow(program).sources(divisors, is_scalar)
                for divisor in _whole_number(program, value)
                for n in numbers - {divisor}
            }
        return {number for number in found if number < 2**31 - 8}

    def small_updates(self) -> None:
        if self._evidence.unchanged() or self._evidence.unmoved():
            values = self.probes.sensitive(self.style)
            self._runs.follow_if_new(self.run("a third of each weight being zero", values))
        if (self._evidence.unchanged() or self._evidence.unmoved()) and (
            rates := self.probes.raised_rates()
        ):
            values = self.probes.generic(self.style) | rates
            self._runs.follow_if_new(self.run("and a learning rate of 0.01", values))

    def scales(self) -> None:
        """Goes on while a clip or a comparison has gone only one way."""
        for number, (inputs, weights) in enumerate(_SCALES):
            alone, on_ranks = self._thresholds()
            if not (number < 2 or on_ranks or alone):
                return
            words = f"the inputs scaled by {inputs:g} and the weights by {weights:g}"
            run = self.run(words, self.probes.scaled(self.style, inputs, weights))
            run = replace(run, extreme=number >= 2)
            (self._runs.follow if number < 2 or on_ranks else self._runs.follow_if_new)(run)

    def batches(self) -> None:
        """Code that merges the ranks' parts by hand may count on their being alike."""
        if not self._runs.comparison.by_hand:
            return
        varied = {n: use for n, use in self._uses.items() if n not in self._evidence.fixed}
        for number, (words, change) in enumerate(batches.special(self.probes, varied)):
            values = self.probes.generic(self.style, 20 + number)
            values |= integers.fresh(varied, self._start.single, number)
            self._runs.follow(replace(self.run(words, values | change(values)), extreme=True))

    def ties(self) -> Run | None:
        """Values that are often equal, where the ranks' own code compares or sorts floats."""
        comparison = self._runs.comparison
        nodes = (node for program in comparison.programs for node in program.by_name.values())
        if not (comparison.by_hand and any(CHOOSING.fullmatch(node.op) for node in nodes)):
            return None
        values = batches.coarse(self.probes, self.probes.generic(self.style, 19))
        return replace(self.run("rounded to multiples of a half", values), extreme=True)

    def _thresholds(self) -> tuple[bool, bool]:
        """Whether one device has any that went one way only, and whether the ranks alone have."""
        alone = any(is_threshold(self._single, node) for node in self._evidence.undecided())
        return alone, any(is_threshold(*item) for item in self._evidence.undecided_on_ranks())

    def _follow_for_thresholds(self, run: Run) -> None:
        (self._runs.follow if self._thresholds()[1] else self._runs.follow_if_new)(run)

    def unfired(self) -> bool:
        return any(node.op in OVERFLOW_CHECKS for node in self._evidence.undecided())

    def overflow(self, *, suspects: bool) -> None:
        if self.unfired() or suspects:
            values = self.probes.lopsided(self.style, np.inf, 1)
            run = self.run("one element being infinite", values, overflows=True)
            (self._runs.follow if suspects else self._runs.follow_if_new)(run)
        if self.unfired() and not self.probes.data:  # no id may have picked that element
            values = self.probes.infinite(self.style)
            self._runs.follow_if_new(self.run("the weights being infinite", values, overflows=True))
        if any(node.op == "IsNan" for node in self._evidence.undecided()):
            values = self.probes.lopsided(self.style, np.nan, 1)
            self._runs.follow_if_new(self.run("one element being NaN", values, overflows=True))

    def lopsided(self) -> None:
        for first, rest in ((1000, 1), (1, 1e-3), (1000, 1e-3), (-1000, 1e-3)):
            words = (
                f"the first element of each input scaled by {first:g} and the others by {rest:g}"
            )
            run = self.run(words, self.probes.lopsided(self.style, first, rest))
            self._runs.follow(replace(run, extreme=True))


def _whole_number(program: Program, value: int) -> list[int]:
    held = program.variables.get(program.parameter_of(value) or "")
    number = held.initial if held else program.constants.get(value)
    if not isinstance(number, (int, float, np.ndarray)) or np.size(number) != 1:
        return []
    return [int(x) for x in np.ravel(number) if 1 <= x < 2**31]
