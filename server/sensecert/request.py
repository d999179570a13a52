"""What a caller asks of one certificate."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import TypedDict

from sensecert.errors import InvalidRequestError
from sensecert.threat import EVERY_SENSOR, Threat


class Usual(int):
    """A default that the caller did not choose, so a pipeline with other needs may use its own."""


DEFAULT_SAMPLES: int = Usual(100_000)
MASK_SAMPLES = 1_000
PREDICT_SAMPLES = 2_000
DEFAULT_ALPHA = 0.001
MAX_SAMPLES = 10_000_000
MIN_ALPHA = 1e-30
MAX_QUERY = 10_000  # characters


class Options(TypedDict, total=False):
    """The fields of `Request`, as keyword arguments."""

    samples: int
    alpha: float
    radius: float | None
    threat: Threat
    explain: bool
    query: str | None


@dataclass(frozen=True)
class Request:
    """The options of one certification, checked."""

    samples: int = DEFAULT_SAMPLES  # the most noisy copies to draw
    alpha: float = DEFAULT_ALPHA  # the probability allowed for the certificate to be wrong
    radius: float | None = None  # stop as soon as this radius is proved or out of reach
    threat: Threat = EVERY_SENSOR
    explain: bool = False
    query: str | None = None  # a formula, whose truth value is then the label

    def __post_init__(self) -> None:
        check_draws(self.samples, "samples")
        if not MIN_ALPHA <= self.alpha < 1:
            raise InvalidRequestError(f"alpha is {self.alpha}; it must be at least {MIN_ALPHA} and below 1")
        if self.radius is not None and not 0 <= self.radius < math.inf:
            raise InvalidRequestError(f"radius is {self.radius}; it must be finite and not negative")
        if self.query is not None and not 0 < len(self.query) <= MAX_QUERY:
            raise InvalidRequestError(
                f"query has {len(self.query):,} characters; it must have from 1 to {MAX_QUERY:,}"
            )


def check_draws(count: int, field: str) -> None:
    if not isinstance(count, Integral) or not 1 <= count <= MAX_SAMPLES:
        raise InvalidRequestError(f"{field} is {count}; it must be a whole number from 1 to {MAX_SAMPLES:,}")
