"""Clients for the reasoning service. Their errors and results are the library's own."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, cast

import grpc

from sensecert.errors import SensecertError
from sensecert.inputs import Input, read_batch, read_input
from sensecert.request import DEFAULT_ALPHA, PREDICT_SAMPLES, Options, Request
from sensecert.results import Certificate, Marginal, PipelineInfo, Prediction
from sensecert.rpc import wire
from sensecert.rpc.streams import BatchStream, Stream
from sensecert.rpc.transport import Tls, grpc_options, open_channel, translated
from sensecert.v1 import reasoning_pb2 as messages
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub

P = ParamSpec("P")
T = TypeVar("T")
_OPTIONS = grpc_options(ping_seconds=2, patience_seconds=4)


class Client(AbstractContextManager["Client"]):
    """A connection to the server at `target`, such as "localhost:50051". Threads may share it.

    Every `timeout` is in seconds. Failures are raised as subclasses of `SensecertError`.
    """

    def __init__(self, target: str, *, tls: Tls | None = None) -> None:
        self._channel = open_channel(target, tls, _OPTIONS)
        self._stub = ReasoningServiceStub(self._channel)

    def certify(
        self, pipeline: str, x: Input, *, timeout: float | None = None, **options: Unpack[Options]
    ) -> Certificate:
        """Certify `x` with the served pipeline of that name. The options are those of `Certifier.certify`.

        With a `timeout`, the server returns the best certificate that the time allows.
        """
        rpc, request = self._stub.Certify, wire.pack_request(pipeline, read_input(x), Request(**options))
        return self._ask(rpc, request, timeout, lambda r: wire.unpack(r.certificate, Certificate))

    def certify_batch(
        self,
        pipeline: str,
        inputs: Iterable[Input],
        *,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> list[Certificate | SensecertError]:
        """Return each input's certificate, or the error that it caused, in order. The limit is 256 inputs.

        The inputs share the sensors' batches and the `timeout`. Each has the whole of `samples` and `alpha`.
        """
        batch = read_batch(inputs)
        rpc, request = self._stub.CertifyBatch, wire.pack_batch(pipeline, batch.usable, Request(**options))
        return self._ask(rpc, request, timeout, lambda r: batch.merged(map(wire.unpack_outcome, r.results)))

    def certify_stream(
        self,
        pipeline: str,
        frames: Iterable[Input],
        *,
        timeout: float | None = None,
        live: bool = False,
        **options: Unpack[Options],
    ) -> Iterator[Certificate | SensecertError]:
        """Yield each frame's certificate, or its error, in order. `timeout` applies to each frame.

        A `live` stream never falls behind: a frame's `timeout` counts from its arrival, and a frame that is
        stale before its turn yields a `StaleFrameError`.
        """
        return Stream(pipeline, Request(**options), timeout, live).run(self._stub, frames)

    def certify_batch_stream(
        self,
        pipeline: str,
        frames: Iterable[Iterable[Input]],
        *,
        timeout: float | None = None,
        live: bool = False,
        **options: Unpack[Options],
    ) -> Iterator[list[Certificate | SensecertError] | SensecertError]:
        """As `certify_stream`, but each frame is a batch, and yields a list unless it fails as a whole."""
        return BatchStream(pipeline, Request(**options), timeout, live).run(self._stub, frames)

    def predict(
        self,
        pipeline: str,
        x: Input,
        *,
        samples: int = PREDICT_SAMPLES,
        alpha: float = DEFAULT_ALPHA,
        timeout: float | None = None,
    ) -> Prediction:
        """Return the label without a radius, from as few of the `samples` draws as will prove it."""
        Request(samples, alpha)  # refuses bad settings before anything is sent
        given = wire.pack_input(read_input(x))
        request = messages.PredictRequest(pipeline=pipeline, input=given, samples=samples, alpha=alpha)
        return self._ask(self._stub.Predict, request, timeout, lambda r: wire.unpack(r, Prediction))

    def clean_label(self, pipeline: str, x: Input, *, timeout: float | None = None) -> str:
        """The label from one pass with no noise, to compare with the smoothed one. It proves nothing."""
        request = messages.CleanLabelRequest(pipeline=pipeline, input=wire.pack_input(read_input(x)))
        return self._ask(self._stub.CleanLabel, request, timeout, lambda r: str(r.label))

    def reason(
        self,
        query: str,
        intervals: wire.AtomIntervals,
        *,
        timeout: float | None = None,
        **options: Unpack[wire.ReasonOptions],
    ) -> Marginal:
        """Bound the probability of the formula `query`, given a (low, high) interval for each sensed atom.

        Name a served `pipeline`, or give the text of `rules`, with any `constants` and `evidence`. `sigmas`
        and `threat` widen the intervals for an attack. `method` is "exact", "grid", "random" or "gradient".
        If the `timeout` runs out, the bounds still hold, but are looser and not marked `exact`.
        """
        request = wire.pack_question(query, intervals, options)
        return self._ask(self._stub.Reason, request, timeout, lambda r: wire.unpack(r.bounds, Marginal))

    def pipelines(self, *, timeout: float | None = None) -> list[PipelineInfo]:
        """List the pipelines that the server offers, with their versions, inputs and classes."""
        rpc, request = self._stub.ListPipelines, messages.ListPipelinesRequest()
        return self._ask(rpc, request, timeout, lambda r: [wire.unpack(p, PipelineInfo) for p in r.pipelines])

    def close(self) -> None:
        """Close the connection, and cancel the calls that are still running."""
        self._channel.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, rpc: Any, request: object, timeout: float | None, read: Callable[[Any], T]) -> T:
        with translated():
            return read(rpc(request, timeout=timeout))


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> "Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]":
    """A method of `Client` for `AsyncClient`. It returns what `_ask` does, which there is a coroutine."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await cast(Coroutine[Any, Any, T], method(self, *args, **kwargs))

    return call


