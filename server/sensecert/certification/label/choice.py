"""A choice among atoms by their marginal probabilities: a pipeline's classes, a level, or a query's truth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from sensecert.certification.splitting import Split, among_pools, among_sensors
from sensecert.errors import as_invalid_request
from sensecert.pipeline.load import Pipeline
from sensecert.sampling.votes import Votes
from sensecert_reasoning import Decider, Pooling
from sensecert_reasoning.arrays import Floats, Ints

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

    @cached_property
    def owners(self) -> Ints | None:
        """The class of each atom, if a class's weight is just the sum of some of one sensor's odds."""
        pipeline, trust = self.pipeline, self.pipeline.trust
        at_its_word = ((trust.scale == 1) & (trust.floor == 0) & (trust.ceiling == 1)).all()
        if not (at_its_word and pipeline.groups == [slice(0, len(pipeline.atoms))]):
            return None
        owners = self.decision.owners()
        return owners if owners is None or len(owners) == len(self.names) or self.poolings else None

    def split(self) -> Split:
        """Share an alpha of 1. An atom that no lead of the first class depends on is in no lead at all."""
        pipeline = self.pipeline
        used = np.logical_or(*self.decision.sides(0)) & (pipeline.trust.scale > 0)
        split = among_sensors(pipeline, used, self.sensed)
        if not self.poolings:
            return split
        pooled = (among_pools(pipeline, each.pools) * (POOLED / len(self.poolings)) for each in self.poolings)
        return sum(pooled, split * (1 - POOLED))
