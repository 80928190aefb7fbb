"""The environment in which MindSpore runs as a virtual device."""

from __future__ import annotations

import ctypes.util
import functools
import os
from collections.abc import Mapping

from shardcheck.model.requirements import version, without_cann

# These would make a worker join a cluster, reuse a cached graph, skip the compiler, or send its
# log, which holds the reason for a refusal, somewhere else.
_DROPPED = (
    "ASCEND_", "DEVICE_ID", "GLOG_", "LOCAL_RANK", "MINDSPORE_HCCL", "MS_COMPILER_CACHE",
    "MS_DEV_PRECOMPILE_ONLY", "MS_DEV_SAVE_GRAPHS", "MS_NODE_ID", "MS_ROLE", "MS_SCHED",
    "MS_SIMULATION_LEVEL", "MS_SUBMODULE_LOG", "MS_WORKER_NUM", "RANK_",
)  # fmt: skip
_READ_AT_START = ("LD_", "MINDSPORE_", "MS_", "PYTHONHASHSEED", "PYTHONOPTIMIZE")
_FIXED = {
    "GLOG_v": "3",
    "MS_JIT": "1",
    "MS_SUBMODULE_LOG_v": "{PARALLEL:2}",
    "MS_DEV_DUMP_IR_PARALLEL_DETAIL": "1",
    # Huge pages halve the page faults of a fresh fork. The compiler frees and makes small nodes by
    # the thousand, which a deep per-thread cache hands back without a search.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=65535",
    "MIMALLOC_LARGE_OS_PAGES": "1",
    "PYTHONUNBUFFERED": "1",
    # With AVX-512, oneDNN may take its reference code for convolutions, which is 50 times slower.
    "DNNL_MAX_CPU_ISA": "AVX2",
    # Jobs run side by side, so each keeps to one core.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@functools.cache
def fast_allocator() -> str | None:
    """The system's mimalloc, if it has one. A fifth of a compile is spent in malloc."""
    return ctypes.util.find_library("mimalloc")


def worker_environment(hash_seed: int | None = None) -> dict[str, str]:
    """The caller's environment without CANN, so a host with cards gets a virtual device too.

    A `hash_seed` gives way to one that the caller has set for all processes.
    """
    kept = {key: value for key, value in os.environ.items() if not key.startswith(_DROPPED)}
    if "LD_LIBRARY_PATH" in kept:
        kept["LD_LIBRARY_PATH"] = without_cann(kept["LD_LIBRARY_PATH"])
    if version("mindspore")[1] >= (2, 10):
        # MindSpore would choose protobuf's slow parser, which the messages of 2.7 still need.
        kept["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = "upb"
    if version("mindspore")[1] < (2, 8):  # its executor for `jit` does not show its graphs
        kept["MS_DEV_JIT_PIPELINE"] = "0"
    if "LD_PRELOAD" not in kept and (allocator := fast_allocator()):
        kept |= {"LD_PRELOAD": allocator, "PYTHONMALLOC": "malloc"}  # for Python's objects too
    if hash_seed is None or not kept.get("PYTHONHASHSEED", "").isdecimal():
        kept["PYTHONHASHSEED"] = str(hash_seed or 0)
    return kept | _FIXED


def read_at_start(environment: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    """What a fork cannot change, since Python or MindSpore has read it by then."""
    return frozenset(item for item in environment.items() if item[0].startswith(_READ_AT_START))
