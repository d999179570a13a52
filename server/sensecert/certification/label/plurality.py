"""Closed forms for the commonest pipeline: one categorical sensor, taken at its word, with no other evidence.

A class's weight is then the sum of its atoms' odds, g / (1 - g). The general proof bounds the same sums, and
proves all that these forms do, so `verify` checks a radius by that one alone. It is many times slower.

Odds are convex with a slope of at least 1. So the leader has at least its atoms' least odds, plus whatever
more its pool must hold, and a rival has at most the odds of all that the pool leaves. Early stops below 4,000
draws use only this bound, which gives a group about 0.05 sigma less.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from sensecert.certification.claim import Budget
from sensecert.certification.confidence import Levels, lower_end, upper_end
from sensecert.certification.evidence import Evidence
from sensecert.certification.forecasting import HOPE
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.proof import LabelProof
from sensecert.certification.proof import Proof
from sensecert.results import Marginal
from sensecert.sampling.votes import Votes
from sensecert_reasoning.arrays import Ints
from sensecert_reasoning.timing import attempt

ROOM = 1e-7  # given up of each lead, which is far more than the rounding here or in the general proof
WIDTH = 5  # about how many sigmas an interval's end lies from its centre, times the root of the draws
ROUNDING = 1e-10  # of a marginal, relative


def proof_of(choice: Choice, evidence: Evidence, *, thorough: bool) -> LabelProof:
    """The proof against an attacker who moves the input.

    Unless it is `thorough`, it proves less for a class of several atoms.
    """
    if not evidence.votes.draws or choice.owners is None:
        return LabelProof(choice, evidence)
    kind = _OfAtoms if len(choice.owners) == len(choice.names) else _OfPools
    return kind(choice, evidence, choice.owners, thorough)


class _Plurality(LabelProof):
    def __init__(self, choice: Choice, evidence: Evidence, owners: Ints, thorough: bool) -> None:
        self._owners, self._thorough = owners, thorough
        super().__init__(choice, evidence)

    def _most_likely(self, votes: Votes) -> int:
        weights = np.bincount(self._owners, (votes.counts + 0.5) / (votes.draws - votes.counts + 0.5))
        leader = int(weights.argmax())
        tied = np.count_nonzero(weights > weights[leader] * (1 - ROOM)) > 1
        return super()._most_likely(votes) if tied else leader  # rounding must break a tie as in `verify`

    def _about(self, choice: Choice) -> LabelProof:
        return proof_of(choice, self.evidence, thorough=self._thorough)

    def given(self, votes: Votes, levels: Levels) -> LabelProof:
        return proof_of(self.choice, Evidence(self.pipeline, votes, levels), thorough=self._thorough)

    def draws_needed(self, radius: float) -> float:
        """The gap between what the votes suggest and what they prove narrows as the root of the draws."""
        draws, (first, second) = self.evidence.votes.draws, self._counts
        suggested = (ndtri((first + 0.5) / (draws + 1)) - ndtri((second + 0.5) / (draws + 1))) / 2
        # Votes that suggest too small a radius may yet be unlucky, and the fewer they are the likelier.
        room = max(float(suggested) - radius / self.pipeline.sigma, 0.25 / math.sqrt(draws))
        return draws + (WIDTH / room) ** 2

    @cached_property
    def _counts(self) -> list[float]:
        """The votes of the two classes that have the most."""
        counts: list[float] = np.bincount(self._owners, self.evidence.votes.counts).tolist()
        return sorted(counts, reverse=True)[:2]

    def _at_best(self, budget: Budget) -> tuple[float, float]:
        """The best bounds that the budget might put on the probits of the first class and of its rival."""
        seen, (first, second) = self.evidence.votes.draws, self._counts
        most = upper_end(first, seen, HOPE)
        least = max(lower_end(second, seen, HOPE), (1 - most) / (len(self.choice.names) - 1))
        draws, level = budget.draws, float(budget.levels.low.max())
        return ndtri(lower_end(most * draws, draws, level)), ndtri(upper_end(least * draws, draws, level))


class _OfAtoms(_Plurality):
    """Each class is one atom, so the leader stays ahead until its probit meets that of a rival."""

    def lead(self, radius: float) -> float:
        return self._gap - 2 * radius / self.pipeline.sigma

    def radius(self, proved: float = 0.0) -> float | None:
        return self._on_grid(self._gap * self.pipeline.sigma / 2, proved)

    def marginals(self, radii: list[float]) -> list[Marginal]:
        probits, own = self.evidence.within(radii), self._atom
        with np.errstate(divide="ignore"):
            odds = ndtr(probits) / ndtr(-probits)
        ours = odds[..., own].tolist()
        odds[..., own] = 0
        theirs = odds.sum(axis=-1).tolist()
        return [
            Marginal(_part(low, most) * (1 - ROUNDING), min(_part(high, least, 1) + ROUNDING, 1.0), True)
            for low, high, least, most in zip(*ours, *theirs, strict=True)
        ]

    def would_hold(self, draws: int, levels: Levels) -> bool:
        first, second = (count / self.evidence.votes.draws * draws for count in self._counts)
        low = lower_end(first, draws, levels.low.item(self._atom))
        return low > min(upper_end(second, draws, float(levels.high.max())), 0.5)

    def could_reach(self, radius: float, budget: Budget) -> bool:
        ours, theirs = self._at_best(budget)
        return ours - theirs > 2 * radius / self.pipeline.sigma

    @cached_property
    def _atom(self) -> int:
        return int((self._owners == self.leader).argmax())

    @cached_property
    def _gap(self) -> float:
        low, high = self.evidence.probits.tolist()
        del high[self._atom]
        return float(low[self._atom] - max(high) - ROOM)


class _OfPools(_Plurality):
    """Some classes have several atoms. Odds are convex, have a slope of at least 1, and start from 0.

    So the leader has at least its atoms' least odds, plus whatever more its pool must hold, and a rival has
    at most the odds of all that the pool leaves.
    """

    def lead(self, radius: float) -> float:
        quick = self._quick_lead(radius)
        return max(quick, super().lead(radius)) if self._thorough else quick

    def radius(self, proved: float = 0.0) -> float | None:
        """The quick bound comes first, so that a deadline in the thorough search loses little."""
        if not self._thorough:
            return super().radius(proved)
        found = _OfPools(self.choice, self.evidence, self._owners, False).radius()
        with attempt():
            return Proof.radius(self, max(proved, found or 0.0))
        return found

    def could_reach(self, radius: float, budget: Budget) -> bool | None:
        if self._thorough:
            return None
        (low, high), sigmas = self._at_best(budget), radius / self.pipeline.sigma
        return _chance(low - sigmas) > _chance(high + sigmas) * _chance(sigmas - low)

    def _quick_lead(self, radius: float) -> float:
        sigmas, (pool, atoms) = radius / self.pipeline.sigma, self._lows
        lows = [_chance(low - sigmas) for low in atoms]
        held, left = _chance(pool - sigmas), _chance(sigmas - pool)
        ours = sum(low / (1 - low) for low in lows) + max(held - sum(lows), 0.0)
        return math.log(ours * held / left) - ROOM if ours * held > ROOM else -math.inf

    @cached_property
    def _lows(self) -> tuple[float, list[float]]:
        """Lower bounds on the probits of the leader's pool, and of those of its atoms that have votes."""
        evidence, atoms = self.evidence, np.flatnonzero(self._owners == self.leader)
        pool = evidence.smoothing.probits(evidence.pool_low(tuple(atoms.tolist())), 1.0)[0]
        return pool.item(), [low for low in evidence.probits[0, atoms].tolist() if low > -math.inf]


def _chance(probit: float) -> float:
    return math.erfc(-probit / math.sqrt(2)) / 2


def _part(ours: float, theirs: float, if_unknown: float = 0.0) -> float:
    return if_unknown if math.isnan(part := ours / ((ours + theirs) or math.nan)) else part
