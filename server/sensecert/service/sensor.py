"""The sensor service: it counts votes, and keeps no state."""

import grpc

from sensecert import wire
from sensecert.request import check_draws
from sensecert.service.calls import Calls
from sensecert.service.catalog import Catalog
from sensecert.service.metrics import Metrics
from sensecert.v1.sensor_pb2 import SampleRequest, SampleResponse
from sensecert.v1.sensor_pb2_grpc import SensorServiceServicer


class SensorService(SensorServiceServicer):
    def __init__(self, catalog: Catalog, calls: Calls, metrics: Metrics) -> None:
        self._catalog, self._calls, self._metrics = catalog, calls, metrics

    def Sample(self, request: SampleRequest, context: grpc.ServicerContext) -> SampleResponse:
        probe = not request.draws and not request.HasField("input")
        with self._calls.unary("Probe" if probe else "Sample", context, admit=not probe) as call:
            served = self._catalog.with_digest(request.digest)
            if probe:
                return SampleResponse()
            check_draws(request.draws, "draws")
            x = served.pipeline.input.decode(wire.read_tensor(request.input))
            votes = served.sampler.count_votes(x, request.draws, call.stop)
            self._metrics.draws.labels(served.pipeline.name).inc(votes.draws)
            call.notes.update(pipeline=served.pipeline.name, draws=votes.draws)
            return SampleResponse(votes=votes.counts.tolist(), draws=votes.draws)
