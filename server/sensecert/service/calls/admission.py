"""A bound on the work in progress. gRPC's own limit would refuse health checks too, and counts no bytes."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sensecert.errors import OverloadedError

SMALL_BYTES = 256 << 10  # a message up to this size needs only a place, so large ones never crowd it out


class Admission:
    """Only the event loop may use this. A message over `max_bytes` is admitted when it is the only one."""

    def __init__(self, limit: float, what: str, max_bytes: float = math.inf) -> None:
        self.limit, self._what, self._max_bytes = limit, what, max_bytes
        self.in_flight = self._bytes = 0
        self._typical_seconds = 1.0  # a moving average of the time that a place is held

    @contextmanager
    def place(self, size: int = 0) -> Iterator[None]:
        size = size if size > SMALL_BYTES else 0
        if self.in_flight >= self.limit:
            raise self._full(f"{self.limit} {self._what}")
        if size and self._bytes and self._bytes + size > self._max_bytes:
            raise self._full(f"{self._max_bytes / 2**20:.0f} MiB of {self._what}, a share of --max-memory")
        self.in_flight += 1
        self._bytes += size
        started = time.monotonic()
        try:
            yield
        finally:
            self.in_flight -= 1
            self._bytes -= size
            self._typical_seconds += (time.monotonic() - started - self._typical_seconds) / 4

    def _full(self, limit: str) -> OverloadedError:
        hint = min(max(self._typical_seconds, 0.05), 5.0)
        return OverloadedError(f"the server is at its limit of {limit}; try again", hint)
