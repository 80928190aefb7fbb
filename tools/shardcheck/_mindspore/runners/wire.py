"""Moves arrays and Python values between real processes, with MindSpore's own collectives."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import mindspore
import numpy as np
from mindspore import communication, ops

from shardcheck.layout import Array


class Wire:
    """Everything travels as float32, the one type that every backend gathers."""

    def __init__(self, entering: Callable[[], None]) -> None:
        self.rank, self.size = communication.get_rank(), communication.get_group_size()
        self._entering = entering
        self._groups = {tuple(range(self.size)): communication.GlobalComm.WORLD_COMM_GROUP}

    def _group(self, members: tuple[int, ...] | None) -> str:
        """Only the members of a group make it, at their first use of it."""
        members = members or tuple(range(self.size))
        if members not in self._groups:
            self._groups[members] = "shardcheck-" + "-".join(map(str, members))
            communication.create_group(self._groups[members], list(members))
        return self._groups[members]

    def _run(self, primitive: Any, array: Array) -> Array:
        self._entering()
        return np.array(primitive(mindspore.Tensor(np.array(array).reshape(-1))).asnumpy())

    def all_reduce(self, array: Array, members: tuple[int, ...]) -> Array:
        return self._run(ops.AllReduce(group=self._group(members)), array).reshape(array.shape)

    def _all_gather(self, words: Array, members: tuple[int, ...] | None) -> Array:
        if members is None or len(members) == self.size:
            gathered = self._run(ops.AllGather(self._group(None)), words.view(np.float32))
            return gathered.view(np.uint16).reshape(self.size, -1)
        # mccl gathers over the whole world only. Adding zeros to small whole numbers is exact.
        slots = np.zeros((len(members), words.size), np.float32)
        slots[members.index(self.rank)] = words
        return self.all_reduce(slots, members).astype(np.uint16)

    def gather(self, value: Any, members: tuple[int, ...] | None = None) -> list[Any]:
        """Each member's value, on each member."""
        data = pickle.dumps(value)
        lengths = self._all_gather(np.array([len(data)], np.int64).view(np.uint16), members)
        padded = data.ljust(int(lengths.view(np.int64).max()) // 4 * 4 + 4)
        rows = self._all_gather(np.frombuffer(padded, np.uint16), members)
        return [pickle.loads(row.tobytes()) for row in rows]

    def broadcast(self, value: Any, root: int) -> Any:
        return self.gather(value if self.rank == root else None)[root]
