"""Graphs compile for the virtual device, and running one gives placeholders."""

from __future__ import annotations

import warnings
from typing import Any

# The executors behind Cell.compile and jit, and the call that starts a dataset's queue.
from mindspore import _c_expression
from mindspore.dataset.engine.datasets import _ToDevice

from shardcheck._mindspore import device, mindir
from shardcheck._mindspore.tensors import to_tensor
from shardcheck.ir import Type


class PlaceholderWarning(UserWarning):
    """A test ran a graph, and got zeros."""


def _zeros(type_: Type) -> Any:
    if isinstance(type_, tuple):
        return tuple(map(_zeros, type_))
    return type_ and type_.zeros()


def intercept(virtual: device.VirtualDevice) -> None:
    for name in ("GraphExecutor_", "JitExecutor_"):
        _intercept_executor(getattr(_c_expression, name), virtual)
    # Replacing only the first of these makes the others segfault.
    device.replace_everywhere(_c_expression.init_exec_dataset, lambda *_, **__: True)
    for method in ("send", "stop_send", "continue_send"):
        setattr(_ToDevice, method, lambda _: None)


def _intercept_executor(executor: Any, virtual: device.VirtualDevice) -> None:
    compile_graph, run_graph = executor.compile, executor.__call__
    unrunnable: set[str] = set()

    def compile_(self: Any, *arguments: Any) -> Any:
        if virtual.target == "CPU":
            return compile_graph(self, *arguments)
        unrunnable.update(argument for argument in arguments if isinstance(argument, str))
        with virtual.compiling():
            return compile_graph(self, *arguments)

    def run(self: Any, inputs: Any, phase: str) -> Any:
        if phase not in unrunnable:
            return run_graph(self, inputs, phase)
        warnings.warn(
            "The virtual Ascend device runs nothing: this graph's outputs are placeholders, zeros "
            "of the right shape. Use shardcheck.assert_equivalent to check numbers.",
            PlaceholderWarning,
            stacklevel=2,
        )
        model = mindir.read(self.get_func_graph_proto(phase, "mind_ir", False))
        return to_tensor(_zeros(model.types.get(model.graphs[model.main].output)))

    executor.compile, executor.__call__ = compile_, run
