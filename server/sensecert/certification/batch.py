"""Several inputs under one request and one deadline."""

from collections.abc import Sequence

from sensecert.certification.certify import certify
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, SensecertError, SensorError
from sensecert.inputs import Given
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert.sampling.votes import Sampler


def certify_batch(
    pipeline: Pipeline, sampler: Sampler, inputs: Sequence[Given], request: Request, stop: Stop
) -> list[Certificate | SensecertError]:
    """Each input's certificate, or what is wrong with that input. Each has the whole alpha."""
    results: list[Certificate | SensecertError] = []
    for given in inputs:
        try:
            results.append(certify(pipeline, sampler, given, request, stop))
        except (InvalidRequestError, SensorError) as error:
            results.append(error)
    return results
