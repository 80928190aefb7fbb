import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardcheck.model.findings import exit_status
from tests.ut.harness.processes import assert_nothing_left, launched, marked, running, wait_until
from tests.ut.helpers import CASES, command

SMALL = """\
import os, sys, time, ctypes, signal
import numpy as np
import mindspore
from mindspore import Tensor, nn, ops
DEVICES = 2
class Net(nn.Cell):
    def construct(self, x):
        return ops.tanh(x)
def build():
    {}
    return Net(), [Tensor(np.ones((4, 4), np.float32))]
"""
BAD = {
    "syntax": ("def build(:\n", "Syntax error"),
    "no_build": ("DEVICES = 4\n", "no function build()"),
    "no_devices": ("def build(): pass\n", "does not set DEVICES"),
    "zero": (SMALL.format("pass") + "DEVICES = 0\n", "from 1 to"),
    "negative": (SMALL.format("pass") + "DEVICES = -4\n", "not -4"),
    "context": (SMALL.format("pass") + "CONTEXT = {'colour': 1}\n", "colour"),
    "imports": ("import nothing_of_the_kind\n", "ModuleNotFoundError"),
    "returns": (SMALL.format("return Net()"), "must return (cell, inputs)"),
    "raises": (SMALL.format("raise KeyError('oops')"), "build() raised KeyError: 'oops'"),
    "exits": (SMALL.format("sys.exit(0)"), "called exit(0)"),
    "vanishes": (SMALL.format("os._exit(0)"), "exited with status 0"),
    "segfaults": (SMALL.format("ctypes.string_at(0)"), "SIGSEGV"),
    "is_killed": (SMALL.format("os.kill(os.getpid(), signal.SIGKILL)"), "SIGKILL"),
    "leaves_cluster": (
        SMALL.format("mindspore.reset_auto_parallel_context()"),
        "changed device_num",
    ),
}
HARMLESS = {
    "prints": "print('not JSON'); os.write(1, b'nor this')",
    "eager": "mindspore.set_context(mode=1, device_target='Ascend')\n    "
    "mindspore.set_device('Ascend')",
    "forks": "os.fork() or time.sleep(600)",
}


def lines_of(finished):
    return [json.loads(line) for line in finished.stdout.splitlines()]


def test_each_bad_case_gets_one_clear_sentence_and_the_others_still_finish(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    sources = {name: text for name, (text, _) in BAD.items()}
    sources |= {name: SMALL.format(body) for name, body in HARMLESS.items()}
    for name, text in sources.items():
        (work / f"{name}.py").write_text(text)
    files = ["missing.py", *(f"{name}.py" for name in sources)]
    work.chmod(0o555)
    finished = command("check", "--json", *files, cwd=work, env=marked(tmp_path))
    results = {line["case"][:-3]: line for line in lines_of(finished)}
    assert (finished.returncode, "Traceback" in finished.stdout + finished.stderr) == (2, False)
    for name, (_, said) in (BAD | {"missing": ("", "does not exist")}).items():
        assert results[name]["verdict"] == "error"
        assert said in results[name]["findings"][0]["message"], name
    assert results["raises"]["findings"][0]["location"] == "raises.py:10"
    assert [results[name]["verdict"] for name in HARMLESS] == ["pass"] * 3
    assert len(list(work.iterdir())) == len(sources)
    assert_nothing_left(tmp_path)


def test_a_case_that_loops_forever_times_out_alone(tmp_path):
    (tmp_path / "loops.py").write_text(SMALL.format("while True: pass"))
    (tmp_path / "fine.py").write_text(SMALL.format("pass"))
    options = {"cwd": tmp_path, "env": marked(tmp_path)}
    loops, fine = lines_of(
        command("check", "--json", "--timeout", 6, "loops.py", "fine.py", **options)
    )
    assert (loops["findings"][0]["code"], fine["verdict"]) == ("timeout", "pass")
    assert_nothing_left(tmp_path)


def test_a_fork_server_that_is_killed_is_replaced(tmp_path):
    # An orphan's parent is a stranger, so the parent is ended only while it is the server.
    kills = (
        "import psutil; parent = psutil.Process().parent(); "
        "'workers.server' in str(parent.cmdline()) and parent.kill(); time.sleep(9)"
    )
    (tmp_path / "kills.py").write_text(SMALL.format(kills))
    (tmp_path / "fine.py").write_text(SMALL.format("pass"))
    options = {"cwd": tmp_path, "env": marked(tmp_path) | {"SHARDCHECK_WORKERS": "1"}}
    results = lines_of(command("check", "--json", "kills.py", "fine.py", **options))
    assert [result["verdict"] for result in results] == ["error", "pass"]
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_nothing(tmp_path, sent, status):
    (tmp_path / "waits.py").write_text(SMALL.format("__import__('os').system('sleep 600')"))
    words = [sys.executable, "-m", "shardcheck", "check", *["waits.py"] * 5]
    with launched(words, tmp_path, stderr=subprocess.PIPE) as run:
        assert wait_until(lambda: "sleep" in running(tmp_path))
        assert len(running(tmp_path)) >= 3
        os.kill(run.pid, sent)
        assert run.wait(30) == status
        assert b"Traceback" not in run.stderr.read()
    assert_nothing_left(tmp_path)


def test_two_runs_share_a_folder_and_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "mon réseau (2).py"
    text = (CASES / "custom_bprop.py").read_text() + "# é\n"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(command, "check", "--static", "--json", path.name, cwd=tmp_path)
            for _ in "ab"
        ]
    (first,), (second,) = (lines_of(run.result()) for run in runs)
    assert first == second
    assert (first["schema"], first["devices"], first["verdict"]) == (1, 4, "pass")
    assert first["findings"][0]["location"] == f"{path.name}:21"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("count", [0, -2])
