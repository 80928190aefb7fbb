"""A rank that is being checked: it records what it trains on, and what becomes of its weights."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, cast

import mindspore
import numpy as np
from mindspore import Tensor

from shardcheck._mindspore import dtensors
from shardcheck._mindspore.build.blame import current_line
from shardcheck._mindspore.host.link import message
from shardcheck._mindspore.read import parameters
from shardcheck._mindspore.tensors import (
    fingerprint,
    initialised,
    mapped,
    overwrite,
    to_numpy,
    to_tensor,
)
from shardcheck.live import graphs, state
from shardcheck.live.graphs import LiveGraph
from shardcheck.live.rank import Rank
from shardcheck.model.case import Case
from shardcheck.model.findings import Location
from shardcheck.model.layout import Array
from shardcheck.model.program import TensorType, Variable
from shardcheck.model.recording import (
    Call,
    Compiled,
    Computed,
    Described,
    Epoch,
    Held,
    Kind,
    Made,
    Recording,
)
from shardcheck.model.records import flatten, leaves
from shardcheck.model.script import Busy, Channel, Command, Ended, Orders, Resumes, Stepped
from shardcheck.simulate import limits

# A compile, and each byte of state that is written down, in the unit of `work`.
_COMPILE, _BYTE = 5e8, 3.0


class Recorder(Rank):
    def __init__(
        self,
        case: Case,
        channel: Channel,
        rank: int,
        folder: Path,
        recording: Recording,
        orders: Orders,
    ) -> None:
        super().__init__(case, channel, rank, folder, orders.periods)
        self._recording, self._orders = recording, orders
        self._steps, self._in_step, self._loss = 0, False, cast(float | None, None)
        self._weights: dict[int, bytes] = {}
        self._watched: dict[str, tuple[Any, Described]] = {}
        self._loaded: dict[int, Location | None] = {}
        self._redrawn: set[int] = set()
        self._noted: set[int] = set()
        self._keys: set[str] = set()
        self._last: dict[Any, Any] = {}

    def serve(self, command: Command, shared: Path) -> NoReturn:
        parameters.defer_beyond(limits.most_replicated(self.case.devices))
        super().serve(command, shared)

    def end(self, ended: Ended) -> NoReturn:
        if ended.finished and self.refused and not self._steps:  # the script swallowed it
            ended = Ended(False, refusal=self.refused.refusal, graph=self.refused.key)
        if self._watched and not (ended.findings and not ended.raised):
            held = {name: parameter for name, (parameter, _) in self._watched.items()}
            described = {name: facts for name, (_, facts) in self._watched.items()}
            if ended.finished and self._in_step and self._has_moved(held):
                self._stepped()
            self._recording.add(self.rank, self._begun("end", "", held, described, []))
        self._recording.add(self.rank, Computed(self.coarsest, tuple(self.draws.shapes)))
        super().end(ended)

    def on_compiled(self, live: LiveGraph, arguments: Sequence[Any]) -> None:
        self.launcher.tell(Busy(f"compiling `{live.key}`"))
        self.work += _COMPILE * (live.key in self._keys and live.trains and not live.operator)
        self._keys.add(live.key)
        program = replace(live.program, inputs=_inputs(live, arguments))
        if mindspore.get_auto_parallel_context("parameter_broadcast"):
            sent = {
                n: replace(v, broadcast=v.slice.pieces == 1) for n, v in program.variables.items()
            }
            program = replace(program, variables=sent)
        self._recording.add(
            self.rank, Compiled(live.key, program, live.differentiates, live.operator)
        )
        too_large = None if live.operator else limits.too_large(program)
        if self._orders.static and (too_large or (live.differentiates and not live.operator)):
            self.end(Ended(False))
        if too_large:
            self.halt(too_large)

    def on_graph(self, live: LiveGraph, fed: Sequence[Any]) -> Any:
        if live.calls and not live.trains:
            return self.execute(live, fed)
        if live.calls and self._coasts(live.differentiates):
            return self._coast(live.outputs, updates=live.updates)
        with self.ours():
            self._enter(
                live.parameters, differentiates=live.differentiates, black_box=not live.updates
            )
            arrays = graphs.arrays_of(fed)
            described = {
                n: Described(v.role, v.slice, v.source) for n, v in live.program.variables.items()
            }
            described |= {
                f"input {n}": Described("buffer", piece)
                for n, piece in enumerate(live.slices(arrays))
            }
            call = self._begun(
                "graph", live.key, live.parameters, described, arrays, live.program.mode
            )
        outputs = self.execute(live, fed)
        call = replace(
            call, graph=live.number, differentiates=live.differentiates, updates=live.updates
        )
        self._leave(call, live.parameters, outputs)
        return outputs

    def on_gradients(
        self,
        function: Any,
        weights: Any,
        proceed: Callable[..., Any],
        arguments: tuple[Any, ...],
        named: dict[str, Any],
    ) -> Any:
        key = graphs.key_of(function)
        if key in self._last and self._coasts(True):
            return self._coast(self._last[key], updates=False)
        with self.ours():
            used = state.of_gradients(function, weights, arguments)
            redrawn = len(self._redrawn)
            self._enter(used.parameters, differentiates=True, black_box=True)
            if len(self._redrawn) > redrawn:
                arguments, named = mapped((arguments, named), _anew)
            tensors = graphs.batch_in([arguments, named])
            described = _described(used, self.rank) | {
                f"input {n}": Described("buffer", dtensors.slice_of(x, self.rank))
                for n, x in enumerate(tensors)
                if dtensors.is_one(x)
            }
            call = self._begun("gradients", key, used.parameters, described, to_numpy(tensors))
        result = self._last[key] = proceed(*arguments, **named)
        self._leave(replace(call, differentiates=True), used.parameters, result)
        return result

    def on_update(self, optimizer: Any, proceed: Callable[[Any], Any], gradients: Any) -> Any:
        if self._coasts(False):
            return self._coast(True, updates=True)
        with self.ours():
            used = state.of_update(optimizer)
            dense = [x for x in leaves(gradients) if isinstance(x, Tensor)]
            call = self._begun(
                "update",
                graphs.key_of(optimizer),
                used.parameters,
                _described(used, self.rank),
                to_numpy(dense),
            )
            settings = state.settings_of({"param_groups": getattr(optimizer, "param_groups", [])})
        result = proceed(gradients)
        self._leave(replace(call, updates=True, settings=settings), used.parameters, ())
        return result

    def on_optimizer(self, arguments: dict[str, Any]) -> None:
        with self.ours():
            self._recording.add(self.rank, Made(state.settings_of(arguments)))

    def on_load(self, net: Any) -> None:
        line = current_line()
        self._loaded |= {
            id(parameter): line for parameter in getattr(net, "get_parameters", list)()
        }

    def _enter(self, held: Mapping[str, Any], *, differentiates: bool, black_box: bool) -> None:
        if not differentiates:
            return
        if self._in_step and self._has_moved(held):  # by the script's own hand, with no optimizer
            self._stepped()
        if (self._steps or self._in_step) and not self.launcher.ask(Resumes()):
            self.end(Ended(False))
        for name, parameter in held.items() if black_box else ():
            drawn = self._orders.weights.get(name, {}).get(self.rank)
            if (
                drawn is not None
                and id(parameter) not in self._redrawn
                and drawn.shape == dtensors.local(parameter).shape
            ):
                overwrite(parameter, drawn)
                self._redrawn.add(id(parameter))
        self._in_step, self._weights = True, self._fingerprints(held) if black_box else {}

    def _fingerprints(self, held: Mapping[str, Any]) -> dict[int, bytes]:
        return {id(p): fingerprint(p) for p in held.values() if p.requires_grad}

    def _has_moved(self, held: Mapping[str, Any]) -> bool:
        return any(
            self._weights.get(key, now) != now for key, now in self._fingerprints(held).items()
        )

    def _begun(
        self,
        kind: Kind,
        key: str,
        held: Mapping[str, Any],
        described: Mapping[str, Described],
        inputs: Sequence[Array],
        mode: str = "",
    ) -> Call:
        loaded = {n: self._loaded.pop(id(p)) for n, p in held.items() if id(p) in self._loaded}
        return Call(
            kind,
            key,
            self._steps,
            current_line(),
            mode or mindspore.get_auto_parallel_context("parallel_mode"),
            inputs=tuple(map(self._recording.store, inputs)),
            before=self._stored(held),
            described=described,
            loaded=loaded,
            epoch=self._new_epoch(),
            collectives=self.launcher.calls,
        )

    def _new_epoch(self) -> Epoch | None:
        """Only the first call that a dataset feeds has its indices."""
        if (epoch := self.epoch()) is None or id(epoch) in self._noted:
            return epoch and replace(epoch, indices=None)
        self._noted.add(id(epoch))
        return epoch

    def _leave(self, call: Call, held: Mapping[str, Any], outputs: Any) -> None:
        with self.ours():
            results = (
                flatten(to_numpy(outputs)) if call.kind == "graph" or call.differentiates else ()
            )
            kept = tuple(
                map(self._recording.store, results if call.kind == "graph" else results[:1])
            )
            made = self.launcher.calls - call.collectives
            self._recording.add(
                self.rank, replace(call, after=self._stored(held), outputs=kept, collectives=made)
            )
            if call.trains:
                self._watched |= {name: (p, call.described[name]) for name, p in held.items()}
            if call.differentiates:
                self._loss = next((float(x.item()) for x in results[:1] if x.size == 1), None)
            if call.updates and self._in_step:
                self._stepped()

    def _stepped(self) -> None:
        self.launcher.tell(Stepped(self._loss, self.work))
        self._steps, self._in_step, self.work = self._steps + 1, False, 0.0

    def _stored(self, held: Mapping[str, Any]) -> Held:
        arrays = {name: to_numpy(initialised(p), copy=False) for name, p in held.items()}
        self.work += _BYTE * sum(array.nbytes for array in arrays.values())
        return {name: self._recording.store(array) for name, array in arrays.items()}

    def _coasts(self, begins: bool) -> bool:
        """Once it coasts, a rank's Python goes on, but nothing is computed and nothing is read."""
        self.reading.coasts = self._orders.coasts and self._steps > 0
        if self.reading.coasts and begins:
            self._enter({}, differentiates=True, black_box=False)
        return self.reading.coasts

    def _coast(self, outputs: Any, *, updates: bool) -> Any:
        if updates:
            with contextlib.suppress(RuntimeError):  # with no cluster, nobody waits
                sent = message("Barrier", "hccl_world_group", result=TensorType("float32", (1,)))
                self.link.meet(replace(sent, origin=replace(sent.origin, purpose="for its step")))
            self._stepped()
        return outputs


def _anew(tensor: Any) -> Any:
    """For the same tensors, MindSpore would reuse a forward pass that ran on the old weights."""
    return to_tensor(to_numpy(tensor)) if type(tensor) is Tensor else tensor


def _described(used: state.Used, rank: int) -> dict[str, Described]:
    held = used.parameters.items()
    return {name: Described(used.roles[name], dtensors.slice_of(p, rank)) for name, p in held}


def _inputs(live: LiveGraph, arguments: Sequence[Any]) -> dict[str, Variable] | None:
    """As far as the compile tells. The first call tells them in full."""
    program = live.program
    types = leaves([program.types[value] for value in program.graphs[program.main].inputs])
    given = [x for x in leaves(list(arguments)) if type(x) is Tensor]
    if len(given) != len(types) or not all(t and min(t.shape, default=0) >= 0 for t in types):
        return None
    arrays = list(map(np.asarray, to_numpy(given)))
    found = zip(types, live.slices(arrays), arrays, strict=True)
    return {
        f"input {n}": Variable(-1, t, piece, "buffer", None, fingerprint(x))
        for n, (t, piece, x) in enumerate(found)
    }
