"""What a job is compared with, and that what is accepted hides nothing else."""

import pytest

from shardcheck import Case, check, load_script
from tests.nets import basic
from tests.ut.harness.live.jobs import SCRIPTS, codes, job
from tests.ut.helpers import slow


def test_a_rate_that_grows_with_the_ranks_and_the_batch_is_only_noted():
    result = job("scaled-rate batch-per-rank")
    assert result.verdict == "pass", result
    assert "0.1 on the ranks, and 0.05 on one device" in result.finding("scaled-setting").message


@pytest.mark.parametrize("how", ["", slow("eager")])
def test_batch_norm_over_each_ranks_batch_is_a_warning(how):
    result = job(f"{how} batch-norm batch-per-rank")
    assert (result.verdict, "depends-on-split" in codes(result)) == ("pass", True), result


@pytest.mark.parametrize(
    ("word", "verdict"), [("right", "pass"), ("unreduced", "fail"), slow("uncleared", "fail")]
)
def test_each_rank_may_add_up_its_own_gradients_under_its_own_dropout(word, verdict):
    result = check(load_script(SCRIPTS / "accumulating.py", 2, [word]))
    assert (result.verdict, "value-mismatch" in codes(result)) == (verdict, verdict == "fail"), (
        result
    )


def test_an_eager_train_cell_passes_from_random_weights_too():
    result = job("eager train-cell")
    assert result.verdict == "pass", result
    assert "from random ones" in result.finding("no-proof").message


def test_a_moment_of_the_scripts_own_optimizer_is_not_taken_for_a_gradient():
    result = job("own-optimizer train-cell")
    assert (result.verdict, "could not be read" in str(result)) == ("pass", True), result


def test_a_script_that_cannot_run_alone_is_not_passed_unseen():
    result = job("asserts-the-world sum")
    assert result.verdict != "pass"


ACCEPTED = [
    ("scaled-rate", "setting-differs", "setting-differs"),
    ("one-shard", "bad-shards", "bad-shards"),
    ("sum", "value-mismatch", "gradient-sum"),
    slow("eager sum", "value-mismatch", "gradient-sum"),
    ("batch-norm", "value-mismatch", "batch-norm"),
]


@pytest.mark.parametrize(("words", "code", "name"), ACCEPTED)
def test_a_difference_fails_unless_it_is_accepted(words, code, name):
    assert code in codes(job(words))
    accepted = job(words, accept=[name])
    assert (accepted.verdict, "accepted" in codes(accepted)) == ("pass", True), accepted


@pytest.mark.parametrize(("words", "code", "name"), ACCEPTED)
def test_what_is_accepted_lets_a_second_fault_fail(words, code, name):
    result = job(f"{words} doubled", accept=[name])
    assert result.finding("value-mismatch").parameter == "first.weight"


def test_a_sum_of_gradients_is_called_that():
    assert "the sum over its 2 ranks, where their mean is due" in str(job("eager sum"))


def test_a_case_can_accept_batch_norm_on_slices():
    result = check(Case(basic.normalised, 4), accept="batch-norm")
    assert (result.verdict, "accepted" in codes(result)) == ("pass", True), result


def test_dtensors_are_joined_by_their_layout_and_an_update_by_hand_is_a_step():
    right, wrong = (
        check(load_script(SCRIPTS / "with_dtensors.py", 2, words)) for words in ([], ["doubled"])
    )
    assert (right.verdict, right.reach.steps) == ("pass", 2), right
    assert "on rank 1" in wrong.finding("value-mismatch").message


EVALUATES = """
import mindspore as ms, numpy as np
from mindspore.communication import get_group_size, init

ms.set_context(mode=ms.GRAPH_MODE)
ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True)
init()
assert get_group_size() == 2, "made for two"
{also}
ms.nn.Dense(4, 4, "ones", "zeros")(ms.Tensor(np.eye(4, dtype=np.float32)))
"""


@pytest.mark.parametrize(
    ("also", "verdict"),
    [
        ("", "pass"),
        ("assert 'semi' in ms.get_auto_parallel_context('parallel_mode')", "unverified"),
    ],
)
def test_a_script_that_only_evaluates_need_not_run_alone(tmp_path, also, verdict):
    (tmp_path / "evaluate.py").write_text(EVALUATES.format(also=also))
    result = check(load_script(tmp_path / "evaluate.py", 2))
    assert (result.verdict, "made for two" in str(result)) == (verdict, True), result
