"""What surrounds every RPC: its id, deadline and admission, its log line, and its status when it fails."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import grpc

from sensecert.budget import MAX_SECONDS, Stop
from sensecert.errors import OverloadedError, SensecertError
from sensecert.service.admission import Admission
from sensecert.service.logs import log
from sensecert.service.metrics import Metrics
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
    def __init__(self, admission: Admission, metrics: Metrics) -> None:
        self._admission, self._metrics = admission, metrics

    @contextmanager
    def unary(self, rpc: str, context: grpc.ServicerContext, *, admit: bool = True) -> Iterator[Call]:
        """Run one RPC's body. If it raises, the RPC ends with the matching status."""
        stop = stop_for(context)
        trailers = [(REQUEST_ID, stop.request_id)]
        try:
            with self.accounted(rpc, stop, admit=admit) as call:
                context.set_trailing_metadata(tuple(trailers))
                yield call
        except RefusalError as refusal:
            if refusal.retry_after is not None:
                trailers.append((RETRY_HINT, str(round(refusal.retry_after * 1000))))
            context.set_trailing_metadata(tuple(trailers))
            context.abort(refusal.code, refusal.message)

    @contextmanager
    def accounted(self, rpc: str, stop: Stop, *, admit: bool = True) -> Iterator[Call]:
        """Admit, count and log one piece of work. Whatever it raises becomes a `RefusalError`."""
        call, code, started = Call(stop), grpc.StatusCode.OK, time.perf_counter()
        try:
            with self._admission.place() if admit else nullcontext():
                yield call
        except Exception as error:
            refusal = _refusal(error, stop)
            code, call.notes["error"] = refusal.code, refusal.message
            raise refusal from None
        finally:
            self._metrics.requests.labels(rpc, code.name).inc()
            level = logging.INFO if admit or code is not grpc.StatusCode.OK else logging.DEBUG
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
