"""Checks cases on a real cluster: the virtual plan first, then the workers' numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace

import numpy as np

from shardcheck.cluster import cards
from shardcheck.cluster.launcher import launch
from shardcheck.cluster.protocol import Answer, Job
from shardcheck.cluster.settings import Cluster
from shardcheck.compare.start.starts import own_values
from shardcheck.jobs.requests import Simulate
from shardcheck.jobs.shipping import pack
from shardcheck.model import no_reference, traits
from shardcheck.model.case import Case
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.layout import identical
from shardcheck.model.options import Options
from shardcheck.model.program import Program
from shardcheck.model.records import Values
from shardcheck.model.result import Result
from shardcheck.model.script import FirstStep
from shardcheck.model.text import shape_text
from shardcheck.pipeline import batch, checking, job, numbers
from shardcheck.pipeline.pending import Pending
from shardcheck.pipeline.single_device import SingleDevice
from shardcheck.simulate import kernels
from shardcheck.workers import Batch
from shardcheck.workers.compiler import Compiler

RUNNERS = {
    "cpu": "shardcheck.cluster.runners.simulated:SimulatedRunner",
    "ascend": "shardcheck.cluster.runners.compiled:AscendRunner",
}


@dataclass
class _Entry:
    pending: Pending
    jobs: Batch
    single: SingleDevice | None = None
    job: Job | None = None
    programs: Sequence[Program] = ()


def check_on_cluster(cases: Sequence[Case], cluster: Cluster, options: Options) -> list[Result]:
    """Cases with the same number of devices share a launch."""
    with contextlib.ExitStack() as stack:
        entries = [
            _Entry(Pending(c, options), stack.enter_context(Batch(c.timeout))) for c in cases
        ]
        list(batch.in_order(lambda entry: _prepare(entry, cluster), entries))
        for devices in sorted({case.devices for case in cases}):
            alike = [e for e in entries if e.job and e.pending.case.devices == devices]
            # The other hosts launch for each device count, whatever became of its cases here.
            if alike or len(cluster.local_ranks(devices)) < devices:
                _run(alike, devices, cluster)
        results = [entry.pending.result() for entry in entries]
    flag = f" --cluster {cluster.target}"
    parts = [result.replay.partition(" -- ") for result in results]  # a script's own words go last
    return [
        replace(result, replay=ours and ours + flag + "".join(theirs))
        for result, (ours, *theirs) in zip(results, parts, strict=True)
    ]


def serve(device_counts: Sequence[int], cluster: Cluster) -> Finding | None:
    """What a host other than the first does: it lends its workers to each launch."""
    for devices in sorted(set(device_counts)):
        if failure := launch([], devices, cluster, RUNNERS[cluster.target]).failure:
            return failure
    return None


def _prepare(entry: _Entry, cluster: Cluster) -> None:
    """Only graphs that are valid go to a cluster, where the others would hang."""
    pending, case = entry.pending, entry.pending.case
    with pending.halting():
        try:
            needed = len(cluster.local_ranks(case.devices))
        except ValueError as error:
            raise Halt(Finding("bad-case", str(error))) from None
        if cluster.target == "ascend":
            cards.require(needed)
        first = _first_step(pending) if pending.source.command else None
        compiler = Compiler(entry.jobs, case, values=True, echo=True)
        if not pending.source.command:
            entry.single = SingleDevice(compiler)
            checking.check_graphs(pending, compiler, entry.single)
        if not pending.sound:
            return
        entry.programs = first.programs if first else pending.programs
        if cluster.target == "ascend":
            _refuse_random(entry.programs)
        fed = [[np.asarray(x.initial) for x in (p.inputs or {}).values()] for p in entry.programs]
        registered, steps = pack(dict(kernels.REGISTERED)), pending.options.steps
        if cluster.write and entry.single:  # one device must find the files as the ranks will
            wait([entry.single.cross_check(registered, probes=pending.options.probes)])
        entry.job = Job(case.name, compiler.payload, case.timeout, steps, fed, registered, first)


def _first_step(pending: Pending) -> FirstStep | None:
    """The whole job runs on virtual devices first."""
    first = job.check(pending, keeps_first=True).first
    if pending.sound and not first:
        raise Halt(no_reference.no_step_for_a_cluster())
    return first


def _refuse_random(programs: Sequence[Program]) -> None:
    for node in (node for program in programs for node in program.nodes()):
        if node.op in traits.DRAWING or node.op in traits.UNREPEATABLE:
            raise Halt(no_reference.draws_on_a_card(str(node), node.location))


def _run(entries: list[_Entry], devices: int, cluster: Cluster) -> None:
    """After a crash or a hang, the cases that had not had their turn get a new launch."""
    jobs = [entry.job for entry in entries if entry.job]
    try:
        outcome = launch(jobs, devices, cluster, RUNNERS[cluster.target])
    except Halt as halt:
        for entry in entries:
            entry.pending.findings += halt.findings
        return
    for entry, answers in zip(entries, outcome.answers, strict=False):
        with entry.pending.halting():
            _judge(entry, answers)
    left = entries[len(outcome.answers) :]
    if not left:
        return
    failure = outcome.failure or Finding("crash", "The workers ended without an answer.")
    again = outcome.joined and len(cluster.local_ranks(devices)) == devices
    for entry in left[:1] if again else left:
        entry.pending.findings.append(failure)
    if again and left[1:]:
        _run(left[1:], devices, cluster)


def _judge(entry: _Entry, answers: list[Answer]) -> None:
    assert entry.job is not None
    pending = entry.pending
    if failed := next((answer for answer in answers if answer.findings), None):
        raise Halt(*failed.findings)
    planned = own_values(entry.programs)
    for program, answer in zip(entry.programs, answers, strict=True):
        compare_layouts(program, planned[program.rank], answer)
    history = [dict(enumerate(step)) for step in zip(*(a.steps for a in answers), strict=True)]
    if first := entry.job.script:
        options = replace(pending.options, probes=False)  # the job has had them
        compare = Simulate(first.programs, first.single, entry.job.kernels, options, real=history)
        pending.findings += (f for f in entry.jobs.run(compare).findings if f.severity == "error")
    elif entry.single:
        numbers.compare(pending, entry.jobs, entry.single, history)


def compare_layouts(program: Program, planned: Values, answer: Answer) -> None:
    """Before its first step, a worker must hold exactly the slices that the virtual plan names."""
    for name, variable in program.variables.items():
        mine, held, piece = planned[name], (answer.start or {}).get(name), variable.slice
        if name in program.borrowed or (held is not None and identical(held, mine)):
            continue
        what = "nothing" if held is None else f"another slice ({shape_text(np.shape(held))})"
        message = (
            f"Real rank {program.rank} holds {what} of `{name}`, where the virtual plan has slice "
            f"{piece.number} of {piece.pieces} ({shape_text(mine.shape)})."
        )
        raise Halt(Finding("layout-mismatch", message, parameter=name))
