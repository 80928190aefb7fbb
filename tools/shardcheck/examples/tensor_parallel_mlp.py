"""Right: the first layer is split by columns and the second by rows, so one AllReduce is enough."""

from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn, ops

DEVICES = 4
rng = np.random.default_rng(0)


def normal(*shape: int) -> Tensor:
    return Tensor(rng.standard_normal(shape).astype(np.float32))


class Mlp(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.w = Parameter(normal(8, 16), name="w")
        self.v = Parameter(normal(16, 4), name="v")
        self.up = ops.MatMul().shard(((1, 1), (1, 4)))
        self.act = ops.Tanh().shard(((1, 4),))
        self.down = ops.MatMul().shard(((1, 4), (4, 1)))
        self.loss = ops.ReduceMean().shard(((1, 1),))

    def construct(self, x: Tensor) -> Tensor:
        hidden = self.act(self.up(x, self.w))
        return self.loss(self.down(hidden, self.v))


def build() -> tuple[Any, list[Tensor]]:
    net = Mlp()
    step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.1, 0.9))
    return step.set_train(), [normal(32, 8)]
