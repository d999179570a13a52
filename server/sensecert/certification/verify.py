"""Recomputing a stored certificate from its counts, without running the sensors."""

from collections.abc import Iterator
from math import fsum

import numpy as np

from sensecert.certification.evidence import Evidence, unpack
from sensecert.certification.label.proof import LabelProof
from sensecert.pipeline.load import Pipeline
from sensecert.request import MAX_SAMPLES
from sensecert.results import Certificate

ROUNDING = 1e-9  # allowed in the bounds that a certificate only reports; none is allowed in its radius


def faults_in(certificate: Certificate, pipeline: Pipeline) -> list[str]:
    """What `certificate` claims that its own counts do not prove. Empty if it is valid.

    This cannot tell whether the counts came from honest draws, or whether alpha was split before them.
    """
    c = certificate
    if (c.digest, c.sigma) != (pipeline.digest, pipeline.sigma):
        return [
            f"it is for the pipeline {c.digest} at sigma {c.sigma}, not {pipeline.digest} at {pipeline.sigma}"
        ]
    if tuple(reading.atom for reading in c.readings) != pipeline.atoms:
        return ["its readings are not of the pipeline's atoms, in order"]
    votes, levels = unpack(c.readings, c.draws)
    counts, spent = votes.counts, np.concatenate([levels.low, levels.high])
    whole = pipeline.soft | (counts == counts.round())
    if not (0 <= c.draws <= c.samples <= MAX_SAMPLES and (whole & (counts >= 0) & (counts <= c.draws)).all()):
        return ["its votes are not counts out of its draws"]
    if any(counts[group].sum() != c.draws for group in pipeline.groups):
        return ["a categorical sensor's votes do not add up to the draws"]
    if not (spent.min() > 0 and fsum(spent) <= c.alpha < 1):
        return [f"its intervals do not keep within its alpha of {c.alpha}"]
    if not 0 <= c.radius < np.inf:
        return [f"its radius is {c.radius}"]
    if c.radii != pipeline.radii(c.radius):
        return ["its radii do not follow from its radius"]
    return list(_unproved(c, LabelProof(pipeline, Evidence(pipeline, votes, levels, c.method), c.threat)))


def _unproved(c: Certificate, proof: LabelProof) -> Iterator[str]:
    leader, method = proof.answer, proof.evidence.method
    if (c.pipeline, c.method) != (proof.pipeline.name, method):
        yield f"the pipeline is named {proof.pipeline.name} and its method is {method}"
    if c.leader != leader or c.label not in (None, leader):
        yield f"its counts favour {leader}"
    elif c.label is None and c.radius:
        yield "it abstains, yet claims a radius"
    elif c.label is not None and not proof.holds(c.radius):
        yield f"it claims the radius {c.radius}, and its counts prove {proof.radius() or 0}"
    if c.certified and not (
        c.label is not None and c.requested_radius is not None and c.requested_radius <= c.radius
    ):
        yield "it is marked certified, without the requested radius"
    if (c.label is None) == (c.abstention is None):
        yield "it must have either a label or a reason to abstain"
    yield from _unproved_bounds(c, proof)
    if c.explanation:
        if c.explanation.rival not in set(proof.pipeline.classes) - {c.leader}:
            yield f"its explanation's rival, {c.explanation.rival[:100]!r}, is none of the other classes"
        if sorted(witness.atom for witness in c.explanation.corner) != sorted(proof.pipeline.atoms):
            yield "its explanation does not list each of the pipeline's atoms once"


def _unproved_bounds(c: Certificate, proof: LabelProof) -> Iterator[str]:
    """The faults of the intervals and marginals that it reports, which may be wider but not tighter."""
    if c.marginal is None or c.marginal_at_radius is None:
        yield "it lacks a marginal"
        return
    marginals = list(zip((c.marginal, c.marginal_at_radius), proof.marginals([0, c.radius]), strict=True))
    slack = [
        (b.low - a.low, a.high - b.high) for a, b in zip(c.readings, proof.evidence.readings(), strict=True)
    ]
    slack += [(b.lower - a.lower, a.upper - b.upper) for a, b in marginals]
    if not (np.array(slack) >= -ROUNDING).all():
        yield "an interval or a marginal is tighter than its counts allow"
    for (stated, proved), gaps in zip(marginals, slack[-2:], strict=True):
        if stated.exact and not (proved.exact and max(gaps) <= ROUNDING):
            yield "a marginal is marked exact, but its bounds are not shown to be reached"
