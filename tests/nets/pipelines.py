"""A stack of layers, cut into pipeline stages and fed in micro-batches."""

import mindspore
from mindspore import lazy_inline, nn, ops

from tests.nets.common import OPTIMIZERS, SumOfSquares, labels, normal, weight


class Layer(nn.Cell):
    def __init__(self, seed, strategy):
        super().__init__()
        self.w = weight("w", 16, 16, seed=seed, scale=0.4)
        self.matmul = ops.MatMul().shard(strategy)
        self.act = ops.Tanh()

    def construct(self, x):
        return self.act(self.matmul(x, self.w))


class Stack(nn.Cell):
    """`placement` has the stage of each layer."""

    def __init__(self, placement, strategy):
        super().__init__()
        self.layers = nn.CellList([Layer(n + 1, strategy) for n in range(len(placement))])
        self.loss = SumOfSquares()
        for n, (layer, stage) in enumerate(zip(self.layers, placement, strict=True)):
            layer.pipeline_stage = stage
            if placement != sorted(placement):
                layer.pipeline_segment = n // (max(placement) + 1)

    def construct(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.loss(x)


class LazyStack(Stack):
    @lazy_inline
    def __init__(self, placement, strategy):
        super().__init__(placement, strategy)


class Embed(nn.Cell):
    def __init__(self, strategy):
        super().__init__()
        self.table = weight("table", 32, 16, scale=0.4)
        self.lookup = ops.Gather().shard(((1, 1), strategy[0][:1]))

    def construct(self, tokens):
        return self.lookup(self.table, tokens, 0), self.table


class Unembed(nn.Cell):
    def __init__(self, strategy):
        super().__init__()
        self.matmul = ops.MatMul(transpose_b=True).shard(((strategy[0][0], 1), (1, 1)))
        self.loss = SumOfSquares()

    def construct(self, x, table):
        return self.loss(self.matmul(x, table))


class Tied(nn.Cell):
    """The first and the last stage use one table."""

    def __init__(self, strategy):
        super().__init__()
        self.embed, self.layer, self.unembed = (
            Embed(strategy),
            Layer(2, strategy),
            Unembed(strategy),
        )
        self.embed.pipeline_stage = 0
        self.layer.pipeline_stage = self.unembed.pipeline_stage = 1

    def construct(self, tokens):
        x, table = self.embed(tokens)
        return self.unembed(self.layer(x), table)


def through_model(wrapped, optimizer="Momentum"):
    """Model picks the train step that accumulates gradients over micro-batches."""
    model = mindspore.Model(wrapped, optimizer=OPTIMIZERS[optimizer](wrapped.trainable_params()))
    return model.train_network.set_train()


def pipeline(placement, strategy, micro_batches=4, lazy=False):
    def build():
        net = (LazyStack if lazy else Stack)(placement, strategy)
        return through_model(nn.PipelineCell(net, micro_batches)), [normal(32, 16)]

    return build


def tied_pipeline(strategy):
    return lambda: (through_model(nn.PipelineCell(Tied(strategy), 2)), [labels(16, classes=32)])


def accumulating(strategy, micro_batches=2):
    def build():
        net = nn.GradAccumulationCell(LazyStack([0, 0], strategy), micro_batches)
        return through_model(net), [normal(32, 16)]

    return build
