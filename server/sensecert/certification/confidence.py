"""Confidence intervals from votes. They hold at the same time, by the union bound over their ends."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import cycle, islice, repeat, starmap
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv

from sensecert.sampling.votes import Votes
from sensecert_reasoning import Pool
from sensecert_reasoning.arrays import Bools, Floats
from sensecert_reasoning.timing import checkpoint

# Ends move outward by this much, relative, to cover rounding.
SLACK = 1e-12
# The time limit is checked after computing this many bounds, which takes a few milliseconds.
BATCH = 256
KEPT_ENDS = 8192  # early looks ask for the same few bounds again and again


@dataclass(frozen=True)
class Levels:
    """For each atom, the significance level of its lower and its upper confidence bound.

    `pools` has the same two levels [2] for the total votes of some sets of one categorical sensor's atoms.
    """

    low: Floats
    high: Floats
    pools: Mapping[Pool, Floats] = field(default_factory=dict)

    @property
    def ends(self) -> Floats:
        """Every level, so their sum is all the alpha that they spend."""
        return np.concatenate([self.low, self.high, *self.pools.values()])

    def __mul__(self, share: float) -> "Levels":
        pools = {pool: ends * share for pool, ends in self.pools.items()}
        return Levels(self.low * share, self.high * share, pools)

    def __add__(self, other: "Levels") -> "Levels":
        more = {pool: ends + self.pools.get(pool, 0.0) for pool, ends in other.pools.items()}
        return Levels(self.low + other.low, self.high + other.high, {**self.pools, **more})


class Intervals(NamedTuple):
    """Bounds on each atom's probability of a vote, at the input itself."""

    low: Floats
    high: Floats


def clopper_pearson(votes: Votes, levels: Levels) -> Intervals:
    return Intervals(_ends(lower_end, votes, levels.low), _ends(upper_end, votes, levels.high))


def confidence_intervals(votes: Votes, levels: Levels, soft: Bools) -> Intervals:
    """Clopper-Pearson intervals, or Bentkus's for the `soft` atoms, whose draws add anything from 0 to 1.

    Bentkus (2004): such a sum's tail, at a whole number, is at most e times the binomial's of the same mean.
    """
    if not soft.any():
        return clopper_pearson(votes, levels)
    share = np.where(soft, 1 / math.e, 1.0)
    shared = Levels(levels.low * share, levels.high * share)
    rounding = soft * votes.draws * SLACK
    fewer, more = np.floor(votes.counts - rounding), np.ceil(votes.counts + rounding)
    return Intervals(
        clopper_pearson(Votes(fewer.clip(0), votes.draws), shared).low,
        clopper_pearson(Votes(more.clip(0, votes.draws), votes.draws), shared).high,
    )


def share_out(intervals: Intervals, groups: Sequence[slice]) -> Intervals:
    """Lower the upper bounds, since a categorical sensor's atom has at most what the others leave."""
    high = intervals.high.copy()
    for group in groups:
        low = intervals.low[group]
        np.minimum(high[group], 1 - (low.sum() - low) + SLACK, out=high[group])
    # Bounds from real votes never cross, but the votes that a forecast supposes may exceed the draws.
    return Intervals(intervals.low, np.maximum(high, intervals.low))


def _ends(end: Callable[[float, int, float], float], votes: Votes, levels: Floats) -> Floats:
    counts, ends = votes.counts.ravel().tolist(), list[float]()
    asked = zip(counts, repeat(votes.draws), cycle(levels.tolist()))
    for first in range(0, len(counts), BATCH):
        if first:
            checkpoint()
        ends.extend(starmap(end, islice(asked, BATCH)))
    return np.array(ends, np.float64).reshape(votes.counts.shape)


@lru_cache(KEPT_ENDS)
def upper_end(count: float, draws: int, level: float) -> float:
    return min(math.nextafter(1 - lower_end(draws - count, draws, level), 2), 1.0)


@lru_cache(KEPT_ENDS)
def lower_end(count: float, draws: int, level: float) -> float:
    """The probability at which `count` votes or more have the chance `level`, rounded down."""
    if count <= 0:
        return 0.0
    # At a level above one half, the bound would lie past the observed frequency.
    a, b, level = max(count, SLACK), draws - count + 1, min(level, 0.5) * (1 - 1e-6)
    end, step = float(betaincinv(a, b, level * (1 - 1e-6))) * (1 - SLACK), 1e-9
    # SciPy's inverse can miss by far more than rounding (as at 1,000 votes in millions), so each end is
    # checked against the forward function, and moved out until it passes.
    while betainc(a, b, end) > level:
        end, step = end * (1 - step), min(2 * step, 0.5)
    return end if end > 0 else 0.0
