"""Fill as real models use it. Each head takes a 32x16 product, laid out as a test chooses."""

import mindspore
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.nn.probability import bijector, distribution
from mindspore.parallel import Layout

from tests.nets.common import OPTIMIZERS, SumOfSquares, labels, normal, train, uniform, weight

ROWS, COLUMNS = 32, 16
F32 = mindspore.float32


class Head(nn.Cell):
    """`fill` gives a tensor of the product's shape, from a value that is known only at run time."""

    def __init__(self):
        super().__init__()
        self.w = weight("w", 8, COLUMNS, scale=0.4)
        self.one = Parameter(Tensor(1.0, F32), name="one", requires_grad=False)
        self.matmul, self.fill, self.loss = ops.MatMul(), ops.FillV2(), SumOfSquares()

    def ones(self):
        return self.fill((ROWS, COLUMNS), self.one)

    def construct(self, x):
        return self.loss(self.head(self.matmul(x, self.w)))


def head_layout(rows, columns):
    return {"matmul": ((rows, 1), (1, columns)), "fill": ((rows, columns), ())}


def with_head(head):
    return lambda: train(head(), normal(ROWS, 8))


class SafeLog(Head):
    def head(self, x):
        ones = self.ones()
        return ops.select(x > 0, ops.log(ops.select(x > 0, x, ones)), -ones)


class Erfc(Head):
    def head(self, x):
        return ops.erfc(x * self.ones())


class IGamma(Head):
    def head(self, x):
        return ops.igamma(self.ones() * 2, ops.exp(x))


class DiGamma(Head):
    def head(self, x):
        return ops.digamma(self.ones() + x * x)


class Distributed(Head):
    """Scores its input under a distribution, whose own code calls Fill as well."""

    def __init__(self):
        super().__init__()
        self.family = self.make()
        self.counts = Tensor(labels(ROWS, COLUMNS, classes=2).asnumpy().astype(np.float32))


class Normal(Distributed):
    def make(self):
        return distribution.Normal(0.5, 2.0, dtype=F32)

    def head(self, x):
        return self.family.log_prob(x) + self.family.cdf(x * self.ones())


class Exponential(Distributed):
    def make(self):
        return distribution.Exponential(0.5, dtype=F32)

    def head(self, x):
        return self.family.log_prob(x * x + self.ones()) + self.family.cdf(x)


class Geometric(Distributed):
    def make(self):
        return distribution.Geometric(dtype=mindspore.int32)

    def head(self, x):
        odds = ops.sigmoid(x * self.ones())
        return self.family.log_prob(self.counts, odds) + self.family.entropy(odds)


class Bernoulli(Geometric):
    def make(self):
        return distribution.Bernoulli(dtype=mindspore.int32)


class Categorical(Distributed):
    def make(self):
        return distribution.Categorical(dtype=mindspore.int32)

    def head(self, x):
        return self.family.entropy(ops.softmax(x * self.ones()))


class SoftplusNormal(Distributed):
    def make(self):
        base = distribution.Normal(0.5, 2.0, dtype=F32)
        return distribution.TransformedDistribution(bijector.Softplus(2.0), base)

    def head(self, x):
        return self.family.log_prob(x * x + self.ones())


class DropPath(Head):
    def __init__(self):
        super().__init__()
        self.drop, self.rows = nn.Dropout(p=0.25), ops.FillV2()

    def head(self, x):
        return x * self.ones() + ops.tanh(x) * self.drop(self.rows((ROWS, 1), self.one))


class LayerNormOfBatchNorm(Head):
    """Each row is one channel, so a split of the rows must become a split of the channels."""

    def __init__(self):
        super().__init__()
        self.norm = ops.BatchNorm(is_training=True)
        self.mean = Parameter(Tensor(np.zeros(ROWS, np.float32)), "mean", requires_grad=False)
        self.variance = Parameter(Tensor(np.ones(ROWS, np.float32)), "variance", False)
        self.target = normal(ROWS, COLUMNS, seed=4)

    def head(self, x):
        scale, shift = ops.fill(F32, (ROWS,), 1.0), ops.fill(F32, (ROWS,), 0.0)
        normalised = self.norm(x.transpose(), scale, shift, self.mean, self.variance)[0]
        return normalised.transpose() * self.ones() - self.target


class ImageGradients(Head):
    def __init__(self):
        super().__init__()
        self.below = ops.Concat(0).shard(((1, 1), (1, 1)))

    def head(self, x):
        down = self.below((x[1:] - x[:-1], ops.fill(F32, (1, COLUMNS), 0.0)))
        across = ops.concat((x[:, 1:] - x[:, :-1], ops.fill(F32, (ROWS, 1), 0.0)), 1)
        return down * self.ones() + across


class RpnLoss(Head):
    """Objectness over the sampled anchors, and smooth L1 over the positive ones."""

    def __init__(self):
        super().__init__()
        self.state = labels(ROWS, COLUMNS, classes=3)
        self.boxes = normal(ROWS, COLUMNS, seed=4)
        self.entropy = ops.SigmoidCrossEntropyWithLogits()

    def head(self, x):
        ones = self.ones()
        positive = ops.select(self.state == 2, ones, ones * 0)
        sampled = ops.select(self.state > 0, ones, ones * 0)
        gap = ops.abs(x - self.boxes)
        smooth = ops.select(gap < ones, 0.5 * gap * gap, gap - 0.5)
        return (self.entropy(x, positive) * sampled + smooth * positive) / sampled.sum()


