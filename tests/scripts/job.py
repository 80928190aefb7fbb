"""A data-parallel job whose words switch on one habit or one fault each."""

import collections
import os
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, dataset, nn, ops
from mindspore.communication import comm_func, get_group_size, get_rank, init

WORDS = set(sys.argv[1:])

ms.set_context(mode=ms.PYNATIVE_MODE if "eager" in WORDS else ms.GRAPH_MODE)
ms.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean="sum" not in WORDS)
init()
ms.set_seed(1)
rank, world = get_rank(), get_group_size()
if "asserts-the-world" in WORDS:
    assert world > 1

COUNT = 4000 if "long" in WORDS else 24
BATCH = 4 if "batch-per-rank" in WORDS else 8 // world
features = np.random.default_rng(0).standard_normal((COUNT, 6), np.float32)


def batches():
    rows = [(x, np.sin(x[:2])) for x in features]
    if "extra-batch" in WORDS:
        own = rows[rank::world] + rows[:BATCH] * (rank == 0 and world > 1)
        return dataset.GeneratorDataset(own, ["x", "y"], shuffle=False).batch(BATCH)
    shards = {"num_shards": world, "shard_id": 0 if "one-shard" in WORDS else rank}
    return dataset.GeneratorDataset(rows, ["x", "y"], shuffle=False, **shards).batch(BATCH)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Dense(6, 8, has_bias=False), nn.Dense(8, 2)
        self.norm = nn.BatchNorm1d(8) if "batch-norm" in WORDS else nn.Identity()
        self.drop = nn.Dropout(p=0.25) if "dropout" in WORDS else nn.Identity()
        if "zeros" in WORDS:
            self.last.weight.set_data(ops.zeros((2, 8)))

    def construct(self, x, y):
        return ops.square(self.last(self.drop(ops.tanh(self.norm(self.first(x))))) - y).mean()


class Descent(nn.Optimizer):
    """It reads its moments after it has written them."""

    def __init__(self, weights):
        super().__init__(0.05, weights, weight_decay=0.1)
        self.means, self.squares = (self.parameters.clone(name, "zeros") for name in "ms")

    def construct(self, gradients):
        gradients = self.decay_weight(gradients)
        for n in range(len(gradients)):
            weight, mean, square = self.parameters[n], self.means[n], self.squares[n]
            ops.assign(mean, 0.9 * mean + gradients[n])
            ops.assign(square, 0.9 * square + ops.square(gradients[n]))
            ops.assign(weight, weight - (0.9 * mean + gradients[n]) / (9 + ops.sqrt(square / 2)))
        return True


net = Net().set_train()
rate = 0.0 if "zeros" in WORDS else 0.05 * (world if "scaled-rate" in WORDS else 1)
optimizer = nn.Momentum(net.trainable_params(), rate, 0.9)
if "own-optimizer" in WORDS:
    optimizer = Descent(net.trainable_params())
gradients_of = ms.value_and_grad(net, None, optimizer.parameters)
reducer = nn.DistributedGradReducer(optimizer.parameters)
SKIPS_FIRST, DOUBLES = "first-unreduced" in WORDS, "doubled" in WORDS and world > 1


def step(x, y):
    loss, own = gradients_of(x, y)
    gradients = reducer(own)
    if SKIPS_FIRST:
        gradients = (own[0], *gradients[1:])
    if DOUBLES:
        gradients = (2 * gradients[0], *gradients[1:])
    optimizer(gradients)
    return loss


def mean_of(loss):
    return float(comm_func.all_reduce(loss.reshape(1))[0]) / world


def between_steps(number, loss):
    if "mean-loss" in WORDS or ("mean-loss-on-rank-0" in WORDS and rank == 0):
        print(mean_of(loss))
    if "rate-from-own-loss" in WORDS:
        optimizer.learning_rate.set_data(Tensor(0.05 * float(loss), ms.float32))
    if "saves" in WORDS and number == 0 and rank == 0:
        ms.save_checkpoint(net, "early.ckpt")
    if "saves" in WORDS and number == 1:
        comm_func.barrier()
        if rank == 0 or "rank-0-loads" not in WORDS:
            ms.load_param_into_net(net, ms.load_checkpoint("early.ckpt"))
    if "summary" in WORDS:
        with ms.SummaryRecord(folder := f"summary{rank}-{number}") as record:
            record.add_value("scalar", "the loss", loss)
            record.record(number + 1)
        assert any(b"the loss" in path.read_bytes() for path in Path(folder).iterdir())
    if "dies" in WORDS and rank == 1:
        print("terminate called\n  what():  no such range\n" + "a frame\n" * 9, file=sys.stderr)
        os.abort()
    while "spins" in WORDS and rank == 1:
        pass


run = step if "eager" in WORDS else ms.jit(step)
if "train-cell" in WORDS:  # it runs the forward pass first, and the gradient function reuses that
    run = nn.TrainOneStepCell(net, optimizer)
if "named-batch" in WORDS:
    Batch = collections.namedtuple("Batch", "x y")
    by_name = ms.value_and_grad(lambda batch: net(batch.x, batch.y), None, optimizer.parameters)

    def gradients_of(x, y):
        return by_name(Batch(x, y))


for number, (x, y) in enumerate(batches()):
    between_steps(number, run(x, y))
assert "asserts" not in WORDS or world == 1, "the loss is not the golden one"
