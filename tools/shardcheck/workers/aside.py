"""Lets a job do part of its work on a second core."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def aside(work: Callable[[], T]) -> Callable[[], T]:
    """Starts `work` in a fork, which ends with the job.

    The function that is returned waits for the result. If the fork gave none, it does the work
    itself, so that a failure shows just as it would without the fork.
    """
    if len(os.listdir("/proc/self/task")) > 1:  # a kernel has run, and a fork would hang
        return work
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            with open(writer, "wb") as pipe:
                pickle.dump(work(), pipe, 5)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)

    def result() -> T:
        with open(reader, "rb") as pipe:
            data = pipe.read()
        return work() if os.waitpid(pid, 0)[1] else pickle.loads(data)

    return result
