"""Several inputs under one request and one deadline."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sensecert.certification.certify import certify, within_radius
from sensecert.certification.draws import Draws
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, SensecertError, SensorError, StoppedError
from sensecert.images.frames import Region
from sensecert.inputs import Given
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert.sampling.votes import Sampler

# The most inputs that are decoded at a time, and the most values in them.
TOGETHER, TOGETHER_VALUES = 64, 1 << 20
# An input with this many draws in a row fills the network's batches by itself.
FILLS_BATCHES = 2048
# A sensor that fails in a shared batch does not tell for which input, so each starts again alone. That is a
# second chance for its votes, and gets this share of its alpha.
RESTART = 0.01

Result = Certificate | SensecertError


def certify_batch(
    pipeline: Pipeline, sampler: Sampler, inputs: Sequence[Given], request: Request, stop: Stop
) -> list[Result]:
    """Each input's certificate, or what is wrong with that input. Each has the whole alpha.

    A long batch is taken a few inputs at a time, and each few get their share of the time that is left.
    """
    one_run = request.radius is None and stop.remaining is None and request.samples >= FILLS_BATCHES
    most = min(TOGETHER, max(1, TOGETHER_VALUES // pipeline.smoothing.size))
    size = 1 if request.threat.edit or pipeline.pixels or one_run else most
    results: list[Result] = []
    for first in range(0, len(inputs), size):
        some = [inputs[index] for index in range(first, min(first + size, len(inputs)))]
        if (share := len(some) / (len(inputs) - first)) < 1 and stop.remaining is not None:
            some = [_cut_out(pipeline, given, stop) for given in some]
        its_stop = _part_of(stop, share)
        if len(some) > 1:
            results += _together(pipeline, sampler, some, request, its_stop)
            continue
        try:
            results.append(certify(pipeline, sampler, some[0], request, its_stop))
        except (InvalidRequestError, SensorError) as error:
            results.append(error)
    return results


def _together(
    pipeline: Pipeline, sampler: Sampler, inputs: Sequence[Given], request: Request, stop: Stop
) -> Iterator[Result]:
    results: dict[int, Result] = {}
    places: dict[Draws, int] = {}
    for index, given in enumerate(inputs):
        try:
            places[Draws(pipeline, sampler, given, stop)] = index
        except InvalidRequestError as error:
            results[index] = error
    try:
        for draws, certificate in within_radius(list(places), request, 1 - RESTART) if places else ():
            results[places[draws]] = certificate
    except (InvalidRequestError, SensorError):
        for index in sorted(set(places.values()) - results.keys()):
            draws = Draws(pipeline, sampler, inputs[index], _part_of(stop, 1 / (len(inputs) - len(results))))
            try:
                results[index] = dict(within_radius([draws], request, RESTART))[draws]
            except (InvalidRequestError, SensorError) as error:
                results[index] = error
    return (results[index] for index in range(len(inputs)))


def _cut_out(pipeline: Pipeline, given: Given, stop: Stop) -> Given:
    """A file is decoded for all its regions, which may take more than any one's share of the time."""
    if isinstance(given, Region) and given.shares_a_file:
        with suppress(InvalidRequestError, StoppedError):  # the input's own turn reports these
            return pipeline.input.decode(given, stop)
    return given


def _part_of(stop: Stop, share: float) -> Stop:
    return stop if stop.remaining is None or share == 1 else stop.within(share * stop.remaining)
