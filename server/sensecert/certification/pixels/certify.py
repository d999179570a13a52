"""The certificate of a mask, after Fischer, Baader and Vechev (2021)."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sensecert.certification.draws import Draws
from sensecert.certification.issuing import blank_certificate
from sensecert.certification.pixels import candidates, holm
from sensecert.errors import StoppedError
from sensecert.images.masks import NO_LABEL, PixelMask
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.pixels import Labels, Pixels
from sensecert.request import MASK_SAMPLES, MAX_SAMPLES, Request, Usual
from sensecert.results import Abstention, Certificate, Reason
from sensecert.smoothing import gaussian
from sensecert.threat import Threat

METHOD = f"{holm.METHOD}+{gaussian.METHOD}"
DEFAULT_SIGMAS = 0.68  # the radius that three votes in four would prove
CHOOSING = 16  # draws; they seldom miss a label that could be proved
GROWTH = 1.25  # from one look to the next, under a deadline
SECONDS_A_LABEL = 1e-7  # kept back from a deadline for each pixel and level, to settle and pack the mask


def for_each_pixel(pixels: Pixels, draws: Draws, request: Request) -> Certificate:
    """With probability 1 - alpha, all the pixels that get a label keep it within the radius."""
    pipeline = draws.pipeline
    _refuse_the_inapplicable(pipeline, request)
    radius = float(f"{DEFAULT_SIGMAS * pipeline.sigma:.6g}") if request.radius is None else request.radius
    rate, budget = pipeline.smoothing.rate_to_prove(radius), samples_for(request) - CHOOSING
    looks = _looks(budget, rate, request.alpha / pixels.count, has_deadline=draws.stop.remaining is not None)
    alpha = request.alpha / max(len(looks), 1)

    chosen = np.zeros((len(pixels.ladder), pixels.count), np.uint8)
    counts, tested = np.zeros(chosen.shape, np.uint32), 0
    with draws.sampling():
        if looks:
            chosen = candidates.choose(pixels, _maps(pixels, draws, CHOOSING))
        for look in looks:  # one that the deadline cuts short counts for nothing
            more = (candidates.count(pixels, chosen, maps) for maps in _maps(pixels, draws, look - tested))
            counts, tested = sum(more, counts), look
    labels, votes = candidates.settle(chosen, counts, tested, rate, alpha)
    proved = bool((labels != NO_LABEL).any())
    return replace(
        blank_certificate(draws, request, METHOD),
        radius=radius if proved else 0.0,
        certified=None,
        abstention=None if proved else _abstention(draws, tested or budget, rate, alpha / pixels.count),
        draws=tested,
        mask=PixelMask.of(pixels.names, labels.reshape(pixels.shape), votes, alpha),
    )


def samples_for(request: Request) -> int:
    return MASK_SAMPLES if isinstance(request.samples, Usual) else request.samples


def ceiling(pipeline: Pipeline, pixels: Pixels, request: Request) -> float:
    """The radius that unanimous votes would prove for every pixel."""
    return _unanimous_radius(pipeline, samples_for(request) - CHOOSING, request.alpha / pixels.count)


def _refuse_the_inapplicable(pipeline: Pipeline, request: Request) -> None:
    powers = [name for name, value in vars(request.threat).items() if value != getattr(Threat, name)]
    for name in powers + [name for name in ("query", "explain") if getattr(request, name)]:
        pipeline.require_one_label(name)


def _looks(budget: int, rate: float, level: float, *, has_deadline: bool) -> list[int]:
    """The numbers of draws at which the test may end. They share alpha, so the clock may choose any."""
    looks: list[int] = []
    while budget >= _fewest(rate, level / (len(looks) + 1)) and (has_deadline or not looks):
        looks.insert(0, budget)
        budget = math.floor(budget / GROWTH)
    return looks


def _maps(pixels: Pixels, draws: Draws, count: int) -> Iterator[Labels]:
    """Each draw's classes, in batches of a bounded size."""
    if draws.x is None:
        raise StoppedError("the deadline passed")
    stop, left = draws.stop, draws.stop.remaining
    stop = stop.within(left and max(left - SECONDS_A_LABEL * len(pixels.ladder) * pixels.count, 0))
    for first in range(0, count, pixels.most_draws):
        maps = draws.sampler.pixel_votes(draws.x, min(pixels.most_draws, count - first), stop)
        draws.count += len(maps)
        yield maps


def _fewest(rate: float, level: float) -> float:
    """The unanimous votes that pass the test at this `level`."""
    return math.floor(math.log(level) / math.log(rate)) + 1 if rate < 1 else math.inf


def _unanimous_radius(pipeline: Pipeline, draws: int, level: float) -> float:
    return max(pipeline.smoothing.ceiling(draws, level), 0.0) if draws > 0 else 0.0


def _abstention(draws: Draws, tested: int, rate: float, level: float) -> Abstention:
    if draws.out_of_time:
        return Abstention(Reason.DEADLINE, "the deadline passed before any pixel was proved", 0.0, None)
    largest, needed = _unanimous_radius(draws.pipeline, tested, level), _fewest(rate, level) + CHOOSING
    if tested + CHOOSING >= needed:
        return Abstention(
            Reason.TOO_CLOSE, "no pixel's votes are steady enough for this radius", largest, None
        )
    advice = f"it needs at least {needed:,}" if needed <= MAX_SAMPLES else "ask for a smaller one"
    message = f"too few samples to prove this radius for any pixel; {advice}"
    return Abstention(
        Reason.TOO_FEW_SAMPLES, message, largest, int(needed) if needed <= MAX_SAMPLES else None
    )
