"""Starts the live ranks of a job, lets their messages meet, and sees how the job ends."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardcheck.fabric import absent
from shardcheck.fabric.scheduler import Fabric
from shardcheck.jobs.requests import Job
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.message import CannotRunError, Message
from shardcheck.model.script import Awaits, Busy, Ended, Posted, Resumes, Started, Stepped
from shardcheck.model.text import first_line, plural, ranks_text
from shardcheck.workers import Batch, Worker
from shardcheck.workers.servers import uncaught

MOST_STEPS, _FEWEST_STEPS = 20, 2
# The work of all ranks together, in about nanoseconds, after which a job has run far enough.
_MOST_WORK = 2e10
# A rank that is ahead may be what the others wait for, so it is let go on for this many steps.
_GRACE_STEPS = 2
_SECONDS_BETWEEN_LOOKS = 0.2
# The others may be about to fail alike, or may wait for ever for a file of the one that failed.
_SECONDS_AFTER_A_FAILURE = 20
_LOG_LINES = 12
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# These do not meet by chance: ranks are meant to call them from different places.
_ONE_SIDED = ("Send", "Receive", "Broadcast", "Barrier")


@dataclass
class Launched:
    """`findings` are about the job as a whole. `ended` has the last word of each rank that gave
    one."""

    findings: list[Finding] = field(default_factory=list)
    ended: dict[int, Ended] = field(default_factory=dict)
    steps: int = 0
    logs: dict[int, str] = field(default_factory=dict)

    @property
    def finished_ranks(self) -> list[int]:
        return [rank for rank, end in self.ended.items() if end.finished]

    @property
    def finished(self) -> bool:
        return len(self.finished_ranks) == len(self.logs)


def launch(
    batch: Batch,
    jobs: Mapping[int, Job[Any]],
    limit: float | None,
    watch: Callable[[Mapping[int, Worker], str], None],
) -> Launched:
    """Without a `limit` of steps, the ranks' work sets one. `watch` is told what they are doing."""
    batch.warm(job.hash_seed for job in jobs.values())
    with contextlib.ExitStack() as stack:
        workers = {rank: stack.enter_context(batch.connect(job)) for rank, job in jobs.items()}
        hub = _Hub(workers, limit, batch, watch)
        try:
            with np.errstate(all="ignore"):
                hub.serve()
        except Halt as halt:
            hub.result.findings += map(hub.with_first_slip, halt.findings)
        except CannotRunError as error:
            hub.result.findings.append(error.finding)
        watch(workers, "")
        hub.result.logs = {rank: worker.log() for rank, worker in workers.items()}
        return hub.result


