"""A bprop runs on slices, and is given a rank's share of the gradient."""

import pytest

from shardcheck import Case, assert_equivalent
from tests.nets import bprops
from tests.ut.helpers import each_layout, first_in_ci, mismatch, slow

LINEAR = [
    bprops.UsesOut,
    bprops.Nested,
    bprops.TwoInputs,
    bprops.ThreeInputs,
    bprops.Hooked,
    bprops.Stopped,
]
NEEDS_WHOLE_GRADIENT = [bprops.NotLinear, bprops.IgnoresDout, slow(bprops.HookedWithLimit)]


def case(rule, rows, columns, repeats=1, direct=False):
    devices = rows * columns * repeats
    return Case(bprops.around(rule, direct), devices, bprops.layout(rule, rows, columns))


@each_layout(in_ci=())
@pytest.mark.parametrize("rule", LINEAR)
def test_a_rule_that_is_linear_in_dout_is_right_when_fully_split(rule, rows, columns):
    plan = assert_equivalent(case(rule, rows, columns)).plan
    assert plan.operator("rule.op").output_shapes == ((32 // rows, 16 // columns),)


@pytest.mark.parametrize("rule", first_in_ci(LINEAR))
def test_a_rule_that_is_linear_in_dout_is_right_under_repeated_calculation(rule):
    plan = assert_equivalent(case(rule, 2, 1, repeats=2)).plan
    assert {len(c.members) for c in plan.collectives(role="gradient")} == {4}


@each_layout()
@pytest.mark.parametrize("rule", NEEDS_WHOLE_GRADIENT)
def test_any_elementwise_rule_is_right_when_fully_split(rule, rows, columns):
    assert_equivalent(case(rule, rows, columns)).plan.assert_none(role="redistribution")


@pytest.mark.parametrize("rule", NEEDS_WHOLE_GRADIENT)
def test_a_rule_that_is_not_linear_in_dout_is_wrong_under_repeated_calculation(rule):
    message = mismatch(case(rule, 2, 1, repeats=2)).message
    assert "forward pass agrees, but the gradient of `w`" in message


@each_layout()
def test_a_reduction_inside_a_rule_sees_only_its_slice(rows, columns):
    message = mismatch(case(bprops.Reduces, rows, columns)).message
    assert "known-differences.md#custom-bprop" in message


@pytest.mark.nightly
@each_layout()
def test_a_parameter_as_an_input_is_right_when_fully_split(rows, columns):
    plan = assert_equivalent(case(bprops.TwoInputs, rows, columns, direct=True)).plan
    assert plan.parameter("u").split == (rows, columns)


def test_a_parameter_as_an_input_loses_the_sum_over_its_replicas():
    finding = mismatch(case(bprops.TwoInputs, 2, 1, repeats=2, direct=True))
    assert finding.parameter == "u"
    assert "factor 0.5" in finding.message
