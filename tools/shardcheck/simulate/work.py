"""Counts what a rank computes, reads, writes and sends in one step."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable

from shardcheck.model import traits
from shardcheck.model.program import Program, tensors_in
from shardcheck.model.work import Effort, Transfer, Work
from shardcheck.simulate.memory import Launch, Step

_PRODUCT = re.compile(r"(Batch)?MatMul(Ext)?|GroupedMatmul(V\d)?|Dense|Mm|Addmm|Baddbmm")
# These read no more of their operands than they give.
_PICKING = re.compile(r"Gather\w*|Embedding|IndexSelect|(Strided)?Slice(Ext)?")
# By FlashAttention's enum of layouts, the axis of the sequence where it is not 1; and two modes.
_SEQUENCE_AXIS, _DEFAULT_MODE, _FULL_MODE = {1: 2, 2: 0, 4: 0}, 0, 1


def of(step: Step) -> Work:
    """Work on weights and finished gradients is done once, unless the graph repeats it. Where the
    micro-batches call one function, so is all that lies outside them, such as the global norm."""
    program, runs = step.program, Counter(launch.node.id for launch in step.launches)
    parts: dict[bool, list[Launch]] = {False: [], True: []}
    micro_batches = 1 + max((n.provenance.micro_batch or 0 for n in program.nodes()), default=0)
    are_calls = micro_batches > 1 and micro_batches in runs.values()
    for launch in step.launches:
        is_outside = are_calls and launch.node.provenance.micro_batch is None
        is_once = launch.kind != "activations" or is_outside
        parts[is_once and runs[launch.node.id] == 1].append(launch)
    return Work(
        _effort(program, parts[False]),
        _effort(program, parts[True]),
        program.stages,
        micro_batches,
        program.folds_back,
    )


def _effort(program: Program, launches: Iterable[Launch]) -> Effort:
    flops = streamed = count = 0
    sent: Counter[tuple[str, tuple[int, ...]]] = Counter()
    for launch in launches:
        node = launch.node
        read, made = (sum(tensor.size for tensor in side) for side in (launch.read, launch.made))
        if node.op in traits.COLLECTIVES:
            members = node.members if node.peer is None else (program.rank, node.peer)
            sent[node.op, members] += max(read, made)
        elif launch.is_view or not made:
            continue
        elif products := _products(program, launch):
            flops += round(2 * products)
        else:
            picks = _PICKING.fullmatch(node.op) or node.op in traits.SHAPE_ONLY
            streamed += made + (made if picks else read)
        count += 1
    return Effort(flops, streamed, count, tuple(Transfer(*key, n) for key, n in sent.items()))


def _products(program: Program, launch: Launch) -> float:
    """How many multiplications an operator gives to the matrix unit."""
    node, read, made = launch.node, launch.read, launch.made[0]
    if _PRODUCT.fullmatch(node.op) and read:
        left = read[node.op in ("Addmm", "Baddbmm")]
        columns = (tensors_in(node.type)[0].shape or (1,))[-1]
        return left.elements * (columns if columns > 0 else made.unknown)
    if node.op.startswith("FlashAttentionScore"):
        # The gradient makes the scores again, and then has four products to their two.
        return _attention(program, launch) * (2.5 if node.op.endswith("Grad") else 1)
    if re.fullmatch(r"Conv[23]D(Backprop(Input|Filter))?", node.op):
        weight = node.type if node.op.endswith("Filter") else program.types.get(node.inputs[1])
        image = read[0] if "Backprop" in node.op else made
        return sum(
            image.elements * abs(math.prod(kernel.shape[1:])) for kernel in tensors_in(weight)
        )
    return 0


def _attention(program: Program, launch: Launch) -> float:
    """A causal mask saves half of the scores, and a window more."""
    node, (query, key, value) = launch.node, launch.read[:3]
    numbers = [n for n in map(program.constants.get, node.inputs) if isinstance(n, int)]
    before, after, _, layout, mode = ([0] * 5 + numbers)[-5:]  # 0 for those that are not constant
    shape = tensors_in(program.types[node.inputs[1]])[0].shape
    keys = shape[_SEQUENCE_AXIS.get(layout, 1)]
    keys = keys if keys > 0 else key.unknown
    full = mode == _FULL_MODE or (mode == _DEFAULT_MODE and after >= keys)
    seen = keys if full else min(keys / 2, max(before + after, 1))
    return seen * query.elements * (1 + value.elements / key.elements)
