"""Checking a stored mask, by running its test again on its pixels' votes."""

import math
from collections.abc import Iterator

import numpy as np

from sensecert.certification.pixels.certify import METHOD
from sensecert.certification.pixels.holm import votes_needed
from sensecert.errors import InvalidRequestError
from sensecert.images.masks import NO_LABEL
from sensecert.pipeline.load import Pipeline
from sensecert.request import MAX_SAMPLES
from sensecert.results import Certificate
from sensecert.threat import EVERY_SENSOR


def faults(c: Certificate, pipeline: Pipeline) -> Iterator[str]:
    mask, pixels = c.mask, pipeline.pixels
    if not (mask and pixels and (mask.names, (mask.height, mask.width)) == (pixels.names, pixels.shape)):
        yield "it must have a mask of the pipeline's size and labels, just if the pipeline gives masks"
        return
    if (c.pipeline, c.method) != (pipeline.name, METHOD):
        yield f"the pipeline is named {pipeline.name} and its method is {METHOD}"
    unset = (
        c.label,
        c.certified,
        c.marginal,
        c.marginal_at_radius,
        c.answer,
        c.query,
        c.refusal,
        c.explanation,
    )
    empty = (c.leader, c.readings, c.pools, c.levels, c.radii, c.balls)
    if any(each is not None for each in unset) or any(empty) or c.threat != EVERY_SENSOR:
        yield "a certificate of a mask claims nothing but its pixels' labels, within its radius"
    try:
        labels, votes = mask.array(), mask.counts()
    except InvalidRequestError as error:
        yield str(error)
        return
    claimed = labels != NO_LABEL
    if (labels[claimed] >= len(mask.names)).any():
        yield "a pixel's value is none of its labels"
    elif not int(votes.max()) <= c.draws <= c.samples <= MAX_SAMPLES:
        yield "its votes are not counts out of its draws"
    elif not 0 < mask.alpha <= c.alpha < 1:
        yield f"its test does not keep within its alpha of {c.alpha}"
    elif not claimed.any():
        if c.radius or c.abstention is None:
            yield "with no pixel proved, it must have no radius, and a reason to abstain"
    elif c.abstention or not 0 <= c.radius < math.inf or c.requested_radius not in (None, c.radius):
        yield "with a pixel proved, it must have the radius that was requested, and no reason to abstain"
    else:
        # A pixel that fell back to a group is one at which the test stalled, whatever its class's votes were.
        rate, class_votes = pipeline.smoothing.rate_to_prove(c.radius), votes * (labels < pixels.classes)
        needed = votes_needed(class_votes, c.draws, rate, mask.alpha)
        if short := np.count_nonzero(votes[claimed] < needed):
            yield f"{short:,} of its pixels have fewer than the {needed:,} votes that its radius needs"
