"""Gaussian noise in whole steps of the grid, from a table that is corrected to be exact.

A value takes one random word. Its high bits pick a start from a table, and its low bits add a uniform number
of steps. So its density is a staircase, which lies under the bell curve and covers over 99% of the area. For
the rest, each value has a small chance of a trial: a random point in boxes that cover the gap replaces the
value if it lies in the gap.

Whatever came before it, four things separate a value from a rounded Gaussian, in total variation: taking the
density at a cell's middle (below 2^-43), float64 rounding in that density (2^-48) and in the chance of a
trial (2^-47), and ending at nine sigma (2^-61). `gaussian.NOISE_ERROR` covers their sum.

One loop compiled by Numba would nearly halve the noise's time, and so save a CNN a tenth at most. That
does not pay for its 200 MB on disk, 100 MB of memory and half a second at every start.
"""

import math
import secrets
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from sensecert.inputs import Tensor
from sensecert.smoothing.gaussian import NOISE_SIGMAS, Gaussian
from sensecert_reasoning.arrays import Floats

Words = NDArray[np.uint32]
Steps = NDArray[np.int32]

BITS = 14
ENTRIES = 1 << BITS  # of a table; a larger one would not stay in the processor's cache
WIDTH = 1 << (32 - BITS)  # of the uniform part, in steps
STAIR = 1 << 8  # the steps that share a height, since every start is a multiple of it
INTERVAL = 1 << 16  # the width of a trial's box, in steps
WORDS_A_VALUE = 4  # of working memory
_HEADROOM = 1.5  # between the stairs and the curve, in entries, as rounding may put one more on a stair
_MAX_WAIT = 512  # between trials; a longer one is drawn in pieces, so that rounding stays small
_MAX_TRIALS = 1 << 13  # at a time, unless one batch needs more; enough to hide the interpreter's share
_KEY_BYTES = 1 << 32  # far below the 2^68 at which it would show that a counter's blocks never repeat


class Entropy:
    """Random bits from AES in counter mode. Each source takes its own key from the operating system."""

    def __init__(self) -> None:
        self._left = 0

    def fill(self, words: Words, spare: Words) -> None:
        """`spare` is as long. It gets encrypted, so the result is uniform whatever it holds."""
        if self._left <= 0:
            cipher = Cipher(algorithms.AES(secrets.token_bytes(16)), modes.CTR(bytes(16)))
            self._stream, self._left = cipher.encryptor(), _KEY_BYTES
        self._left -= self._stream.update_into(spare.data.cast("B"), words.data.cast("B"))


@dataclass(frozen=True, eq=False)
class Tables:
    """A height is the probability of one step. Stairs and intervals are counted from `lowest`."""

    sigma: float  # in steps
    lowest: int  # the first step that noise can reach
    entries: Steps  # each start, less the high bits that pick it, so that adding the whole word is enough
    stairs: Floats  # their heights
    chance: float  # of a trial
    boxes: NDArray[np.int64]  # of equal area: each one's interval
    spans: Floats  # the height of each interval's boxes together


def height(steps: NDArray[Any], sigma: float) -> Floats:
    heights: Floats = np.exp(np.square(steps / sigma) / -2) / (sigma * math.sqrt(2 * math.pi))
    return heights


