"""Holds the simulated single device to MindSpore's own run, so that no bug of the simulator can
cancel between the two sides of a comparison."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shardcheck.compare.search.probes import Probes
from shardcheck.compare.start.starts import Start, own_values
from shardcheck.compare.tolerance import is_float, wide
from shardcheck.compare.verdict.comparison import Comparison, Trial
from shardcheck.compare.verdict.matches import Key, Match, label, quantities
from shardcheck.compare.verdict.noise import MARGIN
from shardcheck.model import names, no_reference
from shardcheck.model.findings import Finding
from shardcheck.model.layout import Array, Slice
from shardcheck.model.program import Program
from shardcheck.model.records import Step, Values
from shardcheck.model.text import listing
from shardcheck.model.traits import COLLECTIVES, DRAWING, UNREPEATABLE
from shardcheck.simulate.machine import Machine

Record = tuple[Values, Step]
# Makes a step in MindSpore. The state that it gives lasts only until the next.
Run = Callable[[Values], Step]


def simulated(why: str) -> Finding:
    message = (
        f"MindSpore cannot run this net on a CPU ({why}), so the reference is its single-device "
        "graph, run by the simulator."
    )
    return Finding("simulated-reference", message)


def obstacle(single: Program) -> str | None:
    """Why MindSpore's own run cannot be had.

    Only a primitive that a Cell holds as an attribute can be replaced there: a Dropout by one with
    fixed numbers, and a collective by nothing.
    """
    for node in single.nodes():
        is_held = names.base(node.name).rpartition(".")[2] not in ("", node.op)
        if node.op in DRAWING | UNREPEATABLE and not (is_held and node.op == "Dropout"):
            return f"{node.op} draws its own random numbers"
        if node.op == "ClipByNorm" and np.size(node.attrs.get("axis", ())):
            return "its kernel for ClipByNorm is wrong along an axis"
        if node.op.startswith(("ReflectionPad", "ReplicationPad")):
            return f"it has no kernel for {node.op}"  # and its compile for a CPU crashes on that
        if node.op in COLLECTIVES and not is_held and not (node.backward or node.in_bprop):
            return f"its {node.op} needs a cluster"
    return None


def first_step(single: Program, run: Run) -> Record:
    given = own_values([single])[0]
    return given, run(given)


def compare(
    single: Program, machine: Machine, run: Run, first: Record, *, probes: bool
) -> tuple[Finding, ...]:
    """The first step on the given values, and the second on a probe that stays near them.

    Some CPU kernels are right in their first call only. So the second step counts against the
    simulator only if MindSpore can repeat its first.
    """
    comparison, (given, theirs) = Comparison([single], single, machine), first
    wrong = _differing(comparison, given, theirs)
    if probes and not any(wrong.values()):
        probe = Probes(single, given, given).generic("gentle")
        later = given | {n: x.copy() for n, x in theirs.state.items() if n not in probe} | probe
        second = _finite_step(run, later)
        wrong |= _differing(comparison, later, second) if second else {}
        if any(wrong.values()) and any(_differing(comparison, given, run(given)).values()):
            return ()
    if far := [label(key, [single]) for key, is_far in wrong.items() if is_far]:
        return (no_reference.cpu_run_differs(far),)
    return (_held_loosely([label(key, [single]) for key in wrong]),) if wrong else ()


def _held_loosely(labels: list[str]) -> Finding:
    message = (
        "MindSpore's CPU kernels round halves otherwise than the simulator. For "
        f"{listing(labels)}, its run agrees with the simulated reference only in the norm."
    )
    return Finding("simulated-reference", message)


def _differing(comparison: Comparison, values: Values, theirs: Step) -> dict[Key, bool]:
    """For each result that differs, whether it does so by more than the rounding of halves."""
    trial = _trial(comparison, values, theirs)
    if not (trial.wrong and comparison.halves):
        return {match.key: True for match in trial.wrong}
    widened = {name: wide(x) for name, x in values.items()}
    finer = _trial(comparison.widened(), widened, theirs)
    # A layer such as nn.LSTM casts to float16 for a card, and stays in float32 on a CPU.
    if not finer.wrong:
        return {}
    unrounded = dict(quantities(finer.wanted))
    return {match.key: _is_far(match, unrounded[match.key]) for match in trial.wrong}


def _trial(comparison: Comparison, values: Values, theirs: Step) -> Trial:
    pieces = {name: {0: Slice.whole(values[name].shape)} for name in theirs.state}
    start = Start(values, {0: values}, pieces)
    wanted = comparison.alone(values)
    # MindSpore's run shows no gradients, and only the noise of halves uses them.
    if not comparison.halves:
        wanted = replace(wanted, gradients={})
    return comparison.trial(start, wanted, {0: theirs})


def _is_far(match: Match, unrounded: Array) -> bool:
    """Two runs in halves turn other ReLUs and lose other small gradients, so single elements are
    far apart. Over a whole tensor, both lie about as near to the run in float32."""
    expected = match.expected
    if match.problem or not expected.relative:
        return True
    ((_, theirs),) = match.held.values()
    with np.errstate(all="ignore"):
        own, other = (np.linalg.norm(wide(x) - unrounded) for x in (expected.values, theirs))
    return not other <= MARGIN * own + np.linalg.norm(expected.allowed)


def _finite_step(run: Run, values: Values) -> Step | None:
    try:
        step = run(values)
    except (RuntimeError, ValueError, IndexError):  # values outside a kernel's domain
        return None
    finite = all(np.isfinite(wide(x)).all() for _, x in quantities(step) if is_float(x))
    return step if finite else None
