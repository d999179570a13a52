"""A queue of jobs with a few threads of its own, which a caller can leave at any time."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Generic, TypeVar

from sensecert.deadline.stop import Stop

T = TypeVar("T")
POLL_SECONDS = 0.02


class Lane(Generic[T]):
    """Runs a few jobs at once, in the order in which they came.

    A semaphore would not bound their memory, since malloc keeps what a thread frees for that same thread.
    A ThreadPoolExecutor would keep the input of every abandoned job until its turn, and not survive a fork.
    """

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._starting = threading.Lock()
        self._process: int | None = None
        self._jobs: dict[Future[T], Callable[[], T]] = {}

    def run(self, job: Callable[[Stop], T], stop: Stop) -> T:
        """`job` must check the stop that it is given. A job that ends at once is answered even when late."""
        with self._starting:
            if self._process != os.getpid():
                self._process, self._queue = os.getpid(), SimpleQueue[Future[T]]()
                for _ in range(self._threads):
                    threading.Thread(target=self._serve, name="lane", daemon=True).start()
        future, left = Future[T](), Stop()
        self._jobs[future] = lambda: job(left)
        try:
            self._queue.put(future)
            while not wait([future], min(POLL_SECONDS, stop.remaining or POLL_SECONDS)).done:
                stop.check()
            return future.result()
        finally:
            left.cancel()
            if not future.cancel():
                wait([future])
            del self._jobs[future], future  # an error's traceback holds this frame, and the future the error

    def _serve(self) -> None:
        while True:
            future = self._queue.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._jobs[future]())
                except BaseException as error:
                    # The frames of the error and of its causes hold the job's memory.
                    error.__traceback__ = error.__cause__ = error.__context__ = None
                    future.set_exception(error)
            del future
