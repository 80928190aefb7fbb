"""Each `shard()` took effect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shardcheck.analysis import morphs
from shardcheck.model import names
from shardcheck.model.declarations import DeclaredLayout, DeclaredMorph
from shardcheck.model.findings import Finding
from shardcheck.model.program import Declared, Node, Program
from shardcheck.model.strategies import same_strategy
from shardcheck.model.text import library_of, listing, plural
from shardcheck.model.traits import RETYPING


def check(programs: Sequence[Program]) -> Iterator[Finding]:
    # A pipeline stage has only its own operators, so a declaration is judged over all the ranks
    # that made it.
    uses: dict[Declared, list[Node]] = {}
    expanded: set[Declared] = set()
    for program in programs:
        found = _uses(program)
        for declared, nodes in found.items():
            uses.setdefault(declared, []).extend(nodes)
        expanded.update(_expanded(program, [d for d, nodes in found.items() if not nodes]))
    every_stage = len({program.stage for program in programs}) == programs[0].stages
    unused = []
    for declared, nodes in uses.items():
        if declared in expanded or not (nodes or every_stage):
            continue
        finding = _judge(declared, nodes, programs[0].mode)
        if finding and finding.code == "ignored-strategy" and library_of(declared.location):
            unused.append(declared)
        elif finding:
            yield finding
    if unused:
        yield _note(unused)


def _uses(program: Program) -> dict[Declared, list[Node]]:
    operators: dict[str, list[Node]] = {}
    for node in program.by_name.values():
        operators.setdefault(names.base(node.name), []).append(node)
        operators.setdefault(f"{node.kind} {node.attrs.get('in_strategy')}", []).append(node)
    uses: dict[Declared, list[Node]] = {}
    for declared in program.declared:
        found = [node for name in declared.names for node in operators.get(name, [])]
        if not found and (declared.shared or not declared.names):
            found = operators.get(f"{declared.op} {declared.strategy}", [])
        uses.setdefault(declared, []).extend(found)
    return uses


def _expanded(program: Program, missing: list[Declared]) -> Iterator[Declared]:
    """Those that the compiler applied by writing a graph in the operator's place.

    It does so for a Morph, for ring attention and for a 2-D MatMul. The new operators belong to no
    attribute, so each vouches for one declaration of its kind that nothing else accounts for.
    """
    if any(isinstance(declared, DeclaredMorph) for declared in missing):
        yield from morphs.owners(program).values()
    unclaimed = [node for node in program.nodes() if _is_anonymous(node)]
    for declared in missing:
        for node in unclaimed:
            agrees = not node.strategy or same_strategy(declared.strategy or (), node.strategy)
            traceless = node.strategy is None and not isinstance(declared, DeclaredLayout)
            if node.kind == declared.op and agrees and not (traceless or node.op in RETYPING):
                unclaimed.remove(node)
                yield declared
                break


def _is_anonymous(node: Node) -> bool:
    if node.name:
        own = names.base(node.name).rpartition(".")[2] == node.kind
        return own and node.strategy is not None and not node.site
    made = node.provenance.purpose in (None, "rewrite") and not node.site
    return made and node.provenance.phase in ("forward", "recomputed")


def _judge(declared: Declared, nodes: list[Node], mode: str) -> Finding | None:
    name = declared.names[0] if declared.names else None
    subject = f"The strategy {declared.strategy} of {declared.op}{f' `{name}`' if name else ''}"
    sharded = [node for node in nodes if node.strategy is not None]
    for node in sharded:
        if node.strategy and not same_strategy(declared.strategy or (), node.strategy):
            message = f"{subject} was overridden: the compiler applied {node.strategy}."
            return Finding("overridden-strategy", message, declared.location, name)
    if sharded and not any(node.in_bprop and node.strategy is None for node in nodes):
        return None
    if mode not in ("semi_auto_parallel", "auto_parallel"):
        why = f"strategies have no effect in {mode} mode"
    elif declared.in_bprop or any(node.in_bprop for node in nodes):
        why = "inside bprop, an operator runs on the slices of its forward operator"
    elif declared.op in RETYPING:
        why = f"{declared.op} takes the layout of its neighbours"
    elif nodes:
        why = "it lies outside the part of the graph that the compiler shards"
    else:
        why = "it is never called, or was folded into a constant before sharding"
    return Finding("ignored-strategy", f"{subject} is ignored: {why}.", declared.location, name)


def _note(unused: list[Declared]) -> Finding:
    libraries = listing(dict.fromkeys(library_of(declared.location) for declared in unused))
    lines = plural(len({declared.location for declared in unused}), "line")
    message = (
        f"The shard() calls on {lines} of {libraries} have no effect here. A library shards the "
        "primitives of all its options, used or not."
    )
    return Finding("unused-strategies", message)
