"""A formula over smoothed sensors, for `falsify`: its DL2 losses steer, and intervals give the verdict."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.special import ndtr

from sensecert.certification.evidence import Evidence
from sensecert.certification.proof import Proof
from sensecert.certification.splitting import among_sensors
from sensecert.certifier import Certifier
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, as_invalid_request
from sensecert.falsifying.targets import Guarantee
from sensecert.inputs import Tensor
from sensecert.request import Request
from sensecert_export.logic.dl2 import THRESHOLD, losses
from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.language.constraints import parse_constraints
from sensecert_reasoning.language.syntax import (
    Arithmetic,
    Comparison,
    Connective,
    Constant,
    Op,
    Proposition,
    Sentence,
    Term,
    Variable,
)

HOLDS, BROKEN = "holds", "broken"
SLACK = 1e-12  # covers the rounding of a probability on its way through probits

Span = tuple[float, float]


class RuleHolds:
    """The claim that a pipeline's smoothed sensors satisfy `formula`. `atoms` must be `pipeline.atoms`."""

    expected: str | None = HOLDS

    def __init__(self, formula: str, atoms: Sequence[str]) -> None:
        with as_invalid_request():
            constraints = parse_constraints(formula.strip().removesuffix(".") + ".", atoms, "<rule>")
        if len(constraints) != 1:
            raise InvalidRequestError(f"the rule has {len(constraints)} formulas; join them with ^")
        self._sentence, self._atoms = constraints[0].sentence, tuple(atoms)

    def prove(self, certifier: Certifier, x: Tensor, request: Request) -> Guarantee:
        pipeline = certifier.pipeline
        if self._atoms != pipeline.atoms:
            raise InvalidRequestError(f"the rule needs the atoms of {pipeline.name}, all and in their order")
        votes = certifier.sampler.count_votes(x, request.samples, Stop())
        levels = (among_sensors(pipeline) * request.alpha).levels(votes)
        proof = _Satisfied(Evidence(pipeline, votes, levels), self._sentence, self._atoms)
        if not (holds := proof.truth_within(0.0)):
            return Guarantee(None if holds is None else BROKEN, 0.0, votes.draws)
        return Guarantee(HOLDS, proof.radius() or 0.0, votes.draws)

    def lead(self, certifier: Certifier, expected: str, probits: Floats) -> Floats:
        found = losses(self._sentence, self._atoms, torch.from_numpy(ndtr(probits)))
        return np.asarray(found.to_violate - found.to_satisfy)


class _Satisfied(Proof):
    def __init__(self, evidence: Evidence, sentence: Sentence, atoms: Sequence[str]) -> None:
        super().__init__(evidence, HOLDS)
        self._sentence, self._atoms = sentence, atoms

    def truth_within(self, radius: float) -> bool | None:
        spans = np.clip(ndtr(self.evidence.within(radius)).T + np.array([-SLACK, SLACK]), 0, 1).tolist()
        return truth(self._sentence, dict(zip(self._atoms, spans, strict=True)))

    def lead(self, radius: float) -> float:
        return 1 if self.truth_within(radius) else -1


def truth(sentence: Sentence, box: Mapping[str, Span]) -> bool | None:
    """The value of a ground sentence everywhere in a box of outputs, or None if that is not shown."""
    match sentence:
        case Proposition(name):
            return _compare(">", box[name], (THRESHOLD, THRESHOLD))
        case Comparison(relation, (left, right)):
            return _compare(relation, _span(left, box), _span(right, box))
        case Connective(op, operands):
            values = [truth(operand, box) for operand in operands]
            if op is Op.IMPLIES:
                values[0] = None if values[0] is None else not values[0]
            # Every connective asks only how many of its operands hold.
            allowed = {
                Op.NOT: [0],
                Op.AND: [len(values)],
                Op.IFF: [0, 2],
                Op.AT_MOST_ONE: [0, 1],
                Op.EXACTLY_ONE: [1],
            }.get(op, range(1, len(values) + 1))
            counts = range(values.count(True), len(values) - values.count(False) + 1)
            outcomes = {count in allowed for count in counts}
            return outcomes.pop() if len(outcomes) == 1 else None
    raise TypeError(f"{sentence.place}: found a sentence that is not ground")


def _compare(relation: str, left: Span, right: Span) -> bool | None:
    if left[1] < right[0]:
        return relation in ("<", "<=", "!=")
    if left[0] > right[1]:
        return relation in (">", ">=", "!=")
    return None


def _span(term: Term, box: Mapping[str, Span]) -> Span:
    """Interval arithmetic, rounded outward. A divisor is always a number other than 0."""
    match term:
        case Variable(name):
            return box[name]
        case Constant(name):
            ends = [float(name)]
        case Arithmetic(operation, operands):
            (a, b), (c, d) = _span(operands[0], box), _span(operands[-1], box)
            if operation == "/":
                ends = [a / c, a / d, b / c, b / d]
            else:
                ends = {
                    "+": [a + c, b + d],
                    "-": [a - d, b - c],
                    "*": [a * c, a * d, b * c, b * d],
                    "neg": [-a, -b],
                    "abs": [max(a, -b, 0.0), max(-a, b)],
                }[operation]
    return math.nextafter(min(ends), -math.inf), math.nextafter(max(ends), math.inf)
