"""The reasoning service: it owns the statistics and the verdict."""

import grpc

from sensecert import wire
from sensecert.budget import Budget
from sensecert.certify import certify
from sensecert.inputs import Tensor
from sensecert.results import Certificate
from sensecert.service.calls import Call, Calls
from sensecert.service.catalog import Catalog
from sensecert.service.metrics import Metrics, outcome_of
from sensecert.v1 import reasoning_pb2 as messages
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceServicer


class ReasoningService(ReasoningServiceServicer):
    def __init__(self, catalog: Catalog, calls: Calls, metrics: Metrics) -> None:
        self._catalog, self._calls, self._metrics = catalog, calls, metrics

    def Certify(
        self, request: messages.CertifyRequest, context: grpc.ServicerContext
    ) -> messages.CertifyResponse:
        with self._calls.unary("Certify", context) as call:
            return messages.CertifyResponse(certificate=self._answer(request, call))

    def ListPipelines(
        self, request: messages.ListPipelinesRequest, context: grpc.ServicerContext
    ) -> messages.ListPipelinesResponse:
        with self._calls.unary("ListPipelines", context, admit=False):
            infos = [wire.write_info(pipeline.info) for pipeline in self._catalog.pipelines]
            return messages.ListPipelinesResponse(pipelines=infos)

    def certify(self, pipeline: str, x: Tensor | bytes, budget: Budget, call: Call) -> Certificate:
        served = self._catalog.named(pipeline)
        certificate = certify(served.pipeline, served.sampler, x, budget, call.stop)
        self._metrics.observe(certificate)
        call.notes.update(
            pipeline=certificate.pipeline, outcome=outcome_of(certificate), samples=certificate.samples
        )
        return certificate

    def _answer(self, request: messages.CertifyRequest, call: Call) -> messages.Certificate:
        x, budget = wire.read_input(request.input), wire.read_budget(request)
        return wire.write_certificate(self.certify(request.pipeline, x, budget, call))
