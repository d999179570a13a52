"""Where to put the next balls, and how many draws each gets. A plan steers the work, and proves nothing.

It pictures the pipeline as one sensor, whose chance p of the right vote varies along the path. By Chernoff's
bound, n draws then prove the radius sigma * z if n * KL(p, Phi(z)) reaches the log of 1 / level.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, rel_entr

from sensecert_reasoning.arrays import Floats

BEST = 2.8  # the highest probit of p that a plan counts on, beyond the margin
OVERHEAD = 25  # the work of making and judging one ball, in draws
SPARE = 1.1  # times the draws that should just be enough
OVERLAP = 1e-6  # of neighbouring balls, in sigmas, so that rounding leaves nothing between them
_HALVES = np.geomspace(0.004, 2, 37)  # the lengths tried from a ball's centre to its end, in sigmas


class Slot(NamedTuple):
    """A ball to try. It does its part if it proves `reach`."""

    position: float
    reach: float
    draws: int


class Tiles(NamedTuple):
    """Equal balls that would fill a gap."""

    start: float
    half: float  # of each one's share of the gap
    balls: int
    reach: float
    draws: float  # for each; infinite if no number looks enough

    def slots(self) -> list[Slot]:
        centres = self.start + self.half * (2 * np.arange(self.balls) + 1)
        return [Slot(centre, self.reach, int(self.draws)) for centre in centres.tolist()]


class Planner(NamedTuple):
    sigma: float
    margin: float  # the part of each ball's radius that covers none of the path

    @property
    def best(self) -> float:
        return BEST + self.margin / self.sigma

    def probit(self, radius: float, draws: int, alpha: float) -> float:
        """The probit of p that would explain a ball's proved radius."""
        probits = np.linspace(0, self.best, 300)
        enough = _draws(probits, radius / self.sigma, alpha) <= draws
        return float(probits[enough.argmax()]) if enough.any() else self.best

    def tiles(self, start: float, end: float, probit: float, alpha: float) -> Tiles:
        """The cheapest way to fill a gap, if each ball has the level `alpha`."""
        counts = np.maximum(np.ceil((end - start) / (2 * self.sigma * _HALVES)), 1)
        halves = (end - start) / (2 * counts)
        reaches = halves + self.margin + OVERLAP * self.sigma
        draws = np.ceil(SPARE * _draws(probit, reaches / self.sigma, alpha))
        best = (counts * (draws + OVERHEAD)).argmin()
        return Tiles(start, float(halves[best]), int(counts[best]), float(reaches[best]), float(draws[best]))


def _draws(probit: ArrayLike, z: ArrayLike, alpha: float) -> Floats:
    ours, needed = np.asarray(probit), np.asarray(z)
    divergence = rel_entr(ndtr(ours), ndtr(needed)) + rel_entr(ndtr(-ours), ndtr(-needed))
    with np.errstate(divide="ignore"):
        return -math.log(alpha) / np.where((ours > needed) & (divergence > 0), divergence, 0.0)
