"""Certifying the most probable world's answer: how its proof is made, and what a certificate reports."""

from sensecert.certification.claim import Budget, Findings
from sensecert.certification.confidence import Levels
from sensecert.certification.evidence import Evidence
from sensecert.certification.proof import Proof
from sensecert.certification.splitting import Split
from sensecert.certification.world import forecast
from sensecert.certification.world.proof import WorldProof, moving_atoms
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.sampling.votes import Votes
from sensecert_reasoning.timing import attempt


class WorldClaim:
    """The claim for one request. Making it compiles the query, and refuses a threat that does not fit."""

    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        moving_atoms(pipeline, request.threat)
        self.pipeline, self.request = pipeline, request
        self.deciding = pipeline.deciding.asking(request.query)

    def split(self) -> Split:
        return forecast.split(self.pipeline)

    def prove(self, votes: Votes, levels: Levels) -> WorldProof:
        evidence = Evidence(self.pipeline, votes, levels)
        return WorldProof(self.pipeline, evidence, self.request.threat, self.deciding)

    def at_levels(self, proof: WorldProof) -> list[Proof]:
        return []

    def within_reach(self, proof: WorldProof, radius: float, budget: Budget) -> bool:
        return forecast.within_reach(proof, radius, budget)

    def findings(self, proof: WorldProof, budget: Budget, *, hurried: bool, out_of_time: bool) -> Findings:
        radius, settled, requested = None, False, self.request.radius
        abstention = explanation = None
        with attempt():
            radius, settled = proof.radius(requested if requested and proof.holds(requested) else 0), True
        if self.request.explain and settled:
            explanation = proof.explanation()
        if radius is None:
            if late := out_of_time or not settled:
                budget = Budget(proof.evidence.votes.draws, proof.evidence.levels)
            abstention = forecast.explain_abstention(proof, budget, out_of_time=late)
        answer = None if radius is None else self.deciding.answer_of(proof.world)
        return Findings(radius, None, None, abstention, explanation, answer)
