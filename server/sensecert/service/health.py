"""gRPC health checks, answered without waiting for a worker."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from sensecert.errors import UnknownPipelineError
from sensecert.service.calls.handling import Call, Calls, Handler
from sensecert.service.calls.inbox import Arrival
from sensecert.service.logs import log

SERVICE = "grpc.health.v1.Health"
LIVENESS = "liveness"  # serving for as long as the process answers, whatever the sensors do
WATCH_SECONDS = 1.0


class Health:
    """`services`, and the server as a whole, are serving while they can answer, until `drain`."""

    def __init__(self, services: Sequence[str], ready: bool) -> None:
        self.ready, self._draining = ready, False
        self._services = ["", *services]
        self._changed = asyncio.Event()

    def methods(self, calls: Calls) -> dict[str, Handler]:
        return {
            "Check": calls.unary(None, HealthCheckRequest, self._check),
            "Watch": calls.stream(None, HealthCheckRequest, self._watch),
        }

    async def follow(self, can_answer: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if (ready := await asyncio.to_thread(can_answer)) != self.ready and not self._draining:
                log("sensors reachable" if ready else "sensors unreachable")
                self._publish(ready)

    def drain(self) -> None:
        self._draining = True
        self._publish(False)

    def _publish(self, ready: bool) -> None:
        self.ready = ready
        self._changed.set()
        self._changed = asyncio.Event()

    def _status(self, service: str) -> HealthCheckResponse:
        if service == LIVENESS or (service in self._services and self.ready):
            return HealthCheckResponse(status="SERVING")
        return HealthCheckResponse(status="NOT_SERVING" if service in self._services else "SERVICE_UNKNOWN")

    async def _check(self, request: HealthCheckRequest, _: Call) -> HealthCheckResponse:
        if (reply := self._status(request.service)).status == HealthCheckResponse.SERVICE_UNKNOWN:
            raise UnknownPipelineError("the server has no such service")
        return reply

    async def _watch(
        self, arrival: Arrival[HealthCheckRequest], _: Call
    ) -> AsyncIterator[HealthCheckResponse]:
        sent = None
        while True:
            if (status := self._status(arrival.request.service)) == sent:
                await self._changed.wait()
            else:
                yield (sent := status)
