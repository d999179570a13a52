"""Confidence intervals from votes. They hold at the same time, by the union bound over their ends."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv

from sensecert.sampling.votes import Votes
from sensecert_reasoning import Pool
from sensecert_reasoning.arrays import Bools, Floats
from sensecert_reasoning.timing import checkpoint

# The share of alpha for ends that the expected proof does not use. It keeps every interval valid, so that
# the label may still be chosen on the draws that bound it.
SPARE = 0.01
# In a categorical sensor, a lower end for the leader already bounds every rival from above. The rivals'
# own upper ends are tighter only when their votes scatter, so together they count as this much of one end.
RIVALS = 0.1
# Some atoms need both bounds: the lower against some rival classes, the upper against others. Each such
# bound matters to few rivals, so together they get at most this fraction of the other needed bounds' alpha.
TWO_SIDED = 0.25
# Ends move outward by this much, relative, to cover rounding.
SLACK = 1e-12
# The time limit is checked after computing this many bounds, which takes a few milliseconds.
BATCH = 2048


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


def split_alpha(
    alpha: float, needed: Bools, pilot: Votes, groups: Sequence[slice], chief: Sequence[int] = ()
) -> Levels:
    """Split `alpha` among all ends, favouring the `needed` ones: [2, atoms], low ends first.

    The `chief` atoms, the classes' own, matter against every rival, so they get at least half.
    `needed` and `pilot` must not depend on the draws that these levels will bound.
    """
    shares = np.array(needed, dtype=np.float64)
    low, high = shares
    for group in groups:
        leader = group.start + int(pilot.counts[group].argmax())
        if low[leader] and pilot.draws:
            rivals = np.arange(group.start, group.stop) != leader
            high[group][rivals] *= RIVALS / rivals.sum()
    both = needed.all(axis=0)
    if both.any() and (others := shares[:, ~both].sum()):
        shares[:, both] *= min(1, TWO_SIDED * others / shares[:, both].sum())
    if own := shares[:, list(chief)].sum():
        shares[:, list(chief)] *= max(1, shares.sum() / own - 1)
    shares += SPARE * max(shares.sum(), 1) / shares.size
    shares *= alpha * (1 - SLACK) / shares.sum()
    return Levels(low, high)


def clopper_pearson(votes: Votes, levels: Levels) -> Intervals:
    low = _lower_end(votes.counts, votes.draws, levels.low)
    high = 1 - _lower_end(votes.draws - votes.counts, votes.draws, levels.high)
    return Intervals(low, np.minimum(np.nextafter(high, 2), 1))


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


def _lower_end(counts: Floats, draws: int, level: Floats) -> Floats:
    if np.ndim(counts) == 1 and len(counts) > BATCH:
        checkpoint()
        halves = zip(np.array_split(counts, 2), np.array_split(level, 2), strict=True)
        return np.concatenate([_lower_end(part, draws, its_level) for part, its_level in halves])
    # At a level above one half, the bound would lie past the observed frequency.
    a, b, level = np.maximum(counts, SLACK), draws - counts + 1, np.minimum(level, 0.5) * (1 - 1e-6)
    end = np.where(counts > 0, betaincinv(a, b, level * (1 - 1e-6)) * (1 - SLACK), 0.0)
    # SciPy's inverse can miss by far more than rounding (as at 1,000 votes in millions), so each end is
    # checked against the forward function, and moved out until it passes.
    step = 1e-9
    while (missed := betainc(a, b, end) > level).any():
        end, step = np.where(missed, end * (1 - step), end), min(2 * step, 0.5)
    return np.fmax(end, 0.0)
