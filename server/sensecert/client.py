"""Clients for the reasoning service. Their errors and results are the library's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import grpc

from sensecert import wire
from sensecert.budget import DEFAULT_ALPHA, DEFAULT_SAMPLES, Budget
from sensecert.inputs import Input, read_input
from sensecert.results import Certificate, PipelineInfo
from sensecert.transport import MESSAGE_LIMITS, Tls, error_from, open_channel
from sensecert.v1 import reasoning_pb2 as messages
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub


class Client:
    """A connection to `target`, such as "localhost:50051". Safe to share between threads."""

    def __init__(self, target: str, *, tls: Tls | None = None) -> None:
        self._channel = open_channel(target, tls)
        self._stub = ReasoningServiceStub(self._channel)

    def certify(
        self,
        pipeline: str,
        x: Input,
        *,
        samples: int = DEFAULT_SAMPLES,
        alpha: float = DEFAULT_ALPHA,
        radius: float | None = None,
        timeout: float | None = None,
    ) -> Certificate:
        """As `Certifier.certify`, with the pipeline that the server knows by that name."""
        request = _certify_request(pipeline, x, Budget(samples, alpha, radius))
        with _translated():
            return wire.read_certificate(self._stub.Certify(request, timeout=timeout).certificate)

    def pipelines(self, *, timeout: float | None = None) -> list[PipelineInfo]:
        with _translated():
            reply = self._stub.ListPipelines(messages.ListPipelinesRequest(), timeout=timeout)
        return [wire.read_info(info) for info in reply.pipelines]

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. Cancelling a call stops the server's work on it."""

    def __init__(self, target: str, *, tls: Tls | None = None) -> None:
        self._channel = (
            grpc.aio.secure_channel(target, tls.for_channel(), MESSAGE_LIMITS)
            if tls
            else grpc.aio.insecure_channel(target, MESSAGE_LIMITS)
        )
        self._stub = ReasoningServiceStub(self._channel)

    async def certify(
        self,
        pipeline: str,
        x: Input,
        *,
        samples: int = DEFAULT_SAMPLES,
        alpha: float = DEFAULT_ALPHA,
        radius: float | None = None,
        timeout: float | None = None,
    ) -> Certificate:
        request = _certify_request(pipeline, x, Budget(samples, alpha, radius))
        with _translated():
            return wire.read_certificate((await self._stub.Certify(request, timeout=timeout)).certificate)

    async def pipelines(self, *, timeout: float | None = None) -> list[PipelineInfo]:
        with _translated():
            reply = await self._stub.ListPipelines(messages.ListPipelinesRequest(), timeout=timeout)
        return [wire.read_info(info) for info in reply.pipelines]

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _certify_request(pipeline: str, x: Input, budget: Budget) -> messages.CertifyRequest:
    return messages.CertifyRequest(pipeline=pipeline, input=wire.write_input(read_input(x)), **vars(budget))


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        raise error_from(failure) from failure