class AsyncClient(AbstractAsyncContextManager["AsyncClient"]):
    """`Client` for asyncio, with the same methods. Cancelling a call stops the server's work on it."""

    def __init__(self, target: str, *, tls: Tls | None = None) -> None:
        self._channel = open_channel(target, tls, _OPTIONS, grpc.aio)
        self._stub = ReasoningServiceStub(self._channel)

    certify = _awaited(Client.certify)
    certify_batch = _awaited(Client.certify_batch)
    predict = _awaited(Client.predict)
    clean_label = _awaited(Client.clean_label)
    reason = _awaited(Client.reason)
    pipelines = _awaited(Client.pipelines)

    def certify_stream(
        self,
        pipeline: str,
        frames: AsyncIterable[Input],
        *,
        timeout: float | None = None,
        live: bool = False,
        **options: Unpack[Options],
    ) -> AsyncIterator[Certificate | SensecertError]:
        """As `Client.certify_stream`, with frames from an asynchronous iterable."""
        return Stream(pipeline, Request(**options), timeout, live).run_async(self._stub, frames)

    def certify_batch_stream(
        self,
        pipeline: str,
        frames: AsyncIterable[Iterable[Input]],
        *,
        timeout: float | None = None,
        live: bool = False,
        **options: Unpack[Options],
    ) -> AsyncIterator[list[Certificate | SensecertError] | SensecertError]:
        """As `Client.certify_batch_stream`, with frames from an asynchronous iterable."""
        return BatchStream(pipeline, Request(**options), timeout, live).run_async(self._stub, frames)

    async def close(self) -> None:
        """Close the connection, and cancel the calls that are still running."""
        await self._channel.close()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, rpc: Any, request: object, timeout: float | None, read: Callable[[Any], T]) -> T:
        with translated():
            return read(await rpc(request, timeout=timeout))
