"""Recomputing what a stored certificate says of its label, its levels and its marginals."""

from collections.abc import Iterator

from sensecert.certification.evidence import Evidence
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.proof import LabelProof
from sensecert.errors import InvalidRequestError
from sensecert.pipeline.load import Pipeline
from sensecert.results import Certificate

ROUNDING = 1e-9  # allowed in the bounds that a certificate only reports; none is allowed in its radius


def unproved(c: Certificate, pipeline: Pipeline, evidence: Evidence) -> Iterator[str]:
    try:
        proof = LabelProof(Choice.of(pipeline, c.query), evidence, c.threat)
    except InvalidRequestError as error:
        yield f"its query cannot be asked of this pipeline: {error}"
        return
    if c.leader != proof.answer:
        yield f"its counts favour {proof.answer}"
    else:
        yield from proof.unproved(c, c.requested_radius)
    if c.answer is not None:
        yield "it lists an answer's atoms, though the pipeline has classes"
    hierarchy = Choice.levels_of(pipeline, c.query)
    if [level.name for level in c.levels] != list(hierarchy):
        yield f"its levels should be {list(hierarchy)}"
    else:
        for level in c.levels:
            faults = proof.about(hierarchy[level.name]).unproved(level, c.requested_radius)
            yield from (f"at the level {level.name}, {fault}" for fault in faults)
    yield from _unproved_marginals(c, proof)
    if c.explanation:
        if c.explanation.rival not in set(proof.choice.names) - {c.leader}:
            yield f"its explanation's rival, {c.explanation.rival[:100]!r}, is none of the other classes"
        if sorted(witness.atom for witness in c.explanation.corner) != sorted(pipeline.atoms):
            yield "its explanation does not list each of the pipeline's atoms once"


def _unproved_marginals(c: Certificate, proof: LabelProof) -> Iterator[str]:
    """Stored marginals may be wider than the counts prove, but not tighter."""
    for stated, proved in zip(
        (c.marginal, c.marginal_at_radius), proof.marginals([0, c.radius]), strict=True
    ):
        if stated is None:
            yield "it lacks a marginal"
            return
        gaps = proved.lower - stated.lower, stated.upper - proved.upper
        if not all(gap >= -ROUNDING for gap in gaps):
            yield "a marginal is tighter than its counts allow"
        elif stated.exact and not (proved.exact and max(gaps) <= ROUNDING):
            yield "a marginal is marked exact, but its bounds are not shown to be reached"
