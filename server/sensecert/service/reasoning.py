"""The reasoning service: it owns the statistics and the verdict."""

from collections.abc import Iterator

import grpc

from sensecert import wire
from sensecert.certify import certify
from sensecert.errors import InvalidRequestError, UnavailableError
from sensecert.inputs import Tensor
from sensecert.pipeline import Pipeline
from sensecert.reason import Knowledge, Question, checked, reason
from sensecert.request import PREDICT_SAMPLES, Request
from sensecert.results import Certificate, Prediction
from sensecert.service.calls import Call, Calls, RefusalError
from sensecert.service.catalog import Catalog, Served
from sensecert.service.metrics import Metrics, outcome_of
from sensecert.v1 import reasoning_pb2 as messages
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceServicer

MAX_RULES = 100_000
MAX_REASON_BYTES = 1_000_000


class ReasoningService(ReasoningServiceServicer):
    def __init__(self, catalog: Catalog, calls: Calls, metrics: Metrics) -> None:
        self._catalog, self._calls, self._metrics = catalog, calls, metrics

    def Certify(
        self, request: messages.CertifyRequest, context: grpc.ServicerContext
    ) -> messages.CertifyResponse:
        with self._calls.unary("Certify", context) as call:
            return messages.CertifyResponse(certificate=self._answer(request, call))

    def CertifyStream(
        self, request_iterator: Iterator[messages.CertifyStreamRequest], context: grpc.ServicerContext
    ) -> Iterator[messages.CertifyStreamResponse]:
        with self._calls.stream("CertifyStream", context) as stream:
            for request in request_iterator:
                timeout = request.timeout if request.HasField("timeout") else None
                try:
                    with self._calls.frame("CertifyStreamFrame", stream) as call:
                        call.stop = stream.stop.within(timeout)
                        reply = messages.CertifyStreamResponse(certificate=self._answer(request.frame, call))
                except RefusalError as refusal:
                    failure = messages.CertifyStreamResponse.Failure(
                        code=refusal.code.value[0], message=refusal.message
                    )
                    reply = messages.CertifyStreamResponse(failure=failure)
                yield reply
                if self._calls.closing:
                    raise UnavailableError("the server is shutting down; send the unanswered frames again")

    def Predict(
        self, request: messages.PredictRequest, context: grpc.ServicerContext
    ) -> messages.PredictResponse:
        with self._calls.unary("Predict", context) as call:
            x, asked = (
                wire.read_input(request.input),
                wire.read_request(request, samples=PREDICT_SAMPLES, radius=0.0),
            )
            return wire.write_prediction(
                Prediction.of(self.certify(self._catalog.named(request.pipeline), x, asked, call))
            )

    def Reason(
        self, request: messages.ReasonRequest, context: grpc.ServicerContext
    ) -> messages.ReasonResponse:
        with self._calls.unary("Reason", context):
            if request.ByteSize() > MAX_REASON_BYTES or len(request.rules) + len(request.query) > MAX_RULES:
                raise InvalidRequestError(
                    f"the limit is {MAX_RULES:,} characters of rules and query, "
                    f"and {MAX_REASON_BYTES:,} bytes in all"
                )
            if not 0 <= request.method < len(wire.METHODS):
                raise InvalidRequestError(f"the method {request.method} is unknown")
            threat, method = wire.read_threat(request.threat), wire.METHODS[request.method]
            row = checked({name: (ends.low, ends.high) for name, ends in request.intervals.items()})
            (bounds,) = reason(
                self._source(request), [row], Question(request.query, request.sigmas, threat, method)
            )
            return messages.ReasonResponse(bounds=messages.Marginal(**vars(bounds)))

    def ListPipelines(
        self, request: messages.ListPipelinesRequest, context: grpc.ServicerContext
    ) -> messages.ListPipelinesResponse:
        with self._calls.unary("ListPipelines", context, admit=False):
            infos = [wire.write_info(pipeline.info) for pipeline in self._catalog.pipelines]
            return messages.ListPipelinesResponse(pipelines=infos)

    def certify(self, served: Served, x: Tensor | bytes, request: Request, call: Call) -> Certificate:
        certificate = certify(served.pipeline, served.sampler, x, request, call.stop)
        self._metrics.observe(certificate)
        call.notes.update(
            pipeline=certificate.pipeline, outcome=outcome_of(certificate), samples=certificate.samples
        )
        return certificate

    def _answer(self, request: messages.CertifyRequest, call: Call) -> messages.Certificate:
        x, asked = wire.read_input(request.input), wire.read_request(request)
        return wire.write_certificate(self.certify(self._catalog.named(request.pipeline), x, asked, call))

    def _source(self, request: messages.ReasonRequest) -> Knowledge | Pipeline:
        if request.HasField("rules"):
            constants = tuple(sorted((kind, tuple(given.names)) for kind, given in request.constants.items()))
            return Knowledge(
                request.rules, constants=constants, evidence=tuple(sorted(request.evidence.items()))
            )
        if request.constants or request.evidence:
            raise InvalidRequestError("constants and evidence go with rules; a pipeline's are already ground")
        return self._catalog.named(request.pipeline).pipeline
