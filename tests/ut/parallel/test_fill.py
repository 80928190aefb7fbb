import pytest

from shardcheck import Case, assert_equivalent
from tests.nets import fills
from tests.ut.helpers import each_layout, first_in_ci, mismatch, refusal, slow

HEADS = [
    fills.SafeLog, fills.Erfc, fills.IGamma, fills.DiGamma, fills.Normal, fills.Exponential,
    fills.Geometric, fills.Bernoulli, fills.Categorical, fills.SoftplusNormal, fills.DropPath,
    fills.ImageGradients, fills.RpnLoss, fills.YoloLoss, fills.HeatMapPeaks,
]  # fmt: skip


def verified_fill(build, rows, columns, **more):
    case = Case(build, rows * columns, fills.head_layout(rows, columns) | more)
    plan = assert_equivalent(case).plan
    assert plan.operator("fill").output_shapes == ((32 // rows, 16 // columns),)
    return plan


@each_layout()
@pytest.mark.parametrize("head", first_in_ci(HEADS))
def test_a_head_fills_only_its_slice_and_equals_one_device(head, rows, columns):
    assert verified_fill(fills.with_head(head), rows, columns).parameter("w").split == (1, columns)


@each_layout()
@pytest.mark.parametrize("limit", [slow(None), 1.0])
def test_a_filled_sens_is_cut_like_the_loss(limit, rows, columns):
    plan = verified_fill(fills.seeded(limit=limit), rows, columns)
    assert len(plan.collectives(role="norm")) == (limit is not None)


@pytest.mark.parametrize("devices", [4, slow(8)])
def test_a_filled_sens_works_with_a_gradient_reducer(devices):
    case = Case(fills.seeded(fills.Rows), devices, context={"parallel_mode": "data_parallel"})
    assert [c.cause for c in assert_equivalent(case).plan.collectives()] == ["w"]


@each_layout()
@pytest.mark.parametrize("build", [fills.wide_and_deep, slow(fills.collaborative)])
def test_recommenders_split_their_tables_by_row(build, rows, columns):
    plan = verified_fill(build, rows, columns, lookup=((columns, 1), (rows,)))
    assert plan.parameter("first").local_shape == (64 // columns, 8)


@each_layout(in_ci=())
def test_lamb_from_a_filled_sens_is_right_only_on_whole_weights(rows, columns):
    build = fills.seeded(optimizer="Lamb")
    if columns == 1:
        verified_fill(build, rows, columns)
    else:
        case = Case(build, rows * columns, fills.head_layout(rows, columns))
        assert "known-differences.md#lamb" in mismatch(case).message


@each_layout()
def test_layer_norm_made_of_batch_norm_is_right_when_split_by_channel(rows, columns):
    n, build = rows * columns, fills.with_head(fills.LayerNormOfBatchNorm)
    plan = verified_fill(build, rows, columns, norm=((1, n), *[(n,)] * 4))
    assert plan.parameter("mean").local_shape == (32 // n,)


@pytest.mark.nightly
def test_layer_norm_made_of_batch_norm_is_wrong_by_default():
    assert mismatch(Case(fills.with_head(fills.LayerNormOfBatchNorm), 4)).operator == "norm"


@each_layout()
def test_three_products_fed_by_a_whole_diagonal(rows, columns):
    shard = {"matmul": ((rows, 1), (1, columns)), "fill": ((rows * columns,), ())}
    plan = assert_equivalent(Case(fills.diagonals(rows * columns), rows * columns, shard)).plan
    assert plan.operator("fill").output_shapes == ((16 // (rows * columns),),)
    assert len(plan.operators("MatMul")) == 3


def test_diag_has_no_rule_and_breaks_when_split_by_default():
    assert "Reshape" in refusal(Case(fills.diagonals(), 4, {"matmul": ((2, 1), (1, 2))})).message
