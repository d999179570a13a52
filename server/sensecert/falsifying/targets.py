"""What a search tries to break."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from sensecert.certification.label.choice import Choice
from sensecert.certifier import Certifier
from sensecert.falsifying.worlds import world_lead
from sensecert.inputs import Tensor
from sensecert.request import Request
from sensecert_reasoning.arrays import Floats

# Under steeper trust every rival's marginal would underflow, and leave the search no slope to follow.
MAX_SCALE = 10


@dataclass(frozen=True)
class Guarantee:
    """With probability 1 - alpha, every input within `radius` gets `answer`. None if nothing was proved."""

    answer: str | None
    radius: float
    draws: int


class Target(Protocol):
    """That the answer to some question about the smoothed pipeline is the same near an input."""

    expected: str | None  # the answer that is claimed, or None for whichever is proved at the input

    def prove(self, certifier: Certifier, x: Tensor, request: Request) -> Guarantee:
        """The answer at `x`, from fresh draws."""

    def lead(self, certifier: Certifier, expected: str, probits: Floats) -> Floats:
        """For `probits` [rows, atoms] near the first row, a number that is positive if `expected` wins."""


class SameLabel:
    """The pipeline keeps the label that it is certified to give at the start, or a `query` its truth."""

    expected: str | None = None

    def __init__(self, query: str | None = None) -> None:
        self._query = query

    def prove(self, certifier: Certifier, x: Tensor, request: Request) -> Guarantee:
        certificate = certifier.certify(x, **vars(replace(request, query=self._query)))
        return Guarantee(certificate.label, certificate.radius, certificate.samples)

    def lead(self, certifier: Certifier, expected: str, probits: Floats) -> Floats:
        if (pipeline := certifier.pipeline).decides_by_world:
            return world_lead(pipeline, self._query, expected, probits)
        return _marginal_lead(Choice.of(pipeline, self._query), expected, probits)


def _marginal_lead(choice: Choice, expected: str, probits: Floats) -> Floats:
    trust, label = choice.pipeline.trust, choice.names.index(expected)
    weights = trust.weights(probits) / max(1, trust.scale.max() / MAX_SCALE)
    logs = np.log(choice.decision.marginals(weights).clip(1e-300))
    rivals = np.delete(logs, label, axis=1)
    return np.asarray(logs[:, label] - rivals[:, rivals[0].argmax()])