@lru_cache(16)
def tables_for(sigma: float, xp: ModuleType = np) -> Tables:
    """`sigma` is in steps."""
    reach = math.ceil(NOISE_SIGMAS * sigma / INTERVAL) * INTERVAL
    edges = np.arange(-reach, reach, STAIR)
    starts = _starts(sigma)
    covering = starts.searchsorted(edges, "right") - starts.searchsorted(edges - WIDTH, "right")
    # The curve is monotone along a stair. Whatever the starts are, this scale keeps the stairs under it.
    least, most = np.sort(height(np.array([edges, edges + STAIR - 1]), sigma), axis=0)
    stairs = covering * (least[covering > 0] / covering[covering > 0]).min()

    gaps = (most - stairs).reshape(-1, INTERVAL // STAIR).max(axis=1)
    box = gaps.sum() / (ENTRIES - len(gaps))
    counts = np.ceil(gaps / box).astype(np.int64)
    counts[len(counts) // 2] += ENTRIES - counts.sum()  # spare boxes only make some trials fail
    return Tables(
        sigma,
        -reach,
        xp.asarray((starts - np.arange(ENTRIES) * WIDTH).astype(np.int32)),
        xp.asarray(stairs),
        box * INTERVAL * ENTRIES,
        xp.asarray(np.repeat(np.arange(len(counts)), counts)),
        xp.asarray(counts * box),
    )


def _starts(sigma: float) -> NDArray[np.int64]:
    """Quantiles of the Gaussian that the uniform part widens to `sigma`, less the headroom."""
    middles = np.arange(-5 * sigma, 5 * sigma, STAIR)
    density = height(middles, math.sqrt(sigma**2 - WIDTH**2 / 12)) - _HEADROOM / (ENTRIES * WIDTH)
    mass = density.clip(0).cumsum()
    chosen = middles[mass.searchsorted(np.linspace(0, mass[-1], ENTRIES + 2)[1:-1])]
    return np.rint((chosen - WIDTH / 2) / STAIR).astype(np.int64) * STAIR


class Noise:
    """One stream of independent noise, on a device."""

    def __init__(self, smoothing: Gaussian, entropy: Entropy, xp: ModuleType = np) -> None:
        self._tables, self._step = tables_for(smoothing.sigma / smoothing.step, xp), smoothing.step
        self._entropy, self._xp = entropy, xp
        self._unchecked: dict[str, Any] = {"mode": "wrap"} if xp is np else {}  # CuPy always wraps
        # The trials that succeeded among the next `_covered` values: where they are, and their steps.
        self._places, self._steps = xp.empty(0, np.int64), xp.empty(0, np.int64)
        self._covered = self._trials = 0

    def around(self, centres: NDArray[Any], rows: int, memory: Words, tiles: int = 1) -> Tensor:
        """`rows` noisy copies of snapped `centres`, in `memory`. Each depends on the exact sum alone.

        There is one centre [1, ...], or each row has its own [rows, ...]. If a centre is several `tiles`,
        each copy has the same noise on all of them.
        """
        shape = centres.shape[1:]
        total = rows * math.prod(shape)
        count = total // tiles
        picks, steps = memory[: 2 * count].view(np.int64), memory[2 * total :][:count].view(np.int32)
        words = memory[3 * total :][:count]
        self._entropy.fill(words, spare=steps.view(np.uint32))
        self._tables.entries.take(np.right_shift(words, 32 - BITS, out=picks), out=steps, **self._unchecked)
        steps += words.view(np.int32)
        self._correct(steps)

        noise, centres = steps.reshape(rows, 1, -1), centres.reshape(len(centres), tiles, -1)
        noisy = memory[3 * total : 4 * total].view(np.float32).reshape(rows, tiles, -1)
        if centres.dtype == np.int32:
            sums = noise if tiles == 1 else memory[:total].view(np.int32).reshape(noisy.shape)
            np.add(noise, centres, out=sums)
            np.multiply(sums, np.float32(self._step), out=noisy, dtype=np.float32)
        else:
            noisy[...] = (noise + centres) * self._step
        return noisy.reshape(rows, *shape)

    def _correct(self, steps: Steps) -> None:
        while self._covered < len(steps):
            needed = math.ceil(1.25 * self._tables.chance * len(steps)) + 16
            self._trials = max(needed, min(4 * self._trials, _MAX_TRIALS))
            self._try(self._trials)
        used = int(self._places.searchsorted(self._xp.asarray(len(steps))))
        steps[self._places[:used]] = self._steps[:used]
        self._places, self._steps = self._places[used:] - len(steps), self._steps[used:]
        self._covered -= len(steps)

    def _try(self, count: int) -> None:
        tables = self._tables
        bits, spare = self._xp.zeros((2, 5 * count), np.uint32)
        self._entropy.fill(bits, spare)
        words = bits[4 * count :]
        waits, heights = ((bits[: 4 * count].view(np.int64) | 1) * 2.0**-63).reshape(2, count)
        waited = (np.log(np.abs(waits)) / math.log1p(-tables.chance)).astype(np.int64)
        places = np.minimum(waited + 1, _MAX_WAIT).cumsum() + (self._covered - 1)

        intervals = tables.boxes.take(words >> (32 - BITS))
        along = intervals * INTERVAL + (words & (INTERVAL - 1))
        steps = along + tables.lowest
        gap = height(steps, tables.sigma) - tables.stairs.take(along // STAIR)
        (hits,) = ((np.abs(heights) * tables.spans.take(intervals) < gap) & (waited < _MAX_WAIT)).nonzero()
        self._places = np.concatenate([self._places, places.take(hits)])
        self._steps = np.concatenate([self._steps, steps.take(hits)])
        self._covered = int(places[-1]) + 1
