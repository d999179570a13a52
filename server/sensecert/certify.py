"""The one certification routine. The library, the CLI and the service differ only in the sampler."""

import time
from dataclasses import dataclass

from sensecert.errors import StoppedError
from sensecert.forecast import explain_abstention, within_reach
from sensecert.inputs import Tensor, digest_of
from sensecert.looks import plan_looks
from sensecert.pipeline import Pipeline
from sensecert.proof import Proof, levels_for
from sensecert.request import Request
from sensecert.results import Certificate, Timings
from sensecert.stop import Stop
from sensecert.votes import Sampler, Votes


def certify(
    pipeline: Pipeline, sampler: Sampler, given: Tensor | bytes, request: Request, stop: Stop
) -> Certificate:
    """With probability 1 - alpha, the label holds for every input within the radius."""
    started = time.perf_counter()
    draws = _Draws(pipeline, sampler, pipeline.input.decode(given), stop)
    request.threat.reached(pipeline.atoms, pipeline.units)  # a misspelt name fails before any draw
    decoding = time.perf_counter() - started

    proof = _gather_proof(draws, request)
    certified = None if request.radius is None else proof.holds(request.radius)
    radius = proof.radius(proved=(certified and request.radius) or 0.0)
    abstention = explain_abstention(proof, out_of_time=draws.out_of_time) if radius is None else None
    marginal, marginal_at_radius = proof.marginals([0.0, radius or 0.0])
    readings = proof.readings()
    explanation = proof.explanation(radius or 0.0) if request.explain else None

    seconds = time.perf_counter() - started
    return Certificate(
        label=None if abstention else pipeline.classes[proof.leader],
        radius=radius or 0.0,
        certified=certified,
        requested_radius=request.radius,
        abstention=abstention,
        leader=pipeline.classes[proof.leader],
        marginal=marginal,
        marginal_at_radius=marginal_at_radius,
        samples=draws.count,
        draws=proof.votes.draws,
        readings=readings,
        sigma=pipeline.sigma,
        alpha=request.alpha,
        method=proof.method,
        pipeline=pipeline.name,
        digest=pipeline.digest,
        input_digest=digest_of(draws.x),
        seconds=seconds,
        timings=Timings(decoding, draws.seconds, seconds - decoding - draws.seconds),
        threat=request.threat,
        explanation=explanation,
    )


def _gather_proof(draws: "_Draws", request: Request) -> Proof:
    """Draw until the budget or the time is spent, or the requested radius is settled.

    Alpha is split among the looks, and at each among the ends of all intervals, before the draws that they
    bound. So the guarantee survives any choice of label, and of the look to stop at.
    """
    pipeline = draws.pipeline
    plan = plan_looks(request, pipeline.sigma, has_deadline=draws.stop.remaining is not None)
    levels = levels_for(pipeline, draws.take(plan.pilot), request.alpha)

    votes, share = draws.take(0), plan.looks[0].share
    for look, later in zip(plan.looks, (*plan.looks[1:], None), strict=True):
        if later and request.radius is None and votes.draws and draws.has_time_for(later.draws - votes.draws):
            continue
        votes += draws.take(look.draws - votes.draws)
        if draws.out_of_time:
            break
        share = look.share
        if later and request.radius is not None:
            proof, last = Proof(pipeline, votes, levels * share, request.threat), plan.looks[-1]
            if proof.holds(request.radius):
                return proof
            if not within_reach(proof, request.radius, last.draws, levels * last.share):
                return proof
    return Proof(pipeline, votes, levels * share, request.threat)


@dataclass
class _Draws:
    """One request's draws, with their count and their time."""

    pipeline: Pipeline
    sampler: Sampler
    x: Tensor
    stop: Stop
    count: int = 0
    seconds: float = 0.0
    out_of_time: bool = False

    def take(self, count: int) -> Votes:
        """Votes on `count` fresh draws, or on none if time runs out: how far it got could depend on them."""
        votes = Votes.none(len(self.pipeline.atoms))
        started = time.perf_counter()
        try:
            if count and not self.out_of_time:
                votes = self.sampler.count_votes(self.x, count, self.stop)
        except StoppedError:
            if self.stop.cancelled:
                raise
            self.out_of_time = True
        self.count += votes.draws
        self.seconds += time.perf_counter() - started
        return votes

    def has_time_for(self, count: int) -> bool:
        """Whether `count` more draws would fit before the deadline even at a quarter of the pace so far."""
        return 4 * count * self.seconds / self.count < (self.stop.remaining or 0.0)
