"""Gaussian smoothing on a grid: what it proves about inputs near the one that was sampled.

The last bits of a floating-point sum of input and noise tell a model what the input was, which voids the
usual proof. Here the input is snapped to a grid, the noise is a Gaussian rounded to the same grid, and the
two add exactly. Their sum is then the real-valued noisy point, rounded. Rounding is only a first layer of the
sensor, and Gaussian smoothing holds for any sensor.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri

from sensecert_reasoning import widened
from sensecert_reasoning.arrays import Floats

METHOD = "grid"
STEPS_PER_SIGMA = 1 << 19  # at least, and fewer than twice as many
NOISE_SIGMAS = 9  # how far the noise reaches
# Bounds the total variation between one value of our noise and a rounded Gaussian. noise.py derives it.
NOISE_ERROR = 2.0**-42
# Lopsided rules can prove a label at any distance, so radii are capped. No budget gets this far by votes.
MAX_SIGMAS = 8
MAX_ROUNDING = 1e-4  # the most that float32 may move a projected input, in sigmas


@dataclass(frozen=True)
class Gaussian:
    """Noise with the standard deviation `sigma` on each of an input's `size` values.

    Only stored certificates whose method does not name the grid were not sampled `on_grid`.
    """

    sigma: float
    size: int
    on_grid: bool = True

    @property
    def step(self) -> float:
        """The grid's spacing. It is a power of two, so scaling by it is exact."""
        return math.ldexp(0.5, math.frexp(self.sigma / STEPS_PER_SIGMA)[1])

    @property
    def max_radius(self) -> float:
        return MAX_SIGMAS * self.sigma

    @property
    def _costs(self) -> tuple[float, float]:
        """What the grid takes from a probability, and from a radius."""
        return self.size * NOISE_ERROR, math.sqrt(self.size) * self.step

    def snap(self, x: NDArray[np.floating]) -> NDArray[np.int32] | Floats:
        """The nearest point of the grid, in steps. It is int32 if noise cannot make that overflow."""
        steps = np.rint(x.astype(np.float64) / self.step)
        fits = np.abs(steps).max() + (NOISE_SIGMAS + 1) * self.sigma / self.step < 2**31
        return steps.astype(np.int32) if fits else steps

    def probits(self, low: ArrayLike, high: ArrayLike) -> Floats:
        """Bounds [2, ...] on the ideal sensors' probits, from bounds on the probabilities that were sampled.

        Snapping moves each of two inputs by up to half a cell's diagonal. A narrowed input has fewer values,
        which leaves room for the float64 error of its projection.
        """
        if not self.on_grid:
            return ndtri(np.array([low, high], np.float64))
        error, diagonal = self._costs
        return self.within(ndtri(np.clip([np.subtract(low, error), np.add(high, error)], 0, 1)), diagonal)

    def within(self, probits: Floats, radius: ArrayLike) -> Floats:
        """The bounds [2, ..., atoms] that hold for every input within `radius` [...]."""
        return widened(probits, np.divide(radius, self.sigma))

    def rate_to_prove(self, radius: float) -> float:
        """A label that is sampled with a greater probability keeps a majority within `radius`.

        It inverts `probits` and `within`, and is rounded up.
        """
        error, diagonal = self._costs
        return min(float(ndtr((radius + diagonal) / self.sigma)) + error + 1e-12, 1.0)

    def draws_to_prove(self, radius: float, level: float) -> float:
        """How many unanimous votes prove `radius` at the significance `level`."""
        return math.log(level) / min(math.log(ndtr(radius / self.sigma)), -1e-9)

    def ceiling(self, draws: int, level: float) -> float:
        """The radius that `draws` unanimous votes prove at the significance `level`."""
        return self.sigma * float(ndtri(level ** (1 / draws)))

    def allows_narrowing(self, limits: tuple[float, float] | None, width: int) -> bool:
        """Whether noise may be drawn after an orthonormal projection that mixes `width` values at a time.

        Projected Gaussian noise is Gaussian, but float32 must keep it for every input within `limits`.
        """
        largest = max(map(abs, limits or [math.inf]))
        return largest * math.sqrt(width) * 2**-24 <= MAX_ROUNDING * self.sigma
