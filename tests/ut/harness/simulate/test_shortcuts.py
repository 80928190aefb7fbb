"""A shortcut gives what MindSpore's kernel gives, or leaves the call to it."""

import numpy as np
import pytest
from mindspore import nn

from shardcheck import Case, assert_equivalent
from shardcheck.model.program import Node
from shardcheck.simulate import shortcuts
from shardcheck.workers import Batch
from tests.nets.common import normal
from tests.ut.harness.jobs import Call

X, Y, Z = np.random.default_rng(0).standard_normal((3, 4, 6), np.float32)
CUBE, COUNTS = X.reshape(2, 3, 4), np.arange(24, dtype=np.int32).reshape(4, 6)
RATE, KEPT, NO_MASKS = np.array(0.1, np.float32), np.array(0.9, np.float32), (0,) * 5
BOTH = (False, True)
ATTRS = {"use_nesterov": False, "use_locking": False, "gradient_scale": 1.0}
ATTRS |= {f"{kind}_mask": 0 for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
IMAGE = np.random.default_rng(1).standard_normal((3, 4, 7, 6), np.float32)
CHANNELS = [X[:, n] ** 2 for n in range(4)]
POWERS = KEPT, KEPT**2


def convolutions(weight, narrow, pad_mode, pad_list, stride=1, dilation=1):
    """The three operators on IMAGE. A mapping at the end of a call has its attributes."""
    w, dy = (np.resize(IMAGE, shape) / 4 for shape in (weight, (3, weight[0], *narrow)))
    attrs = {"pad_mode": pad_mode, "pad_list": pad_list, "pad": pad_list, "format": "NCHW"}
    attrs |= {"stride": (1, 1, stride, stride), "dilation": (1, 1, dilation, dilation), "mode": 1}
    attrs |= {"group": 4 // weight[1], "kernel_size": weight[2:], "out_channel": weight[0]}
    yield "Conv2D", IMAGE, w, attrs
    yield "Conv2DBackpropInput", dy, w, IMAGE.shape, attrs
    yield "Conv2DBackpropFilter", dy, IMAGE, weight, attrs


PLAIN = [
    *convolutions((5, 4, 3, 2), (8, 6), "pad", (1, 2, 0, 1)),
    *convolutions((6, 2, 3, 3), (4, 3), "same", (1, 1, 0, 1), stride=2),
    *convolutions((4, 1, 3, 3), (3, 2), "valid", (0, 0, 0, 0), dilation=2),
    *convolutions((2, 4, 1, 1), (4, 3), "VALID", (0, 0, 0, 0), stride=2),
    *(("BatchNorm", IMAGE, *CHANNELS, trains, 1e-3, 0.1, 0) for trains in BOTH),
    *(("BatchNormGrad", IMAGE**2, IMAGE, *CHANNELS, trains, 1e-3, 0) for trains in BOTH),
    *(("BatchMatMul", CUBE, CUBE + 1, a, not a) for a in BOTH),
    ("Adam", X, Y, Z * Z, *POWERS, RATE, KEPT, KEPT, RATE, X * Y),
    *((op, X, other) for op in ("Add", "Sub", "Mul", "RealDiv") for other in (Y, Y[0], RATE)),
    *(("MatMul", X.T if a else X, Y if b else Y.T, a, b) for a in BOTH for b in BOTH),
    *(("ReduceSum", CUBE, axes, keep, False) for axes in ((), (-1,), (0, 2)) for keep in BOTH),
    *(("ReduceMean", CUBE, axes, keep) for axes in ((), (-1,), (0, 2)) for keep in BOTH),
    *(("BiasAdd", x, CHANNELS[0], 0) for x in (IMAGE, X.T)),
    *(("BiasAddGrad", x, 0) for x in (IMAGE, X.T)),
    *(("PowTensorScalar", X, power) for power in (1, 2.0)),
    ("Exp", X),
    ("LayerNorm", X, Y[0], Y[1], 1, -1, 1e-3),
    ("LayerNormGrad", X, Y, X.var(1)[:, None], X.mean(1)[:, None], Y[0], 1, 1, {"epsilon": 1e-3}),
    ("Softmax", CUBE, (1,)),
    ("AddN", (X, Y, Z)),
    ("ApplyMomentum", X, Y, RATE, Z, KEPT),
    ("Assign", X, Y),
    ("AssignAdd", COUNTS, COUNTS),
    ("Concat", (X, Y[:, :2]), -1),
    *(("ConstantPadND", CUBE, margins, 1.5) for margins in ((1, 2, 0, 1), (-1, 2, 0, -1))),
    ("Div", X, Y[0]),
    ("Muls", X, 0.3),
    ("Neg", X),
    ("Sqrt", X),
    ("Square", X),
    ("ReLU", X),
    ("ReluGrad", X, np.maximum(Y, 0)),
    ("Reshape", X.T, (3, -1)),
    ("Split", COUNTS, 1, 3),
    ("StridedSlice", X, (1, 2), (3, 6), (1, 1), *NO_MASKS),
    ("StridedSliceGrad", X[:2, :4], (4, 6), (1, 2), (3, 6), (1, 1)),
    ("Tile", COUNTS, (2, 3)),
    ("Transpose", CUBE, (2, 0, 1)),
]  # fmt: skip


def call(run, op, *arguments):
    """The result, and the arguments afterwards."""
    *arguments, attrs = arguments if isinstance(arguments[-1], dict) else (*arguments, ATTRS)
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    return run(Node(0, op, (), attrs=attrs), copies), copies


def by_mindspore(calls):
    from shardcheck._mindspore.device import ascend
    from shardcheck._mindspore.run import native

    ascend.install().stop_posing()
    native.start()
    return [call(native.run, *each) for each in calls]


def results(each, ours, theirs):
    if each[0].startswith(("Adam", "Apply", "Assign")):
        return []
    pairs = list(zip(ours, theirs, strict=True)) if isinstance(ours, tuple) else [(ours, theirs)]
    if each[0] == "BatchNorm":  # a CPU leaves its other results unwritten
        return pairs[:1] + pairs[3:] * each[6]
    return pairs


def test_each_shortcut_equals_mindspores_kernel():
    assert {op for op, *_ in PLAIN} == {*shortcuts.MOVING, *shortcuts.COMPUTING}
    with Batch(120) as batch:
        wanted = batch.run(Call(by_mindspore, PLAIN))
    for each, (theirs, left) in zip(PLAIN, wanted, strict=True):
        ours, arguments = call(shortcuts.run, *each)
        written = [
            pair for pair in zip(arguments, left, strict=True) if type(pair[0]) is np.ndarray
        ]
        for mine, other in results(each, ours, theirs) + written:
            mine, other = np.asarray(mine), np.asarray(other)
            assert (mine.shape, mine.dtype) == (other.shape, other.dtype), each[0]
            np.testing.assert_allclose(
                mine, other, 1e-5, 1e-6 * np.nanmax(np.abs(other), initial=1), err_msg=each[0]
            )


@pytest.mark.parametrize(
    "odd",
    [
        *convolutions((5, 4, 3, 3), (7, 6), "same", (2, 0, 1, 1)),
        *list(convolutions((5, 4, 3, 3), (6, 6), "same", (1, 1, 1, 1)))[1:],
        ("BatchNorm", IMAGE[:1, :, :1, :1], *CHANNELS, True, 1e-3, 0.1, 0),
        ("BatchNorm", IMAGE, *CHANNELS, True, 1e-3, 0.1, 1),
        ("Add", X, COUNTS),
        ("Add", X, Y[:3]),
        ("Mul", X, 2.0),
        ("AddN", (X, Y[0])),
        ("Assign", X, Y[0]),
        ("AssignAdd", COUNTS, X),
        ("Concat", (X, COUNTS), 0),
        ("MatMul", CUBE, X, False, False),
        ("MatMul", X, Y, False, False),
        ("ReduceSum", X, (), False, True),
        ("ReduceMean", X[:0], (0,), False),
        ("Tile", X, (2,)),
        ("Reshape", X, (-2, 6)),
        ("Split", X, 1, 4),
        ("StridedSlice", X, (0, 0), (4, 7), (1, 1), *NO_MASKS),
        ("StridedSlice", X, (0, 0), (4, 6), (1, 2), *NO_MASKS),
        ("StridedSlice", X, (1, 0), (2, 6), (1, 1), 0, 0, 0, 0, 1),
        ("StridedSliceGrad", X[:1], (4, 6), (0, 0), (2, 6), (1, 1)),
    ],
    ids=lambda odd: odd[0],
)
def test_a_call_that_is_not_plain_is_left_to_mindspore(odd):
    assert call(shortcuts.run, *odd)[0] is None


def test_a_count_of_many_elements_does_not_widen_the_result():
    def build():
        return nn.BatchNorm2d(1).set_train(), [normal(2, 1, 256, 256)]

    assert_equivalent(Case(build, 1, context={"parallel_mode": "stand_alone"}), probes=False)
