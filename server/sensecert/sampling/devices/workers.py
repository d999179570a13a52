"""The threads that sample, and how many of them the machine allows."""

import math
import os
import threading
import time
import weakref
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from queue import PriorityQueue
from typing import Any, TypeVar

from sensecert.deadline import Stop
from sensecert.errors import SetupError

T = TypeVar("T")

# Each step that a task has had sends it this much further back in the queue, up to a limit. So a short task
# overtakes long ones, and a long one is never starved.
SETBACK_SECONDS = 0.002
MAX_SETBACK_SECONDS = 0.03
_CLOSED = "this certifier or server is closed"


@dataclass(order=True)
class _Turn:
    due: float
    task: Generator[None, None, Any] | None = field(compare=False)  # None dismisses a worker
    future: Future[Any] = field(compare=False, default_factory=Future)
    setback: float = field(compare=False, default=0.0)


class Workers:
    """Threads that take turns among tasks, one step at a time."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or allowed_cores()
        self._ready: PriorityQueue[_Turn] = PriorityQueue()
        threads = [
            threading.Thread(target=_work, args=(self._ready,), name=f"sampler-{i}", daemon=True)
            for i in range(self.count)
        ]
        for thread in threads:
            thread.start()
        # Also runs at exit: a thread still inside onnxruntime would crash the interpreter's shutdown.
        self.close = weakref.finalize(self, _dismiss, self._ready, threads)

    def start(self, task: Generator[None, None, T]) -> Future[T]:
        """Run `task`, which yields between steps. Cancelling the future drops it after the current step."""
        if not self.close.alive:
            raise SetupError(_CLOSED)
        self._ready.put(turn := _Turn(time.monotonic(), task))
        return turn.future

    def finish(self, tasks: Iterable[Generator[None, None, T]], stop: Stop) -> list[T]:
        """Run `tasks` and wait for their results, in any order. If one fails, the others are dropped."""
        futures = [self.start(task) for task in tasks]
        try:
            while True:
                done, running = wait(futures, stop.remaining, FIRST_EXCEPTION)
                results = [each.result() for each in done]
                if not running:
                    return results
                stop.check()
        finally:
            for each in futures:
                each.cancel()


def _work(ready: PriorityQueue[_Turn]) -> None:
    while (turn := ready.get()).task:
        if turn.future.cancelled():
            continue
        try:
            next(turn.task)
        except StopIteration as done:
            if turn.future.set_running_or_notify_cancel():
                turn.future.set_result(done.value)
        except Exception as error:
            _fail(turn, error)
        else:
            turn.setback = min(turn.setback + SETBACK_SECONDS, MAX_SETBACK_SECONDS)
            turn.due = time.monotonic() + turn.setback
            ready.put(turn)


def _fail(turn: _Turn, error: Exception) -> None:
    if turn.future.set_running_or_notify_cancel():
        turn.future.set_exception(error)


def _dismiss(ready: PriorityQueue[_Turn], threads: list[threading.Thread]) -> None:
    for _ in threads:
        ready.put(_Turn(-math.inf, None))
    if threading.current_thread() in threads:  # the garbage collector may call from any thread
        return
    for thread in threads:
        thread.join()
    while not ready.empty():
        _fail(ready.get(), SetupError(_CLOSED))


def allowed_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may use: a container sees the host's, but is throttled to its quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        if (cgroup / files[0]).exists():
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            if quota not in ("max", "-1"):
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores
