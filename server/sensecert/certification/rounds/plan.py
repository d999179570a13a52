"""What all the inputs under one request share: the claim, the looks, the pace, and what equal votes show."""

from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from sensecert.certification.claim import Budget, Claim, Findings
from sensecert.certification.confidence import Levels
from sensecert.certification.proof import Proof
from sensecert.certification.rounds.looks import plan_looks
from sensecert.certification.splitting import Split
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Reading
from sensecert.sampling.votes import Votes
from sensecert_reasoning.timing import overruns

KEPT_READINGS = 8192  # in all the outcomes that one plan remembers
MEMORY = 0.7  # the weight that a rate's past keeps at each new measurement


class Rate:
    """A running mean of the seconds that one item takes. A race between threads only makes it less exact."""

    def __init__(self) -> None:
        self._count = self._seconds = 0.0

    def note(self, count: int, seconds: float) -> None:
        self._count, self._seconds = MEMORY * self._count + count, MEMORY * self._seconds + seconds

    def seconds_for(self, count: float) -> float:
        return count * self._seconds / self._count if self._count else 0.0

    def count_in(self, seconds: float) -> float:
        return seconds * self._count / self._seconds if self._seconds else 0.0


class Plan:
    """The `split` of an alpha of 1 and the looks are settled before any draw. Threads may share a plan."""

    def __init__(
        self, pipeline: Pipeline, request: Request, claim: Claim[Any], split: Split, *, has_deadline: bool
    ) -> None:
        self.request, self.claim, self.has_deadline = request, claim, has_deadline
        split *= request.alpha
        looks = plan_looks(request, pipeline.smoothing, split.least, has_deadline=has_deadline)
        self.looks = [look.draws for look in looks]
        shares = {0: looks[0].share, **dict(looks)}
        self._split_at = cache(lambda draws: split * shares[draws])
        self.budget = Budget(request.samples, self._split_at(request.samples).most)
        self.drawing, self.answering = Rate(), Rate()  # for each draw, and for each certificate
        self._kept = lru_cache(1 + KEPT_READINGS // len(pipeline.atoms))(self._from_bytes)

    def outcome(self, votes: Votes) -> "Outcome":
        """What the votes at a look show. Most votes are unanimous, and those are worked out only once."""
        if (votes.counts * (votes.draws - votes.counts)).any():
            return self._outcome(votes)
        return self._kept(votes.counts.astype(np.float64).tobytes(), votes.draws)

    def _from_bytes(self, counts: bytes, draws: int) -> "Outcome":
        return self._outcome(Votes(np.frombuffer(counts), draws))

    def _outcome(self, votes: Votes) -> "Outcome":
        return Outcome(self, votes, self._split_at(votes.draws).levels(votes))


class Outcome:
    """What the votes at one look show. It depends on nothing else about the input."""

    def __init__(self, plan: Plan, votes: Votes, levels: Levels) -> None:
        self._plan, self.votes = plan, votes
        self.proof: Proof = plan.claim.prove(votes, levels)
        self._findings: dict[bool, Findings] = {}

    def draws_needed(self, radius: float) -> float | None:
        """A forecast of the draws that would prove `radius`. None once it is proved or out of reach."""
        claim, proof = self._plan.claim, self.proof
        if proof.holds(radius) or not claim.within_reach(proof, radius, self._plan.budget):
            return None
        if not self._plan.has_deadline:  # all will get their draws, in any order
            return self.votes.draws
        levels = (level for level in claim.at_levels(proof) if not level.holds(radius))
        return min(each.draws_needed(radius) for each in (proof, *levels))

    def findings(self, *, out_of_time: bool) -> Findings:
        """What a certificate reports of these votes.

        Findings that a time limit cut short are not kept. Those of no votes are, since they never get time.
        """
        if (found := self._findings.get(out_of_time)) is None:
            plan, before = self._plan, overruns()
            found = plan.claim.findings(
                self.proof, plan.budget, hurried=plan.has_deadline, out_of_time=out_of_time
            )
            if overruns() == before or not self.votes.draws:
                self._findings[out_of_time] = found
        return found

    @cached_property
    def readings(self) -> tuple[tuple[Reading, ...], tuple[Reading, ...]]:
        """The readings of the atoms, and those of the pools."""
        return self.proof.evidence.readings(), self.proof.evidence.pool_readings()
