"""What saves time and memory on a large tensor excuses nothing more."""

import numpy as np
import pytest

from shardcheck.compare.tolerance import Expected, typical
from shardcheck.compare.verdict import noise
from shardcheck.compare.verdict.matches import Match
from shardcheck.model.layout import Slice, identical
from shardcheck.model.records import Step

CALM = np.random.default_rng(0).uniform(1, 2, (600, 300)).astype(np.float32)
NOISY, QUIET = [(3, 4), (200, 9), (599, 299)], (100, 100)


def moved(places, by):
    values = CALM.copy()
    for place in places:
        values[place] += by
    return values


@pytest.mark.parametrize(
    ("first", "second", "wrong"),
    [
        (moved(NOISY, 0.01), CALM, ()),
        (moved(NOISY[:1], 0.01), moved(NOISY[1:], -0.01), ()),
        (moved(NOISY, 0.01), moved(NOISY[:1], 0.5), (1,)),
        (moved([QUIET], 0.5), moved(NOISY, 0.01), (0,)),
        (CALM, moved([QUIET], 0.01), (1,)),
    ],
    ids=["noise", "noise in other places", "too far", "a fault beside noise", "a small fault"],
)
def test_few_differing_elements_are_held_to_their_measured_noise(first, second, wrong):
    whole = Slice.whole(CALM.shape)
    match = Match(("gradient", "w"), Expected.of(CALM), {0: (whole, first), 1: (whole, second)})
    calm, disturbed = (Step((), {"w": x}, {}) for x in (CALM, moved(NOISY, 0.01)))
    (excused,) = noise.excuse([match], calm, lambda _: disturbed, halves=False)
    assert match.wrong_ranks
    assert excused.wrong_ranks == wrong


@pytest.mark.parametrize("seed", range(20))
def test_bands_part_at_every_gap_between_neighbouring_sizes(seed):
    rng = np.random.default_rng(seed)
    sizes = np.sort(2 ** rng.uniform(-60, 60, 12 + seed)).astype(np.float32)
    ends = np.flatnonzero(sizes[1:] > 30 * sizes[:-1])[::-1] + 1
    wanted = [(np.inf, np.median(sizes)), *((sizes[n] / 2, np.median(sizes[:n])) for n in ends)]
    assert ends.size
    np.testing.assert_allclose(Expected.of(rng.permutation(sizes)).bands, wanted, rtol=1e-6)


def test_the_typical_size_is_the_median_of_what_is_not_zero():
    assert [typical(np.float32(x)) for x in ([0, 9, 1, 2], [4, 0, 9, 1, 2], [0])] == [2, 3, 0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_identical_means_every_bit(dtype):
    values = CALM.astype(dtype)
    values[0, 0], values[-1, -1] = np.nan, 0.0
    other = values.copy()
    assert identical(values[:, 150:], other[:, 150:].copy())
    other[-1, -1] = -0.0
    assert not identical(values, other)
    assert not identical(values, values.reshape(300, 600))
