"""What live processes do alike: MindSpore compiles their graphs, and the simulator runs them."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import inspect
import os
import signal
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import mindspore
from mindspore import Parameter, Tensor, nn

# The compiler calls these by name, to slice and initialise parameters.
from mindspore.parallel import _utils as parallel_utils

from shardcheck._mindspore.build import building
from shardcheck._mindspore.build.blame import current_line
from shardcheck._mindspore.build.wrappers import FunctionStep, Operator, OperatorGradient, Packing
from shardcheck._mindspore.device import ascend, launch, memory
from shardcheck._mindspore.files import is_users
from shardcheck._mindspore.host import (
    collectives,
    datasets,
    executors,
    operators,
    stand_ins,
    store,
    summaries,
    training,
)
from shardcheck._mindspore.host.link import Link
from shardcheck._mindspore.instances import instances
from shardcheck._mindspore.parser import plain_syntax
from shardcheck._mindspore.read import parameters, reader, refusal, tree
from shardcheck._mindspore.read.reader import CompiledGraph
from shardcheck._mindspore.run import native
from shardcheck._mindspore.tensors import copy_views
from shardcheck.live import graphs, program
from shardcheck.live.draws import Draws
from shardcheck.live.graphs import Execution, LiveGraph
from shardcheck.model import no_reference
from shardcheck.model.case import Case
from shardcheck.model.findings import Finding, Halt, our_fault
from shardcheck.model.layout import Array
from shardcheck.model.message import CannotRunError
from shardcheck.model.names import UnknownNameError
from shardcheck.model.recording import Epoch
from shardcheck.model.records import leaves
from shardcheck.model.refusal import Refusal
from shardcheck.model.script import Channel, Command
from shardcheck.simulate import kernels, randomness
from shardcheck.simulate.machine import Machine, misfit


@dataclass(frozen=True)
class Refused:
    """The script may expect a refusal, so one counts only if the script does not get over it."""

    error: Exception
    refusal: Refusal
    key: str


class LiveHost(executors.Host):
    """Subclasses say what else happens at each graph, eager gradient and update."""

    def __init__(
        self, case: Case, channel: Channel, link: Link, draws: Draws, folder: Path
    ) -> None:
        super().__init__()
        self.case, self.channel, self.link, self.draws = case, channel, link, draws
        self.refused: Refused | None = None
        # Set once a graph was compiled without Python's help, and so returns tuples for dicts.
        self.unreadable: Finding | None = None
        self.work, self.coarsest = 0.0, "float32"
        self._folder, self._live = folder, dict[str, LiveGraph]()
        self._recompiled: dict[object, LiveGraph | None] = {}
        self._epochs: dict[int, tuple[Any, Epoch]] = {}
        self._layouts: dict[int, tuple[Any, Any]] = {}

    def host(self, command: Command, rank: int, devices: int, shared: Path) -> BaseException | None:
        """Runs the script to its end, and gives what it raised."""
        faulthandler.enable(sys.__stderr__ or 2)
        faulthandler.register(signal.SIGUSR1, sys.__stderr__ or 2)
        launch.become(rank, devices, command.environment)
        native.start()
        native.keep_to_one_core()
        tree.record_shard_calls()
        executors.install(self)
        collectives.install(self.link, stand_ins.as_graph)
        operators.install(self._around_operator, ChainMap(kernels.REGISTERED, kernels.BUILT_IN))
        memory.install()
        datasets.install()
        store.install(shared)
        summaries.install()
        self.hooks, self.reading = training.Hooks(self), datasets.Reading()
        return program.run(command)

    def halt(self, *findings: Finding) -> NoReturn:
        raise NotImplementedError

    @contextlib.contextmanager
    def ours(self) -> Iterator[None]:
        """Our own work, in the middle of the script's, which must never see it fail."""
        try:
            with stand_ins.direct():
                yield
        except Halt as halt:
            self.halt(*halt.findings)
        except CannotRunError as error:
            self.halt(error.finding)
        except Exception:
            self.halt(our_fault())

    @property
    def machine(self) -> Machine:
        return Machine(stand_ins.natively, kernels.REGISTERED, self.draws.stand_in)

    def compile(
        self, graph: CompiledGraph, arguments: Sequence[Any], proceed: executors.Compile
    ) -> Any:
        step, deferred = graphs.callable_of(graph.source), list[Callable[[], object]]()
        is_stand_in = isinstance(step, (Operator, OperatorGradient))
        is_operator = self.hooks.inside or is_stand_in
        with self.ours():
            # The result of the call that it stands in for exists already, and would wait for ever.
            copy_views(leaves(list(arguments)) if is_stand_in else instances(Tensor))
            given, unpacked = self._unpacked(graph, step, arguments)
            cells = building.tree_of(step)
            for path, strategy in self.case.shard.items():
                with contextlib.suppress(UnknownNameError):  # it may lie in another graph
                    cells.apply({path: strategy})

        def deferring(*arguments: Any) -> Any:
            with _deferred(deferred):
                return proceed(*arguments)

        try:
            with stand_ins.direct(), self._dumps_aside():
                compiled = super().compile(graph, given, deferring)
        except Exception as error:
            log = self._folder / "stderr"
            self.refused = Refused(
                error,
                refusal.capture(error, ascend.install().groups.rank, log),
                graphs.key_of(step),
            )
            raise
        with self.ours():
            try:
                read = self._read(graph, cells)
            except Halt as halt:
                if halt.findings[0].code != "unreadable-graph":
                    raise
                self.unreadable = halt.findings[0]
                try:
                    with plain_syntax.enforced(), self._dumps_aside():
                        compiled = super().compile(graph, given, deferring)
                except Exception:  # only because of the syntax
                    raise halt from None
                read = self._read(graph, cells)
            live = LiveGraph(
                len(self._live),
                graph,
                step,
                arguments,
                read,
                is_operator or _is_machinery(step, read),
                unpacked,
            )
            self._live[graph.phase] = live
            self.on_compiled(live, given)
            self._initialise(live, deferred)
        return compiled

    @contextlib.contextmanager
    def _dumps_aside(self) -> Iterator[None]:
        """Unless the script says where, a failed compile writes its analysis under this."""
        with mock.patch.dict(
            os.environ, {"MS_OM_PATH": os.getenv("MS_OM_PATH", str(self._folder))}
        ):
            yield

    def _unpacked(
        self, graph: CompiledGraph, step: Any, arguments: Sequence[Any]
    ) -> tuple[Sequence[Any], list[Any] | None]:
        """MindSpore makes constants of the tensors in a container, which no batch can replace."""
        plain = [
            x for x in arguments if not isinstance(x, Tensor) and not hasattr(x, "__ms_mutable__")
        ]
        nested = [leaf for leaf in leaves(plain) if isinstance(leaf, Tensor)]
        broadens = getattr(graph.source, "enable_tuple_broaden", False)
        if broadens or not nested or any(isinstance(leaf, Parameter) for leaf in nested):
            return arguments, None
        graph.source = Packing(
            step if isinstance(step, nn.Cell) else FunctionStep(step), list(arguments)
        )
        tensors = [leaf for leaf in leaves(list(arguments)) if isinstance(leaf, Tensor)]
        return tensors, tensors

    def _read(self, graph: CompiledGraph, cells: tree.Tree) -> Any:
        """A Parameter that an earlier graph has sliced is not laid out again."""
        for name, held in graph.parameters.items():
            if name in graph.noted.layouts:
                self._layouts[id(held)] = held, graph.noted.layouts[name]
            elif id(held) in self._layouts:
                graph.noted.layouts[name] = self._layouts[id(held)][1]
        read = reader.read_program(graph, cells, ascend.install().groups, self._folder)
        groups = ascend.install().groups
        logged = refusal.warnings(self._folder / "stderr")
        return replace(read, rank=groups.rank, devices=groups.devices, logged=logged)

    def _initialise(self, live: LiveGraph, deferred: list[Callable[[], object]]) -> None:
        """What the compiler would have done on its way, had the size not been in doubt."""
        graph, variables = live.compiled, live.program.variables
        started = parameters.with_values(variables, live.parameters, graph.noted, graph.phase)
        sources = {name: replace(v, source=started[name].source) for name, v in variables.items()}
        sources |= {name: started[name] for name in randomness.generator_state(live.program)}
        live.program = replace(live.program, variables=sources)
        for call in deferred:
            call()

    def run(self, graph: CompiledGraph, inputs: Sequence[Any], natively: executors.Run) -> Any:
        live = self._live[graph.phase]
        if live.operator or self.hooks.inside:
            return self.execute(live, live.fed(inputs))
        outputs = live.outputs = self.on_graph(live, live.fed(inputs))
        live.calls += 1
        return outputs

    def execute(self, live: LiveGraph, fed: Sequence[Any]) -> Any:
        with self.ours():
            execution = Execution(live, self.machine, self.link, current_line())
            outputs = execution.run(fed)
        self.work += execution.work
        return outputs

    def compiled_for(self, live: LiveGraph, arrays: Sequence[Array]) -> LiveGraph | None:
        """The same step for other inputs. None if MindSpore refuses it."""
        main = live.program.graphs[live.program.main]
        types = leaves([live.program.types[value] for value in main.inputs])
        if not any(map(misfit, arrays, types)):
            return live
        if (key := (live.number, *(x.shape for x in arrays))) not in self._recompiled:
            self._recompiled[key] = None
            tensors = [x for x, type_ in zip(arrays, types, strict=True) if type_]
            if len(tensors) == len(graphs.batch_in(list(live.arguments))):
                with contextlib.suppress(RuntimeError, ValueError, TypeError, IndexError):
                    cell = FunctionStep(live.step)
                    cell.compile(*graphs.refilled(list(live.arguments), iter(tensors)))
                    self._recompiled[key] = self._live[cell.current_phase]
        return self._recompiled[key]

    def epoch(self) -> Epoch | None:
        """Of the dataset from which the last batch came."""
        if (dataset := self.reading.dataset) is None:
            return None
        if id(dataset) not in self._epochs:
            self._epochs[id(dataset)] = dataset, datasets.epoch_of(dataset)
            self.reading.dataset = dataset
        return self._epochs[id(dataset)][1]

    def _around_operator(self, op: str, arguments: Sequence[Any], call: Callable[[], Any]) -> Any:
        result = self.draws.eagerly(op, arguments, call, training=self.hooks.inside)
        tensors = [x for x in leaves([arguments, result]) if isinstance(x, Tensor)]
        self.work += graphs.work_of(op, list(map(Tensor.size.fget, tensors)))
        for half in (mindspore.float16, mindspore.bfloat16):
            if self.coarsest != "bfloat16" and any(tensor.dtype == half for tensor in tensors):
                self.coarsest = str(half).lower()
        return result

    def on_compiled(self, live: LiveGraph, arguments: Sequence[Any]) -> None:
        """Its Parameters are not yet sliced, and the lazy ones have no memory."""

    def on_graph(self, live: LiveGraph, fed: Sequence[Any]) -> Any:
        return self.execute(live, fed)

    def on_gradients(
        self,
        function: Any,
        weights: Any,
        proceed: Callable[..., Any],
        arguments: tuple[Any, ...],
        named: dict[str, Any],
    ) -> Any:
        return proceed(*arguments, **named)

    def on_update(self, optimizer: Any, proceed: Callable[[Any], Any], gradients: Any) -> Any:
        return proceed(gradients)

    def on_optimizer(self, arguments: dict[str, Any]) -> None:
        """It is about to be made."""

    def on_load(self, net: Any) -> None:
        """A checkpoint is about to be loaded."""

    def on_sharded_gradients(self) -> None:
        self.halt(no_reference.eager_gradients_of_a_sharded_graph(current_line()))


@contextlib.contextmanager
def _deferred(calls: list[Callable[[], object]]) -> Iterator[None]:
    noting, initialise = parallel_utils._slice_parameter, parallel_utils._init_optimizer_state

    def slice_later(*arguments: Any) -> None:
        noting(*arguments)
        calls.append(functools.partial(_SLICE, *arguments))

    def initialise_later(*arguments: Any) -> None:
        calls.append(functools.partial(initialise, *arguments))

    with mock.patch.multiple(
        parallel_utils, _slice_parameter=slice_later, _init_optimizer_state=initialise_later
    ):
        yield


_SLICE = parallel_utils._slice_parameter


def _is_machinery(step: Any, read: Any) -> bool:
    """One of MindSpore's own Cells that has no weights, such as a reducer."""
    code = inspect.unwrap(getattr(step, "construct", step)).__code__
    return not is_users(code.co_filename) and not any(
        v.role == "weight" for v in read.variables.values()
    )
