"""An ALBERT-style encoder: a factorised embedding, and one layer used at every depth."""

import mindspore
from mindspore import Tensor, nn, ops

from shardcheck.cells.train_step import shrinkage
from tests.nets.common import labels
from tests.nets.gpt import Block, Config, CrossEntropy, Linear

# Two classes a rank on 8 devices: see "Slices of width one" in docs/known-differences.md.
CLASSES, MASKED, EMBEDDING = 16, 16, 8


class Albert(nn.Cell):
    def __init__(self, config, depth=2):
        super().__init__()
        dp, mp = config.dp, config.mp
        self.depth, self.length, self.width = depth, config.length, config.width
        self.table = config.weight(config.vocabulary, EMBEDDING, seed=1)
        self.lookup = ops.Gather().shard(((mp, 1), (dp,)))
        self.widen = Linear(config, EMBEDDING, config.width, "columns", 2)
        self.layer = Block(config, 100)
        self.pick = ops.Gather().shard(((1, 1), (dp,)))
        self.firsts = Tensor(list(range(0, config.batch * config.length, config.length)))
        self.classify = Linear(config, config.width, CLASSES, "columns", 4)
        self.class_loss = CrossEntropy(CLASSES, dp, mp)
        self.narrow = Linear(config, config.width, EMBEDDING, "rows", 6)
        self.words = ops.MatMul(transpose_b=True).shard(((dp, 1), (mp, 1)))
        self.word_loss = CrossEntropy(config.vocabulary, dp, mp)

    def construct(self, tokens, classes, positions, words):
        x = self.widen(self.lookup(self.table, tokens, 0))
        for _ in range(self.depth):
            x = self.layer(x)
        sentence = self.class_loss(self.classify(self.pick(x, self.firsts, 0)), classes)
        masked = self.words(self.narrow(self.pick(x, positions, 0)), self.table)
        return sentence + self.word_loss(masked, words)


unscale = ops.MultitypeFuncGraph("unscale")
clip = ops.MultitypeFuncGraph("clip")


@unscale.register("Tensor", "Tensor")
def _unscale(scale, gradient):
    return gradient * ops.reciprocal(scale)


@clip.register("String", "Number", "Tensor")
def _clip(how, limit, gradient):
    if how == "value":
        return ops.clip_by_value(gradient, -limit, limit)
    if how == "built-in norm":
        return ops.clip_by_global_norm((gradient,), limit)[0]
    return gradient * shrinkage((gradient,), limit)


class AlbertStep(nn.TrainOneStepCell):
    def __init__(self, net, optimizer, how):
        super().__init__(net, optimizer, sens=128.0)
        self.how, self.scale = how, Tensor(128.0, mindspore.float32)
        self.each = ops.HyperMap()

    def construct(self, *inputs):
        loss = self.network(*inputs)
        seed = ops.fill(loss.dtype, loss.shape, self.sens)
        gradients = self.grad(self.network, self.weights)(*inputs, seed)
        gradients = self.each(ops.partial(unscale, self.scale), gradients)
        gradients = self.each(ops.partial(clip, self.how, 0.02), gradients)
        return ops.depend(loss, self.optimizer(gradients))


def albert(dp, mp, how="value", seed=0):
    config = Config(dp=dp, mp=mp, heads=8, length=4)
    tokens = config.batch * config.length

    def build():
        net = Albert(config)
        step = AlbertStep(net, nn.Momentum(net.trainable_params(), 0.1, 0.9), how)
        return step.set_train(), [
            labels(tokens, classes=config.vocabulary, seed=seed),
            labels(config.batch, classes=CLASSES, seed=seed + 1),
            labels(MASKED, classes=tokens, seed=seed + 2),
            labels(MASKED, classes=config.vocabulary, seed=seed + 3),
        ]

    return build
