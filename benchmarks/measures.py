"""Each measure yields rows: what, our figure, the baseline's, their unit, and the target ratio."""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE
from unittest import mock

import numpy as np
import psutil
from mindspore import Parameter, Tensor, nn, ops

from benchmarks import job
from shardcheck import Case, check, check_all, workers
from shardcheck.workers.compiler import Compiler
from tests.cases import mlp
from tests.nets.basic import Mlp, chain
from tests.nets.clipping import mlp_layout
from tests.nets.common import SumOfSquares, normal, train, weight
from tests.nets.gpt import gpt
from tests.ut.harness.jobs import Call

ROOT = Path(__file__).parents[1]
AT_ITS_BEST = {"DNNL_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "1"}  # as our workers run MindSpore


def python(*words):
    """Its wall time and its output. MindSpore writes where it runs, so that is elsewhere."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOG_v": "3"} | AT_ITS_BEST
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return time.perf_counter() - started, done.stdout


def timed(*cases, **options):
    started = time.perf_counter()
    results = check_all(cases, **options)
    assert all(result.verdict == "pass" for result in results), results
    return time.perf_counter() - started


def timed_with_libc(cases):
    with mock.patch.dict(os.environ, LD_PRELOAD=""):
        check(cases[0])  # it starts a server of its own
        return timed(*cases)


def resident():
    """Shared pages count once over the processes that share them."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        try:
            total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total / 2**20


def with_peak(action):
    """The action's result, and the most memory in use while it ran."""
    peak, done = [resident()], threading.Event()

    def watch():
        while not done.wait(0.1):
            peak.append(resident())

    threading.Thread(target=watch, daemon=True).start()
    try:
        return action(), max(peak)
    finally:
        done.set()


def in_turns(rounds, *timers):
    """Each timer's median. A shared machine's speed drifts, so they take turns."""
    laps = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*laps, strict=True)]


def batch():
    cases = [Case(job.build, 4, strategies) for strategies in job.STRATEGIES]
    check(cases[0])
    timers = [
        lambda: timed(*cases) / len(cases),
        lambda: timed(*cases, probes=False) / len(cases),
        lambda: timed_with_libc(cases) / len(cases),
        lambda: float(python("-m", "benchmarks.bare", str(len(cases)))[1]),
    ]
    if importlib.util.find_spec("jax"):
        timers.append(lambda: float(python("-m", "benchmarks.with_jax")[1]))
    ours, unprobed, libc, bare, *jax = in_turns(3, *timers)
    yield "a verified case in a batch of 20, over a bare compile", ours, bare, "s", 0.35
    yield "the same without mimalloc", libc, bare, "s", 0.4
    yield "a verified case, over one without probes", ours, unprobed, "s", 1.25
    if jax:
        yield "a verified case, over JAX's time per new sharding", ours, jax[0], "s", 3.5


def cold():
    ours, bare = in_turns(
        5,
        lambda: python("-m", "shardcheck", "check", ROOT / "tests/cases/mlp.py")[0],
        lambda: python("-m", "benchmarks.bare", "1")[0],
    )
    yield "`shardcheck check` from cold, over a script that compiles 4 ranks", ours, bare, "s", 1


def watch():
    with tempfile.TemporaryDirectory() as folder:
        case = Path(shutil.copy(ROOT / "tests/cases/mlp.py", folder))
        words = [sys.executable, "-m", "shardcheck", "check", "--json", case]
        with subprocess.Popen([*words, "--watch"], stdout=PIPE, stderr=DEVNULL) as watching:

            def again():
                started = time.perf_counter()
                case.write_text(f"{case.read_text()}# edited\n")
                assert b'"pass"' in watching.stdout.readline()
                return time.perf_counter() - started

            try:
                watching.stdout.readline()
                from_cold, ours = in_turns(5, lambda: python(*words[1:])[0], again)
            finally:
                watching.terminate()
    yield "a verdict under `--watch`, over one from cold", ours, from_cold, "s", 0.5


def share():
    """The rest is the whole case, less the time in which workers only build and compile ranks."""
    case = Case(gpt(), 8)

    def compiles():
        with workers.Batch(600) as jobs:
            payload = Compiler(jobs, case, values=True).payload
            started = time.perf_counter()
            for future in [jobs.submit(Call(compile_only, payload, rank)) for rank in range(8)]:
                future.result()
            return time.perf_counter() - started

    timed(case)
    whole, compiling = in_turns(5, lambda: timed(case), compiles)
    what = "all but the ranks' compiles on the 8-device GPT, over the whole case"
    yield what, whole - compiling, whole, "s", 0.2


def compile_only(payload, rank):
    from shardcheck._mindspore.build import building
    from shardcheck._mindspore.host import executors

    built = building.for_rank(payload.open, rank)
    executors.compile_only(built.cell, built.inputs)


class Layer(nn.Cell):
    def __init__(self, seed, width):
        super().__init__()
        self.w = weight("w", width, width, seed=seed, scale=width**-0.5)
        self.matmul = ops.MatMul().shard(((2, 1), (1, 2)))

    def construct(self, x):
        return ops.tanh(self.matmul(x, self.w))


def stack(layers, rows):
    def build():
        cells = [Layer(seed, 256) for seed in range(1, layers + 1)]
        return train(nn.SequentialCell([*cells, SumOfSquares()]), normal(rows, 256))

    return Case(build, 4)


def growth():
    timed(stack(1, 8))
    for what, small, large in (
        ("layers", (4, 64), (40, 64)),
        ("tensor size", (2, 2048), (2, 20480)),
    ):
        base, grown = (with_peak(lambda size=size: timed(stack(*size))) for size in (small, large))
        yield f"ten times the {what}: time", grown[0], base[0], "s", 12
        yield f"ten times the {what}: memory", grown[1], base[1], "MiB", 12


def heavy(mebibytes):
    def build():
        net, width = mlp.Net(), 64 * mebibytes
        draw = np.random.default_rng(0).standard_normal
        net.w = Parameter(Tensor(draw((4096, width), np.float32) / 64), "w")
        net.v = Parameter(Tensor(draw((width, 4), np.float32) / 64), "v")
        step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 1e-6, 0.9))
        return step.set_train(), [normal(32, 4096)]

    return Case(build, 4)


def memory():
    """This process has imported MindSpore, which a command's does not. So it is left out."""

    def peak(mebibytes, steps):
        workers.shutdown()
        own = resident()
        return with_peak(lambda: timed(heavy(mebibytes), steps=steps))[1] - own

    yield "peak memory, over a weight's size", peak(128, 1), 128, "MiB", 12
    yield "peak memory in 40 steps with 8 MiB, over that in 2", peak(8, 40), peak(8, 2), "MiB", 1.1


def scale():
    def wide(devices):
        return Case(lambda: train(Mlp(), normal(1024, 8)), devices, mlp_layout(devices // 8, 8))

    timed(wide(8), static=True)
    large, small = (timed(wide(devices), static=True) for devices in (1024, 8))
    yield "`--static` on 1,024 devices, over 8 devices", large, small, "s", 8


def endurance():
    """Every job has a process of its own, so a small net shows a leak as well as a large one."""
    cases = [Case(chain, 2, {"first": cuts}) for cuts in ((2, 1), (1, 2))] * 25
    timed(*cases)
    early = resident()
    for _ in range(19):
        timed(*cases)
    yield (
        "memory of all processes after 1,000 cases, over that after 50",
        resident(),
        early,
        "MiB",
        1.5,
    )


MEASURES = {f.__name__: f for f in (batch, cold, watch, share, growth, memory, scale, endurance)}
