"""Real peaks of memory, beside the need that `too-large` predicts."""

import mindspore
from mindspore import Parameter, nn, ops

from benchmarks.measures import resident, with_peak
from shardcheck import Case, check
from tests.nets.common import normal, train
from tests.ut.harness.compiled import need_of


class Net(nn.Cell):
    def __init__(self, width, strategy, dtype, wrong):
        super().__init__()
        self.w = Parameter((normal(width, width) / width**0.5).astype(dtype), "w")
        self.matmul = ops.MatMul().shard(strategy)
        self.gain = mindspore.communication.get_group_size() if wrong else 1

    def construct(self, x):
        y = ops.tanh(self.matmul(x, self.w))
        return (y * y).mean() * self.gain


def case(devices, rows, width, strategy, optimizer="SGD", dtype=mindspore.float32, wrong=False):
    def build():
        x = normal(rows, width, seed=1).astype(dtype)
        return train(Net(width, strategy, dtype, wrong), x, optimizer=optimizer)

    return Case(build, devices), "fail" if wrong else "pass"


SPLIT_SUM, SPLIT_ROWS = ((1, 2), (2, 1)), ((2, 1), (1, 1))
CASES = {
    "a large weight under Adam": case(2, 8, 3072, SPLIT_SUM, "Adam"),
    "a large weight in float16": case(2, 8, 3072, SPLIT_SUM, dtype=mindspore.float16),
    "large activations": case(2, 65536, 128, SPLIT_ROWS),
    "a large weight in a wrong net": case(2, 8, 3072, SPLIT_SUM, wrong=True),
}


def need():
    """What the idle server holds is not free when the need is weighed, so it is left out."""
    for what, (chosen, verdict) in CASES.items():
        predicted, before = need_of(chosen) / 2**20, resident()
        result, peak = with_peak(lambda chosen=chosen: check(chosen))
        assert result.verdict == verdict, result
        yield f"peak memory with {what}, over the prediction", peak - before, predicted, "MiB", 1
