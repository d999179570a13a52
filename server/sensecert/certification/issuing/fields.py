"""Filling in what every certificate has, whichever routine proved it."""

from dataclasses import replace
from datetime import UTC, datetime

from sensecert.certification.draws import Draws
from sensecert.certification.issuing.statement import grey_levels, statement
from sensecert.request import Request
from sensecert.results import Certificate


def blank_certificate(draws: Draws, request: Request, method: str) -> Certificate:
    """A certificate that names its pipeline, input and request, and as yet claims nothing."""
    pipeline = draws.pipeline
    return Certificate(
        label=None,
        radius=0.0,
        certified=False,
        requested_radius=request.radius,
        abstention=None,
        leader="",
        marginal=None,
        marginal_at_radius=None,
        samples=draws.count,
        draws=0,
        readings=(),
        sigma=pipeline.sigma,
        alpha=request.alpha,
        method=method,
        pipeline=pipeline.name,
        digest=pipeline.digest,
        input_digest=draws.input_digest,
        seconds=0.0,
        timings=draws.timings(),
        threat=request.threat,
        explanation=None,
        query=request.query,
    )


def issued(certificate: Certificate, draws: Draws) -> Certificate:
    """The certificate, with what follows from its claim and from the time that it took."""
    pipeline, timings = draws.pipeline, draws.timings()
    radii = pipeline.radii(certificate.radius)
    return replace(
        certificate,
        timings=timings,
        seconds=sum(vars(timings).values()),
        radii=radii,
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        grey_levels=grey_levels(certificate, pipeline),
        statement=statement(certificate, pipeline),
    )
