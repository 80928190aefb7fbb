"""The process that writes a script's summaries rests while it has nothing to write."""

import time
from typing import Any

# Its loop polls without a pause, which would take a core for each rank.
from mindspore.train.summary._writer_pool import WriterPool

_PAUSE_SECONDS = 0.05


def install() -> None:
    look = WriterPool._check_heartbeat

    def rested(pool: Any) -> Any:
        if pool._queue.empty():
            time.sleep(_PAUSE_SECONDS)
        return look(pool)

    WriterPool._check_heartbeat = rested
