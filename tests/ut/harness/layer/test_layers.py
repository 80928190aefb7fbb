"""Whatever a case writes, and wherever it is checked, the user's files stay as they are."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from mindspore.communication import get_group_size, get_rank

from shardcheck import Case, assert_equivalent, compile_plan
from shardcheck.layer.mirror import Mirror
from tests.nets.basic import mlp
from tests.ut.harness.layer import writes
from tests.ut.harness.processes import assert_nothing_left, launched, running, wait_until
from tests.ut.helpers import ROOT

NOBODY = 65534
# As a container does, which then has neither mounts nor user namespaces.
DENYING = """
import errno, os, sys, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for call in sys.argv[1].split():
    rules.add_rule(pyseccomp.ERRNO(errno.EPERM), call)
rules.load()
os.execv(sys.argv[2], sys.argv[2:])
"""
# The right to read lets it start a Python that lies in root's home.
AS_NOBODY = [
    "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
    "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
]  # fmt: skip
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
SURROUNDINGS = {
    "as it is": [],
    "container": [sys.executable, "-c", DENYING, "unshare setns mount"],
    "ordinary user": AS_NOBODY,
    "nothing works": [sys.executable, "-c", DENYING, "unshare setns mount ptrace"],
}
CASE = """
import sys
from pathlib import Path
sys.path.append({root!r})
from tests.nets.basic import mlp
from tests.ut.harness.layer import writes

DEVICES = 2
CONTEXT = {{"strategy_ckpt_config": {{"save_file": {strategy!r}}}}}

def build():
    writes.make_all(Path({files!r}))
    {then}
    return mlp()
"""


@pytest.fixture
def files():
    """In a folder that anybody may enter, with a comma, a colon and an accent in its name."""
    with tempfile.TemporaryDirectory(suffix=" a,b:é") as folder:
        writes.prepare(Path(folder))
        (Path(folder) / "strategy.ckpt").write_text("the key to real checkpoints")
        yield Path(folder)


def case_file(files, then=""):
    where = {"root": str(ROOT), "files": str(files), "strategy": str(files / "strategy.ckpt")}
    (files / "case.py").write_text(CASE.format(then=then, **where))
    return str(files / "case.py")


def shardcheck(surroundings, *words):
    return [*SURROUNDINGS[surroundings], sys.executable, "-m", "shardcheck", *words]


@pytest.mark.parametrize(
    "surroundings", ["as it is", "container", pytest.param("ordinary user", marks=as_root)]
)
def test_every_kind_of_write_takes_effect_for_the_case_alone(files, surroundings):
    words = shardcheck(surroundings, "check", "--json", case_file(files))
    for path in [files, *files.rglob("*")] if surroundings == "ordinary user" else ():
        os.lchown(path, NOBODY, 100)  # a group that a user namespace would not map
    before = writes.state(files)
    finished = subprocess.run(words, cwd=files, capture_output=True, text=True, check=False)
    assert json.loads(finished.stdout)["verdict"] == "pass", finished
    assert writes.state(files) == before


def test_with_no_way_to_protect_the_files_nothing_runs(files):
    words, before = shardcheck("nothing works", "check", case_file(files)), writes.state(files)
    finished = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (finished.returncode, "cannot be protected" in finished.stdout) == (2, True), finished
    assert writes.state(files) == before


@pytest.mark.parametrize(
    ("surroundings", "number"), [("as it is", signal.SIGINT), ("container", signal.SIGKILL)]
)
def test_an_interrupted_check_leaves_no_change_and_no_process(
    files, tmp_path, surroundings, number
):
    stall = "writes.subprocess.run(['setsid', 'sleep', '600'])"
    words, before = shardcheck(surroundings, "check", case_file(files, stall)), writes.state(files)
    with launched(words, tmp_path) as process:
        assert wait_until(lambda: "sleep" in running(tmp_path))
        process.send_signal(number)
    assert_nothing_left(tmp_path)
    assert writes.state(files) == before


def test_doctor_names_the_protection():
    said = subprocess.check_output(shardcheck("container", "doctor"), text=True)
    assert "your files are protected by redirected system calls" in said


def test_with_write_each_rank_writes_once_and_one_device_never(tmp_path):
    def build():
        with open(tmp_path / "log", "a") as log:
            print(get_rank(), "of", get_group_size(), file=log)
        return mlp()

    compile_plan(Case(build, 2))
    assert not (tmp_path / "log").exists()
    assert_equivalent(Case(build, 2), write=True)
    assert sorted((tmp_path / "log").read_text().splitlines()) == ["0 of 2", "1 of 2"]


def test_a_file_that_is_only_read_or_moved_is_not_copied(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "huge").write_bytes(bytes(1 << 20))
    mirror = Mirror(str(tmp_path / "mirror"), ())
    old, new = (mirror.find(str(tmp_path / name), 0, follow=False) for name in ("data", "moved"))
    os.rename(mirror.own(old), mirror.own(new))
    found = mirror.find(str(tmp_path / "moved" / "huge"), 0, follow=True)
    assert found.source == str(tmp_path / "data" / "huge")
    assert not any(path.is_file() for path in (tmp_path / "mirror").rglob("*"))
