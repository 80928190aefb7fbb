"""What a live rank did, call by call, kept on disk so that a long job needs no more memory."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shardcheck.model import resources
from shardcheck.model.findings import Location
from shardcheck.model.layout import Array, Shape, Slice, bytes_of, digest
from shardcheck.model.program import ParameterRole, Program

_SMALL = 1 << 12
# `gradients` and `update` are eager calls: of a function that takes gradients, and of an optimizer.
Kind = Literal["graph", "gradients", "update", "end"]
# An optimizer's rates and the like, by name: numbers, arrays and lists of numbers.
Settings = dict[str, Any]


@dataclass(frozen=True)
class Stored:
    """An array. Equal ones are equal as this too, and the large among them share one file."""

    dtype: np.dtype[Any]
    shape: Shape
    data: bytes | Path

    def load(self) -> Array:
        data = self.data if isinstance(self.data, bytes) else np.memmap(self.data, np.uint8, "r")
        return np.frombuffer(data, self.dtype).reshape(self.shape)


Held = Mapping[str, Stored]


@dataclass(frozen=True)
class Described:
    """What is known of a Parameter, besides its values."""

    role: ParameterRole
    slice: Slice
    source: Literal["given", "deterministic", "random"] = "given"


@dataclass(frozen=True)
class Epoch:
    """The `mindspore.dataset` that a batch came from, as far as it tells without being read.

    `shard` is its shard_id and its num_shards, `indices` are those that its sampler gives, and
    `source` names its files.
    """

    batches: int | None
    shard: tuple[int, int] | None = None
    indices: Array | None = None
    source: str = ""


@dataclass(frozen=True)
class Call:
    """One call that trains, the first call of any other graph, or the end of the job.

    Attributes:
        key: names the function or the Cell, alike in every run of the script.
        step: the number of steps before it.
        graph: the number of the rank's program that it runs.
        differentiates, updates: whether it takes gradients, and whether it changes weights.
        inputs: the tensors that it is given. For an update those are the gradients.
        before, after: the Parameters that it uses.
        collectives: how many it makes.
        loaded: for each of those that a checkpoint has replaced since the last call, the line.
    """

    kind: Kind
    key: str
    step: int
    location: Location | None
    mode: str
    graph: int | None = None
    differentiates: bool = False
    updates: bool = False
    inputs: tuple[Stored, ...] = ()
    before: Held = field(default_factory=dict)
    after: Held = field(default_factory=dict)
    outputs: tuple[Stored, ...] = ()
    described: Mapping[str, Described] = field(default_factory=dict)
    loaded: Mapping[str, Location | None] = field(default_factory=dict)
    settings: Settings = field(default_factory=dict)
    epoch: Epoch | None = None
    collectives: int = 0

    @property
    def trains(self) -> bool:
        return self.differentiates or self.updates


@dataclass(frozen=True)
class Compiled:
    """A graph. It is an `operator` if it is no more than a part of an eager call."""

    key: str
    program: Program
    differentiates: bool
    operator: bool = False


@dataclass(frozen=True)
class Made:
    """An optimizer was constructed with these settings."""

    settings: Settings


@dataclass(frozen=True)
class Computed:
    """What eager operators did: the least exact float type, and the shapes of random draws."""

    coarsest: str
    draws: tuple[Shape, ...]


Entry = Call | Compiled | Made | Computed
# The calls that the ranks made at the same point of the job, by rank.
Turn = Mapping[int, Call]


@dataclass(frozen=True)
class Recording:
    folder: Path
    ranks: tuple[int, ...]

    def store(self, array: Array) -> Stored:
        if array.nbytes < _SMALL:
            return Stored(array.dtype, array.shape, array.tobytes())
        path = self.folder / digest(array).hex()
        if not path.exists():
            self._write(draft := path.with_suffix(f".{os.getpid()}"), bytes_of(array))
            draft.rename(path)
        return Stored(array.dtype, array.shape, path)

    def add(self, rank: int, entry: Entry) -> None:
        self._write(self._file(rank, type(entry)), pickle.dumps(entry, 5))

    def entries(self, rank: int, kind: type[Any]) -> Iterator[Any]:
        """A rank that was ended in mid-write leaves its last entry cut short."""
        if self._file(rank, kind).exists():
            with self._file(rank, kind).open("rb") as file:
                while True:
                    try:
                        yield pickle.load(file)
                    except (EOFError, pickle.UnpicklingError):
                        return

    def programs(self, rank: int) -> list[Program]:
        return [compiled.program for compiled in self.entries(rank, Compiled)]

    def turns(self) -> Iterator[Turn]:
        """The calls that train, and then the end, for as long as all ranks have made them."""
        each = (
            (call for call in self.entries(rank, Call) if call.trains or call.kind == "end")
            for rank in self.ranks
        )
        for calls in zip(*each, strict=False):
            if len({call.kind == "end" for call in calls}) > 1:
                return
            yield dict(zip(self.ranks, calls, strict=True))

    def side_turns(self) -> list[Turn]:
        """The first calls of the graphs that do not train, where all ranks have made one."""
        found: dict[tuple[str, int], dict[int, Call]] = {}
        for rank in self.ranks:
            keys: list[str] = []
            for call in self.entries(rank, Call):
                if call.kind == "graph" and not call.trains:
                    found.setdefault((call.key, keys.count(call.key)), {})[rank] = call
                    keys.append(call.key)
        return [turn for turn in found.values() if len(turn) == len(self.ranks)]

    def _file(self, rank: int, kind: type[Any]) -> Path:
        return self.folder / f"{kind.__name__}.{rank}"

    def _write(self, path: Path, data: bytes | memoryview) -> None:
        try:
            with path.open("ab") as file:
                file.write(data)
        except OSError:
            raise resources.disk_full() from None
