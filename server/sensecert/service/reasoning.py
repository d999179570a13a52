"""The reasoning service, which turns the sensors' votes into certificates."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sensecert.certification.batch import certify_batch
from sensecert.certification.certify import certify
from sensecert.certification.tentative import clean_label
from sensecert.errors import InvalidRequestError, SensecertError, StoppedError
from sensecert.inputs import Given
from sensecert.pipeline.load import Pipeline
from sensecert.request import PREDICT_SAMPLES, Request
from sensecert.results import Certificate, Marginal, Prediction
from sensecert.rpc import wire
from sensecert.rpc.transport import MAX_MESSAGE_BYTES, STATUS
from sensecert.service.calls.handling import Call, Calls, Handler
from sensecert.service.catalog import Catalog, Served
from sensecert.service.frames import Frames
from sensecert.service.metrics import Metrics
from sensecert.service.questions.answering import Job, answer
from sensecert.service.questions.pool import Reasoners
from sensecert.service.questions.queries import Queries
from sensecert.v1 import reasoning_pb2 as messages

SERVICE = "sensecert.v1.ReasoningService"
MAX_RULES = 100_000
MAX_REASON_BYTES = 1_000_000
PLAIN_REASON_BYTES = 50_000
SECONDS_A_RESULT = 0.00015  # kept back from a batch's deadline, for both ends to convert each result
# Of a certificate's message: for an atom's reading, beside its name, and for a pixel of a very unsteady mask.
BYTES_AN_ATOM, BYTES_A_PIXEL = 52, 3


class ReasoningService:
    def __init__(self, catalog: Catalog, calls: Calls, reasoners: Reasoners, metrics: Metrics) -> None:
        self._catalog, self._calls, self._reasoners, self._metrics = catalog, calls, reasoners, metrics
        self._queries = Queries()

    def methods(self) -> dict[str, Handler]:
        calls = self._calls
        return {
            "Certify": calls.unary("Certify", messages.CertifyRequest, partial(calls.work, self._reply)),
            "CertifyBatch": calls.unary(
                "CertifyBatch", messages.CertifyBatchRequest, partial(calls.work, self._batch)
            ),
            "CertifyStream": Frames(calls, self._reply, self._batch).handler(),
            "Predict": calls.unary("Predict", messages.PredictRequest, partial(calls.work, self._predict)),
            "CleanLabel": calls.unary(
                "CleanLabel", messages.CleanLabelRequest, partial(calls.work, self._clean)
            ),
            "Reason": calls.unary("Reason", messages.ReasonRequest, self._reason),
            "ListPipelines": calls.unary("ListPipelines", messages.ListPipelinesRequest, self._list),
        }

    def certify_batch(
        self, served: Served, inputs: Sequence[Given], request: Request, call: Call
    ) -> list[wire.Outcome]:
        pipeline = served.pipeline
        if len(inputs) > (most := _most_results(pipeline, request)):
            raise InvalidRequestError(
                f"the batch has {len(inputs)} inputs; one reply holds {most} certificates of {pipeline.name}"
            )
        if request.query:
            self._queries.prepare(pipeline, request, call.stop)
        left = call.stop.remaining
        whole = call.stop.within(left and max(left - SECONDS_A_RESULT * len(inputs), left / 2))
        outcomes = certify_batch(pipeline, served.sampler, inputs, request, whole)
        certificates = [each for each in outcomes if isinstance(each, Certificate)]
        call.notes.update(
            pipeline=pipeline.name,
            outcomes=Counter(map(self._metrics.observe, certificates)),
            samples=sum(each.samples for each in certificates),
        )
        return outcomes

    def _certify(self, request: Any, call: Call, **defaults: Any) -> Certificate:
        x, asked = wire.unpack_input(request.input), wire.unpack_request(request, **defaults)
        served = self._catalog.named(request.pipeline)
        if asked.query:
            self._queries.prepare(served.pipeline, asked, call.stop)
        certificate = certify(served.pipeline, served.sampler, x, asked, call.stop)
        outcome = self._metrics.observe(certificate)
        call.notes.update(pipeline=certificate.pipeline, outcome=outcome, samples=certificate.samples)
        return certificate

    def _reply(self, request: messages.CertifyRequest, call: Call) -> messages.CertifyResponse:
        return messages.CertifyResponse(certificate=wire.pack(self._certify(request, call)))

    def _batch(self, request: messages.CertifyBatchRequest, call: Call) -> messages.CertifyBatchResponse:
        served, asked = self._catalog.named(request.pipeline), wire.unpack_request(request)
        batch = wire.unpack_batch(request)
        outcomes = batch.merged(self.certify_batch(served, batch.usable, asked, call))
        for error in outcomes:
            if isinstance(error, SensecertError):
                self._metrics.failed_inputs.labels(STATUS[type(error)].name).inc()
                call.notes["outcomes"]["failed"] += 1
        return messages.CertifyBatchResponse(results=map(wire.pack_outcome, outcomes))

    def _predict(self, request: messages.PredictRequest, call: Call) -> messages.PredictResponse:
        self._catalog.named(request.pipeline).pipeline.require_one_label("Predict")
        certificate = self._certify(request, call, samples=PREDICT_SAMPLES, radius=0.0)
        return messages.PredictResponse(**wire.pack(Prediction.of(certificate)))

    def _clean(self, request: messages.CleanLabelRequest, call: Call) -> messages.CleanLabelResponse:
        served, x = self._catalog.named(request.pipeline), wire.unpack_input(request.input)
        call.notes.update(pipeline=served.pipeline.name)
        return messages.CleanLabelResponse(label=clean_label(served.pipeline, served.sampler, x, call.stop))

    async def _reason(self, request: messages.ReasonRequest, call: Call) -> messages.ReasonResponse:
        call.level = logging.INFO
        if call.size > MAX_REASON_BYTES or len(request.rules) + len(request.query) > MAX_RULES:
            limits = f"{MAX_RULES:,} characters of rules and query, and {MAX_REASON_BYTES:,} bytes in all"
            raise InvalidRequestError(f"the limit is {limits}")
        served = None if request.HasField("rules") else self._catalog.named(request.pipeline)
        if served and (request.constants or request.evidence):
            raise InvalidRequestError("constants and evidence go with rules; a pipeline's are already ground")
        bounds = Marginal(0.0, 1.0, exact=False)  # these hold if time runs out first
        with suppress(StoppedError):
            if served and _is_plain(request, served, call):
                pipeline = served.pipeline
                bounds = await self._calls.work(lambda r, c: answer(r, pipeline, c.stop), request, call)
            else:
                job = Job(request.SerializeToString(), served.packed if served else None)
                bounds = await self._reasoners.answer(job, call.stop)
        return messages.ReasonResponse(bounds=wire.pack(bounds))

    async def _list(self, _: messages.ListPipelinesRequest, call: Call) -> messages.ListPipelinesResponse:
        return messages.ListPipelinesResponse(pipelines=[wire.pack(p.info) for p in self._catalog.pipelines])


def _most_results(pipeline: Pipeline, request: Request) -> int:
    """A client would drop a larger reply, after all the work and the memory had been spent on it."""
    each = sum(BYTES_AN_ATOM + len(atom) for atom in pipeline.atoms) * (2 if request.explain else 1)
    return max(1, MAX_MESSAGE_BYTES // (BYTES_A_PIXEL * pipeline.pixels.count if pipeline.pixels else each))


def _is_plain(request: messages.ReasonRequest, served: Served, call: Call) -> bool:
    """Whether a question costs no more than one step of a certificate, and so needs no worker process."""
    return (
        request.query in served.pipeline.reasoner.atoms
        and not request.method
        and not request.threat.HasField("worst")
        and call.size <= PLAIN_REASON_BYTES
    )
