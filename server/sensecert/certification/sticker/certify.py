"""The certificate against a sticker."""

from dataclasses import replace
from functools import partial

import numpy as np

from sensecert.certification.draws import Draws
from sensecert.certification.issuing import blank_certificate
from sensecert.certification.sticker.double_masking import METHOD, Labels, Verdict, settle
from sensecert.certification.sticker.labelling import Labelling
from sensecert.errors import InvalidRequestError, StoppedError
from sensecert.pipeline.masking import Masks, Pairs
from sensecert.request import Request
from sensecert.results import Abstention, Certificate, Level, Reason

LATE = "the deadline passed before every pair of masks was tried"


def against_sticker(draws: Draws, request: Request) -> Certificate:
    """If certified, the double-masking predictor gives the label whatever one square of the image holds."""
    if request.radius:
        raise InvalidRequestError("a certificate cannot cover sticker and radius together; give one")
    masks = draws.pipeline.masking.masks(request.threat.sticker or 0)
    with draws.stop.reasoning():
        labelling = Labelling(draws.pipeline, request.query)
    own, *others = verdicts = [Verdict() for _ in range(1 + len(labelling.levels))]
    with draws.until_deadline():
        settle(verdicts, masks, partial(_run, draws, masks, labelling))
    levels = zip(labelling.levels, others, strict=True)
    return replace(
        blank_certificate(draws, request, METHOD),
        label=own.label,
        leader=own.label or "",
        certified=own.certified,
        refusal=None if own.certified else _refusal(own, masks),
        abstention=Abstention(Reason.DEADLINE, LATE, 0.0, None) if own.label is None else None,
        alpha=0.0,
        answer=None if own.label is None else labelling.answers.get(own.label),
        levels=tuple(Level(name, verdict.label, 0.0, verdict.certified) for name, verdict in levels),
    )


def _run(draws: Draws, masks: Masks, labelling: Labelling, pairs: Pairs) -> Labels:
    labels, most = [], draws.pipeline.masking.most_pairs
    for first in range(0, len(pairs), most):
        with draws.sampling():
            if draws.x is not None:
                ballots = draws.sampler.masked_votes(draws.x, masks, pairs[first : first + most], draws.stop)
        if draws.out_of_time:
            raise StoppedError(LATE)
        draws.count += len(ballots)
        with draws.stop.reasoning():
            labels.append(labelling.labels(ballots))
    return np.concatenate(labels)


def _refusal(verdict: Verdict, masks: Masks) -> str:
    if verdict.dissent is None:
        return LATE
    hidden = " and ".join(str(masks.each[index]) for index in sorted(verdict.dissent.masks))
    return f"hiding {hidden} gives {verdict.dissent.label}"
