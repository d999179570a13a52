"""Compiling a request's `query`, whose cost the caller chooses, without holding up other calls.

Each query gets a short try on its request's thread. Those that need more queue for one thread, which keeps
giving up the interpreter. A limit on processor time also bounds their memory. The result stays in a cache.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sensecert.certification.certify import claim_for
from sensecert.deadline import Stop
from sensecert.deadline.lane import Lane
from sensecert.errors import InvalidRequestError, OverloadedError, StoppedError
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert_reasoning import time_limit

TRY_SECONDS, LONG_SECONDS = 0.01, 2.0  # of processor time
TURN_SECONDS = 0.0005  # Python's own 5 ms would be paid by other calls at each of their many steps
MAX_WAITING = 4  # each holds a place among the server's requests
_LANE = Lane[None](1)


class _TooLongError(Exception):
    """A query has used up its processor time."""


class Queries:
    def __init__(self) -> None:
        self._places = threading.Semaphore(MAX_WAITING)

    def prepare(self, pipeline: Pipeline, request: Request, stop: Stop) -> None:
        """Compile the request's query, or give up at its deadline. Certification then abstains."""
        with suppress(_TooLongError):
            return _compile(pipeline, request, TRY_SECONDS, lambda: None)
        if not self._places.acquire(blocking=False):
            raise OverloadedError(f"the server is at its limit of {MAX_WAITING} costly queries; try again")
        try:
            with suppress(StoppedError):
                _LANE.run(lambda left: _compile(pipeline, request, LONG_SECONDS, left.check), stop)
        except _TooLongError:
            raise InvalidRequestError(
                f"the query needs over {LONG_SECONDS:g} s to compile, the server's limit; simplify it"
            ) from None
        finally:
            self._places.release()


def _compile(pipeline: Pipeline, request: Request, seconds: float, check: Callable[[], None]) -> None:
    began = rested = time.thread_time()

    def take_turns() -> None:
        nonlocal rested
        if (now := time.thread_time()) > rested + TURN_SECONDS:
            check()
            if now > began + seconds:
                raise _TooLongError
            time.sleep(TURN_SECONDS / 10)
            rested = now

    with time_limit(None, take_turns):
        claim_for(pipeline, request)
