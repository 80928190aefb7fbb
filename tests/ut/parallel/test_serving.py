"""A decode step with a paged cache, and grouped experts."""

import numpy as np
import pytest

from shardcheck import Case, CheckFailedError, assert_equivalent, check
from tests.nets.common import normal
from tests.nets.serving import decoder, grouped_experts
from tests.ut.helpers import kinds, slow


@pytest.mark.parametrize("n", [4, slow(8)])
def test_a_cache_split_by_heads_is_never_gathered(n):
    result = assert_equivalent(Case(decoder(), n), keep_state=True)
    assert result.plan.parameter("keys").split == (1, 1, n, 1)
    assert kinds(result.plan.collectives()) == ["AllReduce"]
    new_keys = normal(2, 32, seed=1).asnumpy().astype(np.float16)
    np.testing.assert_array_equal(result.state["keys"][[0, 1], [1, 2]].ravel(), new_keys.ravel())


@pytest.mark.nightly
def test_head_counts_that_are_not_those_of_one_rank_do_not_pass():
    result = check(Case(decoder(divided=False), 2))
    assert "give those of one rank" in result.finding("no-kernel").message


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("columns", "staged"),
    [
        (4, False),
        (2, True),
        pytest.param(
            2, False, marks=pytest.mark.xfail(raises=CheckFailedError, reason="a known difference")
        ),
    ],
)
def test_grouped_experts_train_right_unless_a_repeated_weight_goes_straight_in(columns, staged):
    plan = assert_equivalent(Case(grouped_experts(columns, staged), 4)).plan
    assert plan.parameter("w").split == (1, 1, columns)
    experts = plan.operator("experts")
    assert (experts.strategy, experts.origin) == (((1, 1), (1, 1, columns), (1,)), "declared")
