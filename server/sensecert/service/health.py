"""The standard health service, kept true, and kept out of the queue for work."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2 import HealthCheckResponse

from sensecert.service.logs import log

LIVENESS = "liveness"  # serving for as long as the process answers, whatever the sensors do
WATCH_SECONDS = 1.0


class Health:
    """`services`, and the server as a whole, are serving while `can_answer()` holds, until `drain`."""

    def __init__(self, services: Sequence[str], can_answer: Callable[[], bool]) -> None:
        self.ready = False
        self._services, self._can_answer = ["", *services], can_answer
        self._draining = threading.Event()
        self._lock = threading.Lock()
        servicer: Any = HealthServicer()
        servicer.Check = partial(servicer.Check)
        servicer.Check.experimental_thread_pool = ThreadPoolExecutor(2, "health")
        self.servicer: HealthServicer = servicer
        self.servicer.set(LIVENESS, HealthCheckResponse.SERVING)
        self._publish(can_answer())
        self._watcher = threading.Thread(target=self._watch, name="health-watch", daemon=True)
        self._watcher.start()

    def drain(self) -> None:
        self._draining.set()
        self._publish(False)

    def join(self) -> None:
        self._watcher.join()

    def _watch(self) -> None:
        while not self._draining.wait(WATCH_SECONDS):
            if (ready := self._can_answer()) != self.ready and not self._draining.is_set():
                log("sensors reachable" if ready else "sensors unreachable")
                self._publish(ready)

    def _publish(self, ready: bool) -> None:
        with self._lock:
            self.ready = ready and not self._draining.is_set()
            status = HealthCheckResponse.SERVING if self.ready else HealthCheckResponse.NOT_SERVING
            for service in self._services:
                self.servicer.set(service, status)
