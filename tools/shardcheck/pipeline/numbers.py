"""Has the ranks run, and compared with one device."""

from __future__ import annotations

from concurrent.futures import Future, wait

import psutil

from shardcheck.analysis import batches
from shardcheck.jobs.requests import MAX_SIMULATED_BYTES, Simulate
from shardcheck.jobs.shipping import pack
from shardcheck.model.case import Case
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.plan import RankPlan
from shardcheck.model.program import Program
from shardcheck.model.records import History, Outcome
from shardcheck.model.script import is_script
from shardcheck.model.text import bytes_text, listing
from shardcheck.pipeline.draft import Draft
from shardcheck.pipeline.planning import make_plan
from shardcheck.pipeline.single_device import SingleDevice
from shardcheck.simulate import kernels
from shardcheck.workers import Batch

MAX_SIMULATED_DEVICES = 128
# The most memory that a comparison takes, as a multiple of what the ranks hold.
_NEED = 8
# Up to this size, MindSpore's own run and the simulation have memory at the same time.
_SIDE_BY_SIDE = 64 << 20
_USE_STATIC = "Use --static, or compile_plan, to check it without the numbers."


def require_few_devices(case: Case) -> None:
    if case.devices > MAX_SIMULATED_DEVICES:
        message = f"At most {MAX_SIMULATED_DEVICES} devices are simulated, not {case.devices}."
        raise Halt(Finding("too-large", f"{message} {_USE_STATIC}"))


def begin(draft: Draft, first: Program, single: SingleDevice) -> None:
    """Starts the work on one device, once the first rank shows that there is room for it."""
    size, free = (
        _size(first.devices, make_plan("", [first], ()).ranks[0]),
        psutil.virtual_memory().available,
    )
    held = f"The ranks hold about {bytes_text(size)} of tensors together"
    if size > MAX_SIMULATED_BYTES:
        message = f"{held}, and at most {bytes_text(MAX_SIMULATED_BYTES)} are simulated."
        raise Halt(Finding("too-large", f"{message} {_USE_STATIC}"))
    if _NEED * size > free:
        message = f"{held}. That needs {bytes_text(_NEED * size)}, and {bytes_text(free)} are free."
        raise Halt(Finding("too-large", f"{message} {_USE_STATIC}"))
    if not is_script(draft.case):
        single.start(values=True)


def _size(devices: int, rank: RankPlan) -> int:
    return devices * (rank.activation_bytes + sum(p.bytes for p in rank.parameters))


def _join_batches(draft: Draft, single: SingleDevice) -> None:
    """Only all the ranks of a script say what its whole batch is."""
    if is_script(draft.case):
        draft.programs = batches.joined(draft.programs)
        shapes = tuple(fed.slice.shape for fed in (draft.programs[0].inputs or {}).values())
        single.start(values=True, shapes=shapes)


def compare(draft: Draft, batch: Batch, single: SingleDevice, real: History | None = None) -> None:
    _join_batches(draft, single)
    registered, options = pack(dict(kernels.REGISTERED)), draft.options
    suspects = any(finding.code == "replicas-may-differ" for finding in draft.findings)
    job = Simulate(draft.programs, single.program(), registered, options, suspects, real)
    anchored = single.anchor(registered, probes=options.probes)
    if draft.plan and _size(draft.case.devices, draft.plan.ranks[0]) > _SIDE_BY_SIDE:
        wait([anchored])
    outcome = batch.run(job)
    draft.findings += outcome.findings
    draft.compared, draft.state = outcome.compared, outcome.state
    if outcome.compared:
        draft.findings += _anchoring(anchored, outcome)
    if suspects and draft.sound:
        message = "No run made those replicas drift apart, but that is no proof that none would."
        draft.findings.append(Finding("unproved", message))


def _anchoring(anchored: Future[tuple[Finding, ...]], outcome: Outcome) -> list[Finding]:
    try:
        findings = list(anchored.result())
    except Halt as halt:
        if halt.findings[0].code != "crash":
            raise
        message = f"Nothing vouches for the simulator on this net. {halt.findings[0].message}"
        return [Finding("no-reference", message)]
    if outcome.blank and any(finding.code == "simulated-reference" for finding in findings):
        message = f"Only zeros were compared, with a simulated reference: {listing(outcome.blank)}."
        findings.append(Finding("empty-comparison", message))
    return findings
