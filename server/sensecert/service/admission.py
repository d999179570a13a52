"""A bound on the work in progress. gRPC's own limit would refuse health checks too."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sensecert.errors import OverloadedError


class Admission:
    def __init__(self, limit: int, what: str) -> None:
        self.limit, self._what = limit, what
        self.in_flight = 0
        self._lock = threading.Lock()
        self._typical_seconds = 1.0  # a moving average of the time that a place is held

    @contextmanager
    def place(self) -> Iterator[None]:
        with self._lock:
            if self.in_flight >= self.limit:
                raise OverloadedError(
                    f"the server is at its limit of {self.limit} {self._what}; try again",
                    retry_after=min(max(self._typical_seconds, 0.05), 5.0),
                )
            self.in_flight += 1
        started = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self.in_flight -= 1
                self._typical_seconds += (time.monotonic() - started - self._typical_seconds) / 4
