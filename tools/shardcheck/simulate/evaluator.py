"""The one loop over a rank's graphs. What a value is comes from a subclass: its domain.

The domains are arrays and no values at all (`interpreter`), exact numbers (`exact`), facts
(`symbolic`) and lifetimes (`memory`).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from shardcheck.analysis.causes import cause_of
from shardcheck.analysis.launches import launched
from shardcheck.fabric.scheduler import Rank
from shardcheck.model.message import CannotRunError, Message, Origin
from shardcheck.model.program import Function, Node, Program, TensorType, tensors_in
from shardcheck.model.traits import COLLECTIVES, PLUMBING

# Yields the functions that it calls and the messages that it sends, and is sent their results.
Steps = Generator[Any, Any, Any]


@dataclass(frozen=True)
class Launch:
    """Hands a message to its stream. Yielding the message itself later waits for its result."""

    message: Message


class Evaluator(ABC):
    """`shared` has the domain's values for the constants and the Parameters.

    One that `overlaps` launches a collective, and waits for it only when it needs the result. It
    must be run by `streams.run`. Any other waits for each collective at once.
    """

    def __init__(self, program: Program, shared: dict[int, Any], overlaps: bool = False) -> None:
        self.program, self.shared, self._overlaps = program, shared, overlaps

    @abstractmethod
    def plumb(self, node: Node, inputs: list[Any]) -> Any:
        """A node that moves values or orders effects."""

    @abstractmethod
    def call(self, node: Node, target: Any, arguments: tuple[Any, ...]) -> Steps: ...

    @abstractmethod
    def communicate(self, node: Node, inputs: list[Any]) -> Steps: ...

    @abstractmethod
    def compute(self, node: Node, inputs: list[Any], values: dict[int, Any]) -> Any:
        """Any other node. `values` are those of its graph so far."""

    def order(self, title: str) -> Sequence[Node]:
        return launched(self.program, title)

    def finished(self, node: Node, inputs: list[Any], values: dict[int, Any]) -> None:  # noqa: B027
        """After each node."""

    def run(self, inputs: Sequence[Any]) -> Rank:
        """A loop is a recursive call, so frames live on a list and not on Python's stack."""
        frames, answer = [self.enter(Function(self.program.main, tuple(inputs)))], None
        while frames:
            try:
                request = frames[-1].send(answer)
            except StopIteration as finished:
                frames.pop()
                answer = finished.value
                continue
            if isinstance(request, Function):
                frames.append(self.enter(request))
                answer = None
            else:
                answer = yield request
        return answer

    def enter(self, function: Function) -> Steps:
        graph, shared = self.program.graphs[function.graph], self.shared
        values = dict(zip(graph.inputs, function.bound, strict=True))
        in_flight: dict[int, Steps] = {}
        for node in self.order(function.graph):
            for value in filter(in_flight.__contains__, node.inputs) if in_flight else ():
                yield from in_flight.pop(value)
            try:
                inputs = [values[n] if n in values else shared[n] for n in node.inputs]
            except KeyError:
                raise CannotRunError(node, "it uses a value that MindIR does not define") from None
            if node.op == "call":
                values[node.id] = yield from self.call(node, inputs[0], tuple(inputs[1:]))
            elif node.op in PLUMBING:
                values[node.id] = self.plumb(node, inputs)
            elif node.op in COLLECTIVES:
                in_flight[node.id] = self._collective(node, inputs, values)
                if launch := next(in_flight[node.id]):
                    yield launch
                    del launch  # it would keep the operands until the graph ends
                else:
                    yield from in_flight.pop(node.id)
                continue
            else:
                values[node.id] = self.compute(node, inputs, values)
            self.finished(node, inputs, values)
        for rest in in_flight.values():
            yield from rest
        return values[graph.output] if graph.output in values else shared[graph.output]

    def _collective(self, node: Node, inputs: list[Any], values: dict[int, Any]) -> Steps:
        """Pauses once, between its launch and the wait for its result."""
        steps = self.communicate(node, inputs)
        if self._overlaps:
            yield Launch(message := next(steps))
            try:
                steps.send((yield message))
            except StopIteration as met:
                values[node.id] = met.value
        else:
            yield None
            values[node.id] = yield from steps
        self.finished(node, inputs, values)


def message_of(program: Program, node: Node, arguments: tuple[Any, ...]) -> Message:
    origins = vars(program).setdefault("origins", {})  # like its cached indexes
    if node.id not in origins:
        cause = cause_of(program, node)
        named = cause.role in ("reduction", "redistribution", "explicit")
        origins[node.id] = Origin(
            str(node), f"for {cause}", cause.location, cause.name if named else None
        )
    where = program.rank, program.devices, node.members, node.attrs
    return Message(
        node.op, *where, arguments, payload_of(program, node), node.type, origins[node.id]
    )


def payload_of(program: Program, node: Node) -> tuple[TensorType, ...]:
    if node.op == "Receive":
        return tuple(tensors_in(node.type))
    return tuple(tensors_in(program.types.get(node.inputs[0]))) if node.inputs else ()
