"""Mul with its own bprop, then FloorDiv, then BatchNorm, all split by batch."""

import functools

import pytest

from shardcheck import Case, compile_plan
from tests.nets.basic import scale_divide_normalise
from tests.ut.helpers import kinds, mismatch, source_at


def case(devices):
    rows = ((4, 1), (4, 1))
    return Case(scale_divide_normalise, devices, dict.fromkeys(("mul", "add", "floor_div"), rows))


@pytest.fixture
def plan(devices):
    return _plan(devices)


@functools.cache
def _plan(devices):
    return compile_plan(case(devices))


@pytest.mark.parametrize("name", ["product.mul", "floor_div"])
def test_declared_strategies_are_applied(plan, name):
    operator = plan.operator(name)
    assert (operator.strategy, operator.origin) == (((4, 1), (4, 1)), "declared")
    assert operator.output_shapes == ((32, 96),)


def test_batch_norm_gets_the_batch_split(plan, devices):
    (norm,) = plan.operators("BatchNorm")
    assert (norm.strategy[0], norm.origin) == ((devices, 1), "default")
    assert "self.norm(" in source_at(norm.location)


@pytest.mark.parametrize("name", ["scale", "divisor", "moments.scale", "moments.divisor"])
def test_weights_and_momenta_are_32_by_96_on_each_rank(plan, devices, name):
    shapes = [plan.parameter(name, rank=rank).local_shape for rank in range(devices)]
    assert shapes == [(32, 96)] * devices
    assert sorted({piece.index[0] for piece in plan.slices(name).values()}) == [0, 1, 2, 3]


def test_the_strategy_inside_bprop_is_reported_as_ignored(plan):
    (warning,) = plan.warnings
    assert (warning.code, warning.operator) == ("ignored-strategy", "product.add")
    assert "inside bprop" in warning.message
    assert plan.operator("product.add").strategy is None


def test_the_norm_keeps_whole_weights_and_sums_their_gradients(plan, devices):
    assert plan.parameter("norm.gamma").local_shape == (96,)
    (reduce,) = plan.collectives(cause="norm.gamma")
    assert (reduce.kind, reduce.members, reduce.bytes) == ("AllReduce", tuple(range(devices)), 384)


def test_elementwise_operators_reduce_nothing(plan):
    assert kinds(plan.collectives(role="reduction")) == []


def test_it_compiles_but_normalises_each_slice_on_its_own():
    assert mismatch(case(4)).operator == "norm.bn_train"
