from shardcheck import Case, assert_equivalent, compile_plan
from tests.nets.basic import column_then_row, mlp, mlp_forward
from tests.ut.helpers import PROPAGATION


def test_one_strategy_spreads_to_the_operators_after_it(devices):
    plan = compile_plan(Case(mlp_forward, devices, {"up": ((1, 1), (1, devices))}, PROPAGATION))
    assert [op.origin for op in plan.operators()[:3]] == ["declared", "propagated", "propagated"]
    assert plan.operator("act").strategy == ((1, devices),)
    assert plan.operator("down").strategy == ((1, devices), (devices, 1))


def test_one_strategy_spreads_to_the_operators_before_it(devices):
    plan = compile_plan(Case(mlp_forward, devices, {"act": ((2, devices // 2),)}, PROPAGATION))
    assert plan.operator("up").strategy == ((2, 1), (1, devices // 2))
    plan.assert_none(cause="act")


def test_without_propagation_the_neighbours_split_by_batch(devices):
    plan = compile_plan(Case(mlp_forward, devices, {"up": ((1, 1), (1, devices))}))
    assert (plan.operator("act").strategy, plan.operator("act").origin) == (
        ((devices, 1),),
        "default",
    )


def test_propagated_strategies_train_right():
    plan = assert_equivalent(Case(mlp, 4, {"up": ((2, 1), (1, 2))}, PROPAGATION)).plan
    assert plan.parameter("v").local_shape == (8, 8)


def test_recursive_programming_overrides_what_was_declared():
    context = {"parallel_mode": "auto_parallel", "search_mode": "recursive_programming"}
    plan = assert_equivalent(Case(mlp, 4, column_then_row(4), context)).plan
    assert {(w.code, w.operator) for w in plan.warnings} >= {("overridden-strategy", "up")}
    assert plan.operator("up").origin == "propagated"


def test_data_parallel_mode_ignores_strategies_and_sums_gradients():
    plan = assert_equivalent(
        Case(mlp, 4, column_then_row(4), {"parallel_mode": "data_parallel"})
    ).plan
    assert [warning.code for warning in plan.warnings] == ["ignored-strategy"] * 3
    assert sorted(c.cause for c in plan.collectives(role="gradient")) == ["v", "w"]
    assert plan.operator("up").input_shapes[0] == (8, 8)
