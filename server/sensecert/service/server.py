"""One server process: its parts put together, started, reloaded and drained."""

import ipaddress
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from sensecert.errors import SensecertError, SetupError
from sensecert.sampling.device import open_device
from sensecert.sampling.local import LocalSampler
from sensecert.service.calls import Calls
from sensecert.service.catalog import Catalog
from sensecert.service.health import Health
from sensecert.service.inference import InferenceService
from sensecert.service.logs import log
from sensecert.service.metrics import Metrics
from sensecert.service.reasoning import ReasoningService
from sensecert.service.remote import RemoteSampler, Replicas
from sensecert.service.sensor import SensorService
from sensecert.service.settings import Settings
from sensecert.transport import MESSAGE_LIMITS, Tls
from sensecert.v1 import reasoning_pb2_grpc, sensor_pb2_grpc

OPTIONS = [
    *MESSAGE_LIMITS,
    ("grpc.so_reuseport", 0),  # a second server on the same port would silently take half the calls
    # Clients look up the name again when a connection ages out, and so find new replicas. Calls finish first.
    ("grpc.max_connection_age_ms", 60_000),
    # Pings tell a client that vanished without closing, and the sensors' callers a frozen replica.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
    # Past 1,000 waiting calls gRPC would cancel some at random, where admission gives a status and a hint.
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]
SPARE_THREADS = 8  # beyond the admitted requests, so that a refusal is prompt
QUIET_SECONDS = 0.5  # with no request for this long, only idle streams keep a draining server alive


class Server:
    """Serves from construction until `close`. Port 0 picks a free port."""

    def __init__(self, settings: Settings) -> None:
        _check(settings)
        self._settings = settings
        self._metrics = Metrics()
        self._calls = Calls(settings.request_limit, self._metrics)
        self._admission = self._calls.admission
        self._replicas: Replicas | None = None
        self.metrics_port: int | None = None
        self.health_port: int | None = None
        with ExitStack() as self._parts:
            self._load()
            self._listen()
            self._parts = self._parts.pop_all()
        log(
            "serving",
            role=settings.role,
            address=self.address,
            metrics_port=self.metrics_port,
            health_port=self.health_port,
            pipelines=self._digests(),
        )

    def reload(self) -> None:
        """Read the pipelines again. If that fails, the versions in memory go on serving."""
        try:
            self._catalog.reload()
        except Exception as error:
            self._metrics.reloads.labels("failed").inc()
            log(
                "reload failed",
                logging.ERROR,
                exc_info=not isinstance(error, SensecertError),
                error=str(error),
            )
        else:
            self._metrics.reloads.labels("ok").inc()
            self._announce()
            log("reloaded", pipelines=self._digests())

    def close(self) -> None:
        """Go unready, keep serving while load balancers notice, finish what was accepted, then stop."""
        self._health.drain()
        log("draining", in_flight=self._admission.in_flight)
        time.sleep(self._settings.drain_delay)
        self._calls.closing = True
        stopped = self._grpc.stop(self._settings.drain_timeout)
        busy_at = time.monotonic()
        while not stopped.wait(0.02) and time.monotonic() < busy_at + QUIET_SECONDS:
            if self._admission.in_flight:
                busy_at = time.monotonic()
        self._parts.close()
        log("stopped")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self) -> None:
        settings = self._settings
        if settings.sensors:
            self._replicas = Replicas(settings.sensors, settings.sensors_tls, settings.fanout, self._metrics)
            self._parts.callback(self._replicas.channel.close)
            self._catalog = Catalog(settings.pipelines, partial(RemoteSampler, self._replicas))
        else:
            device = open_device(settings.provider, settings.workers)
            self._parts.callback(device.workers.close)
            self._catalog = Catalog(settings.pipelines, partial(LocalSampler, device=device))
            log("sampling", provider=device.name, workers=device.workers.count)
        self._announce()

    def _listen(self) -> None:
        settings, metrics, calls = self._settings, self._metrics, self._calls
        self._grpc = grpc.server(
            ThreadPoolExecutor(calls.admission.limit + calls.streams.limit + SPARE_THREADS, "rpc"),
            options=OPTIONS,
        )
        if settings.role == "sensor":
            services = ["sensecert.v1.SensorService"]
            sensor_pb2_grpc.add_SensorServiceServicer_to_server(
                SensorService(self._catalog, calls, metrics), self._grpc
            )
        else:
            services = ["sensecert.v1.ReasoningService"]
            reasoning = ReasoningService(self._catalog, calls, metrics)
            reasoning_pb2_grpc.add_ReasoningServiceServicer_to_server(reasoning, self._grpc)
            inference = InferenceService(self._catalog, calls, reasoning, lambda: self._health.ready)
            self._grpc.add_generic_rpc_handlers([inference.handler()])
        self._health = Health(services, self._can_answer)
        self._parts.callback(self._health.join)
        self._parts.callback(self._health.drain)
        reflection.enable_server_reflection(
            [*services, health.SERVICE_NAME, reflection.SERVICE_NAME], self._grpc
        )

        metrics.limit.set(self._admission.limit)
        metrics.in_flight.set_function(lambda: self._admission.in_flight)
        metrics.ready.set_function(lambda: self._health.ready)
        if settings.metrics_port is not None:
            try:
                http, _ = start_http_server(settings.metrics_port, settings.host, metrics.registry)
            except OSError as error:
                raise SetupError(
                    f"cannot serve metrics on port {settings.metrics_port}: {error.strerror}"
                ) from None
            self._parts.callback(http.server_close)
            self._parts.callback(http.shutdown)
            self.metrics_port = http.server_port
        if settings.health_port is not None:
            probes = grpc.server(ThreadPoolExecutor(2, "probe"), options=OPTIONS)
            self.health_port = self._start(probes, settings.health_port, tls=None)
        self.address = _address(settings.host, self._start(self._grpc, settings.port, settings.tls))

    def _start(self, server: grpc.Server, port: int, tls: Tls | None) -> int:
        health_pb2_grpc.add_HealthServicer_to_server(self._health.servicer, server)
        address = _address(self._settings.host, port)
        try:
            port = (
                server.add_secure_port(address, tls.for_server())
                if tls
                else server.add_insecure_port(address)
            )
        except RuntimeError:
            causes = "the port is in use, or the host is not this machine" + (
                ", or the key is wrong" if tls else ""
            )
            raise SetupError(f"cannot listen on {address}: {causes}") from None
        server.start()
        self._parts.callback(lambda: server.stop(0).wait())
        return port

    def _can_answer(self) -> bool:
        return self._replicas is None or all(map(self._replicas.serve, self._catalog.pipelines))

    def _announce(self) -> None:
        self._metrics.announce(self._catalog.pipelines, certifies=self._settings.role != "sensor")

    def _digests(self) -> dict[str, str]:
        return {pipeline.name: pipeline.digest for pipeline in self._catalog.pipelines}


def _check(settings: Settings) -> None:
    if (settings.role == "reasoning") != bool(settings.sensors):
        raise SetupError("--role reasoning and --sensors HOST:PORT go together")
    if not (settings.tls or settings.allow_plaintext or _is_loopback(settings.host)):
        raise SetupError(
            f"listening on {settings.host} without TLS lets the network read inputs and forge certificates; "
            "give --tls-cert and --tls-key, or --allow-plaintext"
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
