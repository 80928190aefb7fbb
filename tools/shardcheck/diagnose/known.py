"""Which of the known differences a mismatch is.

One is cited only if the fault that it describes is seen on the way to the result that differs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from shardcheck.analysis.causes import upstream
from shardcheck.analysis.graph import Flow, is_plumbing, sources
from shardcheck.catalogue.known import BACKWARD, FORWARD, REPLACED
from shardcheck.compare import state
from shardcheck.model import names
from shardcheck.model.program import Node, Program
from shardcheck.model.strategies import is_split
from shardcheck.model.traits import REDUCING

Entries = Mapping[str, tuple[str, str]]
# What each operator was given on one device, by its name.
Operands = Mapping[str, list[Any]]

SLICE_NORM = (
    "To clip by a norm, use ClipByNorm or ClipByGlobalNorm from shardcheck.cells; see "
    "docs/known-differences.md#norms-of-gradients."
)


def _citation(section: str, what: str) -> str:
    return f"A known difference: {what}. See docs/known-differences.md#{section}."


def _axis(node: Node, operands: list[Any]) -> int | None:
    numbers = (x for x in (node.attrs.get("axis"), *operands[1:]) if type(x) is int)
    return next(numbers, None)


def _cuts(node: Node) -> tuple[int, ...]:
    return (node.strategy or ((),))[0]


def _axis_is_split(node: Node, operands: list[Any]) -> bool:
    axis = _axis(node, operands)
    return axis is None or _cuts(node)[axis] > 1


def _every_cut_splits(node: Node) -> bool:
    return all(cut > 1 for cuts in node.strategy or () for cut in cuts)


def _has_ties(node: Node, operands: list[Any]) -> bool:
    x, axes = operands[0], tuple(np.ravel(operands[1]).astype(int).tolist()) or None
    best = (np.max if node.op == "ReduceMax" else np.min)(x, axes, keepdims=True)
    return bool(((x == best).sum(axes) > 1).any())


# What must hold for a difference to show, beyond that its operator is split.
_CONDITIONS: dict[str, Callable[[Program, Node, list[Any]], object]] = {
    "indices-of-extremes": lambda _, node, xs: _axis_is_split(node, xs),
    "batchnorm": lambda _, node, xs: math.prod(_cuts(node)) > _cuts(node)[1],
    "negative-indices": lambda _, node, xs: _axis_is_split(node, xs) and np.any(xs[1] < 0),
    "gather-along-columns": lambda _, node, xs: _axis(node, xs) and _every_cut_splits(node),
    "gatherd": lambda program, node, xs: math.prod(_cuts(node)) < program.stage_size,
    "scatters-by-row": lambda _, node, xs: max(_cuts(node)[: xs[1].shape[-1]]) > 1,
    "stackext": lambda _, node, xs: (_axis(node, xs) or 0) < 0,
    "segment-extremes": lambda _, node, xs: 1 < _cuts(node)[0] < math.prod(_cuts(node)),
    "tied-maxima": lambda _, node, xs: _has_ties(node, xs),
}


def _about(program: Program, node: Node, entries: Entries, operands: Operands) -> list[str]:
    given = operands.get(names.base(node.name))
    return [
        _citation(key, what.format(op=node.op))
        for key, (ops, what) in entries.items()
        if node.kind in ops.split()
        if key not in _CONDITIONS or (given and _CONDITIONS[key](program, node, given))
    ]


def about_operator(program: Program, node: Node, operands: Operands) -> list[str]:
    """An operator that the compiler lays out wrongly shows only in the one that it feeds."""
    feeder = program.by_name.get(upstream(program, node.inputs, sharded=True)[0])
    suspects = [one for one in (node, feeder) if one and is_split(one.strategy)]
    return [line for one in suspects for line in _about(program, one, FORWARD, operands)][:1]


def _exposed(program: Program, node: Node, name: str, used: Container[object]) -> bool:
    if node.op.startswith("Reduce"):
        split = any(user.op == "AllReduce" for user in program.consumers.get(node.id, []))
        backward = (n for n in program.nodes() if n.provenance.gradient_of == node.op)
        return split and any(
            n.id in used and n.provenance.forward in (node.id, None) for n in backward
        )
    # The state may be named after its weight, as `moments.w` is.
    taken = filter(None, map(program.parameter_of, sources(program, node.inputs, is_plumbing)))
    weights = [weight for weight in taken if f".{name}".endswith(f".{weight}")]
    return "auto_parallel" in program.mode and any(_is_unsummed(program, w) for w in weights)


def _is_unsummed(program: Program, weight: str) -> bool:
    """Whether ranks repeat a weight, and no collective sums its gradient."""
    summed = any(n.op in REDUCING and n.provenance.weight == weight for n in program.nodes())
    return program.variables[weight].slice.pieces < program.stage_size and not summed


def _needed_for(program: Program, name: str) -> list[Node]:
    """The nodes from which a Parameter's update, or its gradient, is computed. The way may lead
    through its moments and its accumulator, which are named after it."""
    states = (other for other, one in program.variables.items() if one.role != "weight")
    own = {name, *(other for other in states if other.endswith(f".{name}"))}
    updates = [n.id for n in state.updates(program) if own & {*map(program.parameter_of, n.inputs)}]
    values = Flow(program).sources(updates)
    return [program.producers[value] for value in values if value in program.producers]


def _counts_a_lent_weight(program: Program, needed: list[Node]) -> bool:
    lends = any(node.provenance.lends_weight for node in program.nodes())
    return lends and any(node.provenance.purpose == "norm" for node in needed)


def _took_in_a_sum(program: Program, node: Node) -> bool:
    """The AllReduce that the rewrite makes anew no longer says whose gradient it is."""
    if node.op != "AllReduce" or not node.backward or node.provenance.forward is not None:
        return False
    source = program.producers.get(node.inputs[0])
    scaled = any(user.op == "Mul" for user in program.consumers.get(node.id, []))
    return bool(
        source and source.op == "AddN" and scaled and node.provenance.purpose == "reduction"
    )


def about_gradient(program: Program, name: str, operands: Operands) -> list[str]:
    """Gradients have no operator to blame, so this looks at what they are computed from."""
    needed = _needed_for(program, name)
    used = {node.id for node in needed}
    nodes = [n for n in program.by_name.values() if _exposed(program, n, name, used)]
    lines = [line for node in nodes for line in _about(program, node, BACKWARD, operands)]
    if program.stages == 1 and any("find the loss cnode" in line for line in program.logged):
        what = "with an auxiliary output, the loss's gradient is not divided among the ranks"
        lines.append(_citation("auxiliary-outputs", what))
    if _counts_a_lent_weight(program, needed):
        what = "the global norm counts a stage's part of a tied weight's gradient a second time"
        lines.append(_citation("tied-weights-in-a-global-norm", what))
    if any(_took_in_a_sum(program, node) for node in needed):
        what = "the compiler turns AllReduce(x) * y + z into AllReduce(x + z) * y"
        lines.append(_citation("slices-of-width-one", what))
    if "auto_parallel" in program.mode and any(node.in_bprop for node in needed):
        lines.append(
            "It is computed through a bprop of the net's own, which sees only slices and shares of "
            "the gradient. See docs/known-differences.md#custom-bprop."
        )
    return list(dict.fromkeys(lines + _about_adafactor(program, name)))


def _about_adafactor(program: Program, of: str = "") -> list[str]:
    """Its update is made of plain operators, so only its state tells of it."""
    held = (item for item in program.variables.items() if item[0].startswith("exp_avg_sq_"))
    states = [one for name, one in held if not of or f".{name}".endswith(f".{of}")]
    if any(one.slice.pieces > 1 for one in states):
        return [_citation("adafactor", "AdaFactor takes its root mean squares from a slice")]
    return []


def about_net(program: Program) -> list[str]:
    if any(node.op == "Dropout" and len(node.strategy or ()) == 3 for node in program.nodes()):
        return [_citation("dropoutext", REPLACED["dropoutext"][1])]
    return []


def about_update(program: Program) -> list[str]:
    if any(node.op == "Lamb" for node in program.nodes()):
        return [_citation("lamb", "Lamb takes its trust ratio from a slice of the weight")]
    return _about_adafactor(program)
