"""What a set of votes shows about each sensor, whatever question is then asked."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from sensecert.certification.confidence import (
    SLACK,
    Intervals,
    Levels,
    confidence_intervals,
    lower_end,
    share_out,
    upper_end,
)
from sensecert.request import MAX_SAMPLES
from sensecert.results import Reading
from sensecert.sampling.votes import Votes
from sensecert.smoothing.gaussian import METHOD, Gaussian
from sensecert_reasoning import Pool, Pooling
from sensecert_reasoning.arrays import Bools, Floats

OR = " v "  # joins a pool's atoms into its name


class Sensing(Protocol):
    """What must be known of the sensors to interpret their votes. A `Pipeline` provides it."""

    @property
    def atoms(self) -> tuple[str, ...]: ...
    @property
    def groups(self) -> list[slice]: ...
    @property
    def soft(self) -> Bools: ...
    @property
    def smoothing(self) -> Gaussian: ...


class Evidence:
    """Confidence intervals that all hold, except with the probability that `levels` add up to.

    Give the `method` of a stored certificate to judge its votes as they were drawn.
    """

    def __init__(self, sensing: Sensing, votes: Votes, levels: Levels, method: str | None = None) -> None:
        self._sensing, self.votes, self.levels, self.smoothing = sensing, votes, levels, sensing.smoothing
        if method is not None:
            self.smoothing = replace(self.smoothing, on_grid=METHOD in method.split("+"))
        self.intervals = share_out(confidence_intervals(votes, levels, sensing.soft), sensing.groups)
        self.probits = self.smoothing.probits(*self.intervals)

    @property
    def method(self) -> str:
        used = {"clopper-pearson": True, "bentkus": self._sensing.soft.any(), METHOD: self.smoothing.on_grid}
        return "+".join(name for name in used if used[name])

    def within(self, radius: ArrayLike) -> Floats:
        """Lower and upper bounds [2, ..., atoms] on the probits, for every input within `radius` [...]."""
        return self.smoothing.within(self.probits, radius)

    def pooled(self, pooling: Pooling) -> Floats:
        """Bounds [2, pools] on the pools' probits, from their own votes and from their atoms' intervals."""
        own = np.array([self._pools.get(pool, (0.0, 1.0)) for pool in pooling.pools]).T
        low = np.maximum(own[0], pooling.totals(self.intervals.low) - SLACK)
        high = np.minimum(own[1], pooling.totals(self.intervals.high) + SLACK)
        return self.smoothing.probits(*share_out(Intervals(low, high), [slice(None)]))

    def pool_low(self, pool: Pool) -> float:
        """The lower bound on one pool's probability that `pooled` starts from."""
        return max(self._pools.get(pool, (0.0, 1.0))[0], self.intervals.low[list(pool)].sum() - SLACK, 0.0)

    def readings(self) -> tuple[Reading, ...]:
        columns = (self.votes.counts, *self.intervals, self.levels.low, self.levels.high)
        return tuple(map(Reading, self._sensing.atoms, *(column.tolist() for column in columns)))

    def pool_readings(self) -> tuple[Reading, ...]:
        atoms = self._sensing.atoms
        return tuple(
            Reading(OR.join(atoms[i] for i in pool), self._count(pool), *self._pools[pool], *ends.tolist())
            for pool, ends in self.levels.pools.items()
        )

    @cached_property
    def _pools(self) -> dict[Pool, tuple[float, float]]:
        """A draw votes for at most one of a pool's atoms, so their total is binomial too."""
        draws, counts = self.votes.draws, map(self._count, self.levels.pools)
        return {
            pool: (lower_end(count, draws, ends.item(0)), upper_end(count, draws, ends.item(1)))
            for (pool, ends), count in zip(self.levels.pools.items(), counts, strict=True)
        }

    def _count(self, pool: Pool) -> float:
        # Only the votes that a forecast supposes can exceed the draws.
        return float(min(sum(map(self.votes.counts.item, pool)), self.votes.draws))


def miscounted(sensing: Sensing, votes: Votes) -> str | None:
    """Why no draws could have given these votes, if that is so."""
    counts = votes.counts
    whole = sensing.soft | (counts == counts.round())
    if not (0 <= votes.draws <= MAX_SAMPLES and (whole & (counts >= 0) & (counts <= votes.draws)).all()):
        return "its votes are not counts out of its draws"
    if any(counts[group].sum() != votes.draws for group in sensing.groups):
        return "a categorical sensor's votes do not add up to the draws"
    return None


def unpack(readings: Sequence[Reading], draws: int, pools: Sequence[Reading] = ()) -> tuple[Votes, Levels]:
    """The votes and the levels behind a certificate's readings and pools."""
    counts, low, high = np.array([(r.votes, r.alpha_low, r.alpha_high) for r in readings]).T.copy()
    atoms = [reading.atom for reading in readings]
    pooled = {_members(pool.atom, atoms): np.array([pool.alpha_low, pool.alpha_high]) for pool in pools}
    return Votes(counts, draws), Levels(low, high, pooled)


def _members(name: str, atoms: Sequence[str]) -> Pool:
    """The atoms that a pool's name lists in order. A quoted atom may itself hold the joining word."""
    members, name, at = [], name + OR, 0
    for index, atom in enumerate(atoms):
        if name.startswith(atom + OR, at):
            members.append(index)
            at += len(atom + OR)
    return tuple(members)