class YoloLoss(Head):
    """Cells with an object pay for position and confidence, and some others for confidence."""

    def __init__(self):
        super().__init__()
        self.present = Tensor(labels(ROWS, COLUMNS, classes=2).asnumpy().astype(np.float32))
        self.centres, self.overlap = uniform(ROWS, COLUMNS, seed=4), uniform(ROWS, COLUMNS, seed=5)

    def head(self, x):
        ones, sure = self.ones(), ops.sigmoid(x)
        counted = ops.select(self.overlap < 0.7, ones, ones * 0)
        found = self.present * (ops.square(sure - self.centres) - ops.log(sure))
        return found - (ones - self.present) * counted * ops.log(ones - sure)


class HeatMapPeaks(Head):
    """Keeps the local maxima of each 4x4 map, and returns the best three."""

    def __init__(self):
        super().__init__()
        self.pool = ops.MaxPool(3, 1, "same")
        self.best = ops.TopK()

    def head(self, x):
        heat = ops.sigmoid(x)
        pooled = self.pool(heat.reshape(ROWS, 1, 4, 4)).reshape(ROWS, COLUMNS)
        return self.best(ops.select(pooled == heat, heat, self.ones() * 0), 3)[0]


class Diagonals(nn.Cell):
    """Three MatMuls, each fed by Diag(Fill)."""

    def __init__(self):
        super().__init__()
        self.w = weight("w", ROWS, COLUMNS)
        self.level = Parameter(Tensor(0.9, F32), name="level", requires_grad=False)
        self.fill, self.diag, self.matmul = ops.FillV2(), ops.Diag(), ops.MatMul()
        self.loss = SumOfSquares()

    def construct(self, x):
        diagonal = self.diag(self.fill((COLUMNS,), self.level))
        x = x * self.w
        for _ in range(3):
            x = self.matmul(x, diagonal)
        return self.loss(x)


def diagonals(whole_on=None):
    """Diag has no sharding rule. With a number of devices, a Layout keeps it whole on them."""

    def build():
        net = Diagonals()
        if whole_on:
            mesh = Layout((whole_on,), ("all",))
            net.diag.add_prim_attr("self_define_shard", True)
            net.diag.shard((mesh("None"),), (mesh("None", "None"),))
        return train(net, normal(ROWS, COLUMNS))

    return build


class SeededStep(nn.TrainOneStepCell):
    """Starts the backward pass from Fill(sens), on a loss that is not a scalar."""

    def __init__(self, net, optimizer, limit=None):
        super().__init__(net, optimizer, sens=4.0)
        self.limit = limit

    def construct(self, *inputs):
        loss = self.network(*inputs)
        seed = ops.Fill()(loss.dtype, loss.shape, self.sens)
        gradients = self.grad_reducer(self.grad(self.network, self.weights)(*inputs, seed))
        if self.limit is not None:
            gradients = ops.clip_by_global_norm(gradients, self.limit)
        return ops.depend(loss, self.optimizer(gradients))


class Elementwise(Head):
    def construct(self, x):
        return ops.tanh(self.matmul(x, self.w) * self.ones())


class Rows(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = weight("w", 8, COLUMNS, scale=0.4)

    def construct(self, x):
        return ops.tanh(ops.matmul(x, self.w))


def seeded(net=Elementwise, limit=None, optimizer="Momentum"):
    def build():
        model = net()
        step = SeededStep(model, OPTIMIZERS[optimizer](model.trainable_params()), limit)
        return step.set_train(), [normal(ROWS, 8)]

    return build


class Recommender(Head):
    """Two tables of embeddings. `matmul` is the hidden layer."""

    def __init__(self):
        super().__init__()
        self.first, self.second = weight("first", 64, 8, seed=2), weight("second", 64, 8, seed=3)
        self.lookup = ops.Gather()
        self.clicked = Tensor(labels(ROWS, classes=2).asnumpy().astype(np.float32))
        self.entropy = ops.SigmoidCrossEntropyWithLogits()

    def deep(self, embedded):
        return (ops.relu(self.matmul(embedded, self.w)) * self.ones()).sum(1)


class Collaborative(Recommender):
    def construct(self, users, items):
        user, item = self.lookup(self.first, users, 0), self.lookup(self.second, items, 0)
        return self.entropy((user * item).sum(1) + self.deep(user + item), self.clicked).mean()


class WideAndDeep(Recommender):
    def construct(self, users, items):
        wide = self.lookup(self.first, users, 0).sum(1)
        return self.entropy(
            wide + self.deep(self.lookup(self.second, items, 0)), self.clicked
        ).mean()


class TwoOptimizers(nn.Cell):
    def __init__(self, net):
        super().__init__(auto_prefix=False)
        self.network = net.set_grad()
        self.wide = nn.FTRL([net.first], learning_rate=0.1)
        self.deep = nn.Adam([net.second, net.w], 0.01)
        for name in ("wide", "deep"):  # or both would have a `global_step`
            optimizer = getattr(self, name)
            optimizer.global_step.name = f"{name}_step"
            optimizer.learning_rate.name = f"{name}_rate"
        self.weights = mindspore.ParameterTuple([net.first, net.second, net.w])
        self.grad = ops.GradOperation(get_by_list=True, sens_param=True)

    def construct(self, users, items):
        loss = self.network(users, items)
        seed = ops.Fill()(loss.dtype, loss.shape, 2.0)
        gradients = self.grad(self.network, self.weights)(users, items, seed)
        return ops.depend(ops.depend(loss, self.wide(gradients[:1])), self.deep(gradients[1:]))


def _visits():
    return [labels(ROWS, classes=64, seed=1), labels(ROWS, classes=64, seed=2)]


def wide_and_deep():
    return TwoOptimizers(WideAndDeep()).set_train(), _visits()


def collaborative():
    net = Collaborative()
    return SeededStep(net, OPTIMIZERS["Adam"](net.trainable_params())).set_train(), _visits()
