"""AdaFactor, whose state is the means of rows and columns, and AdaSum, which replaces the sum."""

import functools

import pytest
from mindspore import nn
from mindspore.communication import get_group_size

from shardcheck import Case, CheckFailedError, assert_equivalent, check, compile_plan
from tests.nets.basic import Mlp
from tests.nets.clipping import mlp_layout
from tests.nets.common import OPTIMIZERS, normal
from tests.ut.helpers import groups, slow


def adafactor(**settings):
    net = Mlp()
    step = nn.TrainOneStepCell(net, nn.AdaFactor(net.trainable_params(), **settings))
    return step.set_train(), [normal(32, 8)]


def adasum():
    net = Mlp()
    optimizer = OPTIMIZERS["Momentum"](net.trainable_params())
    optimizer = nn.AdaSumByGradWrapCell(optimizer) if get_group_size() > 1 else optimizer
    return nn.TrainOneStepCell(net, optimizer).set_train(), [normal(32, 8)]


@pytest.mark.parametrize("n", [4, slow(8)])
def test_adafactor_is_right_on_whole_weights(n):
    plan = assert_equivalent(Case(adafactor, n)).plan
    assert plan.parameter("exp_avg_sq_col_w").local_shape == (16,)


@pytest.mark.nightly
@pytest.mark.xfail(raises=CheckFailedError, reason="a known difference")
def test_adafactor_is_right_on_split_weights():
    result = check(Case(adafactor, 4, mlp_layout(2, 2)))
    if result.verdict != "pass":
        assert "known-differences.md#adafactor" in result.finding("value-mismatch").message
        raise CheckFailedError(result)


@pytest.mark.nightly
def test_the_means_of_rows_and_columns_are_right_on_split_weights():
    """Without its two root mean squares, which are those of a slice. One is only out of reach."""
    build = functools.partial(adafactor, scale_parameter=False, clip_threshold=1e9)
    result = assert_equivalent(Case(build, 4, mlp_layout(2, 2)), steps=2, accept=["not-identical"])
    assert "where Maximum goes the other way" in result.finding("accepted").message
    assert result.plan.parameter("exp_avg_sq_col_w").local_shape == (8,)


@pytest.mark.nightly
def test_adasum_sums_within_a_host_and_exchanges_between_hosts():
    """It is meant to differ from the sum, so there are no numbers to compare."""
    plan = compile_plan(Case(adasum, 16))
    assert groups(plan, cause="w") == [tuple(range(8)), tuple(range(8, 16))]
    assert groups(plan, kind="Send") == [(rank, rank + 8) for rank in range(8)]
