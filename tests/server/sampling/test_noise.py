import numpy as np
import pytest
from scipy import stats

from sensecert.sampling.noise import TAIL_WORD, Entropy, fill_normal


def draw(size, entropy, sigma=1.0):
    noise = np.empty(size, np.float32)
    fill_normal(noise, sigma, entropy)
    return noise


def seeded():
    return Entropy(seed=0)


def test_noise_is_normal_with_the_given_sigma():
    assert stats.kstest(draw(2_000_000, seeded(), sigma=0.25) / 0.25, "norm").pvalue > 0.001


def test_both_tails_have_their_full_mass():
    entropy, edges, size, rounds = seeded(), np.array([3, 4, 4.5, 5, 5.3]), 1 << 18, 800
    extreme = np.concatenate([z[np.abs(z) > 3] for z in (draw(size, entropy) for _ in range(rounds))])
    for side in (extreme, -extreme):
        for edge in edges:
            test = stats.binomtest(int((side > edge).sum()), size * rounds, stats.norm.sf(edge))
            assert test.pvalue > 1e-4, edge


def test_the_smallest_word_does_not_cut_the_tail_off():
    class AllZeroBits(Entropy):
        def words(self, count):
            return np.zeros(count, np.uint32)

    radii = draw(200_000, AllZeroBits(seed=0))[:100_000].astype(float)
    assert radii.max() > np.sqrt(2 * 33 * np.log(2)), "the end of Box-Muller on 32 bits"
    assert stats.kstest(radii**2 / 2 + np.log(TAIL_WORD / 2**32), "expon").pvalue > 0.001


@pytest.mark.parametrize("lag", [1, 2, 500_000])
def test_values_are_independent_even_when_they_share_a_radius(lag):
    noise = draw(1_000_000, seeded())
    cells = np.histogram2d(*(stats.norm.cdf(part) for part in (noise[:-lag], noise[lag:])), bins=12)[0]
    assert stats.chisquare(cells.ravel()).pvalue > 0.001


def test_two_sources_never_share_a_stream():
    assert len({Entropy().words(2).tobytes() for _ in range(1000)}) == 1000
