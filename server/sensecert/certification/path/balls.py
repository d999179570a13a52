"""One ball of a cover: its votes, and what they prove of the label and of each level."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sensecert.certification.claim import Claim
from sensecert.certification.confidence import SLACK, Levels
from sensecert.certification.path.edits import Edit
from sensecert.certification.proof import Proof
from sensecert.results import Ball
from sensecert.sampling.votes import Votes


@dataclass(eq=False)
class Trial:
    """Fresh votes around one edit. A goal is 0 for the label, or a level's number from 1."""

    claim: Claim[Any]
    edit: Edit
    votes: Votes
    alpha: float
    pattern: Levels  # those at the input itself, whose proportions every ball keeps
    reaches: dict[int, float] = field(default_factory=dict)  # for each goal that it has proved

    def proof(self, goal: int) -> Proof:
        return self._at_levels[goal - 1] if goal else self._proof

    def ball(self, goals: int) -> Ball:
        reaches = tuple(self.reaches.get(goal, 0.0) for goal in range(goals))
        return Ball(self.edit, reaches, self.votes.draws, tuple(self.votes.counts.tolist()), self.alpha)

    @cached_property
    def _at_levels(self) -> list[Proof]:
        return self.claim.at_levels(self._proof)

    @cached_property
    def _proof(self) -> Proof:
        levels = self.pattern * (self.alpha * (1 - SLACK) / math.fsum(self.pattern.ends))
        proof: Proof = self.claim.prove(self.votes, levels)
        return proof
