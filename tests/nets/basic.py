"""Small nets of Mul, FloorDiv, BatchNorm, Fill and MatMul. Tests give them their strategies."""

import mindspore
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from tests.nets.common import SumOfSquares, normal, train, weight


class MulWithOwnGradient(nn.Cell):
    def __init__(self):
        super().__init__()
        self.mul = ops.Mul()
        self.add = ops.Add()

    def construct(self, x, y):
        return self.mul(x, y)

    def bprop(self, x, y, out, dout):
        return self.add(x, x), self.add(y, y)


class ScaleDivideNormalise(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale = weight("scale", 128, 96)
        self.divisor = Parameter(Tensor(np.full((128, 96), 0.75, np.float32)), name="divisor")
        self.product = MulWithOwnGradient()
        self.floor_div = ops.FloorDiv()
        self.norm = nn.BatchNorm1d(96)

    def construct(self, x):
        return self.norm(self.floor_div(self.product(x, self.scale), self.divisor))


def scale_divide_normalise():
    return train(ScaleDivideNormalise(), normal(128, 96))


class Mlp(nn.Cell):
    def __init__(self, width=16):
        super().__init__()
        self.w = weight("w", 8, width, seed=1)
        self.v = weight("v", width, 8, seed=2)
        self.up = ops.MatMul()
        self.act = ops.Tanh()
        self.down = ops.MatMul()
        self.loss = SumOfSquares()

    def construct(self, x):
        return self.loss(self.down(self.act(self.up(x, self.w)), self.v))


def mlp(optimizer="Momentum", rows=32, width=16):
    return train(Mlp(width), normal(rows, 8), optimizer=optimizer)


def mlp_forward():
    return Mlp(), [normal(32, 8)]


def column_then_row(n):
    return {"up": ((1, 1), (1, n)), "act": ((1, n),), "down": ((1, n), (n, 1))}


class Binary(nn.Cell):
    """`op(x, w)`, then a loss."""

    def __init__(self, op, weight_shape):
        super().__init__()
        values = np.random.default_rng(1).uniform(0.5, 2, weight_shape)
        self.w = Parameter(Tensor(values.astype(np.float32)), name="w")
        self.op = getattr(ops, op)()
        self.loss = SumOfSquares()

    def construct(self, x):
        return self.loss(self.op(x, self.w))


def binary(op, shape=(16, 8), weight_shape=(16, 8)):
    return lambda: train(Binary(op, weight_shape), normal(*shape, scale=3))


class Chain(nn.Cell):
    """Two operators in a row, to see what the compiler puts between them."""

    def __init__(self):
        super().__init__()
        self.first = ops.Tanh()
        self.second = ops.Neg()

    def construct(self, x):
        return self.second(self.first(x))


def chain():
    return Chain(), [normal(16, 8)]


class Normalised(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = weight("w", 8, 16)
        self.matmul = ops.MatMul()
        self.norm = nn.BatchNorm1d(16)
        self.loss = SumOfSquares()
        self.target = normal(32, 16, seed=3)

    def construct(self, x):
        return self.loss(self.norm(self.matmul(x, self.w)) - self.target)


def normalised():
    return train(Normalised(), normal(32, 8))


def norm_strategy(rows, channels):
    return {"norm.bn_train": ((rows, channels), *[(channels,)] * 4)}


class Filled(nn.Cell):
    """The value is a Parameter, or MindSpore folds the Fill into a constant before sharding."""

    def __init__(self):
        super().__init__()
        self.w = weight("w", 16, 8)
        self.level = Parameter(Tensor(0.5, mindspore.float32), name="level", requires_grad=False)
        self.fill = ops.FillV2()
        self.mul = ops.Mul()
        self.loss = SumOfSquares()

    def construct(self, x):
        return self.loss(self.mul(self.fill((16, 8), self.level), self.w) + x)


def filled():
    return train(Filled(), normal(16, 8))


class Dropping(nn.Cell):
    def __init__(self, dropout):
        super().__init__()
        self.w = weight("w", 8, 16)
        self.matmul = ops.MatMul()
        self.drop = dropout
        self.loss = SumOfSquares()

    def construct(self, x):
        return self.loss(self.drop(self.matmul(x, self.w)))


def dropping():
    return train(Dropping(nn.Dropout(p=0.3)), normal(32, 8))
