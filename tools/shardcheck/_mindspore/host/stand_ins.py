"""What stands in for an eager call that a CPU cannot run: the same in float32, or a graph."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn, ops
from mindspore._c_expression import MixedPrecisionType  # what `to_float` sets

# A dispatched call has its dtypes and its enums as numbers, and a graph wants their names.
from mindspore._c_expression.typing import type_to_type_id
from mindspore.common.api import _pynative_executor
from mindspore.ops.auto_generate import gen_ops_prim

# It sets the mode past the checks of a whole context.
from mindspore.parallel._auto_parallel_context import auto_parallel_context

from shardcheck._mindspore import dtensors
from shardcheck._mindspore.build.wrappers import Applied, Operator, OperatorGradient
from shardcheck._mindspore.host import executors
from shardcheck._mindspore.run import native
from shardcheck._mindspore.tensors import mapped, overwrite, to_numpy, to_tensor
from shardcheck.model.program import Node
from shardcheck.model.records import leaves
from shardcheck.model.traits import named

_ENUMS = named(
    """none mean sum add max min amax amin prod tanh NCHW NHWC NCDHW pad same valid constant reflect
    edge circular nearest linear bilinear bicubic trilinear area zeros border reflection floor trunc
    BSH BNSD SBH BSND TND backward forward ortho half_pixel align_corners asymmetric multiply"""
)
_HANDLER = re.compile(r"(str_to_enum|dtype_to_type_id)\('\w+', '(\w+)'")
_SETTING = re.compile(r"""['"](\w+)['"], \w+, (str_to_enum|dtype_to_type_id)""")


_HALVES = (mindspore.float16, mindspore.bfloat16)
_MIXED = {
    MixedPrecisionType.FP16: mindspore.float16,
    MixedPrecisionType.BF16: mindspore.bfloat16,
    MixedPrecisionType.FP32: mindspore.float32,
}
_direct: list[None] = []
_precisions: list[Any] = []


@contextlib.contextmanager
def direct() -> Iterator[None]:
    """For our own operators, which go straight to the CPU."""
    _direct.append(None)
    try:
        yield
    finally:
        _direct.pop()


@contextlib.contextmanager
def as_the_script() -> Iterator[None]:
    """For the script's code, when we call it."""
    held, _direct[:] = _direct[:], []
    try:
        yield
    finally:
        _direct[:] = held


def is_direct() -> bool:
    return bool(_direct)


def follow_precision() -> None:
    """Within a Cell under `to_float`, C++ casts the operands, after the hooks have seen them."""
    set_type = _pynative_executor.set_mixed_precision_type

    def noting(kind: Any, enters: bool = True) -> None:
        _precisions[:] = [*_precisions, _MIXED.get(kind)] if enters else _precisions[:-1]
        set_type(kind, enters)

    _pynative_executor.set_mixed_precision_type = noting


def precision() -> Any:
    return _precisions[-1] if _precisions else None


@contextlib.contextmanager
def as_cast(arguments: Sequence[Any], written: Sequence[int]) -> Iterator[list[Any]]:
    """The operands as the operator gets them. Within the block nothing is cast."""
    dtype = precision()
    _pynative_executor.set_mixed_precision_type(MixedPrecisionType.NOTSET)
    try:
        yield [x if n in written or not dtype else _cast(x, dtype) for n, x in enumerate(arguments)]
    finally:
        _pynative_executor.set_mixed_precision_type(MixedPrecisionType.NOTSET, False)


def _cast(value: Any, dtype: Any, only: Any = (*_HALVES, mindspore.float32)) -> Any:
    return mapped(
        value, lambda x: ops.cast(x, dtype) if x.dtype in only and x.dtype != dtype else x
    )


def in_float32(op: str, arguments: list[Any], call: Callable[[list[Any]], Any]) -> Any:
    """As a card computes halves. None where the types of the results are not plain to see."""
    tensors = [x for x in leaves(arguments) if isinstance(x, Tensor)]
    half, *others = {x.dtype for x in tensors if x.is_floating_point()} or [None]
    if any(isinstance(x, mindspore.Type) for x in leaves(arguments)):
        return None
    typed = (n for n, (how, _) in _handlers(op).items() if how == "dtype_to_type_id")
    if (
        others
        or half not in _HALVES
        or any(x is not None for n in typed for x in arguments[n : n + 1])
    ):
        return None
    return _cast(call(_cast(arguments, mindspore.float32)), half, [mindspore.float32])


def of_call(op: str, primitive: Any, arguments: list[Any], writes: bool) -> Any:
    """Eagerly a primitive's settings follow its inputs. A graph wants them inside it."""
    if isinstance(primitive, ops.Primitive):
        return as_graph(primitive, _without_settings(primitive, arguments))
    if primitive is not None:
        return as_graph(_applied(op, primitive), arguments)
    kind: Any = getattr(gen_ops_prim, op, None)
    arguments, inputs = _named(op, arguments), _inputs(kind) if kind else None
    if inputs is None or len(arguments) <= inputs:
        bare = ops.Primitive(op)
        return as_graph(bare.add_prim_attr("side_effect_mem", True) if writes else bare, arguments)
    return as_graph(kind(*arguments[inputs:]), arguments[:inputs])


