"""How alpha is shared among the ends of all intervals, before any vote shows which of them will matter.

An outcome of probability p may have the level `share * p` for its lower end. A sensor's outcomes add up to 1,
so it pays that share once, however many classes it has, and nearly all of it serves the class that leads.
docs/proofs/certificate.md shows that a lower bound on p from the same votes may stand in for p.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sensecert.certification.confidence import BATCH, SLACK, Levels, lower_end
from sensecert.certification.evidence import Sensing
from sensecert.sampling.votes import Votes
from sensecert_reasoning import Pool
from sensecert_reasoning.arrays import Bools, Floats
from sensecert_reasoning.timing import checkpoint

# The part of alpha that is spread over all ends alike, so that even an unused one has an interval.
SPARE = 0.005
# In a categorical sensor, a lower end for the leader already bounds every rival from above. The rivals'
# own upper ends are tighter only when their votes scatter, so together they get this part of its share.
RIVALS = 0.08


@dataclass(frozen=True)
class Split:
    """Each end's level is its `fixed` part, plus its `weighted` part times the probability of its outcome.

    The outcome of a lower end is a vote for its atom or pool, and that of an upper end is any other vote.
    """

    fixed: Levels
    weighted: Levels
    soft: Bools
    least: float  # the smallest share of a sensor that the label depends on

    def __mul__(self, share: float) -> "Split":
        return Split(self.fixed * share, self.weighted * share, self.soft, self.least * share)

    def __add__(self, other: "Split") -> "Split":
        """This split with more alpha added, for the sake of other claims than the label."""
        return Split(self.fixed + other.fixed, self.weighted + other.weighted, self.soft, self.least)

    @property
    def most(self) -> Levels:
        """What each end would get from unanimous votes. Together they exceed alpha, so only forecasts may."""
        return self.fixed + self.weighted

    def levels(self, votes: Votes) -> Levels:
        low, high, draws = self.fixed.low.copy(), self.fixed.high.copy(), votes.draws
        for levels, shares, counts in (
            (low, self.weighted.low, votes.counts),
            (high, self.weighted.high, draws - votes.counts),
        ):
            for index, atom in enumerate(np.flatnonzero(shares * counts).tolist()):
                if index % BATCH == BATCH - 1:
                    checkpoint()
                levels[atom] += _earned(shares.item(atom), counts.item(atom), draws, self.soft.item(atom))
        pools, each = dict(self.fixed.pools), votes.counts.tolist()
        for pool, shares in self.weighted.pools.items():
            if count := min(sum(map(each.__getitem__, pool)), draws):
                pools[pool] = pools[pool] + (_earned(shares.item(0), count, draws, False), 0.0)
        return Levels(low, high, pools)


def _earned(share: float, count: float, draws: int, soft: bool) -> float:
    """The share times a bound, below which any probability p has a tail of at most `share * p`.

    That tail is at most p * draws / count times the tail of one vote fewer in one draw fewer.
    """
    level, count = (share / math.e, math.floor(count - draws * SLACK)) if soft else (share, count)
    return share * lower_end(count - 1, draws - 1, level * count / draws)


def among_sensors(
    sensing: Sensing, used: Bools | bool = True, chief: Sequence[int] = (), rivals: float = RIVALS
) -> Split:
    """Split an alpha of 1 evenly among the sensors that have a `used` atom. A binary atom is one sensor.

    Those of the `chief` atoms, the classes' own, matter against every rival, so they get at least half.
    """
    count = len(sensing.atoms)
    sensor, categorical = np.arange(count), np.zeros(count, np.bool_)
    for group in sensing.groups:
        sensor[group], categorical[group] = group.start, True
    shares = np.zeros(count)
    shares[sensor[np.broadcast_to(used, count) | (not np.any(used))]] = 1
    if own := shares[chiefs := np.unique(sensor[list(chief)])].sum():
        shares[chiefs] *= max(1, shares.sum() / own - 1)
    shares = shares[sensor] * (1 - SPARE - SLACK) / shares.sum()
    spare = np.full(count, SPARE / (2 * count))
    fixed = Levels(spare, spare + categorical * shares * rivals / np.bincount(sensor)[sensor])
    weighted = Levels(shares * (1 - rivals * categorical), shares * ~categorical)
    return Split(fixed, weighted, sensing.soft, weighted.low[shares > 0].min())


def among_pools(sensing: Sensing, pools: Sequence[Pool]) -> Split:
    """Split an alpha of 1 among pools, as if they were a sensor's atoms. A pool of one atom is that atom."""

    def alike(ends: Floats) -> Levels:
        atoms = np.zeros((2, len(sensing.atoms)))
        atoms[:, [pool[0] for pool in pools if len(pool) == 1]] = ends[:, None]
        return Levels(atoms[0], atoms[1], {pool: ends for pool in pools if len(pool) > 1})

    share = 1 - RIVALS - SPARE - SLACK
    fixed, weighted = np.array([SPARE, RIVALS]) / len(pools), np.array([share, 0.0])
    return Split(alike(fixed), alike(weighted), sensing.soft, share)
