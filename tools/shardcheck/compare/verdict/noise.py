"""Measures how much rounding alone can move each result.

Sharding changes the order of sums. So the single-device program is run again with the operands of
its sums disturbed by about as much as they are rounded. A result that cancels to nothing, such as
the gradient of an attention key's bias, then shows how large its noise is.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardcheck.compare.tolerance import gap, magnitude, typical
from shardcheck.compare.verdict.matches import Key, Match, quantities
from shardcheck.model.layout import Array, assemble, rows
from shardcheck.model.program import Node
from shardcheck.model.records import Step
from shardcheck.model.traits import SUMMING
from shardcheck.simulate.interpreter import Ref, deref
from shardcheck.simulate.machine import Perturb

MARGIN = 4.0
# A long float32 sum gathers many roundings. Halves are summed in float32, and rounded once.
_DISTURBANCE = {"float64": 2.0**-48, "float32": 2.0**-19, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_SEEDS, _FACTORS = 3, 1 << 17


def excuse(
    matches: list[Match], calm: Step, rerun: Callable[[Perturb], Step], *, halves: bool
) -> list[Match]:
    """The matches, with what rounding may add. It stops measuring once that covers them all."""
    wanted = {match.key for match in matches} | {("gradient", m.key[1]) for m in matches if halves}
    results = {key: value for key, value in quantities(calm) if key in wanted}
    moved: dict[Key, Array] = {key: np.zeros(x.shape, np.float32) for key, x in results.items()}
    # Where one run leaves a sign or a ReLU alone, its partner flips it.
    for seed, sign in itertools.product(range(_SEEDS), (1, -1)):
        excused: list[Match] = []  # the last round's are as large as the results
        _note_moves(moved, results, rerun(_disturbance(seed, sign)))
        excused += (_with_noise(match, moved, results if halves else {}) for match in matches)
        if not any(match.wrong_ranks for match in excused):
            break
    return excused


def _note_moves(moved: Mapping[Key, Array], calm: Mapping[Key, Array], disturbed: Step) -> None:
    for key, value in quantities(disturbed):
        if key in calm and value.shape == calm[key].shape:
            for run in rows(value.shape):
                moved[key][run] = np.maximum(moved[key][run], gap(value[run], calm[key][run]))


def drowns(match: Match) -> bool:
    """Whether its noise would hide a fault of a tenth."""
    noise = match.expected.noise
    return noise is not None and 10 * typical(noise) > typical(match.expected.signal)


def is_chaotic(wrong: list[Match]) -> bool:
    """Whether rounding alone moves most of these by a hundredth. A few runs cannot bound that."""
    measured = [
        (m.expected.noise, m.expected.signal) for m in wrong if m.expected.noise is not None
    ]
    return 2 * sum(100 * noise.max() > signal.max() for noise, signal in measured) > len(wrong)


def _with_noise(match: Match, moved: Mapping[Key, Array], results: Mapping[Key, Array]) -> Match:
    """Among the elements that differ, one that happened to move little counts as a usual one."""
    expected, own = match.expected, moved[match.key]
    flags = [(piece, expected.part(piece).outside(x)) for piece, x in match.held.values()]
    flagged = assemble(sorted(flags, key=lambda f: f[1].sum()), np.zeros(own.shape, bool))
    noise = MARGIN * (own + (np.median(own[flagged]) if expected.relative and flagged.any() else 0))
    gradient: Key = "gradient", match.key[1]
    if match.key[0] == "state" and gradient in results and results[gradient].shape == own.shape:
        # Adam moves a weight by the sign of its gradient, which a half's rounding often turns.
        doubt = MARGIN * (moved[gradient] + np.median(moved[gradient]))
        share = doubt / np.maximum(np.maximum(magnitude(results[gradient]), doubt), 1e-30)
        noise = noise + 2 * share * expected.signal.max(initial=0)
    return replace(match, expected=replace(expected, noise=np.asarray(noise)))


@functools.cache
def _factors(size: float, dtype: Any) -> Array:
    """Each operand takes a run of these from a random place, which is faster than drawing anew."""
    return np.asarray(1 + size * np.random.default_rng(0).uniform(-1, 1, _FACTORS), dtype)


def _disturbance(seed: int, sign: float) -> Perturb:
    generator = np.random.default_rng(seed)

    def shake(stored: Any, widened: Any) -> Any:
        if isinstance(widened, tuple):
            return tuple(map(shake, stored, widened))
        size = _DISTURBANCE.get(stored.dtype.name) if isinstance(stored, np.ndarray) else None
        if size is None:
            return widened
        factors = _factors(sign * size, widened.dtype)
        flat, shaken = np.ravel(widened), np.empty(widened.size, widened.dtype)
        for first in range(0, flat.size, _FACTORS // 2):
            run = slice(first, first + _FACTORS // 2)
            drawn = factors[generator.integers(_FACTORS // 2) :]
            np.multiply(flat[run], drawn[: len(flat[run])], shaken[run])
        return shaken.reshape(widened.shape)

    def perturb(node: Node, operands: list[Any], arguments: list[Any]) -> list[Any]:
        # Elsewhere equal values must stay equal: a maximum's gradient finds its element by them.
        if not SUMMING.search(node.op):
            return arguments
        return [
            argument
            if node.writes and isinstance(operand, Ref)
            else shake(deref(operand), argument)
            for operand, argument in zip(operands, arguments, strict=True)
        ]

    return perturb
