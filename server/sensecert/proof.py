"""What a set of votes proves about a pipeline's label."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from sensecert.confidence import Levels, clopper_pearson, share_out, split_alpha
from sensecert.pipeline import Pipeline
from sensecert.radius import MAX_SIGMAS, largest_radius
from sensecert.results import Marginal, Reading
from sensecert.votes import Votes
from sensecert_reasoning import Box, Margin

METHOD = "clopper-pearson"
PROBIT_SLACK = 1e-12  # boxes grow by this much, which is past the rounding of ndtri and of the weights


def most_likely(pipeline: Pipeline, votes: Votes) -> int:
    return int(pipeline.decision.marginals(pipeline.trust.weights(ndtri(votes.frequencies))).argmax())


def levels_for(pipeline: Pipeline, pilot: Votes, alpha: float) -> Levels:
    """Split `alpha` in favour of the interval ends that will prove the label that `pilot` suggests."""
    if pilot.draws:
        needed = np.array(pipeline.decision.sides(most_likely(pipeline, pilot)))
    else:
        needed = np.ones((2, len(pipeline.atoms)), dtype=np.bool_)
    return split_alpha(alpha, needed, pilot, pipeline.groups)


class Proof:
    """All that this says is true unless an interval is wrong, which `levels` bounds the probability of."""

    def __init__(self, pipeline: Pipeline, votes: Votes, levels: Levels) -> None:
        self.pipeline, self.votes, self.levels = pipeline, votes, levels
        self.intervals = share_out(clopper_pearson(votes, levels), pipeline.groups)
        self.leader = most_likely(pipeline, votes)
        self._probits = ndtri([self.intervals.low, self.intervals.high])

    def box(self, radius: ArrayLike) -> Box:
        """Bounds on every sensor's weight, for all inputs within `radius`.

        The probit of a Gaussian-smoothed probability is Lipschitz with constant 1 / sigma.
        """
        reach = np.asarray(radius)[..., None] / self.pipeline.sigma + PROBIT_SLACK
        low, high = self._probits
        return Box(*self.pipeline.trust.weights(np.array([low - reach, high + reach])))

    def margin(self, radius: float) -> Margin:
        return self.pipeline.decision.margin(self.leader, self.box(radius), sign_only=True)

    def holds(self, radius: float) -> bool:
        return radius <= MAX_SIGMAS * self.pipeline.sigma and float(self.margin(radius).value) > 0

    def radius(self, proved: float = 0.0) -> float | None:
        """How far the leader provably stays ahead of every rival; None if not even at the input itself."""
        return largest_radius(lambda radius: float(self.margin(radius).value), self.pipeline.sigma, proved)

    def marginals(self, radii: list[float]) -> list[Marginal]:
        bounds = self.pipeline.decision.bounds(self.leader, self.box(radii))
        return list(map(Marginal, bounds.lower.tolist(), bounds.upper.tolist(), bounds.exact.tolist()))

    def readings(self) -> tuple[Reading, ...]:
        columns = (
            self.votes.counts,
            self.intervals.low,
            self.intervals.high,
            self.levels.low,
            self.levels.high,
        )
        return tuple(map(Reading, self.pipeline.atoms, *(column.tolist() for column in columns)))
