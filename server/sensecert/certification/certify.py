"""The one certification routine. The library, the CLI and the service differ only in the sampler."""

import math
from dataclasses import replace
from typing import Any

from sensecert.certification import unasked
from sensecert.certification.claim import Claim, Findings, P
from sensecert.certification.confidence import Levels
from sensecert.certification.draws import Draws
from sensecert.certification.issuing import blank_certificate, issued
from sensecert.certification.label.claim import LabelClaim
from sensecert.certification.pacing import Pacer
from sensecert.certification.path.covering import AT_INPUT, along
from sensecert.certification.path.edits import path_of
from sensecert.certification.proof import Proof
from sensecert.certification.sticker.certify import against_sticker
from sensecert.certification.stopping import plan_looks
from sensecert.certification.world.claim import WorldClaim
from sensecert.deadline import Stop
from sensecert.inputs import Given
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert.sampling.votes import Sampler
from sensecert.threat import EVERY_SENSOR
from sensecert_reasoning.timing import attempt


def certify(pipeline: Pipeline, sampler: Sampler, given: Given, request: Request, stop: Stop) -> Certificate:
    """Certify within a radius, or against the edit that the request's threat names."""
    draws, edit = Draws(pipeline, sampler, given, stop), request.threat.edit
    routine = against_sticker if edit == "sticker" else _along_path if edit else _within_radius
    with draws.until_deadline():  # once its query is compiled, a routine keeps to the deadline by itself
        return issued(routine(draws, request), draws)
    return issued(unasked.abstain(draws, request), draws)


def _along_path(draws: Draws, request: Request) -> Certificate:
    """With probability 1 - alpha, a certified label holds for every turn, gain or shift that is allowed."""
    path = None if draws.x is None else path_of(draws.pipeline, draws.x, request.threat)
    plain = replace(request, threat=EVERY_SENSOR, radius=0.0, samples=math.ceil(request.samples / 2))
    with draws.stop.reasoning():
        claim = claim_for(draws.pipeline, plain)
    return along(path, _within_radius(draws, plain, share=AT_INPUT), claim, draws, request)


def _within_radius(draws: Draws, request: Request, share: float = 1.0) -> Certificate:
    """With probability 1 - share * alpha, the label holds for every input within the radius.

    Alpha is split among the looks, and at each look among the ends of all intervals, before the draws that
    they bound. So the guarantee survives any choice of label, and of the look to stop at.
    """
    pipeline, stop = draws.pipeline, draws.stop
    with stop.reasoning():
        claim = claim_for(pipeline, request)
    plan = plan_looks(request, pipeline.smoothing, has_deadline=stop.remaining is not None)
    levels = _split_alpha(claim, draws, plan.pilot, share * request.alpha)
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
    evidence, radius = proof.evidence, findings.radius
    return replace(
        blank_certificate(draws, request, evidence.method),
        label=None if radius is None else proof.answer,
        radius=radius or 0.0,
        certified=None if request.radius is None else radius is not None and radius >= request.radius,
        abstention=findings.abstention,
        leader=proof.answer,
        marginal=findings.marginal,
        marginal_at_radius=findings.marginal_at_radius,
        draws=evidence.votes.draws,
        readings=evidence.readings(),
        explanation=findings.explanation,
        answer=findings.answer,
        levels=findings.levels,
        pools=evidence.pool_readings(),
    )
