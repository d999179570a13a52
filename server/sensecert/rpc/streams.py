"""The caller's end of a stream of frames."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sensecert.errors import InvalidRequestError, StaleFrameError
from sensecert.inputs import read_batch, read_input
from sensecert.request import Request
from sensecert.rpc import wire
from sensecert.rpc.transport import translated
from sensecert.v1.reasoning_pb2 import CertifyStreamRequest, CertifyStreamResponse

Reader = Callable[[CertifyStreamResponse], Any]


class Stream:
    """Sends frames and reads their outcomes. gRPC would hide an error that the frames' source raises."""

    def __init__(self, pipeline: str, request: Request, timeout: float | None, live: bool) -> None:
        self._pipeline, self._request, self._timeout, self._live = pipeline, request, timeout, live
        self._unanswered: deque[Reader | InvalidRequestError] = deque()
        self._crash: Exception | None = None

    def run(self, stub: Any, frames: Iterable[Any]) -> Iterator[Any]:
        def requests() -> Iterator[CertifyStreamRequest]:
            try:
                yield from map(self._request_for, frames)
            except Exception as error:
                self._crash = error

        with self._open(stub.CertifyStream(requests())) as replies:
            yield from map(self._outcome, replies)

    async def run_async(self, stub: Any, frames: AsyncIterable[Any]) -> AsyncIterator[Any]:
        async def requests() -> AsyncIterator[CertifyStreamRequest]:
            try:
                async for frame in frames:
                    yield self._request_for(frame)
            except Exception as error:
                self._crash = error

        with self._open(stub.CertifyStream(requests())) as replies:
            async for reply in replies:
                yield self._outcome(reply)

    @contextmanager
    def _open(self, call: Any) -> Iterator[Any]:
        try:
            with translated():
                yield call
        finally:
            call.cancel()
        if self._crash:
            raise self._crash

    def _request_for(self, frame: Any) -> CertifyStreamRequest:
        try:
            content, read = self._pack(frame)
            self._unanswered.append(read)
        except InvalidRequestError as error:
            content = {}  # an empty frame keeps its place in the order
            self._unanswered.append(error)
        return CertifyStreamRequest(**content, timeout=self._timeout, live=self._live)

    def _pack(self, frame: Any) -> tuple[dict[str, Any], Reader]:
        """A request's content, and how to read the reply if it succeeds."""
        request = wire.pack_request(self._pipeline, read_input(frame), self._request)
        return {"frame": request}, wire.unpack_outcome

    def _outcome(self, reply: CertifyStreamResponse) -> Any:
        if isinstance(read := self._unanswered.popleft(), InvalidRequestError):
            return read
        if reply.skipped:
            return StaleFrameError(reply.failure.message)
        return wire.unpack_outcome(reply) if reply.HasField("failure") else read(reply)


class BatchStream(Stream):
    """Each of its frames is a batch."""

    def _pack(self, frame: Any) -> tuple[dict[str, Any], Reader]:
        batch = read_batch(frame)
        content = {"batch": wire.pack_batch(self._pipeline, batch.usable, self._request)}
        batch.usable.clear()  # many frames may await their replies
        return content, lambda reply: batch.merged(map(wire.unpack_outcome, reply.batch.results))
