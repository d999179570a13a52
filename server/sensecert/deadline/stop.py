"""The end of a request's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sensecert.errors import InvalidRequestError, StoppedError

MAX_SECONDS = 1_000_000


class Stop:
    """Tells work in progress that its time is up or that its caller has gone."""

    def __init__(self, seconds: float | None = None, request_id: str = "") -> None:
        if seconds is not None and not 0 <= seconds < MAX_SECONDS:
            raise InvalidRequestError(f"timeout is {seconds}; it must be from 0 to {MAX_SECONDS:,} seconds")
        self.request_id = request_id  # travels with the deadline, to tie the services' logs together
        self._deadline = None if seconds is None else time.monotonic() + seconds
        self._cancelled = [False]  # shared with the stops made from this one

    def within(self, seconds: float | None) -> "Stop":
        """A stop that is due when this one is, or after `seconds` if that is sooner."""
        sooner = Stop(seconds, self.request_id)
        sooner._deadline = min(filter(None, (sooner._deadline, self._deadline)), default=None)
        sooner._cancelled = self._cancelled
        return sooner

    def cancel(self) -> None:
        self._cancelled[0] = True

    @property
    def cancelled(self) -> bool:
        return self._cancelled[0]

    @property
    def remaining(self) -> float | None:
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())

    def check(self) -> None:
        self._check_cancelled()
        if self.remaining == 0:
            raise StoppedError("the deadline passed")

    @contextmanager
    def reasoning(self) -> Iterator[None]:
        """Apply the deadline to this thread's reasoning, which raises `StoppedError` if it runs out."""
        from sensecert_reasoning import OutOfTimeError, time_limit  # clients start faster without it

        try:
            with time_limit(self.remaining, self._check_cancelled):
                yield
        except OutOfTimeError:
            raise StoppedError("the deadline passed") from None

    def _check_cancelled(self) -> None:
        if self._cancelled[0]:
            raise StoppedError("the request was cancelled")
