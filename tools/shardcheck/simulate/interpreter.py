"""Runs one rank's program on arrays, or on no values, pausing at each collective."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardcheck.fabric.scheduler import Rank
from shardcheck.model import traits
from shardcheck.model.message import CannotRunError, Written
from shardcheck.model.program import Function, Monad, Node, Program
from shardcheck.simulate.evaluator import Evaluator, Steps, message_of


@dataclass(eq=False)
class Ref:
    """A mutable tensor. Arrays are never written to: an update replaces `value`."""

    value: Any


@dataclass(frozen=True)
class Either:
    """The choices of a Switch whose condition is not known."""

    choices: tuple[Any, ...]


UNKNOWN = Either(())
Apply = Callable[[Node, list[Any]], Any]
Observe = Callable[[Node, list[Any], Any], None]


def deref(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(deref(item) for item in value)
    return value.value if isinstance(value, Ref) else value


def _item(sequence: Any, index: Any) -> Any:
    index = deref(index)
    if isinstance(sequence, Either) or isinstance(index, Either):
        return UNKNOWN
    return sequence[int(index)]


def _switch(condition: Any, if_true: Any, if_false: Any) -> Any:
    condition = deref(condition)
    if isinstance(condition, Either):
        return Either((if_true, if_false))
    return if_true if condition else if_false


def _layer(index: Any, layers: Any) -> Any:
    return Either(tuple(layers)) if isinstance(deref(index), Either) else _item(layers, index)


def _partial(function: Any, *bound: Any) -> Any:
    if isinstance(function, Either):
        return Either(tuple(_partial(choice, *bound) for choice in function.choices))
    return Function(function.graph, function.bound + bound)


_PLUMBING: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(traits.READING, lambda value, *_: deref(value)),
    **dict.fromkeys(traits.PASSING, lambda value, *_: value),
    **dict.fromkeys(traits.PACKING, lambda *items: items),
    **dict.fromkeys(traits.UNPACKING, _item),
    **dict.fromkeys(("switch_layer", "SwitchLayer"), _layer),
    "UpdateState": lambda *_: Monad(),
    "Switch": _switch,
    "Partial": _partial,
}


class Interpreter(Evaluator):
    """`apply` computes a local operator.

    If it returns UNKNOWN, both sides of every branch are walked, and a loop's body once.
    """

    def __init__(
        self,
        program: Program,
        state: dict[str, Ref],
        apply: Apply,
        observe: Observe | None = None,
        *,
        overlaps: bool = False,
    ) -> None:
        held = {variable.id: state[name] for name, variable in program.variables.items()}
        super().__init__(program, {**program.constants, **held}, overlaps)
        self._apply, self._observe = apply, observe
        self._guessing: set[str] = set()
        known = vars(program).setdefault("last_uses", {})  # like its cached indexes
        if (kind := type(self).__name__) not in known:
            known[kind] = self._last_uses()
        self._dead: dict[int, list[int]] = known[kind]

    def _last_uses(self) -> dict[int, list[int]]:
        """By node, the values that nothing reads after it."""
        dead: dict[int, list[int]] = {}
        for title, graph in self.program.graphs.items():
            last = {value: node.id for node in self.order(title) for value in node.inputs}
            for value in last.keys() - {graph.output}:
                dead.setdefault(last[value], []).append(value)
        return dead

    def run(self, inputs: Sequence[Any]) -> Rank:
        return deref((yield from super().run(inputs)))

    def plumb(self, node: Node, inputs: list[Any]) -> Any:
        return _PLUMBING[node.op](*inputs)

    def compute(self, node: Node, inputs: list[Any], values: dict[int, Any]) -> Any:
        return self._apply(node, inputs)

    def finished(self, node: Node, inputs: list[Any], values: dict[int, Any]) -> None:
        if self._observe:
            self._observe(node, inputs, values[node.id])
        for value in self._dead.get(node.id, ()):
            values.pop(value, None)

    def communicate(self, node: Node, inputs: list[Any]) -> Steps:
        operands = tuple(x for x in inputs if not isinstance(x, Monad))
        answer = yield message_of(self.program, node, deref(operands))
        if not isinstance(answer, Written):
            return answer
        for position, value in answer.changes.items():
            if isinstance(operands[position], Ref):
                operands[position].value = value
        return answer.result

    def call(self, node: Node, target: Any, arguments: tuple[Any, ...]) -> Steps:
        if isinstance(target, Function):
            return (yield _partial(target, *arguments))
        if not isinstance(target, Either) or not target.choices:
            raise CannotRunError(node, "the function that it calls cannot be told")
        results = []
        for choice in target.choices:
            title = getattr(choice, "graph", "")
            if title not in self._guessing:
                self._guessing.add(title)
                results.append((yield from self.call(node, choice, arguments)))
                self._guessing.discard(title)
        return _merge(results)


def _merge(results: list[Any]) -> Any:
    """What several branches return, keeping the functions among it: a bprop may be one."""
    if results and all(isinstance(r, tuple) and len(r) == len(results[0]) for r in results):
        return tuple(_merge(list(items)) for items in zip(*results, strict=True))
    return Either(
        tuple(
            r for r in results if isinstance(r, Function) or (isinstance(r, Either) and r.choices)
        )
    )


class _AsListed(Interpreter):
    def order(self, title: str) -> Sequence[Node]:
        return self.program.graphs[title].nodes


def walk(program: Program, observe: Observe | None = None, *, as_launched: bool = False) -> Rank:
    """Runs a program without values, to see its collectives in MindIR's order, as plans list them.

    With `as_launched`, it runs as on a card, under `streams.run`.
    """
    state = {name: Ref(UNKNOWN) for name in program.variables}
    inputs = [UNKNOWN] * len(program.graphs[program.main].inputs)
    kind = Interpreter if as_launched else _AsListed
    return kind(program, state, lambda *_: UNKNOWN, observe, overlaps=as_launched).run(inputs)
