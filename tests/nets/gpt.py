"""A small GPT, laid out as Megatron lays it out: `dp` ways by batch and `mp` ways by head."""

from dataclasses import dataclass

import mindspore
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.common.initializer import initializer
from mindspore.ops.operations.nn_ops import FlashAttentionScore

from tests.nets.common import OPTIMIZERS, labels, normal


@dataclass(frozen=True)
class Config:
    dp: int = 2
    mp: int = 4
    blocks: int = 2
    batch: int = 8
    length: int = 8
    width: int = 32
    heads: int = 4
    vocabulary: int = 64
    sequence_parallel: bool = False
    vocabulary_parallel: bool = False
    dtype: str = "float32"
    flash: bool = False
    recompute: bool = False
    lazy: bool = False

    @property
    def rows(self):
        """The split of the tokens between the blocks' matrix products."""
        return self.dp * self.mp if self.sequence_parallel else self.dp

    def weight(self, *shape, seed, mean=0.0):
        if self.lazy:
            return Parameter(initializer("normal", shape, mindspore.float32))
        values = normal(*shape, seed=seed, scale=0.2).asnumpy() + np.float32(mean)
        return Parameter(Tensor(values))


class Linear(nn.Cell):
    def __init__(self, config, inputs, outputs, split, seed):
        super().__init__()
        dp, mp = config.dp, config.mp
        self.dtype = getattr(mindspore, config.dtype)
        self.weight = config.weight(inputs, outputs, seed=seed)
        self.bias = config.weight(outputs, seed=seed + 1)
        if split == "columns":
            self.matmul = ops.MatMul().shard(((dp, 1), (1, mp)))
            self.add = ops.Add().shard(((dp, mp), (mp,)))
        else:
            self.matmul = ops.MatMul().shard(((dp, mp), (mp, 1)), ((config.rows, 1),))
            self.add = ops.Add().shard(((config.rows, 1), (1,)))

    def construct(self, x):
        product = self.matmul(ops.cast(x, self.dtype), ops.cast(self.weight, self.dtype))
        return self.add(product, ops.cast(self.bias, self.dtype))


class Norm(nn.Cell):
    def __init__(self, config, seed):
        super().__init__()
        self.gamma = config.weight(config.width, seed=seed, mean=1.0)
        self.beta = config.weight(config.width, seed=seed + 1)
        self.norm = ops.LayerNorm(1, 1, 1e-5).shard(((config.rows, 1), (1,), (1,)))

    def construct(self, x):
        return self.norm(ops.cast(x, mindspore.float32), self.gamma, self.beta)[0]


