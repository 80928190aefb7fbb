"""Which of the user's operators a refusal is about, found in the net's single-device program."""

from __future__ import annotations

import re
from dataclasses import dataclass

from shardcheck.analysis.graph import users
from shardcheck.model import names
from shardcheck.model.findings import Location
from shardcheck.model.layout import Shape
from shardcheck.model.program import Node, Program, Strategy, tensors_in
from shardcheck.model.refusal import Refusal
from shardcheck.model.traits import PLUMBING

TIED = re.compile(r"The parameter: (\S+) has multiple users")


@dataclass(frozen=True)
class Suspect:
    """`strategy` is the declared one. `settable` means that `shard=` can reach the operator."""

    name: str
    op: str
    location: Location | None
    shapes: tuple[Shape, ...]
    strategy: Strategy | None
    settable: bool
    transposed: tuple[bool, ...]

    def contraction(self, strategy: Strategy) -> tuple[int, int] | None:
        """Into how many pieces each side of a matrix product cuts the dimension that is summed."""
        if "MatMul" not in self.op or len(strategy) != 2 or min(map(len, strategy)) < 2:
            return None
        left, right = (*self.transposed, False, False)[:2]
        return strategy[0][-2 if left else -1], strategy[1][-1 if right else -2]


def suspects(refusal: Refusal, single: Program) -> list[Suspect]:
    if tied := TIED.search(refusal.headline):
        nodes = _users(single, tied[1])
    else:
        nodes = _at(refusal, single)
    found = {names.base(node.name): describe(single, node) for node in nodes}
    return list(found.values())


def _at(refusal: Refusal, single: Program) -> list[Node]:
    """The operator that was called from the same place, or else the only one of its kind."""
    said = " ".join([refusal.headline, *refusal.reasons])
    kinds = {*re.findall(r"operator (\w+) ", said), *re.findall(r"\b([A-Z]\w*?)Info\d*", said)}
    operators = [node for node in single.by_name.values() if not node.in_bprop]
    here = [node for node in operators if refusal.site and node.site == refusal.site]
    here = here or [n for n in operators if refusal.location and n.location == refusal.location]
    of_kind = [node for node in operators if node.op in kinds]
    # For an operator with several outputs, MindSpore may give the place where one of them is used.
    sole = of_kind if len({names.base(node.name) for node in of_kind}) == 1 else []
    here = [node for node in here if node.op in kinds] or sole or here or of_kind
    # Cells in a loop are called from one place. The log quotes the strategy that it refused.
    quoted = re.sub(r"[\s,]", "", said)
    declared = [n for n in here if re.sub(r"[\s,]", "", str(n.attrs.get("in_strategy"))) in quoted]
    here = declared or here
    return here[:1] if refusal.location or len({names.base(n.name) for n in here}) == 1 else []


def _users(single: Program, parameter: str) -> list[Node]:
    held = [single.variables[parameter].id] if parameter in single.variables else []

    def passes_on(node: Node) -> bool:
        return node.op in PLUMBING or node.op == "Cast"

    found = [node for node in users(single, held, passes_on) if node.name and not passes_on(node)]
    return sorted(found, key=lambda node: node.id)


def describe(single: Program, node: Node) -> Suspect:
    name = names.base(node.name)
    shapes = tuple(t.shape for value in node.inputs for t in tensors_in(single.types.get(value)))
    flags = [single.constants.get(value) for value in node.inputs]
    return Suspect(
        name=name,
        op=node.op,
        location=node.location,
        shapes=shapes,
        strategy=node.attrs.get("in_strategy"),
        settable=name.rpartition(".")[2] != node.op,
        transposed=tuple(flag for flag in flags if isinstance(flag, bool)),
    )
