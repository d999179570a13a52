"""Recomputing what a stored certificate says of the most probable world's answer."""

from collections.abc import Iterator

from sensecert.certification.evidence import Evidence
from sensecert.certification.world.proof import WorldProof
from sensecert.errors import InvalidRequestError
from sensecert.pipeline.load import Pipeline
from sensecert.results import Certificate


def unproved(c: Certificate, pipeline: Pipeline, evidence: Evidence) -> Iterator[str]:
    try:
        proof = WorldProof(pipeline, evidence, c.threat, pipeline.deciding.asking(c.query))
        faults = list(proof.unproved(c, c.requested_radius))
    except InvalidRequestError as error:
        yield f"its query or its threat does not fit this pipeline: {error}"
        return
    yield from faults if c.leader == proof.answer else [f"its counts favour {proof.answer}"]
    if c.answer != (None if c.label is None else proof.deciding.answer_of(proof.world)):
        yield "its answer's atoms are not those that its counts favour"
    if c.marginal or c.marginal_at_radius or c.levels:
        yield "it has a marginal or a level, though the pipeline decides by world"
    if found := c.explanation:
        if found.rival == c.leader or found.corner or found.corrections != proof.corrections():
            yield "its explanation does not follow from its counts"
        elif not all(set(each.before + each.after) <= set(pipeline.atoms) for each in found.differences):
            yield "its explanation names an atom that no sensor reports"
