"""Decides whether the ranks compute what one device computes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from shardcheck.compare import draws, precision, probing, starts
from shardcheck.compare.bench import Bench
from shardcheck.compare.inquiry import Inquiry, Refuted, Run
from shardcheck.compare.starts import Setup, Start
from shardcheck.model.findings import Finding
from shardcheck.model.options import Options
from shardcheck.model.records import History, Outcome
from shardcheck.model.text import listing

Explain = Callable[[Refuted, Setup], list[Finding]]


def judge(
    narrow: Bench, options: Options, explain: Explain, suspects: bool, real: History | None
) -> Outcome:
    draws.require_repeatable(narrow)
    bench = narrow.widened()
    setup = starts.reconcile(bench.programs, bench.single)
    try:
        if real:  # a tensor whose place is only guessed is judged by what it causes here
            precision.compare_real(narrow, precision.narrowed(narrow, setup.start), real)
        start, inquiry, generic, placed = _first_that_holds(bench, setup, options, suspects)
    except Refuted as refuted:
        return Outcome(
            tuple(explain(refuted, setup)), len(refuted.trial.right + refuted.trial.wrong)
        )
    evidence, own = inquiry.evidence, precision.narrowed(narrow, start)
    findings = [*evidence.findings(probes=options.probes), *_limits(setup, options, placed=placed)]
    findings += draws.with_own_seeds(bench, generic, evidence.local)
    if narrow.halves:
        findings += precision.overflow(narrow, own)
    state = precision.state_after(narrow, own, options.steps, real) if options.keep_state else {}
    return Outcome(tuple(findings), options.steps * len(evidence.compared), state, evidence.blank())


def _first_that_holds(
    bench: Bench, setup: Setup, options: Options, suspects: bool
) -> tuple[Start, Inquiry, Callable[[], Start], bool]:
    """Weights whose place is only guessed are right if they are so under some guess.

    If none holds, they are left untied. What differs then, differs whatever their place.
    """
    first: Refuted | None = None
    for start in setup.candidates():
        try:
            return start, *_inquire(bench, start, options, suspects), True
        except Refuted as refuted:
            if not setup.unplaced:
                raise
            first = first or refuted
    if first and _is_only_guess(setup):
        raise first
    return setup.start, *_inquire(bench, setup.start, options, suspects), False


def _is_only_guess(setup: Setup) -> bool:
    """Whether all the guesses are one: as the ranks cut other tensors, and in order too."""
    return all(len(ways) == 1 for ways in setup.unplaced.values())


def _inquire(
    bench: Bench, start: Start, options: Options, suspects: bool
) -> tuple[Inquiry, Callable[[], Start]]:
    inquiry = Inquiry(bench)
    inquiry.follow(Run("", start, options.steps, patient=not options.probes))
    if not options.probes:
        return inquiry, lambda: start
    return inquiry, probing.probe(inquiry, start, suspects=suspects)


def _limits(setup: Setup, options: Options, *, placed: bool) -> Iterator[Finding]:
    if not placed:
        names = listing(f"`{name}`" for name in setup.unplaced)
        message = f"build() slices {names} by hand, and shardcheck cannot tell which part is whose."
        yield Finding("no-reference", message, parameter=next(iter(setup.unplaced)))
    if setup.apart:
        names = listing(f"`{name}`" for name in setup.apart)
        message = f"Judged only by what they cause, since they start differently by rank: {names}."
        yield Finding("not-compared", message)
    if not options.probes:
        yield Finding("no-probes", "Only the given values were compared.")
