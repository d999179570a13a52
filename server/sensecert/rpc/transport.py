"""What both ends of a gRPC connection agree on: limits, credentials and the meaning of status codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

from sensecert import errors

MAX_MESSAGE_BYTES = 65 << 20  # the largest input tensor, and room to spare
MAX_BATCH = 256  # inputs
RETRY_HINT = "grpc-retry-pushback-ms"
REQUEST_ID = "x-request-id"

STATUS: dict[type[errors.SensecertError], grpc.StatusCode] = {
    errors.InvalidRequestError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.UnknownPipelineError: grpc.StatusCode.NOT_FOUND,
    errors.SensorError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.OverloadedError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.VersionError: grpc.StatusCode.ABORTED,
    errors.StaleFrameError: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.StoppedError: grpc.StatusCode.DEADLINE_EXCEEDED,
}
_ERRORS = {code.value[0]: kind for kind, code in STATUS.items()}  # of two with one code, the later


def error_for(code: int, message: str) -> errors.SensecertError:
    return _ERRORS.get(code, errors.SensecertError)(message)


def check_batch(size: int) -> None:
    if size > MAX_BATCH:
        raise errors.InvalidRequestError(f"the batch has {size:,} inputs; the limit is {MAX_BATCH}")


@contextmanager
def translated() -> Iterator[None]:
    """Turn a failed call into the exception that the server raised, as far as its status tells."""
    try:
        yield
    except grpc.RpcError as failure:
        code, message = failure.code(), failure.details() or failure.code().name
        if code is not grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise error_for(code.value[0], message) from failure
        trailers: Any = failure.trailing_metadata() or ()
        for key, value in trailers:
            if key == RETRY_HINT:
                raise errors.OverloadedError(message, int(value) / 1000) from failure
        raise errors.InvalidRequestError(message) from failure  # gRPC itself found the message too large


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files for TLS. `cert` and `key` identify this end, and `ca` verifies the other.

    A client with no `ca` trusts the usual public authorities. A server with one demands client certificates.
    """

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise errors.SetupError("a TLS certificate and its key must be given together")

    def for_channel(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(_read(self.ca), _read(self.key), _read(self.cert))

    def for_server(self) -> grpc.ServerCredentials:
        key, cert = _read(self.key), _read(self.cert)
        if key is None or cert is None:
            raise errors.SetupError("a server that checks client certificates needs its own, and its key")
        return grpc.ssl_server_credentials([(key, cert)], _read(self.ca), require_client_auth=bool(self.ca))


def grpc_options(ping_seconds: int, patience_seconds: int) -> dict[str, object]:
    """A frozen peer stops answering pings. A busy one answers from gRPC's own threads, without Python."""
    return {
        "grpc.max_send_message_length": -1,
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.keepalive_time_ms": 1000 * ping_seconds,
        "grpc.keepalive_timeout_ms": 1000 * patience_seconds,
        "grpc.http2.ping_timeout_ms": 1000 * patience_seconds,
        "grpc.http2.max_pings_without_data": 0,
        "grpc.min_reconnect_backoff_ms": 1000 * (ping_seconds + patience_seconds),  # allowed for a handshake
    }


def open_channel(target: str, tls: Tls | None, options: dict[str, object], api: ModuleType = grpc) -> Any:
    """`api` is `grpc` or `grpc.aio`."""
    if tls:
        return api.secure_channel(target, tls.for_channel(), list(options.items()))
    return api.insecure_channel(target, list(options.items()))


def _read(path: str | Path | None) -> bytes | None:
    try:
        content = None if path is None else Path(path).read_bytes()
    except OSError as error:
        raise errors.SetupError(f"cannot read {path}: {error.strerror}") from None
    if content is not None and b"-----BEGIN " not in content:
        raise errors.SetupError(f"{path} is not a PEM file")
    return content
