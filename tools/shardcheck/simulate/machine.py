"""Computes one local operator, and checks the result against the type that was inferred."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardcheck.fabric import exchanges
from shardcheck.model.findings import Finding, Halt
from shardcheck.model.layout import Shape
from shardcheck.model.message import CannotRunError, Message
from shardcheck.model.program import Monad, Node, Program, TensorType, Type, numpy_dtype
from shardcheck.model.text import first_line, shape_text
from shardcheck.model.traits import UPDATING
from shardcheck.simulate import kernels, shortcuts, writes
from shardcheck.simulate.interpreter import Ref, deref
from shardcheck.simulate.kernels import registry
from shardcheck.simulate.replicas import Replicas

# Runs a node on MindSpore's CPU kernel. What the kernel writes lands in the writable arrays.
Native = Callable[[Node, list[Any]], Any]
# Replaces a node's arguments, or its whole kernel.
Perturb = Callable[[Node, list[Any], list[Any]], list[Any]]
StandIn = Callable[[Program, Node], kernels.Kernel | None]

HALVES = (np.dtype("float16"), numpy_dtype("bfloat16"))
_PURE = shortcuts.MOVING, shortcuts.COMPUTING, UPDATING


@dataclass(frozen=True)
class Machine:
    """Halves are computed in float32 and rounded after each operator, as Ascend's kernels do."""

    native: Native
    registered: Mapping[str, kernels.Kernel]
    stand_in: StandIn | None = None
    perturb: Perturb | None = None
    replicas: Replicas | None = None

    def apply(self, program: Program, node: Node, inputs: list[Any]) -> Any:
        operands = [value for value in inputs if not isinstance(value, Monad)]
        kernel = self.registered.get(node.op)
        kernel = kernel or (self.stand_in and self.stand_in(program, node))
        kernel = kernel or kernels.BUILT_IN.get(node.op)
        how = _writing(program, node, operands, has_kernel=bool(kernel))
        refs = [n for n, value in enumerate(operands) if isinstance(value, Ref)]
        written = [n for n in refs if how == "arguments" or (how, n) == ("result", 0)]

        def computed() -> tuple[Any, ...]:
            """The result, and the new values of what is written."""
            arguments = [_widen(deref(value)) for value in operands]
            if self.perturb:
                arguments = self.perturb(node, operands, arguments)
            for n in written:
                arguments[n] = np.array(arguments[n])
            result = self.compute(program, node, kernel, arguments)
            return result, *(
                np.asarray(result if how == "result" else arguments[n]) for n in written
            )

        if self.replicas and self.is_pure(node, kernel):
            result, *values = self.replicas.once(node, deref(tuple(operands)), computed)
        else:
            result, *values = computed()
        for n, new in zip(written, values, strict=True):
            operands[n].value = _sealed(new.astype(operands[n].value.dtype, copy=False))
        if view := writes.as_view(node, operands, result):
            return view
        if isinstance(node.type, TensorType) and node.type.ref:
            same = (n for n in written if _ref(program.types.get(node.inputs[n])) == node.type.ref)
            return next((operands[n] for n in same), None) or Ref(result)
        return result

    def is_pure(self, node: Node, kernel: kernels.Kernel | None) -> bool:
        """Whether it is sure to depend on its operands alone, whichever rank runs it."""
        is_plain = kernel is kernels.BUILT_IN.get(node.op) and not self.perturb
        return is_plain and any(node.op in ops for ops in _PURE)

    def exchange(self, calls: list[Message]) -> list[Any]:
        return exchanges.exchange(calls)

    def misfit(self, value: Any, type_: Type) -> str | None:
        return misfit(value, type_)

    def compute(
        self, program: Program, node: Node, kernel: kernels.Kernel | None, arguments: list[Any]
    ) -> Any:
        is_ours = kernel is kernels.BUILT_IN.get(node.op)  # as a shortcut is
        try:
            if kernel:
                result = registry.call(kernel, arguments, {**node.attrs, "result_type": node.type})
            elif (result := shortcuts.run(node, arguments)) is None:
                result, is_ours = self.native(node, arguments), False
        except Exception as error:
            raise CannotRunError(node, first_line(str(error)) or type(error).__name__) from error
        result = _narrow(result, node.type, is_ours)
        if problem := misfit(result, node.type):
            if kernel:
                raise CannotRunError(node, f"its NumPy kernel gives {problem}")
            raise wrong_type(program, node, problem)
        return result


def _writing(program: Program, node: Node, operands: list[Any], *, has_kernel: bool) -> writes.How:
    how = writes.how(node, has_kernel=has_kernel)
    why = "it writes into its arguments" if how == "unknown" else None
    if how != "none" and operands and not why:
        why = writes.refusal(program, node, operands[0])
    if why:
        raise CannotRunError(node, f"{why}, which the simulator cannot follow")
    return how


def _ref(type_: Type) -> str | None:
    return type_.ref if isinstance(type_, TensorType) else None


def _sealed(array: Any) -> Any:
    """Ranks share arrays, so none may be written to."""
    array.flags.writeable = False
    return array


def _widen(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_widen(item) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    return _sealed(value.astype(np.float32) if value.dtype in HALVES else value.view())


def _narrow(value: Any, type_: Type, is_ours: bool) -> Any:
    """In our kernels, NumPy 1 makes float64 of a float32 array and a count above 65,535."""
    if isinstance(type_, tuple) and isinstance(value, (tuple, list)) and len(value) == len(type_):
        return tuple(_narrow(item, of, is_ours) for item, of in zip(value, type_, strict=True))
    if not isinstance(type_, TensorType) or not isinstance(value, (np.ndarray, np.generic)):
        return value
    dtype, array = numpy_dtype(type_.dtype), np.asarray(value)
    if array.dtype == dtype or dtype not in (np.float32, *HALVES):
        return array
    if is_ours and array.dtype == np.float64:
        array = array.astype(np.float32)
    converts = array.dtype == np.float32 or (array.dtype in HALVES and dtype == np.float32)
    return array.astype(dtype, copy=False) if converts else array


def misfit(value: Any, type_: Type) -> str | None:
    """How a value differs from its inferred type, if it does."""
    if isinstance(type_, tuple):
        if not isinstance(value, tuple) or len(value) != len(type_):
            return f"something other than the {len(type_)} results that the compiler inferred"
        return next(filter(None, map(misfit, value, type_)), None)
    if type_ is None:
        return None
    if not isinstance(value, np.ndarray):
        found = f"a {type(value).__name__}"
    elif value.dtype == numpy_dtype(type_.dtype) and _fits(value.shape, type_.shape):
        return None
    else:
        found = f"{value.dtype.name} {shape_text(value.shape)}"
    return f"{found} where the compiler inferred {type_.dtype} {shape_text(type_.shape)}"


def _fits(shape: Shape, inferred: Shape) -> bool:
    if inferred in (shape, (-2,)):
        return True
    pairs = zip(inferred, shape, strict=False)
    return len(shape) == len(inferred) and all(size in (-1, actual) for size, actual in pairs)


def wrong_type(program: Program, node: Node, problem: str) -> Halt:
    message = f"On rank {program.rank}, {node} gives {problem}."
    return Halt(Finding("shape-mismatch", message, node.location, node.name or None))
