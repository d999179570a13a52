"""Whose step the workers run next. Pipelines share them by time used, and so do each pipeline's tasks."""

import heapq
import math
from collections import defaultdict
from collections.abc import Generator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

# The time that a task has had sends it as far back in its pipeline's queue, up to this limit. So a short task
# overtakes long ones, and a long one is never starved.
MAX_SETBACK_SECONDS = 0.03
CREDIT_SECONDS = 0.05  # the most that a pipeline can save up while it is idle
LONG_SECONDS = 0.005  # a longer step is worth keeping from a worker that another pipeline is about to need
IN_USE_SECONDS = 0.2  # since its last step; longer than the gap between a camera's frames


@dataclass(order=True)
class Turn:
    due: float
    task: Generator[None, None, Any] = field(compare=False)
    pipeline: str = field(compare=False)
    future: Future[Any] = field(compare=False, default_factory=Future)
    used: float = field(compare=False, default=0.0)


@dataclass
class _Share:
    waiting: list[Turn] = field(default_factory=list)
    running: int = 0
    used: float = 0.0
    step: float = 0.0  # the seconds of its longer steps of late
    last: float = -math.inf  # when its last step ended


class Turns:
    """The queue of so many workers. The caller holds a lock, and tells the time."""

    def __init__(self, workers: int) -> None:
        self._workers, self._shares = workers, defaultdict[str, _Share](_Share)
        self._pace = 0.0  # the most that any pipeline had used when it was given a turn

    def __bool__(self) -> bool:
        return any(share.waiting for share in self._shares.values())

    def put(self, turn: Turn, now: float) -> None:
        share = self._shares[turn.pipeline]
        share.used = max(share.used, self._pace - CREDIT_SECONDS)
        turn.due = now + min(turn.used, MAX_SETBACK_SECONDS)
        heapq.heappush(share.waiting, turn)

    def take(self, now: float) -> Turn | None:
        """The next turn for a free worker, unless it must stay free. Report the step's end with `ended`."""
        in_use = [s for s in self._shares.values() if s.waiting or s.running or s.last > now - IN_USE_SECONDS]
        free, kept = self._workers - sum(share.running for share in in_use), 0
        for share in sorted(in_use, key=lambda share: share.used):
            # A step cannot be interrupted, so a long one leaves free the workers due to those that had less.
            spare = free - kept if share.step >= LONG_SECONDS and free < self._workers else free
            if share.waiting and spare > 0:
                share.running, self._pace = share.running + 1, max(self._pace, share.used)
                return heapq.heappop(share.waiting)
            kept += max(0, max(1, self._workers // len(in_use)) - share.running)
        return None

    def lend(self, turn: Turn) -> bool:
        """Give `turn` a worker's place at once, if there is one that no other turn wants."""
        if sum(share.running + len(share.waiting) for share in self._shares.values()) >= self._workers:
            return False
        self._shares[turn.pipeline].running += 1
        return True

    def ended(self, turn: Turn, seconds: float, now: float) -> None:
        share = self._shares[turn.pipeline]
        turn.used, share.used = turn.used + seconds, share.used + seconds
        share.running, share.last, share.step = share.running - 1, now, max(seconds, share.step * 0.75)

    def drain(self) -> list[Turn]:
        return [share.waiting.pop() for share in self._shares.values() for _ in range(len(share.waiting))]
