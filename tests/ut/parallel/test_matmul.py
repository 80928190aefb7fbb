from shardcheck import Case, assert_equivalent, compile_plan
from tests.nets.basic import column_then_row, mlp, mlp_forward
from tests.nets.clipping import mlp_layout
from tests.ut.helpers import groups, kinds


def test_column_then_row_parallel_needs_one_all_reduce(devices):
    plan = assert_equivalent(Case(mlp, devices, column_then_row(devices))).plan
    assert plan.parameter("w").local_shape == (8, 16 // devices)
    assert plan.parameter("v").local_shape == (16 // devices, 8)
    assert kinds(plan.collectives(cause="down")) == ["AllReduce"]
    assert kinds(plan.collectives(cause="down.grad")) == ["AllReduce"]
    plan.assert_none(role="gradient")


def test_data_parallel_sums_each_gradient_over_all_ranks(devices):
    plan = compile_plan(Case(mlp, devices))
    assert {op.origin for op in plan.operators()} == {"default"}
    assert sorted(c.cause for c in plan.collectives(role="gradient")) == ["v", "w"]
    assert groups(plan, role="gradient") == [tuple(range(devices))]


def test_a_mixed_layout_reduces_within_rows_and_sums_gradients_across_them(devices):
    half = devices // 2
    plan = compile_plan(Case(mlp, devices, mlp_layout(2, half)))
    assert groups(plan, cause="down", role="reduction") == [
        tuple(range(half)),
        tuple(range(half, devices)),
    ]
    assert groups(plan, cause="w") == [(rank, rank + half) for rank in range(half)]


def test_a_split_contraction_reduces_the_whole_product(devices):
    plan = compile_plan(Case(mlp_forward, devices, {"up": ((1, devices), (devices, 1))}))
    (reduce,) = plan.collectives(cause="up")
    assert (reduce.kind, reduce.reduce_op, reduce.bytes) == ("AllReduce", "sum", 32 * 16 * 4)
    assert plan.operator("up").input_shapes == ((32, 8 // devices), (8 // devices, 16))


def test_an_output_strategy_turns_the_all_reduce_into_a_reduce_scatter(devices):
    def build():
        net, inputs = mlp_forward()
        net.up.shard(((1, devices), (devices, 1)), ((devices, 1),))
        return net, inputs

    assert kinds(compile_plan(Case(build, devices)).collectives(cause="up")) == ["ReduceScatter"]


def test_repeated_calculation_leaves_replicas_of_each_slice(devices):
    plan = assert_equivalent(Case(mlp, devices, column_then_row(2))).plan
    pieces = [piece.number for piece in plan.slices("w").values()]
    assert sorted(pieces) == [0] * (devices // 2) + [1] * (devices // 2)
    for members in groups(plan, cause="w"):
        assert len(members) == devices // 2
        assert len({pieces[rank] for rank in members}) == 1