class _Hub:
    """It listens to all ranks at once, since one may wait for a file that another is to write.

    A hang is then no matter of time: it is that no rank runs.
    """

    def __init__(
        self,
        workers: Mapping[int, Worker],
        limit: float | None,
        batch: Batch,
        watch: Callable[..., None],
    ) -> None:
        self._workers, self._batch, self._watch = workers, batch, watch
        self._fabric, self.result = Fabric(workers, self._exchange), Launched()
        self._chosen, self._limit = limit is not None, MOST_STEPS if limit is None else limit
        self._steps, self._work, self._grace = dict.fromkeys(workers, 0), 0.0, _GRACE_STEPS
        self._processes: dict[int, int] = {}
        self._posted: dict[tuple[int, int], Message] = {}
        self._results: dict[Message, Any] = {}
        self._paused: set[int] = set()
        self._moved, self._doing, self._slip = time.monotonic(), "starting the ranks", ""

    def serve(self) -> None:
        with selectors.DefaultSelector() as listening:
            for rank, worker in self._workers.items():
                listening.register(worker, selectors.EVENT_READ, rank)
            while self._running() or self._release():
                self._watch(self._workers, self._doing)
                for key, _ in listening.select(_SECONDS_BETWEEN_LOOKS):
                    self._hear(key.data, self._receive(self._workers[key.data]))
                    if key.data in self.result.ended:
                        listening.unregister(key.fileobj)
                idle = time.monotonic() - self._moved
                if self._failed() and idle > _SECONDS_AFTER_A_FAILURE:
                    return
                if idle > self._batch.timeout:
                    raise Halt(self._stalled())
        stopped = any(not end.finished for end in self.result.ended.values())
        if not (self._failed() or stopped) and (stuck := self._fabric.deadlock(self._left())):
            raise Halt(stuck)

    def _receive(self, worker: Worker) -> object:
        try:
            return worker.receive()
        except Halt as halt:
            if halt.findings[0].code != "crash" or not (stack := _stack(worker.log())):
                raise
            headline = first_line(halt.findings[0].message)
            raise Halt(
                Finding("crash", f"{headline}{uncaught(worker.log())}\nIt was here:{stack}")
            ) from None

    def _failed(self) -> bool:
        return any(end.findings or end.refusal for end in self.result.ended.values())

    def _running(self) -> list[int]:
        held = self._fabric.waiting.keys() | self._paused | self.result.ended.keys()
        return [rank for rank in self._workers if rank not in held]

    def _release(self) -> bool:
        """With no rank running, those at the limit go on only if others wait or have left."""
        if not self._paused:
            return False
        if goes_on := bool(self._grace and (self._fabric.waiting or self.result.finished_ranks)):
            self._grace, self._limit = self._grace - 1, self._limit + 1
        elif self._fabric.waiting and self._slip:
            raise Halt(Finding("collective-mismatch", "The ranks have fallen out of step."))
        while self._paused:
            self._workers[self._paused.pop()].send(goes_on)
        return True

    def _hear(self, rank: int, news: object) -> None:
        if isinstance(news, Posted):
            self._post(rank, news)
        elif isinstance(news, Awaits):
            self._await(self._posted.pop((rank, news.ticket)))
        elif isinstance(news, Resumes):
            if self._steps[rank] < self._limit:
                self._workers[rank].send(True)
            else:
                self._paused.add(rank)
        else:
            self._progress(rank, news)

    def _progress(self, rank: int, news: object) -> None:
        self._moved = time.monotonic()
        if isinstance(news, Started):
            self._processes[rank] = news.process
        elif isinstance(news, Busy):
            self._doing = news.doing
        elif isinstance(news, Ended):
            self.result.ended[rank] = news
        elif isinstance(news, Stepped):
            self._steps[rank] += 1
            self._work += news.work * (self._steps[rank] == _FEWEST_STEPS)
            self.result.steps = min(self._steps.values())
            if self.result.steps == _FEWEST_STEPS == self._steps[rank] and not self._chosen:
                affordable = max(_FEWEST_STEPS + 1, int(_MOST_WORK / max(self._work, 1)))
                self._limit = min(self._limit, affordable)
            if rank == max(self._workers):
                loss = "" if news.loss is None else f", loss {news.loss:.4g}"
                self._doing = f"step {self._steps[rank]}{loss}"

    def _post(self, rank: int, posted: Posted) -> None:
        origin = posted.message.origin
        where = f" at {origin.location}" if origin.location else ""
        purpose = f"{origin.purpose}{where}, after {plural(self._steps[rank], 'step')}"
        call = replace(posted.message, origin=replace(origin, purpose=purpose))
        if not posted.waits and call.op != "Send":
            self._posted[rank, posted.ticket] = call
        waiting = {*self._fabric.waiting.values(), *[call] * posted.waits}
        for done, result in self._fabric.post(call, waits=posted.waits):
            if done in waiting:
                self._workers[done.rank].send(result)
            elif done.op != "Send":
                self._results[done] = result

    def _await(self, call: Message) -> None:
        if call in self._results:
            self._workers[call.rank].send(self._results.pop(call))
        else:
            self._fabric.waiting[call.rank] = call

    def _exchange(self, calls: list[Message]) -> list[Any]:
        """Calls from different places meet in silence if their shapes agree."""
        first = calls[0]
        places = ((c.origin.graph, c.location) for c in calls)
        other = next(
            (
                c
                for c, place in zip(calls, places, strict=True)
                if place != (first.origin.graph, first.location)
            ),
            None,
        )
        if other and not self._slip and first.op not in _ONE_SIDED:
            self._slip = (
                f"Earlier, rank {first.rank}'s {first.op} ({first.origin.purpose}) met rank "
                f"{other.rank}'s ({other.origin.purpose}). That may be where they fell out of step."
            )
        return absent.exchange(calls)

    def with_first_slip(self, finding: Finding) -> Finding:
        hangs = finding.code in ("deadlock", "collective-mismatch") and self._slip
        return replace(finding, message=f"{finding.message}\n{self._slip}") if hangs else finding

    def _left(self) -> Iterator[str]:
        for steps in sorted({self._steps[rank] for rank in self.result.ended}):
            ranks = [rank for rank in self.result.ended if self._steps[rank] == steps]
            yield (
                f"{ranks_text(ranks)} reached the end of the script, after {plural(steps, 'step')}"
            )

    def _stalled(self) -> Finding:
        """A rank prints its stack when it is sent SIGUSR1."""
        rank = (running := self._running() or list(self._workers))[0]
        worker, before = self._workers[rank], len(self._workers[rank].log())
        with contextlib.suppress(KeyError, ProcessLookupError):
            os.kill(self._processes[rank], signal.SIGUSR1)
            time.sleep(2 * _SECONDS_BETWEEN_LOOKS)
        message = (
            f"The job made no step for {self._batch.timeout:g} s, and was stopped. "
            f"{ranks_text(running).capitalize()} still ran, rank {rank} here:"
        )
        return Finding("timeout", message + _stack(worker.log()[before:]))


def failures(launched: Launched) -> list[Finding]:
    """What the first rank that failed says, with the end of what it wrote to standard error."""
    failed = {rank: end for rank, end in sorted(launched.ended.items()) if end.findings}
    for rank, end in failed.items():
        first, *rest = end.findings
        if end.raised:
            alike = [r for r, its in failed.items() if its.findings[0].location == first.location]
            where = "" if len(alike) == len(launched.logs) else f" That was on {ranks_text(alike)}."
            lines = [line for line in launched.logs[rank].splitlines() if line.strip()]
            first = replace(first, message=first.message + where + _quoted(lines[-_LOG_LINES:]))
        return [first, *rest]
    return []


def _stack(log: str) -> str:
    """Of the stacks that faulthandler prints, the main thread's comes last."""
    _, found, last = log.rpartition("most recent call first")
    frames = [line for line in last.splitlines() if line.startswith("  File ")] if found else []
    return _quoted([line for line in frames if _PACKAGE not in line][:_LOG_LINES])


def _quoted(lines: Sequence[str]) -> str:
    return "".join(f"\n| {line[:200]}" for line in lines if line.strip())
