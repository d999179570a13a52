"""The threads that sample, and how many of them the machine allows."""

import math
import os
import threading
import weakref
from collections.abc import Generator
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from sensecert.errors import SetupError

T = TypeVar("T")
Ready = SimpleQueue[tuple[Generator[None, None, Any], Future[Any]] | None]


class Workers:
    """Threads that take turns among tasks, one step each, so a short task never waits for a long one."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or allowed_cores()
        self._ready: Ready = SimpleQueue()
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
            raise SetupError("this certifier or server is closed")
        future: Future[T] = Future()
        self._ready.put((task, future))
        return future


def _work(ready: Ready) -> None:
    while entry := ready.get():
        task, future = entry
        if future.cancelled():
            continue
        try:
            next(task)
        except StopIteration as done:
            if future.set_running_or_notify_cancel():
                future.set_result(done.value)
        except Exception as error:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
        else:
            ready.put(entry)


def _dismiss(ready: Ready, threads: list[threading.Thread]) -> None:
    for _ in threads:
        ready.put(None)
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join()


def allowed_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may use: a container sees the host's, but is throttled to its quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        if (cgroup / files[0]).exists():
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            if quota not in ("max", "-1"):
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores
