"""Mul, FloorDiv, BatchNorm and Fill, one at a time."""

import pytest

from shardcheck import Case, assert_equivalent, compile_plan
from tests.nets.basic import binary, filled, norm_strategy, normalised
from tests.ut.helpers import groups, kinds, mismatch


@pytest.mark.parametrize("op", ["Mul", "FloorDiv"])
def test_a_weight_takes_the_layout_of_its_operator(devices, op):
    split = (2, devices // 2)
    plan = compile_plan(Case(binary(op), devices, {"op": (split, split)}))
    assert plan.parameter("w").split == plan.parameter("moments.w").split == split
    assert plan.operator("op").output_shapes == ((8, 16 // devices),)
    plan.assert_none(cause="w")


def test_a_broadcast_weight_has_its_gradient_summed_over_the_rows(devices):
    half = devices // 2
    plan = compile_plan(
        Case(binary("Mul", weight_shape=(8,)), devices, {"op": ((2, half), (half,))})
    )
    assert plan.parameter("w").local_shape == (8 // half,)
    assert groups(plan, cause="w") == [(rank, rank + half) for rank in range(half)]


def test_batch_norm_split_by_channel_is_exact(devices):
    plan = assert_equivalent(Case(normalised, devices, norm_strategy(1, devices))).plan
    assert plan.parameter("norm.gamma").local_shape == (16 // devices,)
    assert plan.parameter("moving_mean").local_shape == (16 // devices,)


def test_batch_norm_split_by_batch_never_exchanges_its_statistics(devices):
    plan = compile_plan(Case(normalised, devices, norm_strategy(devices, 1)))
    assert plan.operator("norm.bn_train").input_shapes[0] == (32 // devices, 16)
    assert kinds(plan.collectives(cause="norm.bn_train")) == []


def test_batch_norm_split_by_batch_is_a_known_difference():
    assert "known-differences.md#batchnorm" in mismatch(Case(normalised, 4)).message


def test_fill_makes_only_its_own_slice(devices):
    split = (2, devices // 2)
    plan = assert_equivalent(
        Case(filled, devices, {"fill": (split, ()), "mul": (split, split)})
    ).plan
    assert plan.operator("fill").output_shapes == ((8, 16 // devices),)
    plan.assert_none(of="fill")
