"""Gaussian noise by the Box-Muller transform, vectorised, with no cut-off in its tails."""

import math

import numpy as np
from numpy.typing import NDArray

from sensecert.inputs import Tensor

# Below this 32-bit word the uniform's grid is too coarse for its logarithm, and it ends at 6.7 sigma.
TAIL_WORD = 1 << 12
_TAIL_START = math.log(2**32 / TAIL_WORD)


Words = NDArray[np.uint32]


class Entropy:
    """Random bits seeded from the operating system: no two threads, requests or replicas share a stream.

    A `seed` is for replay in tests; the sampler never gives one.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._generator = np.random.Generator(np.random.SFC64(seed))

    def words(self, count: int) -> Words:
        return self._generator.bit_generator.random_raw(count // 2).view(np.uint32)

    def exponentials(self, count: int) -> NDArray[np.float64]:
        return self._generator.standard_exponential(count)


def fill_normal(out: Tensor, sigma: float, entropy: Entropy) -> None:
    """Fill `out`, flat and of even length, with independent draws from N(0, sigma^2), on any device."""
    half = out.size // 2
    words = entropy.words(out.size)
    radius_words, angle_words = words[:half], words[half:]
    first, second = out[:half], out[half:]
    tail = np.flatnonzero(radius_words < TAIL_WORD) if radius_words.min() < TAIL_WORD else None

    # Each half of `words` is read once and then serves as scratch space.
    second[...] = angle_words.view(np.int32)
    second *= np.float32(math.pi / 2**31)
    radius = angle_words.view(np.float32)
    radius[...] = radius_words
    radius += np.float32(0.5)
    radius *= np.float32(2.0**-32)
    np.log(radius, out=radius)
    if tail is not None:
        # -log(u) is exponential, which has no memory: past a point, it is that point plus a fresh draw.
        radius[tail] = -_TAIL_START - entropy.exponentials(tail.size)
    radius *= np.float32(-2 * sigma**2)
    np.sqrt(radius, out=radius)

    np.cos(second, out=first)
    np.sin(second, out=second)
    first *= radius
    second *= radius
