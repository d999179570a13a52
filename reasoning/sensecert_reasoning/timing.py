"""The caller's limit on time, which every long loop consults.

Work that runs out of time is abandoned by an exception, so no cache ever holds a hurried result.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# The processor time that a limit allows even past its deadline, so that a busy machine loses no quick answer.
GRACE = 0.005


class OutOfTimeError(Exception):
    """The time limit passed before there was an answer."""


class _Limit(NamedTuple):
    deadline: float  # by `time.monotonic`
    grace: float  # by `time.thread_time`
    check: Callable[[], None]


_LIMIT: ContextVar[_Limit | None] = ContextVar("limit", default=None)
_OVERRUNS = ContextVar("overruns", default=0)


@contextmanager
def time_limit(seconds: float | None, check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Limit this thread's reasoning. `check` is called often, and may raise to cancel the work.

    Once the time is up, `bounds` returns what it has proved, as inexact. All else raises `OutOfTimeError`.
    """
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    token = _LIMIT.set(_Limit(deadline, time.thread_time() + GRACE, check))
    try:
        yield
    finally:
        _LIMIT.reset(token)


def checkpoint() -> None:
    """Raise if the work must stop. No loop should run for more than a few milliseconds without this."""
    if (limit := _LIMIT.get()) is not None:
        limit.check()
        if time.monotonic() > limit.deadline and time.thread_time() > limit.grace:
            _OVERRUNS.set(_OVERRUNS.get() + 1)
            raise OutOfTimeError("the time limit passed")


def overruns() -> int:
    """How often a limit has stopped this thread's work. If this has not grown, no result was hurried."""
    return _OVERRUNS.get()


def checking(items: Iterable[T]) -> Iterator[T]:
    """The items, with a checkpoint before each."""
    for item in items:
        checkpoint()
        yield item


@contextmanager
def attempt(share: float = 1.0) -> Iterator[None]:
    """Give a block this share of the time that is left, and go on without the rest of it after that."""
    if (limit := _LIMIT.get()) is not None:
        now = time.monotonic()
        limit = limit._replace(deadline=now + share * (limit.deadline - now))
    token = _LIMIT.set(limit)
    try:
        yield
    except OutOfTimeError:
        pass
    finally:
        _LIMIT.reset(token)
