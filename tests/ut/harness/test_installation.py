"""The package works away from this checkout. Its dependencies come from the tests' environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.ut.helpers import CASES, ROOT, command, slow


def source(tmp_path, how):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "tools" / "shardcheck", copy / "tools" / "shardcheck")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    if how == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", copy], check=True)
        return next((copy / "dist").glob("*.whl"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        subprocess.run(["git", *words], cwd=copy, check=True)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("how", ["wheel", slow("git")])
def test_an_installed_copy_runs_the_demo_and_a_check(tmp_path, how):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site]
    subprocess.run([*install, source(tmp_path, how)], check=True)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    demo = command("demo", **options)
    assert (demo.returncode, str(site) in demo.stdout) == (0, True), demo
    explained = command("explain", CASES / "mlp.py", "--json", "--html", "page.html", **options)
    assert json.loads(explained.stdout)["verdict"] == "pass"
    assert "<svg" in (tmp_path / "page.html").read_text()
