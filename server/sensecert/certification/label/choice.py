"""A choice among atoms by their marginal probabilities: a pipeline's classes, a level, or a query's truth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from sensecert.certification.confidence import Levels, split_alpha
from sensecert.errors import as_invalid_request
from sensecert.pipeline.load import Pipeline
from sensecert.sampling.votes import Votes
from sensecert_reasoning import Decider, Pooling
from sensecert_reasoning.arrays import Floats

# The share of a choice's alpha that goes to its pools, if it has any.
POOLED = 0.5


def estimated_weights(pipeline: Pipeline, votes: Votes) -> Floats:
    return pipeline.trust.weights(ndtri(votes.frequencies))


@dataclass(frozen=True, eq=False)
class Choice:
    pipeline: Pipeline
    decision: Decider
    names: tuple[str, ...]  # of the decision's classes, as a certificate gives them

    @staticmethod
    def of(pipeline: Pipeline, query: str | None = None) -> "Choice":
        """The choice that gives a certificate its label."""
        if query is None:
            return Choice(pipeline, pipeline.decision, pipeline.classes)
        with as_invalid_request():
            return Choice(pipeline, pipeline.reasoner.verdict(query), ("true", "false"))

    @staticmethod
    def levels_of(pipeline: Pipeline, query: str | None = None) -> dict[str, "Choice"]:
        """The choices that are certified beside that one. A query has none."""
        decisions = pipeline.level_decisions if query is None else {}
        return {name: Choice(pipeline, decision, decision.classes) for name, decision in decisions.items()}

    @cached_property
    def sensed(self) -> list[int]:
        """The sensed atoms that are among its classes."""
        classes = set(self.decision.classes)
        return [index for index, atom in enumerate(self.pipeline.atoms) if atom in classes]

    @cached_property
    def poolings(self) -> list[Pooling]:
        return [found for group in self.pipeline.groups if (found := self.decision.pooling(group))]

    def most_likely(self, votes: Votes) -> int:
        if not votes.draws and self.decision is self.pipeline.decision:
            return self.pipeline.leader_without_votes
        return int(self.decision.marginals(estimated_weights(self.pipeline, votes)).argmax())

    def levels_for(self, pilot: Votes, alpha: float, label: int | None = None) -> Levels:
        """Split `alpha` in favour of the interval ends that prove `label`, by default the pilot's."""
        pipeline, needed = self.pipeline, np.tile(self.pipeline.trust.scale > 0, (2, 1))
        if not pilot.draws:
            return split_alpha(alpha, needed, pilot, pipeline.groups, self.sensed)
        label = self.most_likely(pilot) if label is None else label
        needed &= self.decision.sides(label)
        levels = split_alpha(alpha, needed, pilot, pipeline.groups, self.sensed)
        if not self.poolings:
            return levels
        each = alpha * POOLED / len(self.poolings)
        return sum((_pooled(p, pilot, each, label) for p in self.poolings), levels * (1 - POOLED))


def _pooled(pooling: Pooling, pilot: Votes, alpha: float, label: int) -> Levels:
    """Split `alpha` among pools, as if they were a sensor's atoms. A pool of one atom is that atom."""
    own, votes = pooling.owners == label, Votes(pooling.totals(pilot.counts), pilot.draws)
    split = split_alpha(alpha, np.stack([own, ~own]), votes, [slice(0, len(own))])
    atoms, pools = np.zeros((2, len(pilot.counts))), {}
    for pool, ends in zip(pooling.pools, np.column_stack([split.low, split.high]), strict=True):
        if len(pool) > 1:
            pools[pool] = ends
        else:
            atoms[:, pool[0]] = ends
    return Levels(atoms[0], atoms[1], pools)
