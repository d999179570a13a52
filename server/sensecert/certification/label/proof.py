"""What a set of votes proves about a label."""

from functools import cached_property
from textwrap import shorten

import numpy as np
from numpy.typing import ArrayLike

from sensecert.certification.claim import Budget
from sensecert.certification.confidence import Levels
from sensecert.certification.evidence import Evidence
from sensecert.certification.label.choice import Choice, estimated_weights
from sensecert.certification.proof import Proof
from sensecert.results import Marginal, RadiusExplanation, Tension, Witness
from sensecert.sampling.votes import Votes
from sensecert.threat import EVERY_SENSOR, Threat
from sensecert_reasoning import Box, Margin, Pooling, Region, Shares
from sensecert_reasoning.arrays import Floats


class LabelProof(Proof):
    """That the class which the votes favour stays ahead of every rival, whatever the threat does."""

    def __init__(self, choice: Choice, evidence: Evidence, threat: Threat = EVERY_SENSOR) -> None:
        self.choice, self.pipeline, self.threat = choice, choice.pipeline, threat
        self.leader = self._most_likely(evidence.votes)
        super().__init__(evidence, choice.names[self.leader])
        self._margins: dict[float, Margin] = {}
        self._leads: dict[float, float] = {}
        self._others: dict[Choice, LabelProof] = {}

    @staticmethod
    def of(choice: Choice, votes: Votes, levels: Levels, threat: Threat = EVERY_SENSOR) -> "LabelProof":
        return LabelProof(choice, Evidence(choice.pipeline, votes, levels), threat)

    def about(self, choice: Choice) -> "LabelProof":
        """What the same evidence proves about another choice."""
        if choice not in self._others:
            self._others[choice] = self._about(choice)
        return self._others[choice]

    def given(self, votes: Votes, levels: Levels) -> "LabelProof":
        """What other votes would prove about the same choice."""
        return LabelProof.of(self.choice, votes, levels, self.threat)

    def would_hold(self, draws: int, levels: Levels) -> bool:
        """Whether so many votes, in the same proportions, would prove a label."""
        votes = self.evidence.votes
        return self.given(Votes(votes.counts / votes.draws * draws, draws), levels).holds(0.0)

    def could_reach(self, radius: float, budget: Budget) -> bool | None:
        """Whether any plausible truth would let the budget prove `radius`, if a closed form can tell."""
        return None

    def _about(self, choice: Choice) -> "LabelProof":
        return LabelProof(choice, self.evidence, self.threat)

    def _most_likely(self, votes: Votes) -> int:
        return self.choice.most_likely(votes)

    def box(self, radius: ArrayLike) -> Region:
        """Bounds on every sensor's weight, for all inputs within `radius`."""
        pipeline, still, moved = self.pipeline, self.evidence.probits, self.evidence.within(radius)
        return self.threat.region(still, moved, pipeline.trust, pipeline.atoms, pipeline.units)

    def whole_box(self, radius: float) -> Box:
        """The least box that holds every choice of sensors that the threat can make."""
        region = self.box(radius)
        return region if isinstance(region, Box) else region.attacked if region.count else region.benign

    def shares(self, pooling: Pooling, pools: Floats, radius: float) -> Shares:
        """One sensor's probabilities for all inputs within `radius`, given bounds on its pools' probits."""
        pipeline, threat, shift = self.pipeline, self.threat, self.threat.shift
        reached = threat.reached(pipeline.atoms, pipeline.units)
        if threat.worst == 0 or (reached is not None and pooling.sensor.start not in reached):
            radius = shift = 0.0
        moved = self.evidence.smoothing.within(pools, radius)
        return pooling.shares(pipeline.trust, self.evidence.within(radius), moved, shift)

    def margin(self, radius: float) -> Margin:
        """The lead that the box alone proves."""
        if radius not in self._margins:
            self._margins[radius] = self.choice.decision.margin(self.leader, self.box(radius), sign_only=True)
        return self._margins[radius]

    def lead(self, radius: float) -> float:
        if radius not in self._leads:
            pooled = max((self._pooled_lead(*each, radius) for each in self._pools), default=-np.inf)
            self._leads[radius] = pooled if pooled > 0 else max(pooled, float(self.margin(radius).value))
        return self._leads[radius]

    @cached_property
    def _pools(self) -> list[tuple[Pooling, Floats]]:
        return [(pooling, self.evidence.pooled(pooling)) for pooling in self.choice.poolings]

    def _pooled_lead(self, pooling: Pooling, pools: Floats, radius: float) -> float:
        box, shares = self.whole_box(radius), self.shares(pooling, pools, radius)
        return pooling.lead(self.leader, box.low, box.high, shares, shares)

    def rehearse(self) -> None:
        super().rehearse()
        self.marginals([0.0])

    def marginals(self, radii: list[float]) -> list[Marginal]:
        """Bounds over the box. Pools may rule out its corners, so with them none is called exact."""
        bounds = self.choice.decision.bounds(self.leader, self.box(radii))
        exact = bounds.exact & (not self.evidence.levels.pools or not self.choice.poolings)
        return list(map(Marginal, bounds.lower.tolist(), bounds.upper.tolist(), exact.tolist()))

    def explanation(self, radius: float) -> RadiusExplanation:
        pipeline = self.pipeline
        found = self.choice.decision.explain(
            self.leader, self.box(radius), estimated_weights(pipeline, self.evidence.votes)
        )
        corner = map(Witness, pipeline.atoms, found.corner.tolist(), found.costs.tolist())
        return RadiusExplanation(
            rival=self.choice.names[found.rival],
            corner=tuple(sorted(corner, key=lambda witness: -witness.cost)),
            tensions=tuple(
                Tension(each.place, shorten(each.text, 160), float(each.strength)) for each in found.tensions
            ),
        )
