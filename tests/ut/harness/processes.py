"""Finds what a command left running, by a mark in its environment."""

import contextlib
import os
import signal
import subprocess
import time

import psutil


def marked(tmp_path):
    """An environment whose processes can be told apart, with a temporary folder of its own."""
    (tmp_path / "tmp").mkdir(exist_ok=True)
    return {**os.environ, "TMPDIR": str(tmp_path / "tmp"), "MARK_OF_TEST": str(tmp_path)}


def launched(words, tmp_path, **options):
    """Hears Ctrl-C, which a test run in the background of a shell would pass on as ignored."""
    return subprocess.Popen(
        words,
        cwd=tmp_path,
        env=marked(tmp_path),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def running(tmp_path):
    """Their names. A process may end at any moment, so none is handed out."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("MARK_OF_TEST") == str(tmp_path):
                found.append(process.name())
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


def assert_nothing_left(tmp_path):
    assert wait_until(lambda: not running(tmp_path), 15), running(tmp_path)
    assert list((tmp_path / "tmp").iterdir()) == []
