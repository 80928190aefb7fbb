"""Starts fork servers, and keeps one for each environment that MindSpore must be imported in."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from pathlib import Path

from shardcheck.model import resources
from shardcheck.model.findings import Finding, Halt
from shardcheck.workers import scratch, wire
from shardcheck.workers.environment import read_at_start

# A group of its own spares it the terminal's Ctrl-C. A session would undo the caller's `nice`.
_BOOT = (
    "import ast, os, sys; os.setpgid(0, 0); "
    "sys.path[:], arguments = ast.literal_eval(sys.argv.pop()); "
    "from shardcheck.workers.server import main; main(*arguments)"
)
# A test module is imported again for each rank, and these are slow to import.
_PRELOAD = ("pytest", "hypothesis", "hypothesis.strategies")
_STARTUP_SECONDS = 300
_MOST_IDLE = 4


def search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


class Server:
    def __init__(self, environment: Mapping[str, str], root: Path) -> None:
        self.scratch = scratch.new_folder(root)
        self.environment, self.jobs = environment, 0
        self._control, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self._ready = False
        self._failure: Halt | None = None
        preload = [module for module in _PRELOAD if module in sys.modules]
        boot = (search_path(), (theirs.fileno(), str(self.scratch), preload))
        with theirs, open(self.scratch / "stderr", "wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, ascii(boot)],
                pass_fds=[theirs.fileno()],
                cwd=self.scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def lost(self) -> bool:
        """Whether it died after a good start, so that another is worth starting."""
        return self._ready and self._failure is None and self.process.poll() is not None

    def fork(self) -> socket.socket:
        with self._lock:
            if not self._ready:
                self._failure, self._ready = self._await_start(), True
            if self._failure:
                raise self._failure
            ours, theirs = socket.socketpair()
            with theirs, contextlib.suppress(OSError):  # a dead server shows as a closed channel
                socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            return ours

    def _await_start(self) -> Halt | None:
        self._control.settimeout(_STARTUP_SECONDS)
        try:
            failure: Halt | None = pickle.loads(wire.receive(self._control))
        except OSError:
            return Halt(Finding("environment", "MindSpore did not finish starting."))
        except wire.ClosedError:
            pass
        else:
            return failure
        how = ending(self.process.wait())
        resources.require_space(self.scratch)
        message = f"MindSpore {how} while it started. Run `shardcheck doctor`.{tail(self.scratch)}"
        return Halt(Finding("environment", message))

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        try:
            self.process.wait(10 if self._ready else 0)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._control.close()
        scratch.remove_with_root(self.scratch)


class Servers:
    def __init__(self) -> None:
        self._running: dict[object, Server] = {}
        self._lock, self.stopped = threading.Lock(), False
        self._root = scratch.new_root()

    @contextlib.contextmanager
    def using(self, environment: Mapping[str, str]) -> Iterator[Server]:
        key = read_at_start(environment)
        with self._lock:
            if self.stopped:
                raise CancelledError
            server = self._running.pop(key, None)
            idle = [other for other, held in self._running.items() if not held.jobs]
            for other in idle[:-_MOST_IDLE]:
                self._running.pop(other).stop()
            if server and server.lost:
                server.stop()
            server = self._running[key] = (
                server if server and not server.lost else Server(environment, self._root)
            )
            server.jobs += 1
        try:
            yield server
        finally:
            with self._lock:
                server.jobs -= 1

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            while self._running:
                self._running.popitem()[1].stop()


def ending(status: int) -> str:
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def read_log(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def uncaught(log: str) -> str:
    """What C++ says of an exception that ends its process. A long call stack follows that."""
    return "".join(
        f"\n| {said}" for said in re.findall(r"^ +what\(\): +(.{1,300})", log, re.M)[-1:]
    )


def tail(folder: Path) -> str:
    log = read_log(folder / "stderr")
    lines = [line[:200] for line in log.splitlines() if line.strip()]
    return uncaught(log) or "".join(f"\n| {line}" for line in lines[-4:])
