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

from shardcheck.compare.tolerance import gap, is_float, magnitude, typical
from shardcheck.compare.verdict.matches import Key, Match, quantities
from shardcheck.model.layout import Array, assemble, fresh_zeros, rows
from shardcheck.model.program import Node
from shardcheck.model.records import Step
from shardcheck.model.traits import SUMMING
from shardcheck.simulate.interpreter import Ref, deref
from shardcheck.simulate.machine import Perturb

MARGIN = 4.0
# A long float32 sum gathers many roundings. Halves are summed in float32, and rounded once.
_DISTURBANCE = {"float64": 2.0**-48, "float32": 2.0**-19, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_SEEDS, _FACTORS = 3, 1 << 17
_FEW, _LARGE = 16, 1 << 16


def excuse(
    matches: list[Match], calm: Step, rerun: Callable[[Perturb], Step], *, halves: bool
) -> list[Match]:
    """The matches, with what rounding may add. It stops measuring once that covers them all."""
    results = dict(quantities(calm))
    gradients: list[Key] = [("gradient", match.key[1]) for match in matches if halves]
    moves = {key: _Moves(results[key]) for key in gradients if key in results}
    for match in matches:
        moves[match.key] = _Moves(
            results[match.key], _differing(match), halves or bool(match.shares)
        )
    # Where one run leaves a sign or a ReLU alone, its partner flips it.
    for seed, sign in itertools.product(range(_SEEDS), (1, -1)):
        excused: list[Match] = []  # the last round's are as large as the results
        _note(moves, rerun(_disturbance(seed, sign)))
        excused += (_with_noise(match, moves, halves=halves) for match in matches)
        if not any(match.wrong_ranks for match in excused):
            break
    return excused


class _Moves:
    """The most that a result has moved. If it is large and few of its elements differ, only
    those are watched, and the others are allowed no noise."""

    def __init__(self, calm: Array, differing: Array | None = None, whole: bool = True) -> None:
        self.calm, self._differing, self._places = calm, differing, None
        if differing is not None and not whole and _FEW * differing.sum() + _LARGE < calm.size:
            self._differing, self._places = None, np.flatnonzero(differing)
        self.most = np.zeros(self._watched(calm).shape, np.float32)

    def _watched(self, values: Array) -> Array:
        return values if self._places is None else values.flat[self._places]

    def note(self, values: Array) -> None:
        if values.shape == self.calm.shape:
            now, calm = self._watched(values), self._watched(self.calm)
            for run in rows(calm.shape):
                self.most[run] = np.maximum(self.most[run], gap(now[run], calm[run]))

    def noise(self) -> Array:
        """Of the elements that differ, one that happened to move little counts as a usual one."""
        among = self.most if self._differing is None else self.most[self._differing]
        usual = np.median(among) if among.size and is_float(self.calm) else 0
        if self._places is None:
            return np.asarray(MARGIN * (self.most + usual))
        noise = fresh_zeros(self.calm.shape, self.most.dtype)
        noise.flat[self._places] = MARGIN * (self.most + usual)
        return noise


def _differing(match: Match) -> Array:
    """The elements that differ on any rank."""
    none = np.zeros(match.expected.values.shape, bool)
    found = none.copy()
    for piece, values in {(p, id(x)): (p, x) for p, x in match.held.values()}.values():
        if (outside := match.expected.part(piece).outside(values)).any():
            found |= assemble([(piece, outside)], none)
    return found


def _note(moves: Mapping[Key, _Moves], disturbed: Step) -> None:
    for key, values in quantities(disturbed):
        if key in moves:
            moves[key].note(values)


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


def _with_noise(match: Match, moves: Mapping[Key, _Moves], *, halves: bool) -> Match:
    expected, noise = match.expected, moves[match.key].noise()
    gradient = moves.get(("gradient", match.key[1])) if halves and match.key[0] == "state" else None
    if gradient and gradient.calm.shape == noise.shape:
        # Adam moves a weight by the sign of its gradient, which a half's rounding often turns.
        doubt = MARGIN * (gradient.most + np.median(gradient.most))
        share = doubt / np.maximum(np.maximum(magnitude(gradient.calm), doubt), 1e-30)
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
