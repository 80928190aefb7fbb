"""The bodies of the jobs that run graphs."""

from __future__ import annotations

import os
import pickle

from shardcheck._mindspore import building, device, feeding, native
from shardcheck._mindspore.blame import blamed_on_user
from shardcheck._mindspore.reference import Reference
from shardcheck.compare import anchoring, trials
from shardcheck.compare.bench import Bench
from shardcheck.diagnose import mismatches
from shardcheck.jobs.requests import Anchor, Simulate
from shardcheck.jobs.shipping import Parcel
from shardcheck.model import patterns
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.program import Program
from shardcheck.model.records import Outcome
from shardcheck.model.text import first_line
from shardcheck.simulate import randomness
from shardcheck.simulate.interpreter import CannotRunError
from shardcheck.simulate.machine import Machine
from shardcheck.simulate.running import no_kernel


def machine_for(program: Program, kernels: Parcel, periods: patterns.Periods) -> Machine:
    """With the kernels that the caller registered, and those that the case did."""
    native.start()
    scratch = os.getcwd()
    with blamed_on_user("Loading the registered kernels"):
        available = kernels.open() | pickle.loads(program.kernels)
    os.chdir(scratch)
    return Machine(native.run, available, randomness.shared(periods))


def simulate(job: Simulate) -> Outcome:
    device.install().stop_posing()
    machine = machine_for(job.single, job.kernels, patterns.periods_of(job.programs))
    bench = Bench(job.programs, job.single, machine)
    try:
        return trials.judge(bench, job.options, mismatches.explain, job.suspects, job.real)
    except CannotRunError as error:
        return Outcome((no_kernel(error),))


def anchor(job: Anchor) -> tuple[Finding, ...]:
    device.install().stop_posing()
    try:
        built = building.for_one_device(job.case.open, values=True)
        reference = Reference(built, feeding.for_one_device(built, job.shapes))
        first = anchoring.first_step(job.single, reference.step)
    except Halt as halt:
        return (anchoring.simulated(first_line(halt.findings[0].message).rstrip(".")),)
    except Exception as error:
        cause = "it lacks a kernel" if native.lacks_kernel(error) else "it raises an error"
        return (anchoring.simulated(f"{cause}: {native.reason(error)}"),)
    machine = machine_for(job.single, job.kernels, {})
    try:
        return anchoring.compare(job.single, machine, reference.step, first, probes=job.probes)
    except CannotRunError as error:
        return (no_kernel(error),)
