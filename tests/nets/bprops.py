"""Cells with a gradient of their own, between a sharded product and a loss."""

from mindspore import nn, ops

from tests.nets.common import SumOfSquares, normal, train, weight


class Rule(nn.Cell):
    """Its forward operator is `op`, which a test shards like the product before it."""

    inputs = 1

    def __init__(self):
        super().__init__()
        self.op = ops.Tanh() if self.inputs == 1 else ops.Mul()

    def construct(self, x):
        return self.op(x)


class UsesOut(Rule):
    def bprop(self, x, out, dout):
        return (dout * (1 - out * out) * 0.5,)


class NotLinear(Rule):
    def bprop(self, x, out, dout):
        return (ops.tanh(dout) * x,)


class Reduces(Rule):
    def bprop(self, x, out, dout):
        return (dout * ops.ReduceMean()(out * out),)


class IgnoresDout(Rule):
    def bprop(self, x, out, dout):
        return (x * 2,)


class Nested(Rule):
    def __init__(self):
        super().__init__()
        self.inner = UsesOut()

    def construct(self, x):
        return self.op(self.inner(x))


class TwoInputs(Rule):
    inputs = 2

    def construct(self, x, y):
        return self.op(x, y)

    def bprop(self, x, y, out, dout):
        return dout * y * 2, dout * x * 3


class ThreeInputs(Rule):
    inputs = 3

    def construct(self, x, y, z):
        return self.op(self.op(x, y), z)

    def bprop(self, x, y, z, out, dout):
        return dout * y, dout * z, dout * (x + out)


def _halve(gradient):
    return gradient * 0.5


def _limit(gradient):
    return ops.clip_by_value(gradient, -0.5, 0.5)


class Hooked(Rule):
    def __init__(self, hook=_halve):
        super().__init__()
        self.hook = ops.InsertGradientOf(hook)

    def construct(self, x):
        return self.hook(self.op(x))


class HookedWithLimit(Hooked):
    def __init__(self):
        super().__init__(_limit)


class Stopped(Rule):
    inputs = 2

    def construct(self, x, y):
        return self.op(ops.stop_gradient(x), y)


class Around(nn.Cell):
    """With `direct`, the rule's last input is a Parameter and not another product."""

    def __init__(self, rule, direct):
        super().__init__()
        self.rule, self.count, self.direct = rule, rule.inputs, direct
        self.w = weight("w", 8, 16, seed=1, scale=0.5)
        self.u = weight("u", 32 if direct else 8, 16, seed=2, scale=0.5) if self.count > 1 else None
        self.matmul = ops.MatMul()
        self.loss = SumOfSquares()

    def construct(self, x):
        first = self.matmul(x, self.w)
        if self.count == 1:
            return self.loss(self.rule(first))
        second = self.u if self.direct else self.matmul(x, self.u)
        return self.loss(
            self.rule(first, second) if self.count == 2 else self.rule(first, second, first)
        )


def around(rule, direct=False):
    return lambda: train(Around(rule(), direct), normal(32, 8))


def layout(rule, rows, columns):
    """The rule, and the loss after it, keep the layout of the product."""
    split = (rows, columns)
    strategies = {
        "matmul": ((rows, 1), (1, columns)),
        "rule.op": (split,) * min(rule.inputs, 2),
        "square": (split,),
        "total": (split,),
    }
    return strategies | ({"inner.op": (split,)} if rule is Nested else {})
