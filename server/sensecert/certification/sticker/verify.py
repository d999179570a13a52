"""Checking a stored certificate against a sticker. Its passes are not stored, but can be run again."""

from collections.abc import Iterator
from functools import lru_cache

from sensecert.certification.draws import Draws
from sensecert.certification.sticker.certify import against_sticker
from sensecert.certification.sticker.double_masking import METHOD
from sensecert.certification.sticker.labelling import Labelling
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Certificate, Level
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.local import LocalSampler


def faults(c: Certificate, pipeline: Pipeline, x: Tensor | None) -> Iterator[str]:
    """Without the input `x`, this shows only that the masks cover, and that the fields fit together."""
    try:
        masks, levels = pipeline.masking.masks(c.threat.sticker or 0), Labelling(pipeline, c.query).levels
    except InvalidRequestError as error:
        yield f"its query or its threat does not fit this pipeline: {error}"
        return
    if [level.name for level in c.levels] != levels:
        yield "its levels are not the pipeline's"
        return
    yield from _misreported(c, pipeline)
    for level in _claims(c):
        names = pipeline.levels.get(level.name) or (("true", "false") if c.query else pipeline.classes)
        needed = masks.pairs if level.certified else len(masks)
        if level.radius or level.certified is None or (level.label is None) != (c.label is None):
            yield "each level must have a verdict and no radius, and all or none of them a label"
        elif level.label is None:
            if level.certified:
                yield "it is certified, but has no label"
        elif names and level.label not in names:
            yield f"{level.label!r} is not one of the pipeline's labels"
        elif c.samples < needed:
            yield f"{level.label} needs {needed:,} passes, and it made {c.samples:,}"
    if x is not None and c.label is not None:
        yield from _differences(c, pipeline, x)


def _misreported(c: Certificate, pipeline: Pipeline) -> Iterator[str]:
    if (c.pipeline, c.method) != (pipeline.name, METHOD):
        yield f"the pipeline is named {pipeline.name} and its method is {METHOD}"
    if any(
        (c.alpha, c.requested_radius, c.radii, c.draws, c.readings, c.pools, c.marginal, c.marginal_at_radius)
    ):
        yield "a certificate against a sticker has no alpha, no radius, no votes and no marginal"
    if c.balls or c.explanation:
        yield "a certificate against a sticker has no balls and no explanation"
    if (c.label is None) == (c.abstention is None) or bool(c.certified) == (c.refusal is not None):
        yield "it must have either a label or a reason to abstain, and be certified or say why not"
    answers = pipeline.deciding.answers if pipeline.answer and c.label is not None and not c.query else None
    if c.leader != (c.label or "") or (c.answer is None) != (answers is None):
        yield "its leader or its answer does not go with its label"
    elif answers and not (
        answers.text(c.answer or ()) == c.label and set(c.answer or ()) <= set(answers.atoms)
    ):
        yield "its answer's atoms are not those of its label"


def _claims(c: Certificate) -> list[Level]:
    return [Level("", c.label, c.radius, c.certified), *c.levels]


def _differences(c: Certificate, pipeline: Pipeline, x: Tensor) -> Iterator[str]:
    """A certificate that ran out of time may claim less than a new one."""
    draws = Draws(pipeline, _sampler(pipeline), x, Stop())
    again = against_sticker(draws, Request(threat=c.threat, query=c.query))
    for stated, found in zip(_claims(c), _claims(again), strict=True):
        if stated.label != found.label:
            yield f"running the masks again gives {found.label}, not {stated.label}"
        elif stated.certified and not found.certified:
            yield f"running the masks again does not certify {stated.label}"


@lru_cache(1)
def _sampler(pipeline: Pipeline) -> LocalSampler:
    return LocalSampler(pipeline, Device())
