"""Eager operators, as on a card.

A call is seen in Python where it passes there, above the tape that notes it for gradients. Every
call, also one of a gradient rule, is seen once more below the tape, by MindSpore's dispatch.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, ops

# The older primitives run through it, and the newer ones through functions of these modules.
from mindspore.common.api import _pynative_executor
from mindspore.ops import functional_overload
from mindspore.ops.auto_generate import gen_ops_prim, pyboost_inner_prim

from shardcheck._mindspore import dtensors
from shardcheck._mindspore.host import stand_ins
from shardcheck._mindspore.run import native
from shardcheck._mindspore.tensors import is_view, mapped, overwrite, to_numpy, to_tensor
from shardcheck.model.records import leaves

# Is shown each call by its operator's name, and makes it through the function that it is given.
Around = Callable[[str, Sequence[Any], Callable[[], Any]], Any]
Native = Callable[[Sequence[Any]], Any]
# Gives the result in a tuple, or None if a CPU has no kernel for the call.
Tried = Callable[["Call"], tuple[Any] | None]
_lacking: set[tuple[Any, ...]] = set()
_accepted: set[tuple[Any, ...]] = set()
_shown: list[str] = []
# Whether a CPU has all the kernels of such a call. One that has not adds itself to `_missed`.
_whole: dict[tuple[Any, ...], bool] = {}
_missed: set[str] = set()


@dataclass(frozen=True)
class Call:
    """An older operator has its `primitive`. So has a function with overloads, whose arguments
    are a tuple and a dict."""

    op: str
    arguments: Sequence[Any]
    run: Native
    primitive: Any = None

    @functools.cached_property
    def dtypes(self) -> list[Any]:
        return [x.dtype for x in leaves(self.arguments) if isinstance(x, Tensor)]

    @property
    def is_coarse(self) -> bool:
        return mindspore.bfloat16 in (stand_ins.precision(), *self.dtypes)

    @property
    def in_place(self) -> bool:
        return self.op.startswith("Inplace") and self.primitive is None

    @property
    def written(self) -> list[int]:
        kind: Any = type(self.primitive) if self.primitive else getattr(gen_ops_prim, self.op, None)
        return _written_by(kind) or [0] * self.in_place


@functools.cache
def _written_by(kind: Any) -> list[int]:
    """A compiled signature does not tell, so its source is read."""
    owners = (k for k in getattr(kind, "__mro__", ()) if "__mindspore_signature__" in vars(k))
    source = inspect.getsource(owner) if (owner := next(owners, None)) else ""
    entries = re.findall(r"make_sig\(([^)]*)", source)
    return [n for n, entry in enumerate(entries) if "RW_WRITE" in entry]


def install(around: Around, simulated: Container[str]) -> None:
    """`simulated` are the operators for which the simulator has kernels of its own.

    MindSpore 2.7 has no dispatch, and there an operator needs a CPU kernel.
    """
    copying = Tensor.asnumpy
    Tensor.asnumpy = lambda tensor: np.array(copying(tensor))  # a card's memory is not the host's
    if not hasattr(mindspore.utils, "MsDispatchMode"):
        return
    if_sure, run_older = functools.partial(_if_sure, simulated), _pynative_executor.run_op_async

    def seen(call: Call, tried: Tried, shown: Sequence[Any] = ()) -> Any:
        if stand_ins.is_direct():
            return call.run(call.arguments)
        if _shown[-1:] == [call.op]:
            return _made(call, tried)
        _shown.append(call.op)
        try:
            return around(call.op, shown or call.arguments, lambda: _made(call, tried))
        finally:
            _shown.pop()

    class Dispatch(mindspore.utils.MsDispatchMode):
        def __ms_dispatch__(self, func: Any, args: Any, kwargs: Any = None) -> Any:
            if len(args) == 3 and isinstance(args[0], ops.Primitive):
                return seen(
                    Call(func.name, args[2], lambda x: func(*args[:2], x), args[0]), if_sure
                )
            return seen(Call(func.name, args, lambda given: func(*given)), _on_trial)

    def older(primitive: Any, op: str, arguments: Sequence[Any]) -> Any:
        def run(given: Sequence[Any]) -> Any:
            with stand_ins.direct():
                return run_older(primitive, op, given)

        if dtensors.falls_back(arguments):
            return run_older(primitive, op, arguments)
        settings = (getattr(primitive, key, 0) for key in ("keep_prob", "Seed0", "Seed1"))
        shown = (arguments[0], *settings) if re.fullmatch("Dropout([23]D)?", op) else ()
        return seen(Call(op, arguments, run, primitive), if_sure, shown)

    def newer(call: Call) -> Any:
        """What a CPU lacks in a gradient rule never reaches the dispatch, if the rule is older."""
        is_plain = call.in_place or call.op.endswith(("Cast", "View"))
        if (
            is_plain
            or dtensors.falls_back(call.arguments)
            or not _pynative_executor.requires_grad()
        ):
            return call.run(call.arguments)
        return seen(call, _if_whole)

    Dispatch().__enter__()
    _pynative_executor.run_op_async = older
    _hook_newer(newer)
    stand_ins.follow_precision()
    dtensors.follow_guards()


def _hook_newer(see: Callable[[Call], Any]) -> None:
    def function(run: Any) -> Any:
        return lambda prim, given: see(Call(prim.name, given, lambda x: run(prim, list(x))))

    def method(op: str, run: Any) -> Any:
        return lambda prim, *given: see(Call(op, given, lambda x: run(prim, *x)))

    def overloaded(run: Any) -> Any:
        def called(f: Any, *given: Any, **named: Any) -> Any:
            op = type(f).__name__.removesuffix("Functional_")
            return see(Call(op, [given, named], lambda x: run(f, *x[0], **x[1]), f))

        return called

    for name, instance in vars(functional_overload).items():
        if name.endswith("_instance"):
            type(instance).__call__ = overloaded(type(instance).__call__)
    held = vars(gen_ops_prim)
    held.update({name: function(run) for name, run in held.items() if name.startswith("pyboost_")})
    for name, kind in vars(pyboost_inner_prim).items():
        if found := re.fullmatch(r"_Pyboost(\w+)Prim", name):
            kind.__call__ = method(found[1], kind.__call__)


def _made(call: Call, tried: Tried) -> Any:
    first = replace(call, run=_in_place(call.run)) if call.in_place else call
    if result := tried(first):
        return result[0]
    with stand_ins.as_cast(call.arguments, call.written) as given:
        if not call.written:
            _require_accepted(replace(call, arguments=given))
            result = stand_ins.in_float32(
                call.op, given, lambda x: tried(replace(call, arguments=x))
            )
        result = result or tried(replace(first, arguments=given))
        made = result[0] if result else _as_graph(call, given)
    if call.in_place:
        overwrite(call.arguments[0], to_numpy(made))
    return call.arguments[0] if call.in_place else made


def _require_accepted(call: Call) -> None:
    """An older primitive was not tried, and in float32 it would take a type that a card refuses."""
    kind = call.op, *call.dtypes
    if isinstance(call.primitive, ops.Primitive) and call.is_coarse and kind not in _accepted:
        stand_ins.require_takes_bfloat16(call.primitive, call.arguments)
        _accepted.add(kind)


def _as_graph(call: Call, given: list[Any]) -> Any:
    """A graph writes only into Parameters, and the dispatch gets those as plain tensors."""
    written = [] if call.in_place else call.written
    held = {
        n: mindspore.Parameter(to_tensor(to_numpy(given[n])), f"written{n}")
        for n in written
        if type(given[n]) is Tensor
    }
    arguments = [held.get(*item) for item in enumerate(given)]
    made = stand_ins.of_call(call.op, call.primitive, arguments, bool(written))
    for n, parameter in held.items():
        overwrite(given[n], to_numpy(parameter))
    return made


def _on_trial(call: Call) -> tuple[Any] | None:
    if (call.op, *call.dtypes) not in _lacking:
        try:
            return (call.run(call.arguments),)
        except (RuntimeError, TypeError, ValueError) as error:
            if not native.lacks_kernel(error):
                raise
            _lacking.add((call.op, *call.dtypes))
    _missed.add(call.op)
    return None


def _if_whole(call: Call) -> tuple[Any] | None:
    """Only where a CPU has the kernel itself is it likely to have those of the gradient. The first
    call is tried on copies, which also raises what a card would."""
    kind = call.op, stand_ins.precision(), *call.dtypes
    if kind not in _whole:
        _missed.clear()
        with mindspore._no_grad():
            call.run(mapped(call.arguments, lambda x: to_tensor(to_numpy(x))))
        _whole[kind] = not (call.dtypes and (_missed or call.is_coarse))
    return (call.run(call.arguments),) if _whole[kind] else None


def _if_sure(simulated: Container[str], call: Call) -> tuple[Any] | None:
    """An older primitive that raises takes the whole tape with it, so none is run on trial."""
    lacks = call.dtypes and (call.op in simulated or call.is_coarse)
    return None if lacks else (call.run(call.arguments),)


def product(x: Any, y: Any) -> Any:
    """For use inside the dispatch, which does not see its own calls."""
    return _made(Call("Mul", [x, y], lambda given: given[0] * given[1]), _on_trial)


def _in_place(run: Native) -> Native:
    """The CPU loses a write into a view, so that is also made on a copy."""

    def write(arguments: Sequence[Any]) -> Any:
        target, *rest = arguments
        if not is_view(target):
            return run(arguments)
        with mindspore._no_grad():
            changed = to_numpy(run([to_tensor(to_numpy(target)), *rest]))
        result = run(arguments) if _pynative_executor.requires_grad() else target
        overwrite(target, changed)
        return result

    return write
