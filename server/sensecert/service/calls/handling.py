"""What surrounds every RPC: its id, deadline and admission, its log line, and its status when it fails.

Calls live on the event loop, where waiting costs no thread. Only admitted work gets one.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message

from sensecert.deadline import MAX_SECONDS, Stop
from sensecert.errors import (
    InvalidRequestError,
    OverloadedError,
    SensecertError,
    StoppedError,
    UnavailableError,
)
from sensecert.rpc.transport import REQUEST_ID, RETRY_HINT, STATUS
from sensecert.service.calls.admission import SMALL_BYTES, Admission
from sensecert.service.calls.inbox import Arrival, Inbox
from sensecert.service.calls.intake import Context, Intake
from sensecert.service.calls.parsing import M, parse
from sensecert.service.logs import log, traceback_of
from sensecert.service.metrics import Metrics

T = TypeVar("T")
Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

# Work holds up to three copies of its message, and messages may take half of the memory.
MESSAGES_SHARE = 1 / 6
# These errors are in the server's own words. Any other may quote the request, so only its status is logged.
_LOGGED = (OverloadedError, UnavailableError, StoppedError)
_CLOSING = "the server is shutting down; resend the unanswered frames"


@dataclass
class Call:
    rpc: str | None  # None for a probe, which is neither logged nor counted
    stop: Stop
    size: int = 0  # of its message, in bytes
    level: int = logging.DEBUG  # of its log line, if it succeeds
    notes: dict[str, Any] = field(default_factory=dict)  # for that line
    began: float = field(default_factory=time.perf_counter)


class RefusalError(Exception):
    """A failure in the form that a caller may see."""

    def __init__(self, code: grpc.StatusCode, message: str, error: Exception) -> None:
        self.code, self.message, self.kind = code, message, type(error)
        self.retry_after: float | None = getattr(error, "retry_after", None)


class Calls:
    def __init__(self, limit: int, memory: int, metrics: Metrics) -> None:
        self.admission = Admission(limit, "requests", memory * MESSAGES_SHARE)
        self._waiting_room = Admission(math.inf, "waiting frames", memory * MESSAGES_SHARE)
        self.intake = Intake(memory)
        self.threads = ThreadPoolExecutor(limit, "rpc")
        self.closing = False
        self._metrics = metrics

    def unary(
        self, rpc: str | None, kind: type[M], answer: Callable[[M, Call], Awaitable[Message]]
    ) -> Handler:
        """A call with one request. Declaring it as a stream, the same on the wire, lets us do the read."""

        async def handle(_: object, context: Context) -> bytes:
            with self._rpc(rpc, context) as call:
                if not (arrival := await self._receive(kind, context, call, may_idle=False)):
                    raise InvalidRequestError("the call has no request")
                call.size = arrival.size
                return (await answer(arrival.request, call)).SerializeToString()
            return b""

        return grpc.stream_unary_rpc_method_handler(handle)

    def stream(
        self,
        rpc: str | None,
        kind: type[M],
        answer: Callable[[Arrival[M], Call], AsyncIterator[Message]],
        is_live: Callable[[M], bool] = lambda _: False,
    ) -> Handler:
        """A call with many requests. They are answered one at a time, and none piles up."""

        async def handle(_: object, context: Context) -> None:
            with self._rpc(rpc, context) as call:
                receive = partial(self._receive, kind, context, call, may_idle=True)
                with Inbox(receive, is_live, self._waiting_room) as inbox:
                    while arrival := await inbox.take():
                        replies = answer(arrival, call)
                        del arrival  # its memory is counted only while it is worked on
                        async for reply in replies:
                            await context.write(reply.SerializeToString())
                        if self.closing:
                            raise UnavailableError(_CLOSING)

        return grpc.stream_stream_rpc_method_handler(handle)

    async def work(self, job: Callable[[M, Call], T], request: M, call: Call) -> T:
        """Run `job` in a thread, if there is room. Its place is held until it has really stopped."""
        call.level = logging.INFO
        with self.admission.place(call.size):
            running = self.threads.submit(job, request, call)
            try:
                return await asyncio.wrap_future(running)
            except asyncio.CancelledError:
                call.stop.cancel()
                await asyncio.gather(asyncio.wrap_future(running), return_exceptions=True)
                raise
            finally:
                del running  # it holds the error, whose traceback holds this frame and the request

    @contextmanager
    def accounted(self, call: Call) -> Iterator[Call]:
        """Log and count one call or frame. Whatever it raises becomes a `RefusalError`."""
        code = grpc.StatusCode.CANCELLED
        try:
            yield call
            code = grpc.StatusCode.OK
        except Exception as error:
            code, message = _status(error, call.stop)
            if isinstance(error, _LOGGED):
                call.notes["error"] = message
            raise RefusalError(code, message, error) from None
        finally:
            if call.rpc:
                self._metrics.requests.labels(call.rpc, code.name).inc()
                level = call.level if code is grpc.StatusCode.OK else logging.INFO
                notes = {
                    "code": code.name,
                    "seconds": round(time.perf_counter() - call.began, 6),
                    **call.notes,
                }
                line = partial(log, "request", level, request_id=call.stop.request_id, rpc=call.rpc, **notes)
                asyncio.get_running_loop().call_soon(line)  # once the reply is on its way

    @contextmanager
    def _rpc(self, rpc: str | None, context: Context) -> Iterator[Call]:
        """Run one RPC's body. If it raises, the RPC ends with the matching status."""
        given = [value for key, value in context.invocation_metadata() or () if key == REQUEST_ID]
        request_id = str(given[0])[:64] if given else secrets.token_hex(8)
        trailers = [(REQUEST_ID, request_id)]
        try:
            with self.accounted(Call(rpc, Stop(in_time(context.time_remaining()), request_id))) as call:
                yield call
        except RefusalError as refusal:
            if refusal.retry_after is not None:
                trailers.append((RETRY_HINT, str(round(refusal.retry_after * 1000))))
            # Not `abort`, whose exception keeps the request alive until the garbage collector runs.
            context.set_code(refusal.code)
            context.set_details(refusal.message)
        context.set_trailing_metadata(tuple(trailers))

    async def _receive(
        self, kind: type[M], context: Context, call: Call, *, may_idle: bool
    ) -> Arrival[M] | None:
        content = await self.intake.receive(context, call.began, may_idle=may_idle, urgent=call.rpc is None)
        if content is None:
            return None
        if call.rpc is None and len(content) > SMALL_BYTES:
            raise InvalidRequestError(f"the limit for this call is {SMALL_BYTES:,} bytes")
        return Arrival(parse(kind, content), len(content))


def in_time(remaining: float | None) -> float | None:
    """The seconds that work may take if its reply is to arrive within `remaining`."""
    if remaining is None or remaining >= MAX_SECONDS:
        return None
    return remaining - min(0.006 + remaining / 10, remaining / 2, 0.5)


def _status(error: Exception, stop: Stop) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, grpc.aio.BaseError):  # reading or writing a stream whose caller has gone
        return grpc.StatusCode.CANCELLED, "the request was cancelled"
    if isinstance(error, SensecertError) and type(error) in STATUS:
        return STATUS[type(error)], str(error)[:1000]  # it travels in a header, whose size is limited
    log("internal error", logging.ERROR, request_id=stop.request_id, traceback=traceback_of(error))
    return grpc.StatusCode.INTERNAL, f"internal error; see request {stop.request_id} in the server's log"
