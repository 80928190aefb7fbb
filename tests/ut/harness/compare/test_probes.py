"""A fault that the given values, the precision or the first step hide is found all the same."""

import numpy as np
from mindspore import Tensor, nn, ops

from shardcheck import Case, assert_equivalent, check
from tests.nets import hiding
from tests.nets.basic import Mlp
from tests.nets.by_hand import by_hand
from tests.nets.common import Apply, normal, uniform, weight
from tests.nets.hiding import COLUMNS, descent, trained
from tests.ut.helpers import mismatch, remarks, source_at

DATA_PARALLEL = {"parallel_mode": "data_parallel"}


def test_values_of_one_hide_a_local_index_only_without_probes():
    case = Case(hiding.all_ones, 2, {"best": (1, 2)})
    assert "It shows on a probe" in mismatch(case).message
    assert assert_equivalent(case, probes=False).finding("no-probes").severity == "note"


def test_a_weight_that_starts_at_zero_hides_no_wrong_gradient():
    finding = mismatch(Case(lambda: trained(hiding.Adapter()), 2))
    assert (finding.parameter, "unsummed-gradients" in finding.message) == ("a", True)


def test_a_net_that_needs_positive_values_is_probed_within_its_domain():
    def build():
        return Apply(nn.SequentialCell(Apply(ops.log), Apply(ops.sqrt))), [hiding.filled(3, 4, 4)]

    assert assert_equivalent(Case(build, 2)).findings == ()


def test_whole_numbers_in_floats_stay_valid_indices():
    class Lookup(nn.Cell):
        def construct(self, table, ids):
            return ops.gather(table, ids.astype("int32"), 0)

    case = Case(lambda: (Lookup(), [uniform(4, 2), Tensor([0.0, 3.0, 1.0, 2.0])]), 2)
    assert assert_equivalent(case).compared == 1


def test_a_step_that_is_right_by_hand_passes_on_every_probe():
    assert assert_equivalent(by_hand(), strict=True).compared >= 10


def test_a_fault_by_hand_is_not_blamed_on_a_rightful_share():
    assert "self.total(x)" in source_at(mismatch(by_hand("bias before the sum")).location)


def test_a_clip_that_is_idle_hides_no_norm_of_a_slice():
    assert "a norm is taken per slice" in mismatch(by_hand("norm of a slice")).message


def test_replicas_that_part_only_after_an_overflow_fail():
    assert "one element being infinite" in mismatch(by_hand("own overflow flag")).message


def test_an_overflow_check_fires_though_no_id_picks_the_first_row_of_a_table():
    class Lookup(nn.Cell):
        def __init__(self):
            super().__init__()
            self.table = weight("table", 5000, 2)

        def construct(self, ids):
            return ops.square(ops.gather(self.table, ids, 0)).mean()

    def build():
        net, scale = Lookup(), nn.DynamicLossScaleUpdateCell(1024.0, 2, 2**31 - 1)
        step = nn.TrainOneStepWithLossScaleCell(net, nn.SGD(net.trainable_params()), scale)
        return step.set_train(), [Tensor(np.int32([1, 2, 3, 4]))]

    case = Case(build, 2, context=DATA_PARALLEL | {"gradients_mean": True})
    assert assert_equivalent(case).compared


def test_a_warm_up_from_zero_hides_no_wrong_update():
    case = Case(lambda: trained(Mlp(), nn.Lamb, nn.WarmUpLR(1e-4, 10_000)), 2, COLUMNS)
    assert "the update of `w`" in mismatch(case).message


def test_a_first_step_that_overflows_is_right_and_hides_nothing():
    assert assert_equivalent(Case(hiding.loss_scaled, 2), strict=True).compared
    case = Case(hiding.loss_scaled, 2, context={"gradients_mean": True})
    assert "factor 0.5" in mismatch(case).message


def test_an_update_in_every_thousandth_step_is_reached_and_compared():
    assert assert_equivalent(Case(descent(period=1000), 2, COLUMNS)).compared
    finding = mismatch(Case(descent(factor=1.01, period=1000), 2, COLUMNS))
    assert "the step counters at 998" in finding.message


def test_neither_a_late_schedule_nor_a_full_integer_mask_hides_a_term():
    def case(factor):
        return Case(lambda: (hiding.Annealed(factor), [normal(4), Tensor([1, 1, 1, 1])]), 2)

    assert assert_equivalent(case(1.0)).compared == 2
    assert "the step counters at 10000" in mismatch(case(1.01)).message


def test_an_update_far_below_the_rounding_of_its_weight_is_compared():
    assert mismatch(Case(descent(factor=1.01, rate=1e-12), 2)).parameter == "w"


def test_an_update_that_no_run_reaches_is_unverified():
    result = check(Case(descent(gate=1e35), 2))
    assert (result.verdict, result.finding("not-exercised").parameter) == ("unverified", "w")


def test_a_local_accumulator_is_judged_by_what_it_causes():
    def case(clears):
        return Case(lambda: (hiding.Accumulating(clears), [normal(8, 8)]), 2, {}, DATA_PARALLEL)

    assert "own share of `summed`" in assert_equivalent(case(True)).finding("not-compared").message
    assert mismatch(case(False)).parameter == "summed"


def test_a_relu_that_flips_in_bfloat16_is_no_fault_and_one_per_cent_is():
    split = {"up": ((1, 2), (2, 1))}
    assert assert_equivalent(Case(lambda: trained(hiding.Mixed("bfloat16")), 2, split)).compared
    assert "factor 1.01" in mismatch(by_hand("gradient one per cent off", "bfloat16")).message


def test_a_mask_does_not_swallow_the_tolerance():
    case = Case(lambda: (hiding.Masked(1.002, -1e4), [normal(8, 8)]), 2)
    assert "in 12% of its elements" in mismatch(case, probes=False).message


def test_an_overflow_that_only_the_ranks_have_is_a_warning():
    halves = Tensor(np.float16([6e4, 6e4, -6e4, -6e4]))
    result = assert_equivalent(Case(lambda: (Apply(ops.ReduceSum().shard(((2,),))), [halves]), 2))
    assert "overflows on ranks 0, 1" in result.finding("half-overflow").message


def test_a_probe_that_is_lost_in_rounding_is_settled_exactly_and_fails_no_right_net():
    class Chaotic(nn.Cell):
        def __init__(self):
            super().__init__()
            self.product = ops.MatMul().shard(((1, 2), (2, 1)))

        def construct(self, x, y):
            return ops.tan(ops.minimum(self.product(x, y), 1e9))

    result = assert_equivalent(Case(lambda: (Chaotic(), [normal(32, 16), normal(16, 32)]), 2))
    assert (result.exact, remarks(result)) == (True, [])
