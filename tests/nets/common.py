"""Inputs, weights and train steps that the nets share."""

import numpy as np
from mindspore import Parameter, Tensor, nn, ops

OPTIMIZERS = {
    "Momentum": lambda weights: nn.Momentum(weights, 0.1, 0.9),
    "SGD": lambda weights: nn.SGD(weights, 0.1),
    "Adam": lambda weights: nn.Adam(weights, 0.01),
    "AdamWeightDecay": lambda weights: nn.AdamWeightDecay(weights, 0.01, weight_decay=0.01),
    "Lamb": lambda weights: nn.Lamb(weights, 0.01, weight_decay=0.01),
}


def normal(*shape, seed=0, scale=1.0):
    return Tensor((np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32))


def uniform(*shape, seed=0, low=0.1, high=0.9):
    return Tensor(np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32))


def labels(*shape, classes, seed=0):
    return Tensor(np.random.default_rng(seed).integers(classes, size=shape).astype(np.int32))


def weight(name, *shape, seed=1, scale=1.0):
    return Parameter(normal(*shape, seed=seed, scale=scale), name=name)


def train(net, *inputs, optimizer="Momentum"):
    step = nn.TrainOneStepCell(net, OPTIMIZERS[optimizer](net.trainable_params()))
    return step.set_train(), list(inputs)


class SumOfSquares(nn.Cell):
    """A loss whose gradient differs at every element."""

    def __init__(self):
        super().__init__()
        self.square = ops.Square()
        self.total = ops.ReduceSum()

    def construct(self, x):
        return self.total(self.square(x))


class Apply(nn.Cell):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def construct(self, x):
        return self.op(x)