class Attention(nn.Cell):
    def __init__(self, config, seed):
        super().__init__()
        dp, mp, width = config.dp, config.mp, config.width
        by_head = (dp, mp, 1, 1)
        self.shape = (-1, config.length, config.heads, width // config.heads)
        self.width, self.flash = width, config.flash
        self.dtype = getattr(mindspore, config.dtype)
        self.query = Linear(config, width, width, "columns", seed)
        self.key = Linear(config, width, width, "columns", seed + 2)
        self.value = Linear(config, width, width, "columns", seed + 4)
        self.output = Linear(config, width, width, "rows", seed + 6)
        self.to_heads = ops.Transpose().shard(((dp, 1, mp, 1),))
        self.from_heads = ops.Transpose().shard((by_head,))
        future = np.triu(np.ones((config.length, config.length)), 1)
        scale = (width // config.heads) ** -0.5
        if config.flash:
            self.future = Tensor(future.astype(np.uint8))
            self.attend = FlashAttentionScore(config.heads, scale_value=scale, input_layout="BNSD")
            self.attend.shard((by_head, by_head, by_head, (1, 1)))
            return
        self.future = Tensor((future * -1e4).astype(np.float32))
        self.factor = Tensor(scale, mindspore.float32)
        self.score = ops.BatchMatMul(transpose_b=True).shard((by_head, by_head))
        self.scale = ops.Mul().shard((by_head, ()))
        self.mask = ops.Add().shard((by_head, (1, 1)))
        self.softmax = ops.Softmax().shard((by_head,))
        self.mix = ops.BatchMatMul().shard((by_head, by_head))

    def construct(self, x):
        q = self.to_heads(ops.reshape(self.query(x), self.shape), (0, 2, 1, 3))
        k = self.to_heads(ops.reshape(self.key(x), self.shape), (0, 2, 1, 3))
        v = self.to_heads(ops.reshape(self.value(x), self.shape), (0, 2, 1, 3))
        if self.flash:
            mixed = self.attend(q, k, v, None, None, None, self.future, None)[3]
        else:
            scores = self.scale(ops.cast(self.score(q, k), mindspore.float32), self.factor)
            mixed = self.mix(ops.cast(self.softmax(self.mask(scores, self.future)), self.dtype), v)
        return self.output(ops.reshape(self.from_heads(mixed, (0, 2, 1, 3)), (-1, self.width)))


class Block(nn.Cell):
    def __init__(self, config, seed):
        super().__init__()
        self.before = Norm(config, seed)
        self.attention = Attention(config, seed + 2)
        self.between = Norm(config, seed + 10)
        self.up = Linear(config, config.width, 4 * config.width, "columns", seed + 12)
        self.gelu = ops.GeLU().shard(((config.dp, config.mp),))
        self.down = Linear(config, 4 * config.width, config.width, "rows", seed + 14)
        self.residual = ops.Add().shard(((config.rows, 1), (config.rows, 1)))

    def construct(self, x):
        x = self.residual(x, ops.cast(self.attention(self.before(x)), mindspore.float32))
        hidden = self.down(self.gelu(self.up(self.between(x))))
        return self.residual(x, ops.cast(hidden, mindspore.float32))


class CrossEntropy(nn.Cell):
    """The mean loss of logits whose classes are split `mp` ways, without gathering them."""

    def __init__(self, classes, dp, mp):
        super().__init__()
        split = (dp, mp)
        self.classes = classes
        self.on, self.off = Tensor(1.0, mindspore.float32), Tensor(0.0, mindspore.float32)
        self.largest = ops.ReduceMax(keep_dims=True).shard((split,))
        self.sub = ops.Sub().shard((split, (dp, 1)))
        self.exp = ops.Exp().shard((split,))
        self.total = ops.ReduceSum(keep_dims=True).shard((split,))
        self.log = ops.Log().shard(((dp, 1),))
        self.one_hot = ops.OneHot().shard((split, (), ()))
        self.pick = ops.Mul().shard((split, split))
        self.gap = ops.Sub().shard(((dp, 1), (dp, 1)))
        self.mean = ops.ReduceMean().shard(((dp, 1),))

    def construct(self, logits, targets):
        shifted = self.sub(logits, ops.stop_gradient(self.largest(logits, -1)))
        chosen = self.pick(shifted, self.one_hot(targets, self.classes, self.on, self.off))
        normaliser = self.log(self.total(self.exp(shifted), -1))
        return self.mean(self.gap(normaliser, self.total(chosen, -1)))


class Gpt(nn.Cell):
    def __init__(self, config):
        super().__init__()
        dp, words = config.dp, config.mp if config.vocabulary_parallel else 1
        self.width = config.width
        self.table = config.weight(config.vocabulary, config.width, seed=1)
        self.positions = config.weight(config.length, config.width, seed=2)
        self.lookup = ops.Gather().shard(((words, 1), (dp, 1)))
        self.place = ops.Add().shard(((dp, 1, 1), (1, 1)))
        self.blocks = nn.CellList([Block(config, 100 * n + 100) for n in range(config.blocks)])
        self.final = Norm(config, 3)
        self.head = ops.MatMul(transpose_b=True).shard(((dp, 1), (words, 1)))
        self.loss = CrossEntropy(config.vocabulary, dp, words)
        if config.recompute:
            for block in self.blocks:
                block.recompute()

    def construct(self, tokens, targets):
        x = self.place(self.lookup(self.table, tokens, 0), self.positions)
        x = ops.reshape(x, (-1, self.width))
        for block in self.blocks:
            x = block(x)
        return self.loss(self.head(self.final(x), self.table), targets)


class GlobalNormStep(nn.TrainOneStepCell):
    def construct(self, tokens, targets):
        loss = self.network(tokens, targets)
        gradients = self.grad_no_sens(self.network, self.weights)(tokens, targets)
        return ops.depend(loss, self.optimizer(ops.clip_by_global_norm(gradients, 0.5)))


def scaled_step(net, optimizer, scale=1024.0):
    policy = nn.DynamicLossScaleUpdateCell(scale, scale_factor=2, scale_window=2)
    return nn.TrainOneStepWithLossScaleCell(net, optimizer, policy)


def gpt(step=nn.TrainOneStepCell, optimizer="AdamWeightDecay", **settings):
    config = Config(**settings)

    def build():
        net = Gpt(config)
        tokens = labels(config.batch, config.length, classes=config.vocabulary, seed=1)
        targets = labels(config.batch * config.length, classes=config.vocabulary, seed=2)
        cell = step(net, OPTIMIZERS[optimizer](net.trainable_params()))
        return cell.set_train(), [tokens, targets]

    return build
