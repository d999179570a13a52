"""What surrounds every RPC: its id, deadline and admission, its log line, and its status when it fails."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import grpc

from sensecert.errors import OverloadedError, SensecertError
from sensecert.service.admission import Admission
from sensecert.service.logs import log
from sensecert.service.metrics import Metrics
from sensecert.stop import MAX_SECONDS, Stop
from sensecert.transport import REQUEST_ID, RETRY_HINT, STATUS


@dataclass
class Call:
    stop: Stop
    notes: dict[str, Any] = field(default_factory=dict)  # for the log line


class RefusalError(Exception):
    """A failure in the form that a caller may see."""

    def __init__(self, code: grpc.StatusCode, message: str, retry_after: float | None = None) -> None:
        self.code, self.message, self.retry_after = code, message, retry_after


class Calls:
    def __init__(self, limit: int, metrics: Metrics) -> None:
        self.admission = Admission(limit, "requests")
        self.streams = Admission(limit, "open streams")  # each holds a thread, even while it is idle
        self.closing = False
        self._metrics = metrics

    def unary(
        self, rpc: str, context: grpc.ServicerContext, *, admit: bool = True
    ) -> AbstractContextManager[Call]:
        return self._rpc(rpc, context, self.admission if admit else None)

    def stream(self, rpc: str, context: grpc.ServicerContext) -> AbstractContextManager[Call]:
        return self._rpc(rpc, context, self.streams)

    def frame(self, rpc: str, stream: Call) -> AbstractContextManager[Call]:
        """One piece of work within a stream. Whatever it raises becomes a `RefusalError`."""
        return self._accounted(rpc, stream.stop, self.admission)

    @contextmanager
    def _rpc(self, rpc: str, context: grpc.ServicerContext, gate: Admission | None) -> Iterator[Call]:
        """Run one RPC's body. If it raises, the RPC ends with the matching status."""
        stop = stop_for(context)
        trailers = [(REQUEST_ID, stop.request_id)]
        try:
            with self._accounted(rpc, stop, gate) as call:
                context.set_trailing_metadata(tuple(trailers))
                yield call
        except RefusalError as refusal:
            if refusal.retry_after is not None:
                trailers.append((RETRY_HINT, str(round(refusal.retry_after * 1000))))
            context.set_trailing_metadata(tuple(trailers))
            context.abort(refusal.code, refusal.message)

    @contextmanager
    def _accounted(self, rpc: str, stop: Stop, gate: Admission | None) -> Iterator[Call]:
        call, code, started = Call(stop), grpc.StatusCode.OK, time.perf_counter()
        try:
            with gate.place() if gate else nullcontext():
                yield call
        except Exception as error:
            refusal = _refusal(error, stop)
            code, call.notes["error"] = refusal.code, refusal.message
            raise refusal from None
        finally:
            self._metrics.requests.labels(rpc, code.name).inc()
            level = logging.INFO if gate or code is not grpc.StatusCode.OK else logging.DEBUG
            seconds = round(time.perf_counter() - started, 6)
            log(
                "request",
                level,
                request_id=stop.request_id,
                rpc=rpc,
                code=code.name,
                seconds=seconds,
                **call.notes,
            )


def stop_for(context: grpc.ServicerContext) -> Stop:
    """A stop that is due when the caller goes, or early enough before its deadline for a reply to arrive."""
    given = [value for key, value in context.invocation_metadata() if key == REQUEST_ID]
    request_id = str(given[0])[:64] if given else secrets.token_hex(8)
    remaining = context.time_remaining()  # very large when there is no deadline
    seconds = None if remaining >= MAX_SECONDS else remaining - min(0.01 + remaining / 10, remaining / 2, 0.5)
    stop = Stop(seconds, request_id)
    if not context.add_callback(stop.cancel):
        stop.cancel()
    return stop


def _refusal(error: Exception, stop: Stop) -> RefusalError:
    if isinstance(error, grpc.RpcError):  # reading from a stream whose caller has gone
        return RefusalError(grpc.StatusCode.CANCELLED, "the request was cancelled")
    if isinstance(error, SensecertError) and type(error) in STATUS:
        code = grpc.StatusCode.CANCELLED if stop.cancelled else STATUS[type(error)]
        # A status travels in a header, whose size is limited.
        return RefusalError(
            code, str(error)[:1000], error.retry_after if isinstance(error, OverloadedError) else None
        )
    log("internal error", logging.ERROR, exc_info=True, request_id=stop.request_id)
    return RefusalError(
        grpc.StatusCode.INTERNAL, f"internal error; see request {stop.request_id} in the server's log"
    )
