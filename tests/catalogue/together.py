"""Tries many strategies of a sample in one net, which has a copy of the operator for each.

Most of a small compile is the same for any net, so this takes a third of the time.
"""

from mindspore import nn, ops

from shardcheck import Case, check
from shardcheck.adapters import sample_net

MOST_COPIES = 20


class Copies(nn.Cell):
    def __init__(self, sample, count):
        super().__init__()
        self.copies = nn.CellList([sample_net.net_of(sample) for _ in range(count)])
        for number, copy in enumerate(self.copies):
            for position, tensor in enumerate(copy.tensors):
                tensor.name = f"copy{number}.input{position}"
        self.join = ops.Concat().shard(((1,),) * count)

    def construct(self, gain):
        return self.join([copy(gain) for copy in self.copies])


def passes(sample, sweep, strategies):
    def build():
        return sample_net.step_of(Copies(sample, len(strategies)), gradients=sample.differentiated)

    shard = {f"copies.{n}.{sweep.path}": strategy for n, strategy in enumerate(strategies)}
    case = Case(build, sweep.case.devices, shard)
    return check(case, static=sweep.static).verdict == "pass"


def not_shown_right(sample, sweep, strategies):
    """The strategies that must be tried one by one."""
    if sample.dynamic:
        return strategies
    nets = [strategies[n : n + MOST_COPIES] for n in range(0, len(strategies), MOST_COPIES)]
    return [strategy for some in nets if not passes(sample, sweep, some) for strategy in some]
