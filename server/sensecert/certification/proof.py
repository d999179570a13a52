"""How far the input may move before the evidence stops proving an answer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

from sensecert.certification.evidence import Evidence
from sensecert.results import Certificate, Level
from sensecert_reasoning.timing import attempt, checkpoint

# The part of the time left that one trial may take. A slower one counts as failed, and a smaller is tried.
TRIAL_SHARE = 0.4


class Proof(ABC):
    """An answer, and where it holds. All of it is true unless one of the evidence's intervals is wrong."""

    def __init__(self, evidence: Evidence, answer: str) -> None:
        self.evidence, self.answer = evidence, answer

    @abstractmethod
    def lead(self, radius: float) -> float:
        """A number that is positive only if every input within `radius` gets the answer."""

    def unproved(self, c: Certificate | Level, requested: float | None) -> Iterator[str]:
        """What a stored label and radius claim beyond this proof."""
        if c.label not in (None, self.answer):
            yield f"its counts favour {self.answer}"
        elif c.label is None and c.radius:
            yield "it abstains, yet claims a radius"
        elif c.label is not None and not (c.radius >= 0 and self.holds(c.radius)):
            yield f"it claims the radius {c.radius}, and its counts prove {self.radius() or 0}"
        if c.certified and not (c.label is not None and requested is not None and requested <= c.radius):
            yield "it is marked certified, without the requested radius"

    def holds(self, radius: float) -> bool:
        return radius <= self.evidence.smoothing.max_radius and self.lead(radius) > 0

    @property
    def steps(self) -> float:
        """The steps of the decimal grid in one unit of radius."""
        return 10.0 ** (5 - min(0, math.floor(math.log10(self.evidence.smoothing.sigma))))

    def draws_needed(self, radius: float) -> float:
        """A guess at the draws in all that would prove `radius`. It decides only who draws first."""
        return self.evidence.votes.draws

    def rehearse(self) -> None:
        """Do a small part of the work of reporting, so that it can be timed."""
        self.holds(0.0)

    def radius(self, proved: float = 0.0) -> float | None:
        """The largest radius that holds, on a decimal grid from `proved` up. None if `proved` does not hold.

        Only a radius whose own lead was computed is returned, so the search cannot make a claim unsound.
        Under a time limit it is the largest found so far.
        """

        def tried(step: int) -> float:
            checkpoint()
            with attempt(TRIAL_SHARE):
                return self.lead(step / steps)
            return -math.inf

        if not (above := self.lead(proved)) > 0:
            return None
        smoothing, steps = self.evidence.smoothing, self.steps
        good, bad = math.floor(proved * steps), math.floor(smoothing.max_radius * steps)
        with attempt():
            if (below := tried(bad)) > 0:
                good = bad
            moved = 0
            while bad - good > 1:
                # False position with the Illinois rule, or bisection where a lead is infinite.
                fraction = above / (above - below) if math.isfinite(above - below) and below < 0 else 0.5
                trial = min(max(good + round(fraction * (bad - good)), good + 1), bad - 1)
                if (value := tried(trial)) > 0:
                    good, above, below, moved = trial, value, below / (2 if moved > 0 else 1), 1
                else:
                    bad, below, above, moved = trial, value, above / (2 if moved < 0 else 1), -1
        return max(proved, good / steps)

    def _on_grid(self, limit: float, proved: float) -> float | None:
        """`radius`, for a proof that knows in closed form the `limit` at which its lead ends."""
        if not self.holds(proved):
            return None
        top = math.floor(min(limit, self.evidence.smoothing.max_radius) * self.steps)
        return max(filter(self.holds, (proved, (top - 1) / self.steps, top / self.steps)))
