"""Recomputing a stored certificate from its counts, without running the sensors."""

from collections.abc import Iterator
from math import fsum

import numpy as np

from sensecert.confidence import Levels
from sensecert.pipeline import Pipeline
from sensecert.proof import Proof
from sensecert.request import MAX_SAMPLES
from sensecert.results import Certificate
from sensecert.votes import Votes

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
    counts, *levels = np.array([(r.votes, r.alpha_low, r.alpha_high) for r in c.readings]).T
    whole = pipeline.soft | (counts == counts.round())
    if not (0 <= c.draws <= c.samples <= MAX_SAMPLES and (whole & (counts >= 0) & (counts <= c.draws)).all()):
        return ["its votes are not counts out of its draws"]
    if any(counts[group].sum() != c.draws for group in pipeline.groups):
        return ["a categorical sensor's votes do not add up to the draws"]
    if not (np.min(levels) > 0 and fsum(np.ravel(levels)) <= c.alpha < 1):
        return [f"its intervals do not keep within its alpha of {c.alpha}"]
    if not 0 <= c.radius < np.inf:
        return [f"its radius is {c.radius}"]
    return list(_unproved(c, Proof(pipeline, Votes(counts, c.draws), Levels(*levels), c.threat)))


def _unproved(c: Certificate, proof: Proof) -> Iterator[str]:
    leader = proof.pipeline.classes[proof.leader]
    if (c.pipeline, c.method) != (proof.pipeline.name, proof.method):
        yield f"the pipeline is named {proof.pipeline.name} and its method is {proof.method}"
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
    stated = [(r.low, r.high) for r in c.readings] + [
        (m.lower, m.upper) for m in (c.marginal, c.marginal_at_radius)
    ]
    proved = [(r.low, r.high) for r in proof.readings()] + [
        (m.lower, m.upper) for m in proof.marginals([0, c.radius])
    ]
    if not (np.subtract(stated, proved) * [1, -1] <= ROUNDING).all():
        yield "an interval or a marginal is tighter than its counts allow"
