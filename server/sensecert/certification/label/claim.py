"""Certifying a label: how its proof is made, and what a certificate reports of it.

Under a deadline, findings are made in order of importance. Each `attempt` gets a share of the time that is
left, and claims nothing that it did not finish.
"""

from sensecert.certification.claim import Budget, Findings
from sensecert.certification.confidence import Levels
from sensecert.certification.evidence import Evidence
from sensecert.certification.label import forecast
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.plurality import proof_of
from sensecert.certification.label.proof import LabelProof
from sensecert.certification.proof import Proof
from sensecert.certification.splitting import Split
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Level
from sensecert.sampling.votes import Votes
from sensecert.threat import EVERY_SENSOR, Threat
from sensecert_reasoning.timing import attempt

# The share of alpha for all the levels together. It costs the label less than 0.01 sigma of a full radius.
FOR_LEVELS = 0.1
# From this many draws, the time that a looser and quicker proof would save no longer counts.
THOROUGH = 4000


class LabelClaim:
    """A label, and one at each level of the hierarchy. They rest on the same intervals, so hold together."""

    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        request.threat.reached(pipeline.atoms, pipeline.units)  # a misspelt name fails now
        self.request, self.choice = request, Choice.of(pipeline, request.query)
        self.hierarchy = Choice.levels_of(pipeline, request.query)

    def split(self) -> Split:
        if not (choices := self.hierarchy.values()):
            return self.choice.split()
        others = (choice.split() * (FOR_LEVELS / len(choices)) for choice in choices)
        return sum(others, self.choice.split() * (1 - FOR_LEVELS))

    def prove(self, votes: Votes, levels: Levels) -> LabelProof:
        request, evidence = self.request, Evidence(self.choice.pipeline, votes, levels)
        if request.threat != EVERY_SENSOR:
            return LabelProof(self.choice, evidence, request.threat)
        return proof_of(self.choice, evidence, thorough=votes.draws >= min(THOROUGH, request.samples))

    def at_levels(self, proof: LabelProof) -> list[Proof]:
        return [proof.about(choice) for choice in self.hierarchy.values()]

    def within_reach(self, proof: LabelProof, radius: float, budget: Budget) -> bool:
        """Where the label cannot reach the radius, sampling goes on while some level still may."""
        return forecast.within_reach(proof, radius, budget) or any(
            not level.holds(radius) and forecast.within_reach(level, radius, budget)
            for level in map(proof.about, self.hierarchy.values())
        )

    def findings(self, proof: LabelProof, budget: Budget, *, hurried: bool, out_of_time: bool) -> Findings:
        request, abstention, explanation = self.request, None, None
        levels = []
        radius, settled = _prove_radius(proof, request.radius, hurried=hurried)
        for name, choice in self.hierarchy.items():
            levels.append(_level(name, proof, choice, request.radius, hurried=hurried))
        with attempt(0.5 if request.explain or radius is None else 1):
            marginal, marginal_at_radius = proof.marginals([0.0, radius or 0.0])
        if radius is None:
            if late := out_of_time or not settled:
                budget = Budget(proof.evidence.votes.draws, proof.evidence.levels)
            abstention = forecast.explain_abstention(proof, budget, out_of_time=late)
        if request.explain:
            with attempt():
                explanation = proof.explanation(radius or 0.0)
        return Findings(radius, marginal, marginal_at_radius, abstention, explanation, levels=tuple(levels))


def _level(name: str, proof: LabelProof, choice: Choice, requested: float | None, *, hurried: bool) -> Level:
    label = radius = None
    with attempt(0.7):
        proof = proof.about(choice)
        radius, _ = _prove_radius(proof, requested, hurried=hurried)
        label = None if radius is None else proof.answer
    certified = None if requested is None else radius is not None and radius >= requested
    return Level(name, label, radius or 0.0, certified)


def _prove_radius(proof: LabelProof, requested: float | None, *, hurried: bool) -> tuple[float | None, bool]:
    """The largest radius proved, if any, and whether there was time to tell."""
    proved = 0.0
    with attempt(0.5):
        if requested and proof.holds(requested):
            proved = requested
        elif hurried and proof.threat.worst is not None:
            proved = _against_every_sensor(proof)
    with attempt():
        proof.holds(proved)  # with all the time that is left, since there is no label without it
        with attempt(0.7):
            return proof.radius(proved), True
    return None, False


def _against_every_sensor(proof: LabelProof) -> float:
    """A radius that `proof` holds at. It is far quicker to find than one against the worst few sensors."""
    radius = None
    with attempt(0.7):
        radius = LabelProof(proof.choice, proof.evidence, Threat(proof.threat.shift)).radius()
    return radius if radius and proof.holds(radius) else 0.0
