"""Nets for the less common kinds of parallelism."""

import mindspore
import numpy as np
from mindspore import Parameter, Symbol, Tensor, nn, ops
from mindspore.communication import create_group, get_group_size, get_rank
from mindspore.parallel import Layout
from mindspore.parallel.auto_parallel import AutoParallel

from tests.nets.basic import Mlp
from tests.nets.common import SumOfSquares, normal, train, weight


class Experts(nn.Cell):
    """Tokens are split by group and experts by expert, so dispatch and return are AlltoAlls."""

    def __init__(self, n, experts=8, width=8):
        super().__init__()
        self.gate = weight("gate", width, experts, seed=1)
        self.experts = weight("experts", experts, width, width, seed=2, scale=0.5)
        self.on, self.off = Tensor(1.0, mindspore.float32), Tensor(0.0, mindspore.float32)
        self.count = experts
        self.route = ops.MatMul().shard(((n, 1), (1, 1)))
        self.softmax = ops.Softmax().shard(((n, 1),))
        self.best = ops.Argmax(-1).shard(((n, 1),))
        self.one_hot = ops.OneHot().shard(((n, 1), (), ()))
        self.keep = ops.Mul().shard(((n, 1), (n, 1)))
        self.by_expert = ops.Transpose().shard(((n, 1),))
        self.column = ops.ExpandDims().shard(((1, n),))
        self.dispatch = ops.Mul().shard(((1, n, 1), (n, 1)))
        self.compute = ops.BatchMatMul().shard(((n, 1, 1), (n, 1, 1)))
        self.act = ops.Tanh().shard(((n, 1, 1),))
        self.combine = ops.ReduceSum().shard(((1, n, 1),))
        self.loss = SumOfSquares()

    def construct(self, x):
        odds = self.softmax(self.route(x, self.gate))
        chosen = self.keep(odds, self.one_hot(self.best(odds), self.count, self.on, self.off))
        sent = self.dispatch(self.column(self.by_expert(chosen, (1, 0)), -1), x)
        return self.loss(self.combine(self.act(self.compute(sent, self.experts)), 0))


def experts(n):
    return lambda: train(Experts(n), normal(16, 8))


class Cnn(nn.Cell):
    def __init__(self, split):
        super().__init__()
        self.first = weight("first", 4, 2, 3, 3, seed=1, scale=0.3)
        self.second = weight("second", 4, 4, 3, 3, seed=2, scale=0.3)
        self.conv1 = ops.Conv2D(4, 3, pad_mode="same").shard((split, (1, 1, 1, 1)))
        self.relu = ops.ReLU().shard((split,))
        self.conv2 = ops.Conv2D(4, 3, pad_mode="same").shard((split, (1, 1, 1, 1)))
        self.square = ops.Square().shard((split,))
        self.mean = ops.ReduceMean().shard((split,))

    def construct(self, x):
        return self.mean(self.square(self.conv2(self.relu(self.conv1(x, self.first)), self.second)))


def cnn(split):
    return lambda: train(Cnn(split), normal(2, 2, 32, 16))


def with_layouts(devices, rows="dp"):
    def build():
        mesh = Layout((2, 2, devices // 4), ("dp", "sp", "mp"))
        net = Mlp()
        net.up.shard((mesh(rows, "None"), mesh("None", "mp")))
        net.down.shard((mesh(rows, "mp"), mesh("mp", "None")))
        return train(net, normal(32, 8))

    return build


def weight_on_two_axes():
    mesh = Layout((2, 2), ("a", "b"))
    net = Mlp()
    net.up.shard((mesh("None", "None"), mesh("None", ("b", "a"))))
    return train(net, normal(32, 8))


class Projection(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = weight("w", 8, 16)
        self.matmul = ops.MatMul()
        self.act = ops.Tanh()

    def construct(self, x):
        return self.act(self.matmul(x, self.w))


class ShardedCell(nn.Cell):
    def __init__(self, n, function):
        super().__init__()
        self.inner = Projection()
        self.loss = SumOfSquares()
        self.call = None
        if function:
            self.call = mindspore.parallel.shard(self.inner, ((n, 1),))
        else:
            self.inner.shard(((2, 1),), parameter_plan={"self.inner.w": (1, n // 2)})

    def construct(self, x):
        return self.loss(self.inner(x) if self.call is None else self.call(x))


def sharded_cell(n, function=False):
    return lambda: train(ShardedCell(n, function), normal(32, 8))


def wrapped(n):
    def build():
        net = Mlp()
        net.up.shard(((2, 1), (1, n // 2)))
        step, inputs = train(net, normal(32, 8))
        return AutoParallel(step, "semi_auto"), inputs

    return build


class ByHand(nn.Cell):
    """A row-parallel product, sliced and reduced by hand within groups of strided ranks."""

    def __init__(self, reduce=True):
        super().__init__()
        size = min(2, get_group_size())
        stride = get_group_size() // size
        group = f"strided{get_rank() % stride}"
        create_group(group, list(range(get_rank() % stride, get_group_size(), stride)))
        self.rows = 8 // size
        self.start = get_rank(group) * self.rows
        self.w = Parameter(normal(8, 4, seed=1)[self.start : self.start + self.rows], name="w")
        self.total = ops.AllReduce(group=group) if reduce else nn.Identity()

    def construct(self, x):
        return self.total(ops.matmul(x[:, self.start : self.start + self.rows], self.w))


def by_hand(reduce=True):
    return lambda: (ByHand(reduce), [normal(16, 8)])


def dynamic(n, training=True):
    def build():
        net = Mlp()
        net.up.shard(((n, 1), (1, 1)))
        net.down.shard(((1, n), (n, 1)))
        cell, inputs = train(net, normal(32, 8)) if training else (net, [normal(32, 8)])
        cell.set_inputs(Tensor(shape=[Symbol(divisor=n), 8], dtype=mindspore.float32))
        return cell, inputs

    return build


class Looping(nn.Cell):
    """A loop and a branch whose conditions are tensors, so that they stay in the graph."""

    def __init__(self):
        super().__init__()
        self.w = weight("w", 8, 8, scale=0.4)
        self.matmul = ops.MatMul()
        self.act = ops.Tanh().shard(((1, 1),))
        self.neg = ops.Neg().shard(((1, 1),))
        self.zero = Tensor(np.int32(0))

    def construct(self, x, rounds):
        done = self.zero
        while done < rounds:
            x = self.act(self.matmul(x, self.w))
            done = done + 1
        return self.neg(x) if rounds > 2 else x


def looping(rounds):
    return lambda: (Looping(), [normal(16, 8), Tensor(np.int32(rounds))])