def _without_settings(primitive: Any, arguments: Sequence[Any]) -> list[Any]:
    signed = len(getattr(primitive, "__mindspore_signature__", ())) or None
    return list(arguments[: _inputs(type(primitive)) or signed])


def require_takes_bfloat16(primitive: Any, arguments: Sequence[Any]) -> None:
    """Raises what a card would for that type. Any other refusal is only the compiler's."""
    given = mapped(_without_settings(primitive, arguments), dtensors.local)
    tensors = [leaf for leaf in leaves(given) if isinstance(leaf, Tensor)]
    try:
        with _alone():
            executors.compile_only(Operator(primitive, given), tensors)
    except (RuntimeError, TypeError, ValueError) as error:
        if "BFloat16" in str(error):
            raise


@functools.cache
def _applied(op: str, function: Any) -> Any:
    return Applied(function, op)


def _inputs(kind: Any) -> int | None:
    parameters = list(inspect.signature(kind.__call__).parameters.values())[1:]
    return None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(parameters)


@functools.cache
def _handlers(op: str) -> dict[int, tuple[str, str]]:
    if (kind := getattr(gen_ops_prim, op, None)) is None:
        return {}
    names = [*inspect.signature(kind.__call__).parameters][1:]
    names += [*inspect.signature(kind.__init__).parameters][1:]
    found = _HANDLER.findall(source := inspect.getsource(kind))
    found += [(how, name) for name, how in _SETTING.findall(source)]
    return {names.index(name): (how, name) for how, name in found}


def _named(op: str, arguments: Sequence[Any]) -> list[Any]:
    def numbered(how: str, name: str) -> Iterator[tuple[int, Any]]:
        if how == "dtype_to_type_id":
            yield from (
                (int(type_to_type_id(t)), t)
                for t in (*mindspore.dtype.number_type, mindspore.bool_)
            )
        for word in _ENUMS if how == "str_to_enum" else ():
            with contextlib.suppress(RuntimeError, ValueError, TypeError):
                yield gen_ops_prim.str_to_enum(op, name, word), word

    given = list(arguments)
    for position, handler in _handlers(op).items():
        if position < len(given):
            fits = (value for number, value in numbered(*handler) if number == given[position])
            given[position] = next(fits, given[position])
    return given


_graphs: dict[tuple[Any, ...], tuple[Any, Any]] = {}


def as_graph(primitive: Any, arguments: Sequence[Any]) -> Any:
    """One call, compiled and run by the host. Its gradient is MindSpore's rule, compiled too."""
    tensors = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor)]
    arguments = mapped(list(arguments), dtensors.local)
    shapes = mapped(arguments, lambda x: (x.shape, x.dtype))
    key = primitive.name, repr(getattr(primitive, "attrs", None)), repr(shapes)
    if key not in _graphs:
        forward = Operator(primitive, list(arguments))
        _graphs[key] = forward, OperatorGradient(forward)
    forward, backward = _graphs[key]
    if not _pynative_executor.requires_grad():
        return _run(forward, tensors)

    class Compiled(mindspore.common._Function):  # MindSpore's custom autograd function
        @staticmethod
        def forward(context: Any, *given: Any) -> Any:
            context.given = to_numpy(given)
            context.several = isinstance(result := _run(forward, given), tuple)
            return result

        @staticmethod
        def backward(context: Any, *gradients: Any) -> Any:
            given = list(map(_like, tensors, context.given))
            sens = mindspore.mutable(gradients) if context.several else gradients[0]
            return _run(backward, [*given, sens])

    return Compiled.apply(*tensors)


def natively(node: Node, arguments: list[Any]) -> Any:
    """A compile with `lazy_inline` leaves a mark that some CPU kernels refuse, until the next."""
    try:
        return native.run(node, arguments)
    except RuntimeError as error:
        if "lazy_inline" not in str(error.__cause__):
            raise
    _run(Operator(ops.Neg(), given := [Tensor(np.zeros(1, np.float32))]), given)
    return native.run(node, arguments)


def _like(tensor: Any, values: Any) -> Any:
    made = to_tensor(values)
    return (
        mindspore.Parameter(made, tensor.name) if isinstance(tensor, mindspore.Parameter) else made
    )


def _run(cell: nn.Cell, tensors: Sequence[Any]) -> Any:
    """A graph takes no DTensor, so it works on a copy of the part."""
    given = [_like(x, to_numpy(x)) if dtensors.is_one(x) else x for x in tensors]
    with _alone():
        result = cell.compile_and_run(*given)
    for tensor, copy in zip(tensors, given, strict=True):
        if copy is not tensor and isinstance(copy, mindspore.Parameter):
            overwrite(tensor, to_numpy(copy))
    return result


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    context = auto_parallel_context()
    mode, full_batch = context.get_parallel_mode(), context.get_full_batch()
    context.set_parallel_mode("stand_alone")
    if full_batch:  # MindSpore refuses it in this mode
        context.set_full_batch(False)
    try:
        with direct(), mindspore._no_grad():
            yield
    finally:
        context.set_parallel_mode(mode)
        if full_batch:
            context.set_full_batch(True)
