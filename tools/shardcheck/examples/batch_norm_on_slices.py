"""Wrong: with the batch split four ways, BatchNorm uses the mean and variance of each slice."""

from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

DEVICES = 4


class Classifier(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Dense(8, 16)
        self.dense.matmul.shard(((4, 1), (1, 1)))
        self.norm = nn.BatchNorm1d(16)

    def construct(self, x: Tensor) -> Tensor:
        features = self.norm(self.dense(x))
        return ops.relu(features).mean()


def build() -> tuple[Any, list[Tensor]]:
    net = Classifier()
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.1))
    batch = np.random.default_rng(0).standard_normal((32, 8))
    return step.set_train(), [Tensor(batch.astype(np.float32))]
