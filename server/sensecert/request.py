"""What a caller asks of one certificate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypedDict

from sensecert.errors import InvalidRequestError, suggest

DEFAULT_SAMPLES = 100_000
PREDICT_SAMPLES = 2_000
DEFAULT_ALPHA = 0.001
MAX_SAMPLES = 10_000_000
MIN_ALPHA = 1e-30


@dataclass(frozen=True)
class Threat:
    """An attacker's powers. By default it moves the input, and every sensor sees that."""

    shift: float = 0.0  # it may also add up to this much to a sensor's probability, or take it away
    attacked: tuple[str, ...] = ()  # it reaches only the sensors of these atoms
    worst: int | None = None  # it reaches only this many sensors, of its own choice

    def __post_init__(self) -> None:
        if not 0 <= self.shift <= 1:
            raise InvalidRequestError(f"shift is {self.shift}; it must be from 0 to 1")
        if self.worst is not None and not 0 <= self.worst < 2**31:
            raise InvalidRequestError(f"worst is {self.worst}; it must be a count of sensors")
        if self.worst is not None and self.attacked:
            raise InvalidRequestError("name the attacked sensors or give the worst number of them, not both")

    def reached(self, atoms: Sequence[str], units: Sequence[Sequence[int]]) -> list[int] | None:
        """The atoms of the `attacked` sensors, where `units` lists each sensor's. None if none is named."""
        if not self.attacked:
            return None
        index = {name: i for i, name in enumerate(atoms)}
        for name in self.attacked:
            if name not in index:
                raise InvalidRequestError(f"attacked: {name!r} is no sensed atom; {suggest(name, atoms)}")
        named = {index[name] for name in self.attacked}
        return [atom for unit in units if named.intersection(unit) for atom in unit]


EVERY_SENSOR = Threat()


class Options(TypedDict, total=False):
    """The fields of `Request`, as keyword arguments."""

    samples: int
    alpha: float
    radius: float | None
    threat: Threat
    explain: bool


@dataclass(frozen=True)
class Request:
    samples: int = DEFAULT_SAMPLES  # the most noisy copies to draw
    alpha: float = DEFAULT_ALPHA  # the probability allowed for the certificate to be wrong
    radius: float | None = None  # stop as soon as this radius is proved or out of reach
    threat: Threat = EVERY_SENSOR
    explain: bool = False

    def __post_init__(self) -> None:
        check_draws(self.samples, "samples")
        if not MIN_ALPHA <= self.alpha < 1:
            raise InvalidRequestError(f"alpha is {self.alpha}; it must be at least {MIN_ALPHA} and below 1")
        if self.radius is not None and not 0 <= self.radius < math.inf:
            raise InvalidRequestError(f"radius is {self.radius}; it must be finite and not negative")


def check_draws(count: int, field: str) -> None:
    if not isinstance(count, Integral) or not 1 <= count <= MAX_SAMPLES:
        raise InvalidRequestError(f"{field} is {count}; it must be a whole number from 1 to {MAX_SAMPLES:,}")
