"""Compiled programs, for tests that look into them or damage them."""

from dataclasses import fields, is_dataclass, replace

import numpy as np

from shardcheck.pipeline import room
from shardcheck.workers import Batch
from shardcheck.workers.compiler import Compiler


def programs_of(case, values=False, ranks=None):
    with Batch(case.timeout) as batch:
        compiler = Compiler(batch, case, values=values)
        ranks = ranks or range(case.devices)
        compiler.start(ranks)
        return [compiler.result(rank) for rank in ranks]


def need_of(case):
    *ranks, single = programs_of(case, ranks=[*range(case.devices), None])
    return room.need(ranks, single)


def with_nodes(program, change):
    """`change` maps the main graph's nodes to new ones."""
    graph = program.graphs[program.main]
    changed = replace(graph, nodes=tuple(change(list(graph.nodes))))
    return replace(program, graphs={**program.graphs, program.main: changed})


def with_node(program, old, **changes):
    return with_nodes(
        program, lambda nodes: [replace(n, **changes) if n.id == old.id else n for n in nodes]
    )


def differences(one, other, path=""):
    """Where two programs differ, in any field."""
    if type(one) is not type(other):
        return [path]
    if is_dataclass(one):
        one, other = ({f.name: getattr(x, f.name) for f in fields(x)} for x in (one, other))
    if isinstance(one, (tuple, list)):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and one.keys() == other.keys():
        return [at for key in one for at in differences(one[key], other[key], f"{path}/{key}")]
    if isinstance(one, np.ndarray):
        one, other = ((x.dtype, x.shape, x.tobytes()) for x in (one, other))
    return [] if repr(one) == repr(other) else [path]
