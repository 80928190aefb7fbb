"""Whether data-parallel ranks share out the samples that one device would train on.

A sample is known by the hash of its rows in all inputs. Augmented ones are all unlike, so for those
only the samplers' indices tell.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shardcheck.compare.start.placing import Pieces
from shardcheck.model.findings import Finding, Location
from shardcheck.model.layout import Array
from shardcheck.model.options import Accepted
from shardcheck.model.program import Program
from shardcheck.model.recording import Call, Epoch, Turn
from shardcheck.model.text import plural, spans

Rows = list[bytes]
# One device reads on for this many times the ranks' samples, to see whether it gets to others.
_READS_ON = 8


@dataclass
class Samples:
    """It follows the first function that takes gradients. With `finished`, the ranks ran to the
    end.

    `ended` says that one device did too.
    """

    finished: bool
    ended: bool = False
    seen: bool = False
    _key: tuple[str, str] | None = None
    _location: Location | None = None
    _own: Rows = field(default_factory=list)
    _own_epoch: tuple[Epoch, int] | None = None
    _steps: list[dict[int, Rows]] = field(default_factory=list)
    _epochs: dict[int, Epoch] = field(default_factory=dict)
    _share_a_column: bool = False
    _last_own: Rows = field(default_factory=list)

    def add_own(self, arrays: Sequence[Array], epoch: Callable[[], Epoch | None]) -> None:
        """Several calls on one batch count once."""
        rows = _rows(arrays)
        if rows != self._last_own:
            self._own += rows
        if self._own_epoch is None and (known := epoch()):
            self._own_epoch = known, len(rows)
        self._last_own = rows

    def add(
        self, turn: Turn, programs: Mapping[int, Program], pieces: Mapping[str, Pieces]
    ) -> None:
        self.seen, first = True, turn[0]
        peers = _peers(turn, programs, pieces)
        if len(peers) < 2 or (self._key or (first.key, first.mode)) != (first.key, first.mode):
            return
        self._key, self._location = (first.key, first.mode), self._location or first.location
        given = {rank: [x.load() for x in turn[rank].inputs] for rank in peers}
        step = {rank: _rows(arrays) for rank, arrays in given.items()}
        if not self._steps:
            self._epochs = {rank: epoch for rank in peers if (epoch := turn[rank].epoch)}
            varied = [n for n, x in enumerate(given[peers[0]]) if len(set(_rows([x]))) > 1]
            self._share_a_column = any(len({turn[r].inputs[n] for r in peers}) == 1 for n in varied)
        if step != next(reversed(self._steps), None):
            self._steps.append(step)

    def has_enough(self) -> bool:
        return len(self._own) >= len(self._theirs) * (_READS_ON if self.finished else 1)

    @property
    def _theirs(self) -> list[tuple[int, bytes]]:
        return [(rank, row) for step in self._steps for rank, rows in step.items() for row in rows]

    def findings(self, accept: Accepted, *, alone: bool) -> Iterator[Finding]:
        """Without a run `alone`, only the ranks can be held to each other."""
        if not self._theirs:
            return
        joined = sum(map(len, self._steps[0].values()))
        tests = [self._by_shard_ids, self._same_batches, self._by_indices]
        tests += [self._by_lengths, self._repeated, self._skipped] * alone
        if fault := next(filter(None, (test(joined) for test in tests)), None):
            if "bad-shards" in accept:
                yield Finding("accepted", f"{fault} That was accepted.", self._location)
            else:
                advice = (
                    "Give each data-parallel rank its own shard. If this is meant, use --accept "
                    "bad-shards."
                )
                yield Finding("bad-shards", f"{fault} {advice}", self._location)

    def _shards(self) -> dict[int, tuple[int, int]]:
        shards = {rank: epoch.shard for rank, epoch in self._epochs.items() if epoch.shard}
        return shards if len(shards) == len(self._steps[0]) else {}

    def _by_shard_ids(self, _: int) -> str | None:
        shards = self._shards()
        count = max((count for _, count in shards.values()), default=1)
        missing = set(range(count)) - {shard for shard, _ in shards.values()}
        if count == 1 or not missing or len({epoch.source for epoch in self._epochs.values()}) > 1:
            return None
        ids = ", ".join(str(shard) for shard, _ in shards.values())
        return (
            f"The dataset has {count} shards. The ranks that feed the net read {ids}, and none of "
            f"them reads {spans(missing)}."
        )

    def _same_batches(self, _: int) -> str | None:
        """In every step, so that chance does not count. Neither do data that are all alike."""
        ranks = list(self._steps[0])
        if len(set(self._shards().values())) == len(ranks):
            return None
        for n, one in enumerate(ranks):
            for other in ranks[n + 1 :]:
                same = all(sorted(step[one]) == sorted(step[other]) for step in self._steps)
                if same and len({row for step in self._steps for row in step[one]}) > 1:
                    return f"Ranks {one} and {other} train on the same samples, in every step."
        return None

    def _by_indices(self, joined: int) -> str | None:
        """Indices count only for a source that the ranks are seen to share."""
        indices = [epoch.indices for epoch in self._epochs.values() if epoch.indices is not None]
        sources = {epoch.source for epoch in self._epochs.values()}
        readers = Counter(row for _, row in set(self._theirs))
        overlap = max(readers.values()) > 1 and len(readers) > joined
        shared = (len(sources) == 1 and all(sources)) or self._share_a_column or overlap
        if len(indices) < len(self._steps[0]) or any(len(np.unique(x)) < len(x) for x in indices):
            return None
        read = np.concatenate(indices)
        twice = read.size - np.unique(read).size
        if twice >= max(joined, len(indices)) and (shared or len(set(self._shards().values())) > 1):
            return (
                f"In an epoch the ranks' samplers give {read.size} indices, and only "
                f"{read.size - twice} of them differ."
            )
        return None

    def _by_lengths(self, joined: int) -> str | None:
        lengths = [epoch.batches for epoch in self._epochs.values()]
        if (
            not self._own_epoch
            or not self._own_epoch[0].batches
            or None in lengths
            or len(lengths) < len(self._steps[0])
        ):
            return None
        (epoch, size), first = self._own_epoch, self._steps[0]
        theirs = sum((e.batches or 0) * len(first[rank]) for rank, e in self._epochs.items())
        # The last batch of one device may be a short one.
        least = ((epoch.batches or 0) - 1) * size + 1
        if least - theirs < joined:
            return None
        return (
            f"An epoch has {plural(theirs, 'sample')} on all ranks together, and at least {least} "
            "on one device."
        )

    def _repeated(self, joined: int) -> str | None:
        """Up to where one device first repeats a sample, less a remainder that may be dropped."""
        seen = {row: n for n, row in reversed(list(enumerate(self._own)))}
        epoch = next((n for n, row in enumerate(self._own) if seen[row] < n), len(self._own))
        early = self._theirs[: max(epoch - joined + 1, 0) if epoch < len(self._own) else epoch]
        counts = Counter(row for _, row in set(early) if row in seen)
        twice = sum(counts.values()) - len(counts)
        if len(set(early)) < len(early) or twice < max(
            len(self._steps[0]), min(joined, len(early) / 8)
        ):
            return None
        return (
            f"Of the first {len(early)} samples that the ranks train on, {twice} are another "
            "rank's too. One device repeats none so soon."
        )

    def _skipped(self, joined: int) -> str | None:
        own, theirs = set(self._own), {row for _, row in self._theirs}
        if not (self.finished and self.ended and theirs <= own) or len(own - theirs) < joined:
            return None
        return (
            f"One device trains on {len(own)} different samples, and no rank trains on "
            f"{len(own - theirs)} of them."
        )


def _rows(arrays: Sequence[Array]) -> Rows:
    largest = max((x for x in arrays if x.ndim), key=lambda x: x.size, default=None)
    columns = [x for x in arrays if largest is not None and x.shape[:1] == largest.shape[:1]]
    return [
        hashlib.sha1(b"".join(x.tobytes() for x in row)).digest()
        for row in zip(*columns, strict=True)
    ]


def _peers(turn: Turn, programs: Mapping[int, Program], pieces: Mapping[str, Pieces]) -> list[int]:
    """The ranks that are data-parallel to rank 0: they do its work, and should have other rows."""
    first = turn[0]
    if "auto_parallel" in first.mode:
        blocks: dict[int, int] = {}
        for rank, call in turn.items():
            given = [
                facts.slice for name, facts in call.described.items() if name.startswith("input ")
            ]
            blocks.setdefault(
                next((piece.index[0] for piece in given if piece.cuts and piece.cuts[0] > 1), 0),
                rank,
            )
        return list(blocks.values())
    distinct = list({call.inputs: rank for rank, call in reversed(list(turn.items()))}.values())[
        ::-1
    ]

    def works_alike(rank: int, call: Call) -> bool:
        """With one batch, it may still take its own part inside the step."""
        same_parts = all(held.get(rank) == held.get(0) for held in pieces.values())
        if rank in programs and 0 in programs:
            return (
                same_parts
                and _constants(programs[rank]) == _constants(programs[0])
                and _only_reduces(programs[0])
            )
        return same_parts and call.outputs == first.outputs

    reduces = first.mode == "data_parallel" or any(call.collectives for call in turn.values())
    twins = [rank for rank, call in turn.items() if reduces and works_alike(rank, call)]
    same_batch = {
        rank
        for rank in twins
        for other in twins
        if other != rank and turn[other].inputs == turn[rank].inputs
    }
    return sorted({*distinct, *same_batch})


def _constants(program: Program) -> list[bytes]:
    numbers = (int, float, tuple, np.ndarray)
    held = (x for x in program.constants.values() if isinstance(x, numbers))
    return [x.tobytes() if isinstance(x, np.ndarray) else repr(x).encode() for x in held]


def _only_reduces(program: Program) -> bool:
    """Any other collective of the forward pass gives the ranks unlike work."""
    moving = (
        node for node in program.nodes() if node.members and node.provenance.phase == "forward"
    )
    return all(node.op in ("AllReduce", "SyncBatchNorm") for node in moving)
