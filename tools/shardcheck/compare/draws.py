"""Whether replicas still agree when each rank draws from the seeds that its process would have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from shardcheck.compare import steps
from shardcheck.compare.bench import Bench
from shardcheck.compare.starts import Start
from shardcheck.model.findings import Finding
from shardcheck.model.traits import DRAWING, UNREPEATABLE
from shardcheck.simulate import randomness
from shardcheck.simulate.interpreter import CannotRunError


def require_repeatable(bench: Bench) -> None:
    for node in (node for program in bench.programs for node in program.nodes()):
        if node.op in UNREPEATABLE and node.op not in bench.machine.registered:
            raise CannotRunError(node, "it draws random numbers, which no two runs share")


def with_own_seeds(
    bench: Bench, draw: Callable[[], Start], local: set[steps.Key]
) -> Iterator[Finding]:
    """`local` is the state of which each rank keeps its own share."""
    node = next((n for program in bench.programs for n in program.nodes() if n.op in DRAWING), None)
    if node is None:
        return
    start = draw()
    wanted = bench.alone(start.single)
    actual = bench.ranks.step(start.ranks, None, replace(bench.machine, stand_in=randomness.own))
    for match in bench.matches(start, wanted, actual):
        if match.key in local or match.guessed or (match.shares and match.key[0] == "output"):
            continue
        if pair := steps.drifting(match.held, match.expected):
            message = (
                f"With the seeds that real processes get, ranks {pair[0]} and {pair[1]} draw "
                f"different numbers in {node}, and then disagree about "
                f"{steps.label(match.key, bench.programs)}. Give it the same seed on every rank."
            )
            yield Finding("replica-seeds", message, node.location, node.name or None)
            return