def test_a_device_count_below_one_is_an_error(count):
    finished = command("check", CASES / "mlp.py", "--devices", count, "--json")
    assert (finished.returncode, lines_of(finished)[0]["verdict"]) == (2, "error")


@pytest.mark.parametrize(
    ("verdicts", "status"),
    [("pass", 0), ("pass unverified", 3), ("unverified rejected", 1), ("fail error pass", 2)],
)
def test_the_exit_status_is_that_of_the_worst_verdict(verdicts, status):
    assert exit_status(verdicts.split()) == status


def test_help_and_the_package_import_no_mindspore():
    code = (
        "import sys, shardcheck.plugin; from shardcheck import *; from shardcheck.cli import main\n"
        "try: main(['--help'])\n"
        "finally: print('mindspore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


def test_the_doctor_is_content_here():
    finished = command("doctor")
    assert (finished.returncode, "exports CommManager::Register" in finished.stdout) == (0, True)


@pytest.mark.parametrize(
    ("package", "version", "said"),
    [("mindspore", "3.0.0", "knows MindSpore 2.7 to 2.10"), ("numpy", "2.1.0", "need NumPy 1"),
     ("mindspore", "2.10.0", "does not export")],
)  # fmt: skip
def test_an_unknown_installation_gets_a_message_and_no_segfault(tmp_path, package, version, said):
    metadata = tmp_path / f"{package}-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Name: {package}\nVersion: {version}\n")
    (tmp_path / "mindspore.py").touch()
    for words in (["doctor"], ["check", CASES / "mlp.py"]):
        finished = command(*words, env=os.environ | {"PYTHONPATH": str(tmp_path)})
        assert (finished.returncode, said in finished.stdout) == (2, True), finished


def test_a_sweep_of_an_operator_has_a_line_for_each_strategy():
    finished = command("sweep", "--op", "Cummax", "--devices", 2, "--json")
    verdicts = {str(line["strategy"]): line["verdict"] for line in lines_of(finished)}
    assert verdicts == {"[[1, 1]]": "pass", "[[1, 2]]": "rejected", "[[2, 1]]": "pass"}
    assert finished.returncode == 0


@pytest.mark.parametrize(
    ("op", "status", "said"), [("GetNext", 3, "data queue"), ("Matmul", 2, "MatMul")]
)
def test_a_sweep_that_cannot_run_says_why(op, status, said):
    finished = command("sweep", "--op", op)
    assert (finished.returncode, said in finished.stdout) == (status, True)


def test_a_sweep_inside_a_net_is_ranked_by_bytes_moved():
    lines = lines_of(command("sweep", CASES / "mlp.py", "--vary", "act", "--static", "--json"))
    assert len(lines) == 6
    assert [line["bytes"] for line in lines] == sorted(line["bytes"] for line in lines)
    assert lines[0]["strategy"] == [[1, 1]]
