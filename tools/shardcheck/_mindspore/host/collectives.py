"""The one hook on eager collectives.

All of `ops`, `comm_func` and `mint.distributed` ends in the `__call__` of one of these primitives,
which the compiler never uses. Roots and peers arrive as places in their group.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore
import numpy as np
from mindspore import ops

# It says whether gradients are being recorded.
from mindspore.common.api import _pynative_executor

from shardcheck._mindspore.device import ascend
from shardcheck._mindspore.host import link as linking
from shardcheck._mindspore.host.link import Handle, Link, message
from shardcheck._mindspore.tensors import overwrite, to_numpy, to_tensor
from shardcheck.model import traits
from shardcheck.model.layout import Array
from shardcheck.model.message import Message
from shardcheck.model.program import TensorType
from shardcheck.model.requirements import version

# From the result's gradient, the operand and the result, to the operand's gradient.
Backward = Callable[[Array, Array, Array], Array]
Started = tuple[Any, Handle]
# Before 2.10 a primitive is not told `async_op`. It only starts, and MindSpore's Python waits.
_ONLY_STARTS = version("mindspore")[1] < (2, 10)


def install(link: Link, as_graph: Callable[[Any, Sequence[Any]], Any]) -> None:
    """`as_graph` runs a call of a primitive as a graph, which serves for the rarer ones."""
    calls = _Calls(link)
    for name in traits.COLLECTIVES | traits.UNMODELLED:
        homes = ops.operations.comm_ops, ops.auto_generate, ops.operations._inner_ops
        for kind in filter(None, (getattr(home, name, None) for home in homes)):
            kind.__call__ = _entry(calls, name, as_graph)
    synchronize = mindspore.runtime.synchronize

    def wait_for_all() -> None:
        linking.wait_for_all()
        synchronize()

    ascend.replace_everywhere(synchronize, wait_for_all)


def _entry(calls: _Calls, name: str, as_graph: Callable[..., Any]) -> Callable[..., Any]:
    is_transfer = "Isend" in name or "Irecv" in name
    untold = {"later": True} if _ONLY_STARTS and not is_transfer else {}

    def call(primitive: Any, *arguments: Any) -> Any:
        if name in _BY_ARGUMENTS:
            return _BY_ARGUMENTS[name](calls, *arguments, **untold)
        if name in _BY_ATTRIBUTES:
            return _BY_ATTRIBUTES[name](calls, primitive, *arguments)
        return as_graph(primitive, arguments)

    return call


def _type(tensor: Any) -> TensorType:
    return linking.type_like(tensor.shape, tensor.dtype)


def _taped(x: Any, forward: Callable[[], Array], backward: Backward) -> Any:
    class Exchange(mindspore.common._Function):  # MindSpore's custom autograd function
        @staticmethod
        def forward(context: Any, x: Any) -> Any:
            context.arrays = to_numpy(x), np.asarray(forward())
            return to_tensor(context.arrays[1])

        @staticmethod
        def backward(context: Any, dy: Any) -> Any:
            return to_tensor(np.asarray(backward(to_numpy(dy), *context.arrays)).reshape(x.shape))

    return Exchange.apply(x)


class _Calls:
    """With `later`, a call is asynchronous."""

    def __init__(self, link: Link) -> None:
        self._link, self._groups = link, ascend.install().groups

    def meet(self, sent: Message) -> Any:
        result = self._link.meet(sent)
        if sent.op != "Send":
            linking.wait_for_all(sent.attrs["group"])
        return result

    def into(self, out: Any, sent: Message, later: bool, part: Any = ...) -> Started:
        """The result, or a `part` of it, is laid into a tensor or a list of them."""

        def land(result: Array) -> None:
            flat = np.reshape(result[part], -1)
            for tensor in out if isinstance(out, (list, tuple)) else [out]:
                overwrite(tensor, flat[: tensor.size])
                flat = flat[tensor.size :]

        first = next(iter(out), None) if isinstance(out, (list, tuple)) else out
        if not later:
            land(np.asarray(self.meet(sent)))
            return first, Handle()
        result = self._link.post(sent)
        return first, Handle(sent.attrs["group"], lambda: land(np.asarray(result())))

    def new(self, x: Any, sent: Message, shape: Any, backward: Backward, later: bool) -> Started:
        if _pynative_executor.requires_grad():
            return _taped(x, lambda: self.meet(sent), backward), Handle()
        if not later:
            return to_tensor(np.asarray(self.meet(sent))), Handle()
        return self.into(to_tensor(linking.type_like(shape, x.dtype).zeros()), sent, later)

    def all_reduce(self, x: Any, op: str, group: str, later: bool = False) -> Started:
        def backward(dy: Array, x: Array, y: Array) -> Array:
            total = self.meet(message("AllReduce", group, dy * y if op == "prod" else dy, op="sum"))
            if op in ("max", "min"):
                return total * (x == y)
            return (
                total / x
                if op == "prod"
                else total / (self._groups.size(group) if op == "avg" else 1)
            )

        return self.new(x, message("AllReduce", group, x, op=op), x.shape, backward, later)

    def all_gather(self, x: Any, group: str, later: bool = False) -> Started:
        def backward(dy: Array, *_: Array) -> Array:
            return self.meet(message("ReduceScatter", group, dy, op="sum"))

        rows, *rest = x.shape or (1,)
        shape = rows * self._groups.size(group), *rest
        return self.new(x, message("AllGather", group, x), shape, backward, later)

    def reduce_scatter(self, x: Any, op: str, group: str, later: bool = False) -> Started:
        def backward(dy: Array, *_: Array) -> Array:
            return self.meet(message("AllGather", group, dy))

        shape = x.shape[0] // self._groups.size(group), *x.shape[1:]
        return self.new(x, message("ReduceScatter", group, x, op=op), shape, backward, later)

    def all_to_all(self, x: Any, group: str, count: int, split: int, concat: int) -> Any:
        def trade(x: Any, split: int, concat: int) -> Message:
            return message(
                "AlltoAll", group, x, split_count=count, split_dim=split, concat_dim=concat
            )

        def backward(dy: Array, *_: Array) -> Array:
            return self.meet(trade(dy, concat, split))

        return self.new(x, trade(x, split, concat), (), backward, False)[0]

    def all_to_all_v(self, x: Any, group: str, sent: Any, wanted: Any, later: bool) -> Started:
        def backward(dy: Array, *_: Array) -> Array:
            return self.meet(message("AlltoAllV", group, dy, wanted, sent))

        trade = message("AlltoAllV", group, x, sent, wanted)
        return self.new(x, trade, (sum(wanted),), backward, later)

    def by_matrix(
        self, out: Any, x: Any, group: str, counts: Any, size: int, own: int, later: bool
    ) -> Started:
        matrix = np.reshape(counts, (size, size))
        return self.into(out, message("AlltoAllV", group, x, matrix[own], matrix[:, own]), later)

    def broadcast(self, x: Any, root: int, group: str) -> Any:
        sent = message("Broadcast", group, x, root_rank=root)
        return self.new(x, sent, (), lambda dy, *_: dy, False)[0]

    def reduce(self, x: Any, op: str, root: int, group: str) -> Message:
        return message("Reduce", group, x, result=_type(x), op=op, dest_rank=root)

    def reduce_in_place(self, x: Any, op: str, root: int, group: str, later: bool) -> Started:
        """This one alone gets its root as a world rank."""
        sent = self.reduce(x, op, self._groups.members(group).index(root), group)
        return x, self.into([x] * (root == self._groups.rank), sent, later)[1]

    def gather(self, out: Any, x: Any, root: int, group: str, later: bool) -> Started:
        """Its `op` keeps it from meeting a plain AllGather, or a gather to another root."""
        sent = message("AllGather", group, x, op=f"gather to {root}")
        return x, self.into(out if self._groups.place(group) == root else [], sent, later)[1]

    def scatter(self, out: Any, given: Any, root: int, group: str, later: bool) -> Started:
        place, shape = self._groups.place(group), (self._groups.size(group), out.size)
        whole = (
            np.reshape(to_numpy(given), shape)
            if place == root
            else linking.type_like(shape, out.dtype).zeros()
        )
        sent = message("Broadcast", group, whole, root_rank=root, op="scatter")
        return self.into(out, sent, later, place)

    def collect(self, x: Any, root: int, group: str) -> Any:
        """Ranks other than the root get a placeholder."""
        whole = self.meet(message("AllGather", group, x, op=f"gather to {root}"))
        return to_tensor(whole if self._groups.place(group) == root else np.zeros(1, whole.dtype))

    def deal(self, x: Any, root: int, group: str) -> Any:
        shape = x.shape[0] // self._groups.size(group), *x.shape[1:]
        out = to_tensor(linking.type_like(shape, x.dtype).zeros())
        return self.scatter(out, x, root, group, False)[0]

    def gather_parts(
        self, out: Any, x: Any, sizes: Sequence[int], group: str, later: bool
    ) -> Started:
        """The parts may have different sizes."""
        if len(set(sizes)) < 2:
            return self.into(out, message("AllGather", group, x), later)
        return self.into(out, message("AllGatherV", group, x, sizes), later)

    def scatter_parts(
        self, out: Any, x: Any, sizes: Sequence[int], op: str, group: str, later: bool
    ) -> Started:
        parts = x if isinstance(x, (list, tuple)) else [x]
        flat = np.concatenate([part.reshape(-1) for part in to_numpy(parts)])
        if len(set(sizes)) < 2:
            return self.into(out, message("ReduceScatter", group, flat, op=op), later)
        return self.into(out, message("ReduceScatterV", group, flat, sizes, op=op), later)

    def send(self, x: Any, peer: int, group: str, tag: int, lane: str = "") -> Started:
        self.meet(message("Send", group, x, result=_type(x), lane=lane, dest_rank=peer, sr_tag=tag))
        return x, Handle()

    def receive(self, out: Any, peer: int, group: str, tag: int, lane: str = "") -> Started:
        wanted = message("Receive", group, result=_type(out), lane=lane, src_rank=peer, sr_tag=tag)
        return self.into(out, wanted, True)

    def receive_new(self, shape: Any, dtype: Any, *where: Any) -> Started:
        return self.receive(to_tensor(linking.type_like(shape, dtype).zeros()), *where)

    def send_taped(self, p: Any, x: Any) -> Any:
        """The gradient of what is sent comes back from the peer."""

        def backward(*_: Array) -> Array:
            return to_numpy(
                _waited(self.receive_new(x.shape, x.dtype, p.rank, p.group_back, p.sr_tag))
            )

        return _taped(x, lambda: to_numpy(self.send(x, p.rank, p.group, p.sr_tag)[0]), backward)

    def receive_taped(self, p: Any, x: Any = None) -> Any:
        def backward(dy: Array, x: Array, _: Array) -> Array:
            self.send(to_tensor(dy), p.rank, p.group_back, p.tag)
            return np.zeros_like(x)

        got = _waited(self.receive_new(p.shape, p.dtype, p.rank, p.group, p.tag))
        return got if x is None else _taped(x, lambda: to_numpy(got), backward)

    def batch(self, tensors: Any, group: str, sends: Sequence[bool], peers: Any) -> Started:
        """The transfers of a batch do not wait for each other, so each route is a lane."""
        own, handles = self._groups.place(group), []
        for x, is_send, peer in zip(tensors, sends, peers, strict=True):
            route = f"{own}>{peer}" if is_send else f"{peer}>{own}"
            handles.append((self.send if is_send else self.receive)(x, peer, group, 0, route)[1])
        return tensors[0], Handle(group, lambda: list(map(Handle.wait, handles)))

    def batch_new(self, p: Any, given: Any) -> tuple[Any, ...]:
        sends, rest = [kind == "isend" for kind in p.op_types], iter(given)
        types = map(linking.type_like, p.receive_shapes, p.receive_dtypes)
        tensors = [next(rest) if send else to_tensor(next(types).zeros()) for send in sends]
        _waited(self.batch(tensors, p.group, sends, p.remote_ranks))
        nothing = to_tensor(np.zeros((), np.float32))
        return tuple(nothing if send else x for x, send in zip(tensors, sends, strict=True))

    def barrier(self, group: str, later: bool = False) -> Started:
        done = TensorType("float32", (1,))
        return self.into(to_tensor(done.zeros()), message("Barrier", group, result=done), later)


def _waited(started: Started) -> Any:
    started[1].wait()
    return started[0]


def _sizes(rows: Sequence[int], like: Any) -> list[int]:
    return [count * int(np.prod(like.shape[1:])) for count in rows]


# The primitives that hold their settings.
_BY_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "AllReduce": lambda c, p, x: c.all_reduce(x, p.op, p.group)[0],
    "AllGather": lambda c, p, x: c.all_gather(x, p.group)[0],
    "ReduceScatter": lambda c, p, x: c.reduce_scatter(x, p.op, p.group)[0],
    "AlltoAll": lambda c, p, x: c.all_to_all(x, p.group, p.split_count, p.split_dim, p.concat_dim),
    "Broadcast": lambda c, p, xs: tuple(c.broadcast(x, p.root_rank, p.group) for x in xs),
    "Reduce": lambda c, p, x: to_tensor(c.meet(c.reduce(x, p.op, p.dest_rank, p.group))),
    "CollectiveGather": lambda c, p, x: c.collect(x, p.dest_rank, p.group),
    "CollectiveScatter": lambda c, p, x: c.deal(x, p.src_rank, p.group),
    "Barrier": lambda c, p: c.barrier(p.group)[0],
    "Send": _Calls.send_taped,
    "Receive": _Calls.receive_taped,
    "BatchISendIRecv": _Calls.batch_new,
}
# Those that are given them. `InnerComm` makes a new tensor, and `DistComm` fills one. The last
# argument is mostly `async_op`.
_BY_ARGUMENTS: dict[str, Callable[..., Started]] = {
    "InnerCommAllReduce": _Calls.all_reduce,
    "InnerCommAllGather": lambda c, x, _, g, later=False: c.all_gather(x, g, later),
    "InnerCommReduceScatter": lambda c, x, _, op, g, later=False: c.reduce_scatter(x, op, g, later),
    "InnerCommAllToAllV": lambda c, x, g, sent, wanted, _, __, later=False: c.all_to_all_v(
        x, g, sent, wanted, later
    ),
    "InnerCommIsend": _Calls.send,
    "InnerCommIrecv": lambda c, tag, peer, shape, g, dtype: c.receive_new(
        shape, dtype, peer, g, tag
    ),
    "DistCommAllReduce": lambda c, x, op, g, later=False: c.into(
        x, message("AllReduce", g, x, op=op), later
    ),
    "DistCommBroadcast": lambda c, x, root, _, g, later=False: c.into(
        x, message("Broadcast", g, x, root_rank=root), later
    ),
    "DistCommReduce": lambda c, x, op, root, g, later=False: c.reduce_in_place(
        x, op, root, g, later
    ),
    "DistCommBarrier": _Calls.barrier,
    "DistCommAllGather": lambda c, outs, x, _, g, later=False: c.gather_parts(
        outs, x, [out.size for out in outs], g, later
    ),
    "DistCommAllGatherIntoTensor": lambda c, out, x, _, g, later=False: c.gather_parts(
        out, x, (), g, later
    ),
    "DistCommAllGatherIntoTensorUneven": lambda c, out, x, rows, _, g, later=False: c.gather_parts(
        out, x, _sizes(rows, out), g, later
    ),
    "DistCommReduceScatter": lambda c, out, xs, _, op, g, later=False: c.scatter_parts(
        out, xs, [x.size for x in xs], op, g, later
    ),
    "DistCommReduceScatterTensor": lambda c, out, x, _, op, g, later=False: c.scatter_parts(
        out, x, (), op, g, later
    ),
    "DistCommReduceScatterTensorUneven": lambda c, out, x, rows, _, op, g, later=False: (
        c.scatter_parts(out, x, _sizes(rows, x), op, g, later)
    ),
    "DistCommAllToAllV": lambda c, outs, x, g, sent, wanted, _, later=False: c.into(
        outs, message("AlltoAllV", g, x, sent, wanted), later
    ),
    "DistCommAllToAllVSingle": lambda c, out, x, g, sent, wanted, _, __, later=False: c.into(
        out, message("AlltoAllV", g, x, sent, wanted), later
    ),
    "DistCommAllToAllVC": _Calls.by_matrix,
    "DistCommGather": lambda c, x, outs, _, root, __, g, later=False: c.gather(
        outs, x, root, g, later
    ),
    "DistCommGatherIntoTensor": lambda c, out, x, _, root, __, g, later=False: c.gather(
        out, x, root, g, later
    ),
    "DistCommScatter": lambda c, out, xs, _, root, __, g, later=False: c.scatter(
        out, xs, root, g, later
    ),
    "DistCommScatterTensor": lambda c, out, x, _, root, __, g, later=False: c.scatter(
        out, x, root, g, later
    ),
    "DistCommIsend": _Calls.send,
    "DistCommIrecv": lambda c, x, tag, peer, g: c.receive(x, peer, g, tag),
    "DistCommBatchIsendIrecv": lambda c, xs, g, kinds, peers: c.batch(
        xs, g, [kind == 0 for kind in kinds], peers
    ),
}
