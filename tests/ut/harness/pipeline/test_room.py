"""A case that is let through fits into the machine's memory."""

import threading
from types import SimpleNamespace

import psutil
import pytest
from mindspore import float16, float32, float64, nn

from shardcheck import Case, check, load_case
from shardcheck.jobs.requests import Simulate
from shardcheck.jobs.shipping import pack
from shardcheck.model import host
from shardcheck.model.options import Options
from shardcheck.pipeline import room
from shardcheck.workers import Batch
from tests.nets.basic import chain
from tests.nets.common import normal
from tests.ut.harness.compiled import need_of, programs_of
from tests.ut.harness.jobs import Call
from tests.ut.helpers import CASES


def with_free(size):
    return lambda: SimpleNamespace(available=size)


def test_a_case_needs_as_much_free_memory_as_is_predicted(monkeypatch):
    case = Case(chain, 2)
    need = need_of(case)
    monkeypatch.setattr(psutil, "virtual_memory", with_free(need))
    assert check(case).verdict == "pass"
    monkeypatch.setattr(psutil, "virtual_memory", with_free(need - 1))
    assert "are free" in check(case).finding("too-large").message


@pytest.mark.parametrize(
    ("file", "limit", "statistics", "free"),
    [
        ("memory.max", "900", "anon 200\nfile 600\nshmem 50\n", 650),
        ("memory.max", "max", "anon 200\n", 5000),
        ("memory/memory.limit_in_bytes", "900", "rss 1\ntotal_rss 200\n", 700),
        ("memory/memory.limit_in_bytes", str(1 << 62), "total_rss 200\n", 5000),
    ],
)
def test_the_limit_of_a_container_counts(monkeypatch, tmp_path, file, limit, statistics, free):
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text(f"{limit}\n")
    (tmp_path / file).with_name("memory.stat").write_text(statistics)
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", with_free(5000))
    assert host.free_memory() == free


def test_halves_need_as_much_as_the_floats_in_which_they_are_judged():
    def need(dtype):
        case = Case(lambda: (nn.Dense(8, 8, dtype=dtype), [normal(4, 8).astype(dtype)]), 1)
        return need_of(case)

    assert need(float16) == need(float32) < need(float64)


@pytest.mark.parametrize(("need", "waits"), [(1 << 20, False), (1 << 30, True)])
def test_only_large_comparisons_take_turns(monkeypatch, tmp_path, need, waits):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    entered = threading.Event()

    def second():
        with room.reserved(need):
            entered.set()

    with room.reserved(need):
        threading.Thread(target=second).start()
        assert entered.wait(0.2 if waits else 30) != waits
    assert entered.wait(30)


def with_no_room(job):
    psutil.virtual_memory = with_free(0)
    return job.run()


def test_a_failure_that_is_too_large_to_trace_still_fails():
    case = load_case(CASES / "argmax_over_split_axis.py")
    *ranks, single = programs_of(case, values=True, ranks=[*range(case.devices), None])
    with Batch(120) as batch:
        outcome = batch.run(Call(with_no_room, Simulate(ranks, single, pack({}), Options())))
    (finding,) = outcome.findings
    assert (finding.code, finding.operator) == ("value-mismatch", None)
    assert "too little free memory" in finding.message
