"""The faults that lie in the Python around a step."""

import signal
import subprocess
import sys

import pytest

from tests.ut.harness import processes
from tests.ut.harness.live.jobs import SCRIPTS, codes, job
from tests.ut.helpers import slow, source_at


@pytest.mark.parametrize("words", ["mean-loss saves dropout", "eager mean-loss saves dropout"])
def test_a_job_that_reports_saves_and_loads_runs_to_its_end(words):
    result = job(words)
    assert (result.verdict, result.reach.steps, result.reach.finished) == ("pass", 3, True), result
    assert ("no-proof" in codes(result)) == ("eager" in words)


def test_a_job_stops_after_the_steps_that_were_asked_for():
    result = job("long", steps=2)
    assert (result.verdict, result.reach.steps, result.reach.finished) == ("pass", 2, False)


def test_an_extra_batch_hangs_at_its_line_and_its_step():
    finding = job("extra-batch").finding("deadlock")
    assert "rank 0 waits in AllReduce" in finding.message
    assert "rank 1 reached the end of the script, after 3 steps" in finding.message
    assert "run(x, y)" in source_at(finding.location)


def test_an_extra_batch_is_found_beyond_the_steps_that_ran():
    result = job("extra-batch long", steps=2)
    assert "after 500 steps" in result.finding("deadlock").message


def test_a_metric_that_one_rank_reduces_is_named():
    finding = job("mean-loss-on-rank-0").finding("collective-mismatch")
    assert "all_reduce" in source_at(finding.location)


@pytest.mark.parametrize(
    ("words", "name", "step", "cause"),
    [
        ("eager first-unreduced", "first.weight", 1, "nobody reduced"),
        ("rate-from-own-loss", "learning_rate", 1, "setting of the optimizer"),
        ("saves rank-0-loads", "first.weight", 2, "Only one of them loaded"),
    ],
)
def test_replicas_that_part_are_named_with_the_step_and_the_cause(words, name, step, cause):
    finding = job(words).finding("replicas-differ")
    assert finding.parameter == name
    assert f"After step {step}," in finding.message
    assert cause in finding.message


def test_an_eager_fault_that_zeros_hide_shows_from_random_weights():
    finding = job("eager zeros first-unreduced").finding("value-mismatch")
    assert (finding.parameter, "random" in finding.message) == ("first.weight", True)


@pytest.mark.parametrize(
    ("words", "verdict", "found"),
    [("sum", "fail", {"value-mismatch", "script-failed"}), slow("", "error", {"bad-case"})],
)
def test_a_failed_assertion_is_shown_and_hides_no_finding(words, verdict, found):
    result = job(f"{words} asserts")
    assert (result.verdict, found <= codes(result)) == (verdict, True), result
    assert "not the golden one" in str(result)


@pytest.mark.parametrize(
    ("words", "code", "timeout"), [("dies", "crash", 300), slow("spins", "timeout", 30)]
)
def test_a_rank_that_dies_or_spins_ends_the_job_with_its_stack(words, code, timeout):
    message = job(words, timeout=timeout).finding(code).message
    assert "Rank 1" in message
    assert "in between_steps" in message
    assert ("no such range" in message) == (code == "crash")


def test_an_eager_batch_may_be_a_namedtuple():
    assert job("eager named-batch").verdict == "pass"
    assert job("eager named-batch doubled").finding("value-mismatch").parameter == "first.weight"


def test_a_summary_is_written_by_a_process_that_rests():
    result = job("summary")
    assert (result.verdict, result.reach.finished) == ("pass", True), result


def test_ctrl_c_leaves_no_process(tmp_path):
    words = ["run", "--devices", "2", SCRIPTS / "job.py", "--", "mean-loss", "spins"]
    with processes.launched(
        [sys.executable, "-m", "shardcheck", *words], tmp_path, stderr=subprocess.PIPE
    ) as running:
        running.stderr.readline()  # rank 0 has printed its first loss
        running.send_signal(signal.SIGINT)
        assert running.wait(60) == 128 + signal.SIGINT
    processes.assert_nothing_left(tmp_path)
