"""How much more memory this process may take."""

from __future__ import annotations

from pathlib import Path

import psutil

# A container finds its own control group here. psutil sees only the machine around it.
_CGROUP = Path("/sys/fs/cgroup")
# For each version of control groups: the limit, and the statistics of what cannot be reclaimed.
_LIMITS = {
    "memory.max": ("anon", "shmem"),
    "memory/memory.limit_in_bytes": ("total_rss", "total_shmem"),
}


def free_memory() -> int:
    free: int = psutil.virtual_memory().available
    for name, held in _LIMITS.items():
        path = _CGROUP / name
        if path.exists() and (limit := path.read_text().strip()) != "max":
            used = dict(map(str.split, path.with_name("memory.stat").read_text().splitlines()))
            free = min(free, int(limit) - sum(int(used.get(kind, 0)) for kind in held))
    return max(free, 0)
