"""A graph that a live script has compiled: its Program, and its runs on the script's tensors."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn

from shardcheck._mindspore.build import feeding
from shardcheck._mindspore.build.wrappers import FunctionStep, Packing
from shardcheck._mindspore.host.link import Link
from shardcheck._mindspore.read.reader import CompiledGraph
from shardcheck._mindspore.tensors import (
    initialised,
    mapped,
    overwrite,
    to_numpy,
    to_tensor,
    type_of,
)
from shardcheck.compare.state import updates
from shardcheck.model.findings import Location
from shardcheck.model.layout import Array, Slice
from shardcheck.model.message import Message
from shardcheck.model.program import Node, Program, TensorType, Type, Variable, tensors_in
from shardcheck.model.records import leaves
from shardcheck.model.traits import PLUMBING
from shardcheck.simulate.interpreter import Interpreter, Ref, deref
from shardcheck.simulate.machine import Machine

# What an operator costs, in about nanoseconds: its call, each element, and each multiplication.
_CALL, _ELEMENT, _PRODUCT = 2e5, 2.0, 0.1


def work_of(op: str, sizes: Sequence[int]) -> float:
    """`sizes` are those of its tensors, the result last. For a product of m x k by k x n, the root
    of theirs is m k n."""
    multiplies = (
        any(word in op for word in ("MatMul", "Matmul", "Dense", "Conv")) and len(sizes) > 2
    )
    products = math.sqrt(sizes[0] * sizes[1] * sizes[-1]) if multiplies else 0
    return _CALL + _ELEMENT * sum(sizes) + _PRODUCT * products


def callable_of(source: Any) -> Any:
    """MindSpore compiles a method by its object."""
    name = getattr(source, "__parse_method__", "construct")
    if inspect.isfunction(source) or (isinstance(source, nn.Cell) and name == "construct"):
        return source
    return types.MethodType(inspect.unwrap(getattr(type(source), name)), source)


def key_of(step: Any) -> str:
    """Names a Cell or a function, alike in every run of the script."""
    while isinstance(step, (FunctionStep, Packing)) or type(step).__name__ == "AutoParallel":
        step = step.network
    if isinstance(step, nn.Cell):
        return type(step).__name__
    return str(getattr(inspect.unwrap(step), "__name__", type(step).__name__))


@dataclass(eq=False)
class LiveGraph:
    """
    Attributes:
        step, arguments: the Cell or function, and what it was compiled for.
        operator: it is only a part of an eager call, or of MindSpore's own machinery.
        unpacked: the inputs, where MindSpore would have made constants of tensors in containers.
        passed: the Parameters among the arguments, by their places among the graph's inputs.
    """

    number: int
    compiled: CompiledGraph
    step: Any
    arguments: Sequence[Any]
    program: Program
    operator: bool
    unpacked: list[Any] | None = None
    passed: dict[int, Any] = field(default_factory=dict)
    calls: int = 0
    outputs: Any = None

    def __post_init__(self) -> None:
        self._adopt_passed_parameters()
        held = self.compiled.parameters | {p.name: p for p in self.passed.values()}
        self.parameters: dict[str, Any] = {name: held[name] for name in self.program.variables}
        self.key = key_of(self.step)
        self.differentiates = any(node.backward or node.in_bprop for node in self.program.nodes())
        self.updates = any(node.provenance.weight for node in updates(self.program))
        self.trains = self.differentiates or self.updates

    def _adopt_passed_parameters(self) -> None:
        """To the checks, a Parameter is state, and no part of the batch."""
        program, main = self.program, self.program.graphs[self.program.main]
        given = {x.name: x for x in leaves(list(self.arguments)) if isinstance(x, Parameter)}
        variables = dict(program.variables)
        for place, value in enumerate(main.inputs):
            if isinstance(type_ := program.types[value], TensorType) and type_.ref in given:
                held = self.passed[place] = given[type_.ref]
                role: Any = "weight" if held.requires_grad else "buffer"
                variables[held.name] = Variable(value, type_, Slice.whole(type_.shape), role)
        inputs = tuple(value for place, value in enumerate(main.inputs) if place not in self.passed)
        graphs = {**program.graphs, program.main: replace(main, inputs=inputs)}
        self.program = replace(program, graphs=graphs, variables=variables)

    def fed(self, inputs: Sequence[Any]) -> list[Any]:
        """The Program's inputs, from those that MindSpore hands to the graph."""
        given = inputs if self.unpacked is None else self.unpacked
        return [x for place, x in enumerate(given) if place not in self.passed]

    def slices(self, arrays: Sequence[Array]) -> list[Slice]:
        """The part of the whole that each input is, as far as the compiler says."""
        shapes = [array.shape for array in arrays]
        if "auto_parallel" not in self.program.mode or self.operator:
            return list(map(Slice.whole, shapes))
        found = feeding.slices_of(shapes, self.compiled.context, local=True)
        return feeding.as_placed(found, self.compiled)


