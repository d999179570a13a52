"""What the votes for sets of a categorical sensor's atoms, its pools, add to a box.

A box lets every atom take all the probability that is left, at once. A pool's bounds limit their total. Each
atom's odds, exp(weight), lie between two broken lines, so bounding a sum of odds is a fractional knapsack.
Sums and factors are held as logs. docs/proofs/markov-logic.md has the argument.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from sensecert_reasoning.arrays import EPSILON, HUGE, MAX_WEIGHT, Floats, Ints, restore_infinities
from sensecert_reasoning.regions.threat import SLACK
from sensecert_reasoning.regions.trust import Trust
from sensecert_reasoning.timing import checking

Pool = tuple[int, ...]  # sensed atoms, in order

# Where an interval is cut. The pieces are finest at its start, where most atoms stay.
_CUTS = np.linspace(0, 1, 33) ** 2
_BATCH_CELLS = 1 << 16
_LARGEST_LOG = 750  # of a positive float64, in size


@dataclass(frozen=True, eq=False)
class Pooling:
    """One categorical sensor's atoms, split into pools by the class that each favours.

    Up to a positive multiple, a label's probability less a rival's is at least a sum of gains less a sum of
    losses. Each term is one of the sensor's odds times a factor, but for the last, which is its factor alone.
    `factors(label, low, high)` gives those [2, rivals, atoms + 1], gains first, for the box of all sensors.
    """

    sensor: slice
    pools: tuple[Pool, ...]
    owners: Ints  # [pools]: the class, or -1 for the atoms that favour none
    factors: Callable[[int, Floats, Floats], Floats]

    def totals(self, values: Floats) -> Floats:
        """The sums [pools] of values [n] of all sensed atoms."""
        return np.asarray(np.bincount(self.pool_of, values[self.sensor]), np.float64)

    def shares(self, trust: Trust, atoms: Floats, pools: Floats, shift: float = 0.0) -> "Shares":
        """From bounds on the probits of all atoms [2, n] and the pools. Each atom also moves by `shift`."""
        outward = np.array([[-1], [1]]) * (shift + SLACK)
        own = Trust(trust.scale[self.sensor], trust.floor[self.sensor], trust.ceiling[self.sensor])
        low, high = (ndtr(atoms[:, self.sensor]) + outward).clip(0, 1)
        return Shares(self, own, low, high, ndtr(pools) + outward * np.bincount(self.pool_of))

    def lead(self, label: int, low: Floats, high: Floats, ours: "Shares", theirs: "Shares") -> float:
        """A number that is positive only if the label wins wherever the box [n] and the shares allow.

        Gains are bounded by `ours` and losses by `theirs`, which differ only in a forecast.
        """
        gains, losses = self.factors(label, low, high)
        with np.errstate(divide="ignore", invalid="ignore"):
            least = np.logaddexp(ours.least(gains[:, :-1]), gains[:, -1]).clip(-HUGE)
            most = np.logaddexp(theirs.most(losses[:, :-1]), losses[:, -1]).clip(-HUGE)
        roundings = len(self.pool_of) * len(_CUTS) + _LARGEST_LOG * (1 + ours.trust.scale.max())
        leads = least - most - 16 * EPSILON * roundings * (np.abs(least) + np.abs(most) + 1)
        return float(restore_infinities(leads, MAX_WEIGHT).min())

    @cached_property
    def members(self) -> Ints:
        """[pools, size of the largest]: atoms counted from the sensor's first, and then -1."""
        members = np.full((len(self.pools), max(map(len, self.pools))), -1)
        for row, pool in zip(members, self.pools, strict=True):
            row[: len(pool)] = np.subtract(pool, self.sensor.start)
        return members

    @cached_property
    def pool_of(self) -> Ints:
        """The pool [atoms] of each of the sensor's atoms."""
        pools, places = np.nonzero(self.members >= 0)
        return pools[self.members[pools, places].argsort()]


