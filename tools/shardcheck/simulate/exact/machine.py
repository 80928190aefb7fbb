"""Computes one operator, or one collective, on exact numbers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardcheck.model.exact_rules import MOVING, POINTWISE, SLOPED, SWITCHES
from shardcheck.model.message import CannotRunError, Message, Written
from shardcheck.model.program import Node, Program, Type, numpy_dtype, tensors_in
from shardcheck.model.records import leaves
from shardcheck.model.traits import COMPARING, DRAWING, UPDATING
from shardcheck.simulate import writes
from shardcheck.simulate.exact import arithmetic, field, layers  # noqa: F401 - it adds formulas
from shardcheck.simulate.exact.arrays import exact, is_exact, packed, pair, unknown
from shardcheck.simulate.exact.formulas import ARITHMETIC, FORMULAS
from shardcheck.simulate.exact.ledger import CURRENT
from shardcheck.simulate.exact.tape import Pair
from shardcheck.simulate.kernels import Kernel, registry
from shardcheck.simulate.machine import Machine

# Attributes that say where, when or why an operator runs, and not what it computes.
_MARKS = re.compile(
    r".*(strategy|layout|_names?|_id|_body|[rR]ecomp|arallel|shard|stage|segment).*"
)
# What a rule raises on a use of its operator that it does not cover.
_DECLINED = (TypeError, ValueError, AttributeError, LookupError, NotImplementedError)
# float32 holds every whole number below this.
_MOST_PLACES = 1 << 24


def _mapped(how: Callable[[Any], Any], value: Any) -> Any:
    return tuple(_mapped(how, x) for x in value) if isinstance(value, (tuple, list)) else how(value)


def _is_float(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic)) and "float" in x.dtype.name


def lifted(value: Any) -> Any:
    """With exact numbers in the place of every tensor of floats."""
    return _mapped(lambda x: exact(x) if is_exact(x) or _is_float(x) else x, value)


def _typed(value: Any, type_: Type) -> Any:
    if isinstance(type_, tuple):
        return tuple(_typed(item, of) for item, of in zip(value, type_, strict=True))
    if type_ is None:
        return lifted(value)
    if min(type_.shape, default=0) >= 0 and np.shape(value) != type_.shape:
        raise ValueError("another shape than was inferred")
    if "float" in type_.dtype:
        return exact(value)
    return np.asarray(lifted(np.asanyarray(value)).astype(numpy_dtype(type_.dtype)))


@dataclass(frozen=True)
class ExactMachine(Machine):
    """It runs under an open Ledger. Integers stay what they are."""

    def is_pure(self, node: Node, kernel: Kernel | None) -> bool:
        return False  # the ledger notes what each rank does

    def compute(
        self, program: Program, node: Node, kernel: Kernel | None, arguments: list[Any]
    ) -> Any:
        ledger = CURRENT.get()
        ledger.enter(program.rank if program.devices > 1 else None, node)
        arguments = list(lifted(arguments))
        if any("complex" in tensor.dtype for tensor in tensors_in(node.type)):
            raise CannotRunError(node, "it has no rule")

        def on_floats(*given: Any) -> Any:
            return Machine.compute(self, program, node, kernel, list(given))

        gives_floats = any("float" in tensor.dtype for tensor in tensors_in(node.type))
        if gives_floats and node.op in ARITHMETIC and node.op not in self.registered:
            arguments = [exact(x) if isinstance(x, np.ndarray) else x for x in arguments]
        if not any(map(is_exact, leaves(arguments))):
            result = on_floats(*arguments)
            if node.op in COMPARING and len(arguments) == 2:
                return ledger.decide(pair(arguments[0]), pair(arguments[1]), 0, result, True)
            return _drawn(result) if node.op in DRAWING else lifted(result)
        call = _Call(program, node, arguments, on_floats)
        try:
            result = call.by_rule(kernel, own=node.op in self.registered or node.op in DRAWING)
            result = _typed(_drawn(result) if node.op in DRAWING else result, node.type)
        except _DECLINED:
            return call.opaque()
        target = arguments[0]
        in_place = writes.how(node) == "arguments" and node.op.startswith(("Assign", "Scatter"))
        if in_place and target.flags.writeable:
            target[...] = result
        return result

    def exchange(self, calls: list[Message]) -> list[Any]:
        CURRENT.get().enter(None, None)
        try:
            results = super().exchange([replace(c, arguments=lifted(c.arguments)) for c in calls])
        except _DECLINED as error:
            raise CannotRunError(calls[0], "it has no rule") from error
        return [
            replace(x, result=lifted(x.result)) if isinstance(x, Written) else lifted(x)
            for x in results
        ]

    def misfit(self, value: Any, type_: Type) -> str | None:
        """The floats have seen to the types."""
        return None


def _drawn(result: Any) -> Any:
    return _mapped(lambda x: unknown(x) if _is_float(x) else x, result)


@dataclass(frozen=True)
class _Call:
    program: Program
    node: Node
    arguments: list[Any]
    on_floats: Callable[..., Any]

    def by_rule(self, kernel: Kernel | None, *, own: bool) -> Any:
        """A kernel that is the user's `own`, or a stand-in, comes before every rule."""
        node, op = self.node, self.node.op
        code = kernel if own else ARITHMETIC.get(op) or FORMULAS.get(op) or kernel
        if code:
            attrs = {**node.attrs, "result_type": node.type, "attrs": node.attrs}
            return registry.call(code, self.arguments, attrs)
        if op in MOVING:
            return self._moved(MOVING[op])
        if op in POINTWISE:
            return self._pointwise(self.arguments)
        if op in SLOPED:
            given, slope = list(self.arguments), self.arguments[SLOPED[op]]
            given[SLOPED[op]] = np.ones_like(slope)
            return slope * self._pointwise(given)
        return self._updated(UPDATING[op])

    def _stored(self, position: int, values: Any) -> Any:
        """In the type that the float kernel expects."""
        types = tensors_in(self.program.types.get(self.node.inputs[position]))
        wide = any(tensor.dtype == "float64" for tensor in types)
        return np.array(values, np.float64 if wide else np.float32)

    def _floats(self, arguments: list[Any]) -> list[Any]:
        def plain(position: int, x: Any) -> Any:
            if not is_exact(x):
                return x
            values = self._stored(position, pair(x).value)
            values.flags.writeable = x.flags.writeable
            return values

        return [_mapped(lambda x, n=n: plain(n, x), given) for n, given in enumerate(arguments)]  # type: ignore[misc]

    def _name(self, kinds: Any = float) -> str:
        attrs = sorted(self.node.attrs.items())
        said = [(k, v) for k, v in attrs if isinstance(v, kinds) and not _MARKS.fullmatch(k)]
        others = [x for x in leaves(self.arguments) if not isinstance(x, np.ndarray)]
        return f"{self.node.op} {said} {others}"

    def _moved(self, positions: tuple[int, ...]) -> Any:
        """The float kernel moves the elements' numbers, which then say where each went."""
        pool, given = [exact(np.zeros(1))], list(self.arguments)

        def numbered(position: int, x: Any) -> Any:
            first = sum(part.size for part in pool)
            pool.append(exact(x).ravel())
            if first + pool[-1].size > _MOST_PLACES:
                raise NotImplementedError("too many elements")
            numbers = np.arange(first, first + pool[-1].size).reshape(np.shape(x))
            return self._stored(position, numbers) if is_exact(x) else float(first)

        for n in (n for n in positions if n < len(given) and given[n] is not None):
            given[n] = _mapped(lambda x, n=n: numbered(n, x), given[n])  # type: ignore[misc]
        if any(map(is_exact, leaves(given))):
            raise NotImplementedError("floats as settings")
        elements, places = np.concatenate(pool), self.on_floats(*given)
        places = given[0] if writes.how(self.node) == "arguments" else places
        return _mapped(lambda at: elements[at.astype(np.int64)], places)

    def _pointwise(self, arguments: list[Any]) -> Any:
        tensors = [n for n, x in enumerate(arguments) if isinstance(x, np.ndarray)]

        whole = [n for n in tensors if arguments[n].dtype.kind in "biu"]

        def how(*values: Any) -> Any:
            given = {n: x for n, x in zip(tensors, values, strict=True) if n not in whole}
            return self.on_floats(
                *(self._stored(n, given[n]) if n in given else x for n, x in enumerate(arguments))
            )

        return packed(
            arithmetic.function(self._name(), how, *(pair(arguments[n]) for n in tensors))
        )

    def _updated(self, written: tuple[int, ...]) -> Any:
        given = self._floats(self.arguments)
        self.on_floats(*given)
        tensors = [pair(x).residue for x in self.arguments if isinstance(x, np.ndarray)]
        name = f"{self._name()} {[self.node.attrs.get(key) for key in SWITCHES]}"
        new = [field.hashed(f"{name} {n}", *tensors) for n in written]
        for n, residue in zip(written, new, strict=True):
            shape = self.arguments[n].shape
            self.arguments[n][...] = packed(Pair(given[n], np.reshape(residue, shape)))
        results = tuple(self.arguments[n] for n in written)
        return results[: len(self.node.type)] if isinstance(self.node.type, tuple) else results[0]

    def opaque(self) -> Any:
        """Each element of the result is a function of all that the operator is given. So it equals
        one device's only where it runs whole."""
        CURRENT.get().opaque.setdefault(self.node.op, self.node)
        given = self._floats(self.arguments)
        result, name = self.on_floats(*given), self._name(object)
        tensors = [pair(x).residue for x in leaves(self.arguments) if isinstance(x, np.ndarray)]
        name += str([x.shape for x in tensors])
        parts = (field.hashed("", x.ravel(), np.arange(x.size)) for x in tensors)
        digest = field.hashed(name, *(field.summed(part, np.sum) for part in parts))
        made = itertools.count()

        def named(x: Any) -> Any:
            if not _is_float(x):
                return x
            places = np.arange(x.size).reshape(x.shape)
            return packed(Pair(x.astype(np.float64), field.hashed("", digest, next(made), places)))

        for target, values in zip(self.arguments, given, strict=True):
            if is_exact(target) and target.flags.writeable:
                changed = values != pair(target).value.astype(values.dtype)
                target[...] = np.where(changed.any(), named(values), target)
        return _mapped(named, result)
