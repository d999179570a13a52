"""The one certification routine. The library, the CLI and the service differ only in the sampler."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sensecert.certification import unasked
from sensecert.certification.claim import Claim
from sensecert.certification.draws import Draws
from sensecert.certification.issuing import issued
from sensecert.certification.label.claim import LabelClaim
from sensecert.certification.path.covering import AT_INPUT, along
from sensecert.certification.path.edits import path_of
from sensecert.certification.pixels.certify import for_each_pixel
from sensecert.certification.rounds.pacing import Pacer
from sensecert.certification.rounds.plan import Plan
from sensecert.certification.splitting import among_sensors
from sensecert.certification.sticker.certify import against_sticker
from sensecert.certification.world.claim import WorldClaim
from sensecert.deadline import Stop
from sensecert.inputs import Given
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert.sampling.votes import Sampler
from sensecert.threat import EVERY_SENSOR
from sensecert_reasoning.timing import attempt

KEPT_PLANS = 4  # for each pipeline


def certify(pipeline: Pipeline, sampler: Sampler, given: Given, request: Request, stop: Stop) -> Certificate:
    """Certify within a radius, or against the edit that the request's threat names."""
    draws, edit = Draws(pipeline, sampler, given, stop), request.threat.edit
    if pipeline.pixels:
        with draws.clock:
            mask = for_each_pixel(pipeline.pixels, draws, request)
        return issued(mask, draws)
    if not edit:
        return dict(within_radius([draws], request))[draws]
    certificate = None
    with draws.clock, draws.until_deadline():  # only compiling a query can run out of time here
        certificate = against_sticker(draws, request) if edit == "sticker" else _along_path(draws, request)
    return issued(certificate or unasked.abstain(draws, request), draws)


def within_radius(
    batch: Sequence[Draws], request: Request, share: float = 1.0
) -> Iterator[tuple[Draws, Certificate]]:
    """Each input's certificate, as it is ready. The inputs have one pipeline, sampler and deadline.

    With probability 1 - share * alpha, a label holds for every input within its radius. Alpha is split among
    the looks, and at each look among the sensors, before any draw. So the guarantee survives any choice of
    label, and of the look to stop at.
    """
    first, waiting, plan = batch[0], len(batch), None
    with first.clock, first.until_deadline():
        plan = _plan(first.pipeline, request, first.stop, share)
    if plan is None:
        yield from ((draws, issued(unasked.abstain(draws, request), draws)) for draws in batch)
        return
    for ready in Pacer(plan, batch).rounds():
        done, started = [], time.perf_counter()
        with first.stop.reasoning():
            for each in ready:
                with each.draws.clock:
                    certificate = each.certificate(2 / (waiting + 1))
                done.append((each.draws, issued(certificate, each.draws)))
                waiting -= 1
        if done:
            plan.answering.note(len(done), time.perf_counter() - started)
        yield from done


def claim_for(pipeline: Pipeline, request: Request) -> Claim[Any]:
    """What a request asks to have proved. Its query is compiled here, and kept for later requests."""
    return (WorldClaim if pipeline.decides_by_world else LabelClaim)(pipeline, request)


def _plan(pipeline: Pipeline, request: Request, stop: Stop, share: float) -> Plan:
    """The request's plan. The last few are kept, unless they have a query, which has its own cache."""
    has_deadline, split = stop.remaining is not None, None
    plan: Plan | None = pipeline.plans.get(key := (request, has_deadline, share))
    if plan:
        return plan
    with stop.reasoning():
        claim = claim_for(pipeline, request)
        with attempt(0.25):  # if time is short, all sensors get the same
            split = claim.split()
    whole = split or among_sensors(pipeline)
    plan = Plan(pipeline, request, claim, whole * share, has_deadline=has_deadline)
    if split and request.query is None:
        for old in list(pipeline.plans)[: 1 - KEPT_PLANS]:
            pipeline.plans.pop(old, None)
        pipeline.plans[key] = plan
    return plan


def _along_path(draws: Draws, request: Request) -> Certificate:
    """With probability 1 - alpha, a certified label holds for every turn, gain or shift that is allowed."""
    path = None if draws.x is None else path_of(draws.pipeline, draws.x, request.threat)
    plain = replace(request, threat=EVERY_SENSOR, radius=0.0, samples=math.ceil(request.samples / 2))
    with draws.stop.reasoning():
        claim = claim_for(draws.pipeline, plain)
    return along(path, dict(within_radius([draws], plain, AT_INPUT))[draws], claim, draws, request)
