"""What a caller allows one certificate: draws, error probability and time."""

import math
import time
from dataclasses import dataclass
from numbers import Integral

from sensecert.errors import InvalidRequestError, StoppedError

DEFAULT_SAMPLES = 100_000
DEFAULT_ALPHA = 0.001
MAX_SAMPLES = 10_000_000
MIN_ALPHA = 1e-30
MAX_SECONDS = 1_000_000


@dataclass(frozen=True)
class Budget:
    samples: int = DEFAULT_SAMPLES
    alpha: float = DEFAULT_ALPHA
    radius: float | None = None  # stop as soon as this radius is proved or out of reach

    def __post_init__(self) -> None:
        check_draws(self.samples, "samples")
        if not MIN_ALPHA <= self.alpha < 1:
            raise InvalidRequestError(f"alpha is {self.alpha}; it must be at least {MIN_ALPHA} and below 1")
        if self.radius is not None and not 0 <= self.radius < math.inf:
            raise InvalidRequestError(f"radius is {self.radius}; it must be finite and not negative")


def check_draws(count: int, field: str) -> None:
    if not isinstance(count, Integral) or not 1 <= count <= MAX_SAMPLES:
        raise InvalidRequestError(f"{field} is {count}; it must be a whole number from 1 to {MAX_SAMPLES:,}")


class Stop:
    """Tells work in progress that its time is up or that its caller has gone."""

    def __init__(self, seconds: float | None = None, request_id: str = "") -> None:
        if seconds is not None and not 0 <= seconds < MAX_SECONDS:
            raise InvalidRequestError(f"timeout is {seconds}; it must be from 0 to {MAX_SECONDS:,} seconds")
        self.request_id = request_id  # travels with the deadline, to tie the services' logs together
        self._deadline = None if seconds is None else time.monotonic() + seconds
        self.cancelled = False

    def cancel(self) -> None:
        self.cancelled = True

    @property
    def remaining(self) -> float | None:
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())

    def check(self) -> None:
        if self.cancelled:
            raise StoppedError("the request was cancelled")
        if self.remaining == 0:
            raise StoppedError("the deadline passed")
