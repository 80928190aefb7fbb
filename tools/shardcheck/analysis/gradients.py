"""Finds, in a compiled program, the gradient that the optimizer is handed for each weight.

The ranks are compiled exactly as the user wrote them, so nothing marks these values. They are
found by going back from a weight's update to where the optimizer's own nodes begin.
"""

from __future__ import annotations

import math

from shardcheck.analysis.graph import sources
from shardcheck.model.layout import Shape
from shardcheck.model.program import Node, Program, TensorType, data_inputs
from shardcheck.model.traits import PASSING, READING

# For each node, the weights whose gradients it reads, and at which input.
Taps = dict[int, list[tuple[str, int]]]


def find_taps(program: Program) -> Taps:
    taps: Taps = {}
    for node in program.nodes():
        name = node.provenance.weight
        if not (name and node.provenance.in_optimizer and node.writes):
            continue
        if found := _entry(program, node, program.variables[name].type.shape):
            taps.setdefault(found[0].id, []).append((name, found[1]))
    return taps


def _entry(program: Program, update: Node, shape: Shape) -> tuple[Node, int] | None:
    def fits(value: int) -> bool:
        type_ = program.types.get(value)
        return isinstance(type_, TensorType) and type_.shape == shape

    def inside(value: int) -> bool:
        node = program.producers.get(value)
        return bool(node and node.provenance.in_optimizer and (node is update or fits(value)))

    values = sources(program, [update.id], lambda node: inside(node.id))
    nodes = [program.producers[value] for value in values if inside(value)]

    def past_scale(node: Node, position: int) -> tuple[Node, int]:
        """The compiler merges the optimizer's `loss_scale` with the reducer's mean before it."""
        if node.op in ("Mul", "Muls") and any(value in program.constants for value in node.inputs):
            readers = (reader for reader in nodes if node.id in data_inputs(reader))
            if reader := next(readers, None):
                return reader, list(data_inputs(reader)).index(node.id)
        return node, position

    for node in nodes:
        for position, value in enumerate(data_inputs(node)):
            handed = fits(value) and not inside(value) and not _is_own_state(program, value)
            if handed and (value not in program.constants or math.prod(shape) > 1):
                return past_scale(node, position)
    return None


def _is_own_state(program: Program, value: int) -> bool:
    """Whether a value is only a weight or a moment, and not an accumulated gradient."""
    *_, origin = sources(program, [value], lambda node: node.op in READING | PASSING)
    name = program.parameter_of(origin)
    return name is not None and not name.startswith("accu_grads.")
