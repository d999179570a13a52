"""Gaussian noise in whole steps of the grid, from a table that is corrected to be exact.

Knots lie 2^16 steps apart. A value is a knot from a table plus two uniform draws, whose sum spreads as a
triangle to the knots on either side. So its density is a broken line, and each knot has as many entries as
keep that line under the bell curve, which covers over 99% of the area. For the rest, each value has a small
chance of a trial: a random point in boxes that cover the gap replaces the value if it lies in the gap.

Whatever came before it, four things separate a value from a rounded Gaussian, in total variation: taking the
density at a cell's middle (below 2^-43), float64 rounding in that density (2^-48) and in the chance of a
trial (2^-47), and ending at nine sigma (2^-61). `gaussian.NOISE_ERROR` covers their sum.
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

SPACING = 1 << 16  # of the knots, in steps
BITS = 14
ENTRIES = 1 << BITS  # of a table; a larger one would not stay in the processor's cache
WORDS_A_VALUE = 5  # of working memory
_MAX_WAIT = 512  # between trials; a longer one is drawn in pieces, so that rounding stays small
_MAX_TRIALS = 1 << 13  # at a time, unless one batch needs more; enough to hide the interpreter's share
_KEY_BYTES = 1 << 32  # far below the 2^36 that the cipher allows one key


class Entropy:
    """Random bits from AES in counter mode. Each source takes its own key from the operating system."""

    def __init__(self) -> None:
        self._left = 0

    def fill(self, words: Words, spare: Words) -> None:
        """`spare` is as long. It gets encrypted, so the result is uniform whatever it holds."""
        if self._left <= 0:
            # GCM encrypts in counter mode too, and OpenSSL runs it twice as fast as the plain mode.
            cipher = Cipher(algorithms.AES(secrets.token_bytes(16)), modes.GCM(bytes(12)))
            self._stream, self._left = cipher.encryptor(), _KEY_BYTES
        self._left -= self._stream.update_into(spare.data.cast("B"), words.data.cast("B"))


@dataclass(frozen=True, eq=False)
class Tables:
    """A height is the probability of one step. An interval runs from one knot to the next."""

    sigma: float  # in steps
    entries: Steps  # where the triangle around each entry's knot starts
    chance: float  # of a trial
    boxes: NDArray[np.int16]  # of equal area: each one's interval, or the last knot for a spare one
    knots: Steps
    line: Floats  # the table's height at each knot
    slopes: Floats  # its rise a step, from each knot on
    spans: Floats  # the height of each interval's boxes together


def height(steps: NDArray[Any], sigma: float) -> Floats:
    heights: Floats = np.exp(np.square(steps / sigma) / -2) / (sigma * math.sqrt(2 * math.pi))
    return heights


@lru_cache(16)
def tables_for(sigma: float, xp: ModuleType = np) -> Tables:
    """`sigma` is in steps."""
    reach = math.ceil(NOISE_SIGMAS * sigma / SPACING)
    knots = np.arange(-reach, reach + 1) * SPACING
    curve = height(knots, sigma)
    # A chord strays from the curve by at most the interval's square over 8, times the second derivative.
    near, far = np.sort(np.abs([knots[:-1], knots[1:]]), axis=0)
    bend = (SPACING / sigma) ** 2 / 8 * height(near, sigma)
    above, below = bend * ((far / sigma) ** 2 - 1).clip(0), bend * (1 - (near / sigma) ** 2).clip(0)
    limits = curve - np.maximum(np.append(above, 0), np.append(0, above))

    # As with seats in a parliament: a knot's k-th entry fits if an entry adds at most 1/k of its limit.
    fits = limits[:, None] / np.arange(1, ENTRIES // 16)
    chosen = np.argpartition(-fits.ravel(), ENTRIES)[:ENTRIES]
    owners = np.sort(chosen // fits.shape[1])
    line = np.bincount(owners, minlength=len(knots)) * fits.ravel()[chosen].min()

    gaps = np.maximum((curve - line)[:-1], (curve - line)[1:]) + below
    box = gaps.sum() / (ENTRIES - len(knots))
    counts = np.ceil(gaps / box).astype(np.int64)
    boxes = np.repeat(np.arange(len(knots)), np.append(counts, ENTRIES - counts.sum()))
    return Tables(
        sigma,
        xp.asarray((knots[owners] - (SPACING - 1)).astype(np.int32)),
        box * SPACING * ENTRIES,
        xp.asarray(boxes.astype(np.int16)),
        xp.asarray(knots.astype(np.int32)),
        xp.asarray(line),
        xp.asarray(np.append(np.diff(line) / SPACING, 0)),
        xp.asarray(np.append(counts * box, np.inf)),
    )


class Noise:
    """One stream of independent noise, on a device."""

    def __init__(self, smoothing: Gaussian, entropy: Entropy, xp: ModuleType = np) -> None:
        self._tables, self._step = tables_for(smoothing.sigma / smoothing.step, xp), smoothing.step
        self._entropy, self._xp = entropy, xp
        self._unchecked: dict[str, Any] = {"mode": "wrap"} if xp is np else {}  # CuPy always wraps
        # The trials that succeeded among the next `_covered` values: where they are, and their steps.
        self._places, self._steps = xp.empty(0, np.int64), xp.empty(0, np.int32)
        self._covered = self._trials = 0

    def around(self, centre: NDArray[Any], rows: int, memory: Words, tiles: int = 1) -> Tensor:
        """`rows` noisy copies of a snapped `centre`, in `memory`. Each depends on the exact sum alone.

        If `centre` is several `tiles`, each copy has the same noise on all of them.
        """
        return self.around_each(centre[None], rows, memory, tiles)

    def around_each(self, centres: NDArray[Any], rows: int, memory: Words, tiles: int = 1) -> Tensor:
        """The same for one centre [1, ...], or for a centre of each row's own [rows, ...]."""
        shape = centres.shape[1:]
        total = rows * math.prod(shape)
        count = total // tiles
        picks, steps = memory[: 2 * count].view(np.int64), memory[2 * total :][:count].view(np.int32)
        words = memory[3 * total :][: (3 * count + 1) // 2]
        self._entropy.fill(words, spare=memory[: len(words)])
        pick, first, second = words.view(np.uint16)[: 3 * count].reshape(3, count)
        self._tables.entries.take(np.right_shift(pick, 16 - BITS, out=picks), out=steps, **self._unchecked)
        steps += first
        steps += second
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

        intervals = tables.boxes.take(words >> (32 - BITS)).astype(np.int64)
        along = words.view(np.int32) & (SPACING - 1)
        steps = tables.knots.take(intervals) + along
        gap = (
            height(steps, tables.sigma) - tables.line.take(intervals) - tables.slopes.take(intervals) * along
        )
        (hits,) = ((np.abs(heights) * tables.spans.take(intervals) < gap) & (waited < _MAX_WAIT)).nonzero()
        self._places = np.concatenate([self._places, places.take(hits)])
        self._steps = np.concatenate([self._steps, steps.take(hits)])
        self._covered = int(places[-1]) + 1
