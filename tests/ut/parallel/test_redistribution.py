import itertools

import numpy as np
import pytest
from mindspore import Tensor, nn, ops

from shardcheck import Case, check, compile_plan
from shardcheck.model.strategies import cuts_of
from tests.nets.basic import chain
from tests.nets.common import normal, weight
from tests.ut.helpers import groups, kinds, mismatch


def between(first, second, devices, **context):
    plan = compile_plan(Case(chain, devices, {"first": (first,), "second": (second,)}, context))
    return plan, plan.collectives(cause="second")


def test_equal_layouts_need_nothing(devices):
    assert between((2, devices // 2), (2, devices // 2), devices)[1] == []


def test_whole_to_split_only_slices(devices):
    plan, moves = between((1, 1), (devices, 1), devices)
    assert moves == []
    assert plan.operator("second").input_shapes == ((16 // devices, 8),)


def test_split_to_whole_gathers(devices):
    (gather,) = between((devices, 1), (1, 1), devices)[1]
    assert (gather.kind, gather.source, gather.bytes) == ("AllGather", "first", 16 * 8 * 4)


@pytest.mark.parametrize(("enabled", "kind"), [(False, "AllGather"), (True, "AlltoAll")])
def test_rows_to_columns_uses_all_to_all_only_if_enabled(devices, enabled, kind):
    assert kinds(between((devices, 1), (1, devices), devices, enable_alltoall=enabled)[1]) == [kind]


def test_dropping_one_axis_gathers_within_rows_of_the_mesh(devices):
    half = devices // 2
    plan, _ = between((2, half), (2, 1), devices)
    assert groups(plan, cause="second") == [tuple(range(half)), tuple(range(half, devices))]


class Relaid(nn.Cell):
    """Takes a weight from one layout to another, and its gradient back."""

    def __init__(self, before, after):
        super().__init__()
        self.w, self.after = weight("w", *before), after if after != before else None
        self.first, self.second = ops.Neg(), ops.Mul()
        self.factors = normal(*after, seed=3)

    def construct(self):
        x = self.first(self.w)
        return self.second(ops.reshape(x, self.after) if self.after else x, self.factors)


class Several(nn.Cell):
    """Most of a small compile is the same for any net, so one net tries several pairs."""

    def __init__(self, shapes, count):
        super().__init__()
        self.pairs = nn.CellList([Relaid(*shapes) for _ in range(count)])
        self.join = ops.Concat().shard(((1,) * len(shapes[1]),) * count)

    def construct(self, gain):
        return self.join([pair() for pair in self.pairs]) * gain


class Step(nn.TrainOneStepCell):
    def __init__(self, net):
        super().__init__(net, nn.SGD(net.trainable_params(), 1.0))


SHAPES = {
    "2d": ((8, 16), (8, 16)),
    "3d": ((8, 16, 8), (8, 16, 8)),
    "merged": ((8, 2, 16), (16, 16)),
    "unfolded": ((8, 64), (8, 8, 8)),
}
# So that several machines can share the sweep.
PARTS = 4
PAIRS_IN_A_NET = 25


def failures(devices, shapes, alltoall, pairs):
    """The pairs of layouts that go wrong. Those of a net that does not pass are tried alone."""

    def build():
        return Step(Several(shapes, len(pairs))).set_train(), [Tensor(np.float32(2))]

    shard = {f"pairs.{n}.first": (first,) for n, (first, _) in enumerate(pairs)}
    shard |= {f"pairs.{n}.second": (second, second) for n, (_, second) in enumerate(pairs)}
    result = check(Case(build, devices, shard, {"enable_alltoall": alltoall}), strict=True)
    if result.verdict == "pass":
        return {}
    alone = [failures(devices, shapes, alltoall, [pair]) for pair in pairs if len(pairs) > 1]
    return {pair: said for found in alone for pair, said in found.items()} or {
        tuple(pairs): str(result)
    }


def sweep(devices, shapes, alltoall, every, start=0):
    pairs = list(itertools.product(*(cuts_of(shape, devices) for shape in shapes)))[start::every]
    nets = [pairs[n : n + PAIRS_IN_A_NET] for n in range(0, len(pairs), PAIRS_IN_A_NET)]
    assert nets
    return [found for some in nets if (found := failures(devices, shapes, alltoall, some))]


def test_a_train_step_that_is_not_in_training_mode_multiplies_its_gradient():
    case = Case(lambda: (Step(Several(SHAPES["2d"], 1)), [Tensor(np.float32(2))]), 4)
    assert "factor 4" in mismatch(case).message


@pytest.mark.nightly
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("alltoall", [False, True], ids=["gather", "alltoall"])
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("part", range(PARTS), ids="part{}".format)
def test_every_pair_of_layouts_keeps_the_values(devices, part, name, alltoall):
    assert sweep(devices, SHAPES[name], alltoall, PARTS, part) == []


@pytest.mark.parametrize(("name", "every"), [("2d", 17), ("3d", 47), ("merged", 23)])
def test_some_pairs_of_layouts_keep_the_values(name, every):
    assert sweep(4, SHAPES[name], name != "2d", every) == []
