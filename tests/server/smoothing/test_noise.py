import numpy as np
import pytest
from scipy import stats

from sensecert.smoothing import noise
from sensecert.smoothing.gaussian import NOISE_ERROR, Gaussian
from sensecert.smoothing.noise import (
    ENTRIES,
    INTERVAL,
    STAIR,
    WIDTH,
    WORDS_A_VALUE,
    Entropy,
    Noise,
    height,
    tables_for,
)

SIGMAS = [1e-12, 0.12, 0.25, 0.3, 0.4999, 1e12]


class Seeded(Entropy):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def fill(self, words, spare):
        words[...] = self.rng.integers(1 << 32, size=words.shape, dtype=np.uint32)


def batches(x, rows, count, sigma=1.0):
    source, centre = Noise(Gaussian(sigma, 1), Seeded()), Gaussian(sigma, 1).snap(np.asarray(x, np.float32))
    memory = np.zeros(WORDS_A_VALUE * rows * centre.size, np.uint32)
    return (source.around(centre[None], rows, memory).copy() for _ in range(count))


@pytest.mark.parametrize("sigma", SIGMAS)
def test_the_tables_give_every_step_its_gaussian_probability(sigma):
    tables = tables_for(sigma / Gaussian(sigma, 1).step)
    assert (len(tables.entries), len(tables.boxes), tables.chance < 0.01) == (ENTRIES, ENTRIES, True)
    starts = np.sort(tables.entries + (np.arange(ENTRIES) * WIDTH).astype(np.int32))
    edges = np.arange(tables.lowest, -tables.lowest, STAIR)
    steps = (edges[:, None] + [0, 101, STAIR - 1]).ravel()
    intervals = (steps - tables.lowest) // INTERVAL
    gap = height(steps, tables.sigma) - tables.stairs[(steps - tables.lowest) // STAIR]
    accepted = gap / tables.spans[intervals]
    assert -1e-12 < accepted.min() < accepted.max() <= 1
    used = tables.stairs.sum() * STAIR  # the table's value stays whenever no trial succeeds
    ways = starts.searchsorted(steps, "right") - starts.searchsorted(steps - WIDTH, "right")
    tried = tables.chance * np.bincount(tables.boxes)[intervals] * accepted / INTERVAL
    found = (used * ways / WIDTH + tried) / ENTRIES
    assert np.allclose(
        found, stats.norm.pdf(steps, scale=sigma / Gaussian(sigma, 1).step), rtol=1e-13, atol=0
    )
    assert 2 * stats.norm.cdf(tables.lowest / tables.sigma) < NOISE_ERROR / 1000


@pytest.mark.parametrize(("rows", "count"), [(500_000, 2), (37, 5000)])
@pytest.mark.parametrize("sigma", [0.12, 1e12])
def test_noise_is_normal_around_each_value_in_batches_of_any_size(sigma, rows, count):
    x = np.float32([0.3, -70.45, 17.5]) * sigma
    values = np.concatenate(list(batches(x, rows, count, sigma)))
    assert not np.remainder(values, Gaussian(sigma, 1).step).any()
    assert stats.kstest(((values - x) / sigma).ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize("shift", [0, 8, 10])
def test_the_low_bits_of_the_noise_are_uniform(shift):
    (values,) = batches([0], 1_000_000, 1)
    steps = (values.ravel() / Gaussian(1.0, 1).step).astype(int)
    assert stats.chisquare(np.bincount((steps >> shift) % 256)).pvalue > 0.001


def test_trials_give_both_tails_their_mass():
    """The table alone ends near 3.6 sigma."""
    far = np.concatenate([z[np.abs(z) > 2.5] for z in batches([0], 1 << 17, 1200)])
    for side in (far, -far):
        for edge in (2.5, 3, 3.25, 3.5, 3.75, 4, 4.5, 5):
            assert stats.binomtest(int((side > edge).sum()), 1200 << 17, stats.norm.sf(edge)).pvalue > 1e-4


def test_a_point_too_large_for_int32_gives_the_same_function_of_the_sum():
    (small,), (large,) = batches([200, -1e-9], 1000, 1), batches([200, 1e30], 1000, 1)
    assert (Gaussian(1, 1).snap(np.float32([200])).dtype, Gaussian(1, 1).snap(np.float32([4090])).dtype) == (
        np.int32,
        np.float64,
    )
    assert np.array_equal(small[:, 0], large[:, 0])
    assert (large[:, 1] == np.float32(1e30)).all()


@pytest.mark.parametrize("lag", [1, 2, 512, 1000])
def test_values_are_independent_within_and_across_batches(lag):
    values = np.concatenate(list(batches(np.zeros(10), 100, 1000))).ravel()
    edges = [-np.inf, -2.8, -1, 0, 1, 2.8, np.inf]
    assert stats.chi2_contingency(np.histogram2d(values[:-lag], values[lag:], bins=edges)[0]).pvalue > 0.001


def test_no_stream_repeats_across_sources_or_keys(monkeypatch):
    monkeypatch.setattr(noise, "_KEY_BYTES", 32)
    words = np.zeros((100, 10, 4), np.uint32)
    for source in words:
        entropy = Entropy()
        for row in source:
            entropy.fill(row, spare=np.zeros(4, np.uint32))
    assert len(np.unique(words.reshape(-1, 4), axis=0)) == 1000
