"""Recomputing a stored certificate from its counts, without running the sensors."""

from collections.abc import Iterator
from math import fsum

import numpy as np

from sensecert.certification import unasked
from sensecert.certification.certify import claim_for
from sensecert.certification.evidence import Evidence, miscounted, unpack
from sensecert.certification.issuing.statement import misstated
from sensecert.certification.label import verify as label
from sensecert.certification.path import verify as path
from sensecert.certification.path.edits import path_of
from sensecert.certification.pixels import verify as pixels
from sensecert.certification.sticker import verify as sticker
from sensecert.certification.world import verify as world
from sensecert.errors import InvalidRequestError
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.request import MAX_SAMPLES, Request
from sensecert.results import Certificate


def faults_in(certificate: Certificate, pipeline: Pipeline, x: Tensor | None = None) -> list[str]:
    """What `certificate` claims that its own counts do not prove. Empty if it is valid.

    This cannot tell whether the counts came from honest draws, or whether alpha was split by the rule.
    Some claims can be checked only on the decoded input `x`. Without it, `unchecked_in` names them.
    """
    c = certificate
    if (c.digest, c.sigma) != (pipeline.digest, pipeline.sigma):
        return [
            f"it is for the pipeline {c.digest} at sigma {c.sigma}, not {pipeline.digest} at {pipeline.sigma}"
        ]
    if c.mask or pipeline.pixels:
        return list(pixels.faults(c, pipeline)) or list(misstated(c, pipeline))
    if c.method == unasked.METHOD:
        return unasked.faults(c) or list(misstated(c, pipeline))
    under_edit = sticker.faults if c.threat.edit == "sticker" else _faults_along_path
    faults = list(under_edit(c, pipeline, x)) if c.threat.edit else _faults_within_radius(c, pipeline)
    return faults or list(misstated(c, pipeline))


def unchecked_in(certificate: Certificate) -> list[str]:
    """What `certificate` claims that `faults_in` cannot check without the input."""
    c = certificate
    if c.threat.sticker:
        return [] if c.label is None else ["that the masked images give its labels"]
    verdicts = [c.certified, *(level.certified for level in c.levels)]
    claims_a_path = c.threat.edit and any(verdicts)
    return ["that its balls cover every edited image"] if claims_a_path else []


def _faults_along_path(c: Certificate, pipeline: Pipeline, x: Tensor | None) -> Iterator[str]:
    if faults := _faults_within_radius(path.at_input(c), pipeline):
        yield from faults
        return
    try:
        edits = None if x is None else path_of(pipeline, x, c.threat)
    except InvalidRequestError as error:
        yield f"its threat does not fit this pipeline: {error}"
        return
    thorough = Request(samples=1, query=c.query)  # every ball has that many
    yield from path.unproved(c, pipeline, claim_for(pipeline, thorough), edits)


def _faults_within_radius(c: Certificate, pipeline: Pipeline) -> list[str]:
    if tuple(reading.atom for reading in c.readings) != pipeline.atoms:
        return ["its readings are not of the pipeline's atoms, in order"]
    votes, levels = unpack(c.readings, c.draws, c.pools)
    if not c.draws <= c.samples <= MAX_SAMPLES:
        return ["its votes are not counts out of its draws"]
    if fault := miscounted(pipeline, votes):
        return [fault]
    if not all(
        pool and any(g.start <= pool[0] <= pool[-1] < g.stop for g in pipeline.groups)
        for pool in levels.pools
    ):
        return ["one of its pools is not a set of one categorical sensor's atoms"]
    if not (levels.ends.min() > 0 and fsum(levels.ends) <= c.alpha < 1):
        return [f"its intervals do not keep within its alpha of {c.alpha}"]
    if not 0 <= c.radius < np.inf:
        return [f"its radius is {c.radius}"]
    if c.radii != pipeline.radii(c.radius):
        return ["its radii do not follow from its radius"]
    evidence = Evidence(pipeline, votes, levels, c.method)
    unproved = world.unproved if pipeline.decides_by_world else label.unproved
    return [*_misreported(c, pipeline, evidence), *unproved(c, pipeline, evidence)]


def _misreported(c: Certificate, pipeline: Pipeline, evidence: Evidence) -> Iterator[str]:
    """The faults that any kind of certificate can have. Its intervals may be wider, but not tighter."""
    if (c.pipeline, c.method) != (pipeline.name, evidence.method):
        yield f"the pipeline is named {pipeline.name} and its method is {evidence.method}"
    if c.format > 1 and not evidence.smoothing.on_grid:
        yield "only format 1 may leave out what the grid of the noise costs"
    if c.balls or c.refusal is not None:
        yield "it has balls or a refusal, without a threat that makes an edit"
    if (c.label is None) == (c.abstention is None):
        yield "it must have either a label or a reason to abstain"
    stated, proved = c.readings + c.pools, evidence.readings() + evidence.pool_readings()
    if [(a.atom, a.votes) for a in stated] != [(b.atom, b.votes) for b in proved]:
        yield "a pool is listed twice, or its votes are not the total of its atoms' votes"
    elif not all(
        a.low <= b.low + label.ROUNDING and a.high >= b.high - label.ROUNDING
        for a, b in zip(stated, proved, strict=True)
    ):
        yield "an interval is tighter than its counts allow"
