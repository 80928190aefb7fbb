"""The same program with float32 wherever it has float16 or bfloat16."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from shardcheck.model.program import Program, TensorType, tensors_in
from shardcheck.simulate.machine import HALVES

_NAMES = {half.name for half in HALVES}


def has_halves(program: Program) -> bool:
    return any(t.dtype in _NAMES for type_ in program.types.values() for t in tensors_in(type_))


def widened(program: Program, *, values: bool = True) -> Program:
    """Without `values`, the starting values are left out."""
    if not has_halves(program):
        return program
    graphs = {
        title: replace(graph, nodes=tuple(replace(n, type=_wide(n.type)) for n in graph.nodes))
        for title, graph in program.graphs.items()
    }

    def variables(held: Any) -> Any:
        return {
            n: replace(v, type=_wide(v.type), initial=_wide(v.initial) if values else None)
            for n, v in held.items()
        }

    return replace(
        program,
        graphs=graphs,
        constants={value: _wide(held) for value, held in program.constants.items()},
        types={value: _wide(type_) for value, type_ in program.types.items()},
        variables=variables(program.variables),
        inputs=program.inputs and variables(program.inputs),
    )


def _wide(item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple(map(_wide, item))
    if isinstance(item, TensorType) and item.dtype in _NAMES:
        return replace(item, dtype="float32")
    if isinstance(item, np.ndarray) and item.dtype in HALVES:
        return item.astype(np.float32)
    return item
