"""The threads that sample, and how many of them the machine allows."""

import math
import os
import threading
import time
import weakref
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from pathlib import Path
from typing import TypeVar

from sensecert.deadline import Stop
from sensecert.errors import SetupError
from sensecert.sampling.devices.turns import IN_USE_SECONDS, Turn, Turns

T = TypeVar("T")

_CLOSED = "this certifier or server is closed"


class Workers:
    """Threads that take turns among tasks, one step at a time."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or allowed_cores()
        self._crew = _Crew(self.count)
        # Also runs at exit: a thread still inside onnxruntime would crash the interpreter's shutdown.
        self.close = weakref.finalize(self, self._crew.dismiss)

    def start(self, task: Generator[None, None, T], pipeline: str) -> Future[T]:
        """Run `task`, which yields between steps. Cancelling the future drops it after the current step."""
        self._crew.add(turn := Turn(0, task, pipeline))
        return turn.future

    def finish(
        self, tasks: Iterable[Generator[None, None, T]], stop: Stop, pipeline: str, *, brief: bool = False
    ) -> list[T]:
        """Run `tasks` and wait for their results, in any order. If one fails, the others are dropped.

        If they are `brief`, the caller stands in for an idle worker, which is quicker than waking it.
        """
        turns = [Turn(0, task, pipeline) for task in tasks]
        futures = [turn.future for turn in turns]
        try:
            for turn in turns:
                if not (brief and turn is turns[-1] and self._crew.stand_in(turn)):
                    self._crew.add(turn)
            while True:
                done, running = wait(futures, stop.remaining, FIRST_EXCEPTION)
                results = [each.result() for each in done]
                if not running:
                    return results
                stop.check()
        finally:
            for each in futures:
                each.cancel()


class _Crew:
    """The threads and their queue. They hold no reference to `Workers`, so that it can be collected."""

    def __init__(self, count: int) -> None:
        self._turns, self._changed, self._closed = Turns(count), threading.Condition(), False
        self._threads = [
            threading.Thread(target=self._work, name=f"sampler-{i}", daemon=True) for i in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def add(self, turn: Turn) -> None:
        with self._changed:
            if self._closed:
                raise SetupError(_CLOSED)
            self._turns.put(turn, time.monotonic())
            self._changed.notify()

    def stand_in(self, turn: Turn) -> bool:
        """Run a step on this thread if a worker would be idle. Returns whether the task has ended."""
        with self._changed:
            if self._closed or not self._turns.lend(turn):
                return False
        began = time.monotonic()
        try:
            return not _step(turn)
        finally:
            with self._changed:
                self._turns.ended(turn, (now := time.monotonic()) - began, now)
                if self._turns:
                    self._changed.notify()

    def dismiss(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if threading.current_thread() in self._threads:  # the garbage collector may call from any thread
            return
        for thread in self._threads:
            thread.join()
        for turn in self._turns.drain():
            _fail(turn, SetupError(_CLOSED))

    def _work(self) -> None:
        while turn := self._next():
            began = time.monotonic()
            goes_on = _step(turn)
            with self._changed:
                self._turns.ended(turn, (now := time.monotonic()) - began, now)
                if goes_on:
                    self._turns.put(turn, now)

    def _next(self) -> Turn | None:
        with self._changed:
            while not self._closed:
                if turn := self._turns.take(time.monotonic()):
                    if self._turns:  # a worker that had to stay free may no longer have to
                        self._changed.notify()
                    return turn
                self._changed.wait(IN_USE_SECONDS if self._turns else None)
        return None


def _step(turn: Turn) -> bool:
    """Run one step of a task, and return whether it has more."""
    if turn.future.cancelled():
        return False
    try:
        next(turn.task)
    except StopIteration as done:
        if turn.future.set_running_or_notify_cancel():
            turn.future.set_result(done.value)
    except Exception as error:
        _fail(turn, error)
    else:
        return True
    return False


def _fail(turn: Turn, error: Exception) -> None:
    if turn.future.set_running_or_notify_cancel():
        turn.future.set_exception(error)


def allowed_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may use: a container sees the host's, but is throttled to its quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        if (cgroup / files[0]).exists():
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            if quota not in ("max", "-1"):
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores
