"""Keeps the ranks of one step from doing, and holding, the same thing twice."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shardcheck.model.layout import Array, identical
from shardcheck.model.program import Node
from shardcheck.model.records import Step, leaves

_TINY, _LARGE = 16, 1 << 16


class Replicas:
    """Arrays are never written to, so two that lie at one place in memory are equal."""

    def __init__(self) -> None:
        self._done: dict[object, tuple[Any, Any]] = {}
        self._held: dict[object, Array] = {}

    def once(self, node: Node, operands: tuple[Any, ...], compute: Callable[[], Any]) -> Any:
        """For a `compute` that depends on nothing else. It keeps no array alive, and a result
        counts only while its operands still hold their places."""
        arrays = tuple(x for x in leaves(operands) if _is_placed(x))
        if not any(array.size > _LARGE for array in arrays):
            return compute()
        key = pickle.dumps((node.op, node.attrs, node.type, _described(operands)))
        if key in self._done:
            known = _strong(self._done[key])
            if not any(x is None for x in leaves(known)):
                return known[1]
        result = compute()
        if all(isinstance(x, np.ndarray) for x in leaves(result)):
            self._done[key] = _weak((arrays, result))
        return result

    def share(self, step: Step) -> Step:
        """A large result that an earlier rank has too, from other operands, is kept once."""
        for results in (step.gradients, step.state):
            for name, values in results.items():
                if values.size > _LARGE and not values.dtype.fields:
                    other = self._held.setdefault((name, values.flat[::1009].tobytes()), values)
                    if other is not values and identical(other, values):
                        results[name] = other
        return step


def _is_placed(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > _TINY


def _described(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_described, value))
    if not isinstance(value, np.ndarray):
        return value
    content = (value.ctypes.data, value.strides) if _is_placed(value) else value.tobytes()
    return [value.dtype.name, value.shape, content]


def _weak(value: Any) -> Any:
    return tuple(map(_weak, value)) if isinstance(value, tuple) else weakref.ref(value)


def _strong(value: Any) -> Any:
    return tuple(map(_strong, value)) if isinstance(value, tuple) else value()
