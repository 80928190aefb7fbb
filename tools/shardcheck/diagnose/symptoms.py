"""What an error looks like: how large it is, and whether it is a factor or a drift."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from shardcheck.compare.tolerance import gap, is_float, wide
from shardcheck.compare.verdict.matches import Match, differing, drifting
from shardcheck.model.text import plural, ranks_text

_FEWEST_SHIFTED = 3


def size(match: Match) -> str:
    ranks = differing(match.held, match.expected)
    worst, wrong, total, special = 0.0, 0, 0, False
    for piece, values in (match.held[rank] for rank in ranks):
        wanted = match.expected.part(piece)
        off = wanted.outside(values)
        special |= bool(
            (off & ~(np.isfinite(wide(values)) & np.isfinite(wide(wanted.values)))).any()
        )
        worst = max(worst, float(gap(values, wanted.values).max(initial=0)))
        wrong, total = wrong + int(off.sum()), total + off.size
    if special:
        return f"has NaN or infinity in other places than one device, on {ranks_text(ranks)}"
    share = f" in {wrong / total:.0%} of its elements" if total > len(ranks) else ""
    return (
        f"is off by up to {worst:.3g}{share} on {ranks_text(ranks)}, where the right values "
        f"reach {match.expected.signal.max(initial=0):.3g}"
    )


def signatures(match: Match, *, explained: bool) -> list[str]:
    """Unless it is `explained` otherwise, a factor in a gradient gets the usual suspects."""
    lines = []
    if (factor := _factor(match)) is not None:
        lines.append(f"It is off by the constant factor {factor:.4g}.")
        if match.key[0] == "gradient" and factor and not explained:
            lines[-1] += " Check gradients_mean, loss_repeated_mean and sens."
        lines += _sum_or_mean(factor, match)
    elif shift := _shift(match):
        lines.append(f"It has the right values, shifted by {plural(abs(shift), 'element')}.")
    # Which slice of an output a rank holds is only a guess once its values are wrong.
    placed = not match.guessed or all(p.shape == p.local_shape for p, _ in match.held.values())
    if placed and not match.shares and (pair := drifting(match.held, match.expected)):
        lines.append(f"Replicas drift apart: ranks {pair[0]} and {pair[1]} should hold the same.")
    elif not match.guessed and (rank := _misplaced(match)) is not None:
        lines.append(f"Rank {rank} has the slice that another rank should have.")
    return lines


def _sum_or_mean(factor: float, match: Match) -> list[str]:
    holders = len(match.held) // len({piece for piece, _ in match.held.values()})
    for ratio, did, due in ((factor, "sum", "mean"), (1 / (factor or np.inf), "mean", "sum")):
        if holders > 1 and abs(ratio - holders) < 1e-3 * holders:
            return [f"That is the {did} over its {holders} ranks, where their {due} is due."]
    return []


def _shift(match: Match) -> int | None:
    """By how far in the whole the first wrong rank's values lie from their place."""
    ranks, whole = differing(match.held, match.expected), match.expected
    if not ranks or whole.values.size < _FEWEST_SHIFTED or not is_float(whole.values):
        return None
    piece, values = match.held[ranks[0]]
    flat, own = wide(whole.values).ravel(), wide(values).ravel()
    places = np.ravel(piece.take(np.arange(flat.size).reshape(whole.values.shape)))
    probe = int(np.abs(own).argmax())
    shift = int(np.abs(flat - own[probe]).argmin() - places[probe])
    inside = (places + shift >= 0) & (places + shift < flat.size)
    fits = np.isclose(own[inside], flat[places[inside] + shift], 1e-4, 1e-6 * np.abs(flat).max())
    is_shifted = fits.all() and np.unique(own[inside]).size >= _FEWEST_SHIFTED
    return shift if is_shifted and _misplaced(match) is None else None


def scaled_by_slice(match: Match) -> bool:
    ranks = differing(match.held, match.expected)
    each = (_factor(replace(match, held={rank: match.held[rank]})) for rank in ranks)
    return _factor(match) is None and len({p for p, _ in match.held.values()}) > 1 and all(each)


def _misplaced(match: Match) -> int | None:
    others = [match.expected.part(piece) for piece in {p for p, _ in match.held.values()}]
    for rank in differing(match.held, match.expected):
        values = match.held[rank][1]
        if any(o.values.shape == values.shape and not o.differs(values) for o in others):
            return rank
    return None


def _factor(match: Match) -> float | None:
    if wide(match.expected.values).dtype.kind != "f":
        return None
    columns = []
    for piece, values in match.held.values():
        part = match.expected.part(piece)
        start = 0 if part.before is None else wide(part.before).astype(np.float64)
        changes = wide(values) - start, wide(part.values) - start, part.allowed
        columns.append([np.ravel(change).astype(np.float64) for change in changes])
    actual, wanted, allowed = map(np.concatenate, zip(*columns, strict=True))
    if not (np.isfinite(actual).all() and np.isfinite(wanted).all() and wanted.any()):
        return None
    factor = float(actual @ wanted / (wanted @ wanted))
    if (np.abs(actual - factor * wanted) > 2 * abs(factor) * allowed).any():
        return None
    if 2 * (np.abs(actual - wanted) > allowed).sum() < np.count_nonzero(wanted):
        return None  # a few elements are wrong, and the factor is about 1
    # One number is always some multiple of another, so only a whole ratio means anything.
    ratio = max(abs(factor), 1 / abs(factor)) if factor else 0
    whole = abs(ratio - round(ratio)) < 1e-3 and round(ratio) != 1
    return factor if match.expected.values.size > 1 or whole else None
