"""Runs single operators on MindSpore's CPU kernels."""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any

import mindspore
import numpy as np

# A compiled graph has a dtype as its number.
from mindspore._c_expression.typing import type_to_type_id

# The eager path that takes an operator's arguments just as a compiled graph has them.
from mindspore.ops.primitive import Primitive, _run_op

from shardcheck._mindspore.tensors import to_numpy, to_tensor
from shardcheck.model.program import Node

# Attributes of the parallel compiler, which mean nothing to a kernel.
_NOT_FOR_KERNELS = re.compile(r"(in|out|gen)_(strategy|layout)|mirror_user_id|group_rank_ids")
_HALVES = {int(type_to_type_id(half)) for half in (mindspore.float16, mindspore.bfloat16)}
_NO_KERNEL = re.compile(
    r"unregistered|not supported|[Uu]nsupported op|not support|no attr:__infer__|find.* kernel"
    r"|Not implement exception|Not found op \w+ on device|KernelMod Init Failed"
    r"|[Cc]reate kernel|select kernel|[Ss]elect CPU"
)


def start() -> None:
    mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    mindspore.runtime.launch_blocking()


def keep_to_one_core() -> None:
    """Ranks run side by side, and MindSpore's idle threads spin. The public call can be made only
    once, and a script may make it."""
    mindspore._c_expression.RuntimeConf.get_instance().set_op_threads_num(1)


def reason(error: Exception) -> str:
    """MindSpore's messages begin with a frame of dashes and a heading."""
    lines = [line.strip() for line in str(error).splitlines()]
    said = next((line for line in lines if line and not line.startswith("-")), repr(error))
    return re.split(r"\. |, Please", said)[0].rstrip(".")[:160]


def lacks_kernel(error: Exception) -> bool:
    return bool(_NO_KERNEL.search(str(error)))


def _in_float32(op: str, arguments: list[Any]) -> list[Any]:
    """Halves arrive widened, so a trailing `dtype` argument that names one must be widened too."""
    if arguments and type(arguments[-1]) is int and arguments[-1] in _HALVES and _ends_in_dtype(op):
        return [*arguments[:-1], int(type_to_type_id(mindspore.float32))]
    return arguments


@functools.cache
def _ends_in_dtype(op: str) -> bool:
    kind = getattr(mindspore.ops.auto_generate, op, None)
    return bool(kind and list(inspect.signature(kind.__call__).parameters)[-1] == "dtype")


def run(node: Node, arguments: list[Any]) -> Any:
    if node.op.endswith("View") or node.op == "AsStrided":
        raise RuntimeError("it is a view, which MindSpore cannot run on its own")
    if node.op == "ReduceSum" and arguments[-1] is True and not np.size(arguments[1]):
        return arguments[0]  # with skip_mode, the kernel would put the total into the first element
    if node.op == "Select" and arguments[2].dtype == bool:  # as in the gradient of a written view
        arguments = [*arguments[:2], arguments[2].astype(arguments[1].dtype)]
    primitive = Primitive(node.op)
    for key, value in node.attrs.items():
        if value is not None and not _NOT_FOR_KERNELS.match(key):
            primitive.add_prim_attr(key, to_tensor(value))
    # Some kernels use an operand as scratch space. These, which get the weights, do not.
    copy = not node.op.startswith("MatMul") and node.op != "Gather"
    tensors = [to_tensor(argument, copy=copy) for argument in _in_float32(node.op, arguments)]
    try:
        result = to_numpy(_run_op(primitive, node.op, tensors))
    except Exception as error:
        missing = "MindSpore has no CPU kernel for it" if lacks_kernel(error) else ""
        raise RuntimeError(missing or reason(error)) from error
    for argument, tensor in zip(arguments, tensors, strict=True):
        if isinstance(argument, np.ndarray) and argument.flags.writeable:
            argument[...] = to_numpy(tensor, copy=False)
    return result
