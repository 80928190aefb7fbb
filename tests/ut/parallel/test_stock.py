"""MindSpore's own layers, losses and optimizers. tests/stock records what the last sweep found."""

import copy

import mindspore
import numpy as np
import pytest
from mindspore import Layout, Parameter, Tensor, mint, nn, ops
from mindspore.communication import get_rank

from shardcheck import Case, assert_equivalent, check
from tests.nets.common import normal, train, weight
from tests.stock import known, nets, page, record, sweep
from tests.stock.table import SWEPT
from tests.ut.helpers import mismatch, refusal

DATA_PARALLEL = nets.CONTEXTS["data_parallel"]
IN_A_TEST, IN_A_NET = 24, 12
EVERY_COMMIT = {
    ("nn.LSTM", "data_parallel"),
    ("nn.CrossEntropyLoss", "data_parallel"),
    ("nn.Dropout2d", "data_parallel"),
    ("mint.nn.ReflectionPad2d", "data_parallel"),
    ("mint.nn.ReplicationPad1d", "semi_auto"),
    ("experimental.optim.RAdam", "data_parallel"),
    ("mint.nn.LayerNorm", "data_parallel_bfloat16"),
    ("nn.GroupNorm", "eager_bfloat16"),
    ("nn.Tril", "data_parallel_bfloat16"),
    ("mint.nn.Embedding", "eager"),
    ("mint.optim.AdamW", "eager"),
    ("nn.DynamicLossScaleUpdateCell", "eager"),
    ("mint.nn.SyncBatchNorm", "eager"),
    ("nn.SoftMarginLoss", "eager"),
    ("mint.optim.AdamW", "unreduced"),
}


def assert_right(name, way, result):
    assert result.verdict == known.verdict(name, way), (name, str(result))
    if way == "unreduced" and not known.reason(name, way):
        assert result.finding("value-mismatch")


@pytest.mark.parametrize(("name", "way"), sorted(EVERY_COMMIT))
def test_a_stock_cell_gets_its_right_verdict(name, way):
    assert_right(name, way, check(record.WAYS[way].case([name])))


@pytest.mark.nightly
@pytest.mark.parametrize("first", range(0, len(SWEPT), IN_A_TEST))
@pytest.mark.parametrize("way", record.WAYS)
def test_all_stock_cells_get_their_right_verdicts(way, first):
    for group in sweep.groups_of(SWEPT[first : first + IN_A_TEST], way, IN_A_NET):
        for name, result in sweep.results(group, way):
            assert_right(name, way, result)


def test_every_recorded_verdict_is_right_or_has_a_reason():
    found = ((n, w, v) for n, ways in record.load().items() for w, v in ways.items())
    assert [(n, w, v) for n, w, v in found if v != known.verdict(n, w)] == []


def test_the_page_is_that_of_the_recorded_sweep():
    assert page.PATH.read_text() == page.text()


class Through(nn.Cell):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.gain = layer, weight("gain", 6)

    def construct(self, x):
        return ops.tanh(self.layer(x * self.gain)).mean()


def around(make, **options):
    return Case(lambda: train(Through(make()), normal(4, 6)), 2, **options)


def test_a_lazy_weight_that_was_deep_copied_is_refused_without_any_values():
    assert "deep-copied" in refusal(around(lambda: copy.deepcopy(nn.Dense(6, 6)))).message


def test_a_gradient_rule_may_hold_a_number_in_half_precision():
    assert_equivalent(around(lambda: nn.LeakyReLU().to_float(mindspore.float16)), probes=False)


class TwoDropouts(nn.Cell):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(p=0.25)

    def construct(self, x):
        return ops.dropout(self.drop(x) + 1, 0.25)


def test_the_dropout_of_a_function_is_not_taken_for_that_of_a_cell():
    result = assert_equivalent(around(TwoDropouts, context=DATA_PARALLEL), probes=False)
    assert "Dropout draws" in result.finding("simulated-reference").message


def like_first(first, *_):
    return first


def passed_on(x, y, dy):
    return (dy,)


class Scaling(nn.Cell):
    """Two Python operators with different functions, and a dump."""

    def __init__(self, factor):
        super().__init__()
        self.scale, self.shift = (
            ops.Custom(function, like_first, like_first, "pyfunc", bprop=passed_on)
            for function in (lambda x: x * np.float32(factor), lambda x: x + 1)
        )
        rows = Layout((2,), ("dp",))("dp", "None")
        self.scale.shard((rows,), (rows,))
        self.shift.shard((rows,), (rows,))

    def construct(self, x):
        ops.TensorDump()("scaled", x)
        return self.shift(self.scale(x))


def test_each_rank_runs_its_own_python_operators():
    assert_equivalent(around(lambda: Scaling(1)), probes=False)
    assert "scale" in mismatch(around(lambda: Scaling(1 + get_rank())), probes=False).operator


class Table(nn.Cell):
    """Writes the batch's sum into one row of its state."""

    def __init__(self, reduced):
        super().__init__()
        self.table = Parameter(Tensor(np.ones((3, 6), np.float32)), "table", False)
        self.total = ops.AllReduce() if reduced else ops.Identity()

    def construct(self, x):
        mint.select(self.table, 0, 1).add_(self.total(x.sum(0)))
        return x + self.table.sum(0)


def test_a_write_into_a_view_of_a_parameter_is_compared():
    def case(reduced):
        return Case(lambda: (Table(reduced), [normal(4, 6)]), 2, context=DATA_PARALLEL)

    table = assert_equivalent(case(True), keep_state=True).state["table"]
    np.testing.assert_allclose(table - 1, np.outer([0, 1, 0], normal(4, 6).numpy().sum(0)), 1e-5)
    assert "`table`" in mismatch(case(False)).message


class Reshaped(nn.Cell):
    def construct(self, x):
        doubled = x * 2
        mint.select(doubled.reshape(6, -1), 0, 1).zero_()
        return doubled


def test_a_write_into_what_may_be_a_view_on_a_card_is_unverified():
    case = Case(lambda: (Reshaped(), [normal(4, 6)]), 1, context={"parallel_mode": "stand_alone"})
    assert "writes into a view" in check(case).finding("no-kernel").message
