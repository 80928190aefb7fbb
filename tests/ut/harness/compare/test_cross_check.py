"""The simulator is held to MindSpore's own run, which a list of planned steps stands in for."""

from dataclasses import replace

import mindspore
import numpy as np
import pytest

from shardcheck import Case
from shardcheck.compare import cross_check
from shardcheck.compare.verdict.comparison import Comparison
from shardcheck.simulate.machine import Machine
from tests.cases import mlp
from tests.ut.harness.compiled import programs_of


@pytest.fixture(scope="module")
def single():
    return programs_of(Case(mlp.build, 4), values=True, ranks=[None])[0]


@pytest.mark.parametrize(
    ("factors", "codes"),
    [
        ([1, 1], []),
        ([2], ["no-reference"]),
        ([1, 2, 1], ["no-reference"]),
        ([1, 2, 2], []),
    ],
    ids=["agrees", "first step differs", "probe differs", "right in its first call only"],
)
def test_a_step_that_differs_counts_unless_mindspore_cannot_repeat_itself(single, factors, codes):
    machine, left = Machine(None, {}), list(factors)

    def run(values):
        step = Comparison([single], single, machine).alone(values)
        return replace(step, outputs=(step.outputs[0] * left.pop(0),))

    first = cross_check.first_step(single, run)
    found = cross_check.compare(single, machine, run, first, probes=True)
    assert ([finding.code for finding in found], left) == (codes, [])


@pytest.mark.parametrize(
    ("factor", "code"), [(1.1, "simulated-reference"), (9, "no-reference")], ids=["near", "far"]
)
def test_a_run_in_halves_that_only_agrees_in_the_norm_is_noted(factor, code):
    def build():
        step, inputs = mlp.build()
        step.network.to_float(mindspore.float16)
        return step, inputs

    (single,) = programs_of(Case(build, 4), values=True, ranks=[None])
    machine = Machine(None, {})

    def run(values):
        step = Comparison([single], single, machine).alone(values)
        moments = step.state["moments.w"].copy()
        moments.flat[np.abs(moments).argsort(None)[moments.size // 2]] *= factor
        return replace(step, state=step.state | {"moments.w": moments})

    found = cross_check.compare(
        single, machine, run, cross_check.first_step(single, run), probes=False
    )
    assert [finding.code for finding in found] == [code]
