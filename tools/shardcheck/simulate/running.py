"""Runs programs for one step at a time, from whatever values they are given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardcheck.analysis.gradients import find_taps
from shardcheck.fabric.scheduler import Rank
from shardcheck.model.layout import Array
from shardcheck.model.program import Node, Program, Type
from shardcheck.model.records import Step, Values, flatten
from shardcheck.model.traits import COLLECTIVES
from shardcheck.simulate import streams
from shardcheck.simulate.interpreter import Interpreter, Ref, deref
from shardcheck.simulate.machine import Machine, wrong_type
from shardcheck.simulate.replicas import Replicas

# Is shown each node that a rank has run, with its operands and its result.
Watch = Callable[[Program, Node, list[Any], Any], None]


class Runner:
    """The ranks of one case, or its single device."""

    def __init__(self, programs: Sequence[Program], machine: Machine) -> None:
        self.programs, self.machine = programs, machine
        self.taps = {program.rank: find_taps(program) for program in programs}

    def step(
        self,
        values: Mapping[int, Values],
        watch: Watch | None = None,
        machine: Machine | None = None,
    ) -> dict[int, Step]:
        replicas = Replicas()
        used = replace(machine or self.machine, replicas=replicas if self.programs[1:] else None)

        def rank(program: Program) -> Rank:
            step = yield from self.rank(program, values[program.rank], watch, used, overlaps=True)
            return replicas.share(step)

        with np.errstate(all="ignore"):
            return streams.run(
                {p.rank: rank(p) for p in self.programs}, used.exchange, shared=False
            )

    def rank(
        self,
        program: Program,
        values: Values,
        watch: Watch | None = None,
        machine: Machine | None = None,
        *,
        overlaps: bool = False,
    ) -> Rank:
        state = {name: Ref(values[name]) for name in program.variables}
        taps, gradients, used = self.taps[program.rank], {}, machine or self.machine

        def observe(node: Node, inputs: list[Any], result: Any) -> None:
            for name, position in taps.get(node.id, ()):
                gradients[name] = deref(inputs[position])
            if node.op in COLLECTIVES and (problem := used.misfit(result, node.type)):
                raise wrong_type(program, node, problem)
            if watch:
                watch(program, node, inputs, result)

        apply = functools.partial(used.apply, program)
        fed = (values[name] for name in program.inputs or ())
        arguments = [_shaped(program.types[n], fed) for n in program.graphs[program.main].inputs]
        interpreter = Interpreter(program, state, apply, observe, overlaps=overlaps)
        output = yield from interpreter.run(arguments)
        return Step(flatten(output), gradients, {name: ref.value for name, ref in state.items()})


def _shaped(type_: Type, fed: Iterator[Array]) -> Any:
    if isinstance(type_, tuple):
        return tuple(_shaped(item, fed) for item in type_)
    value = next(fed)
    return (
        value if type_ or value.dtype.fields else value.item()
    )  # an exact number has no Python form
