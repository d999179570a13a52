"""The one certification routine. The library, the CLI and the service differ only in the sampler."""

from typing import Any

from sensecert.certification.claim import Claim, Findings, P
from sensecert.certification.confidence import Levels
from sensecert.certification.draws import Draws
from sensecert.certification.label.claim import LabelClaim
from sensecert.certification.pacing import Pacer
from sensecert.certification.proof import Proof
from sensecert.certification.stopping import plan_looks
from sensecert.certification.world.claim import WorldClaim
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError
from sensecert.inputs import Given
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert.sampling.votes import Sampler
from sensecert_reasoning.timing import attempt


def certify(pipeline: Pipeline, sampler: Sampler, given: Given, request: Request, stop: Stop) -> Certificate:
    """With probability 1 - alpha, the label holds for every input within the radius.

    Alpha is split among the looks, and at each look among the ends of all intervals, before the draws that
    they bound. So the guarantee survives any choice of label, and of the look to stop at.
    """
    draws = Draws(pipeline, sampler, given, stop)
    if request.threat.edit:
        raise InvalidRequestError(f"{request.threat.edit} cannot be certified yet")
    with stop.reasoning():
        claim = claim_for(pipeline, request)
    plan = plan_looks(request, pipeline.smoothing, has_deadline=stop.remaining is not None)
    levels = _split_alpha(claim, draws, plan.pilot, request.alpha)
    pacer = Pacer(claim, draws, plan.looks, levels)
    proof = pacer.draw_until(request.radius)
    findings = claim.findings(proof, pacer.budget, stop, out_of_time=draws.out_of_time)
    return _certificate(request, draws, proof, findings)


def claim_for(pipeline: Pipeline, request: Request) -> Claim[Any]:
    """What a request asks to have proved. Its query is compiled here, and kept for later requests."""
    return (WorldClaim if pipeline.decides_by_world else LabelClaim)(pipeline, request)


def _split_alpha(claim: Claim[P], draws: Draws, count: int, alpha: float) -> Levels:
    """Split alpha as `count` pilot draws suggest, or evenly if time is short. No interval counts them."""
    pilot = draws.take(count)
    with draws.stop.reasoning(), attempt(0.25):
        return claim.split_alpha(pilot, alpha)
    return claim.split_alpha(draws.take(0), alpha)


def _certificate(request: Request, draws: Draws, proof: Proof, findings: Findings) -> Certificate:
    pipeline, evidence, radius = draws.pipeline, proof.evidence, findings.radius
    readings, timings = evidence.readings(), draws.timings()
    return Certificate(
        label=None if radius is None else proof.answer,
        radius=radius or 0.0,
        certified=None if request.radius is None else radius is not None and radius >= request.radius,
        requested_radius=request.radius,
        abstention=findings.abstention,
        leader=proof.answer,
        marginal=findings.marginal,
        marginal_at_radius=findings.marginal_at_radius,
        samples=draws.count,
        draws=evidence.votes.draws,
        readings=readings,
        sigma=pipeline.sigma,
        alpha=request.alpha,
        method=evidence.method,
        pipeline=pipeline.name,
        digest=pipeline.digest,
        input_digest=draws.input_digest,
        seconds=sum(vars(timings).values()),
        timings=timings,
        threat=request.threat,
        explanation=findings.explanation,
        answer=findings.answer,
        query=request.query,
        levels=findings.levels,
        pools=evidence.pool_readings(),
        radii=pipeline.radii(radius or 0.0),
    )