def arrays_of(fed: Sequence[Any]) -> list[Array]:
    return [np.asarray(leaf) for leaf in leaves(to_numpy(list(fed))) if leaf is not None]


def batch_in(arguments: Any) -> list[Any]:
    """The tensors that are no Parameters."""
    return [x for x in leaves(arguments) if isinstance(x, Tensor) and not isinstance(x, Parameter)]


def refilled(template: Any, arrays: Iterator[Array]) -> Any:
    """`template` with others for the tensors of its batch."""
    return mapped(
        template, lambda x: x if isinstance(x, Parameter) else to_tensor(np.asarray(next(arrays)))
    )


def as_inputs(program: Program, arrays: Sequence[Array]) -> tuple[Any, ...]:
    types = tuple(program.types[value] for value in program.graphs[program.main].inputs)
    return tuple(_packed(types, iter(arrays)))


def shaped(program: Program, outputs: Sequence[Array]) -> Any:
    """Numbers as the program would return them. Of a larger batch's rows, the first are kept."""
    type_ = program.types.get(program.graphs[program.main].output)
    counted = len(outputs) == len(leaves(type_))
    return _packed(type_, iter(outputs if counted else _numbered(type_, outputs)), fits=True)


def _numbered(type_: Type, outputs: Sequence[Array]) -> Iterator[Array | None]:
    """For a graph that also returns what is no number."""
    rest = iter(outputs)
    return (next(rest, None) if leaf else None for leaf in leaves(type_))


def _packed(type_: Type, arrays: Iterator[Any], *, fits: bool = False) -> Any:
    if isinstance(type_, tuple):
        return tuple(_packed(item, arrays, fits=fits) for item in type_)
    array = next(arrays)
    if type_ is None or array is None:
        return array if array is None else array.item()
    return np.resize(array, type_.shape) if fits and min(type_.shape, default=0) >= 0 else array


class Execution:
    """One run of a graph. `work` counts what it computed."""

    def __init__(
        self, graph: LiveGraph, machine: Machine, link: Link, caller: Location | None
    ) -> None:
        self._graph, self._machine, self._link, self._caller = graph, machine, link, caller
        self._written: list[tuple[Any, Ref, Array]] = []
        self.work = 0.0

    def run(self, fed: Sequence[Any]) -> Any:
        program = self._graph.program
        state = {
            name: self._ref(initialised(held)) for name, held in self._graph.parameters.items()
        }
        wanted = [program.types[value] for value in program.graphs[program.main].inputs]
        apply = functools.partial(self._machine.apply, program)
        steps = Interpreter(program, state, apply, self._count).run(
            list(map(self._value, fed, wanted))
        )
        answer = None
        try:
            with np.errstate(all="ignore"):
                while True:
                    answer = self._link.meet(self._sent(steps.send(answer)))
        except StopIteration as finished:
            output = finished.value
        # The arrays began as the tensors' own memory, so all is read before any is written.
        result = to_tensor(output)
        changes = [
            (tensor, ref.value if ref.value.flags.owndata else np.array(ref.value))
            for tensor, ref, before in self._written
            if ref.value is not before
        ]
        for tensor, values in changes:
            overwrite(tensor, values)
        return result

    def _ref(self, tensor: Any) -> Ref:
        self._written.append((tensor, ref := Ref(to_numpy(tensor, copy=False).view()), ref.value))
        return ref

    def _value(self, given: Any, type_: Type) -> Any:
        if isinstance(type_, tuple) and isinstance(given, (tuple, list)):
            return tuple(map(self._value, given, type_))
        return self._ref(given) if isinstance(type_, TensorType) and type_.ref else to_numpy(given)

    def _count(self, node: Node, inputs: list[Any], result: Any) -> None:
        if node.op not in PLUMBING:
            arrays = (x for x in leaves(deref((*inputs, result))) if isinstance(x, np.ndarray))
            self.work += work_of(node.op, [array.size for array in arrays])

    def _sent(self, message: Message) -> Message:
        """With the shapes that really travel, and the line that called the graph."""
        payload = tuple(tensors_in(type_of(message.arguments[:1])))
        origin, graph = message.origin, self._graph
        purpose = "called eagerly" if graph.operator else f"{origin.purpose} in `{graph.key}`"
        return replace(
            message,
            payload=message.payload if message.op == "Receive" else payload,
            origin=replace(
                origin, purpose=purpose, location=self._caller or origin.location, graph=graph.key
            ),
        )