@dataclass(frozen=True, eq=False)
class Shares:
    """Bounds on the probabilities with which one sensor votes for its atoms, and for its pools."""

    pooling: Pooling
    trust: Trust
    low: Floats  # [atoms]
    high: Floats
    pools: Floats  # [2, pools]

    def least(self, factors: Floats) -> Floats:
        """Lower bounds [rows] on the sum of each atom's odds times its factor [rows, atoms]."""
        needed, top = self._above_low(self.pools[0])
        cuts = self.low + np.multiply.outer(_CUTS, top - self.low)
        slopes = self.trust.log_slopes(self.trust.flattest.clip(cuts[:-1], cuts[1:]))
        rise = self._poured(factors, slopes, np.diff(cuts, axis=0), needed - self._rounding, order=1)
        return np.logaddexp(self._sum(factors, self.low), rise)

    def most(self, factors: Floats) -> Floats:
        """Upper bounds [rows] on the same."""
        spare, top = self._above_low(self.pools[1] + self._rounding)
        turn = self.trust.flattest.clip(self.low, top)
        # Below the turn the odds are concave and may start vertically, so their first piece is free.
        steps = _CUTS[1:, None] ** 2 if (turn > self.low).any() else np.ones((1, 1))
        cuts = np.minimum(self.low + steps * (turn - self.low), turn)
        # Above it they are convex, and so lie under their chord.
        chord = log_excess(self._weights(top), self._weights(turn)) - np.log(top - turn)
        slopes, widths = np.vstack([self.trust.log_slopes(cuts[:-1]), chord]), np.diff([*cuts, top], axis=0)
        rise = self._poured(factors, slopes, widths, spare + self._rounding, order=-1)
        return np.minimum(np.logaddexp(self._sum(factors, cuts[0]), rise), self._sum(factors, top))

    @property
    def _rounding(self) -> float:
        """The most that a sum of widths can be off."""
        return 4 * EPSILON * len(self.low) * len(_CUTS)

    def _above_low(self, totals: Floats) -> tuple[Floats, Floats]:
        """How far the totals [pools] are above their atoms' low ends, and where that could take each atom."""
        excess = (totals - np.bincount(self.pooling.pool_of, self.low)).clip(0)
        return excess, np.minimum(self.high, self.low + excess[self.pooling.pool_of])

    def _weights(self, probabilities: Floats) -> Floats:
        return np.minimum(self.trust.weights(ndtri(probabilities)), HUGE)

    def _sum(self, factors: Floats, probabilities: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(factors + self._weights(probabilities), axis=1))

    def _poured(self, factors: Floats, slopes: Floats, widths: Floats, amounts: Floats, order: int) -> Floats:
        """What the sums [rows] gain when each pool's amount fills its atoms' pieces [pieces, atoms].

        The flattest pieces are filled first, or with `order` -1 the steepest.
        """
        members = self.pooling.members
        widths = np.where(members[..., None] >= 0, widths.T[members], 0.0)
        slopes = np.where(widths > 0, np.minimum(slopes, HUGE).T[members], -np.inf)
        factors = np.where(members >= 0, factors[:, members], -np.inf)
        pairs = np.argwhere((factors > -np.inf).any(axis=2) & (amounts > 0))
        rise, size = np.full(len(factors), -np.inf), widths[0].size
        step = 1 + _BATCH_CELLS // size
        for start in checking(range(0, len(pairs), step)):
            rows, pools = pairs[start : start + step].T
            slope = (factors[rows, pools, :, None] + slopes[pools]).reshape(len(rows), size)
            in_turn = np.arange(len(rows))[:, None], (order * slope).argsort(axis=1)
            width = widths[pools].reshape(len(rows), size)[in_turn]
            filled = (amounts[pools, None] - (width.cumsum(axis=1) - width)).clip(0, width)
            np.logaddexp.at(rise, rows, np.logaddexp.reduce(slope[in_turn] + np.log(filled), axis=1))
        return rise


def log_excess(first: Floats, second: Floats) -> Floats:
    """log(exp(first) - exp(second)), or -inf where that difference is not positive."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(first > second, first + np.log(-np.expm1(second - first)), -np.inf)
