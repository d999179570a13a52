"""A server under load, on loopback: memory over time, overload, and scaling over replicas."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import grpc
import numpy as np
import psutil

from benchmarks.measuring import median_seconds, peak_megabytes, table
from sensecert import Client, SensecertError
from sensecert.demo.signs import PAINTERS, draw_sign
from sensecert.errors import OverloadedError
from sensecert.inputs import InputSpec
from sensecert.v1.input_pb2 import Input
from sensecert.v1.reasoning_pb2 import CertifyRequest
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub
from tests.processes import SLOW_QUESTION, eventually, is_healthy, metric, serving

PIPELINE = "roadsign"
X = InputSpec((3, 32, 32), (0, 1)).decode(draw_sign("yield"))
ADMITTED, DRAWS, SECONDS = 4, 4000, 8


def soak(requests: int = 10_000) -> Iterator[list[object]]:
    images = [draw_sign(name, light) for name in PAINTERS for light in (0.5, 1)]
    with serving(PIPELINE) as server, Client(server.address) as client:
        kinds = [
            lambda i: client.certify(PIPELINE, images[i % len(images)], radius=0.12),
            lambda i: client.certify(PIPELINE, X, samples=1 + i % 400, explain=i % 7 == 0),
            lambda i: client.predict(PIPELINE, X),
            lambda i: client.certify(PIPELINE, X, timeout=0.005),
            lambda i: client.certify(f"unknown-{i}", X),
            lambda i: client.certify(PIPELINE, b"not an image"),
            lambda i: client.reason("a", {"a": (0.1, 0.2)}, rules=f"{i} a => b"),
            lambda i: list(client.certify_stream(PIPELINE, [X, X], radius=0.1)),
        ]

        def send(i: int) -> None:
            with suppress(SensecertError):
                kinds[i % len(kinds)](i)

        with ThreadPoolExecutor(4) as pool:
            for done in range(0, requests, requests // 5):
                list(pool.map(send, range(done, done + requests // 5)))
                yield [
                    f"{done + requests // 5:,}",
                    f"{psutil.Process(server.process.pid).memory_info().rss / 1e6:.1f}",
                ]


def overload() -> Iterator[list[object]]:
    """Requests arrive on a schedule, whether or not earlier ones are answered, and are not retried."""
    with serving(PIPELINE, "--max-requests", ADMITTED) as server, Client(server.address) as client:

        def send() -> bool:
            with suppress(OverloadedError):
                return client.certify(PIPELINE, X, samples=DRAWS).label is not None
            return False

        def watch_health(until: float) -> list[float]:
            delays = []
            while time.monotonic() < until:
                delays.append(median_seconds(partial(is_healthy, server.address), 1, warm=False))
                time.sleep(0.05)
            return delays

        capacity, best = 1 / median_seconds(send, 10), 0.0
        for factor in (1, 2, 10):
            with ThreadPoolExecutor(64) as pool:
                start, answers = time.monotonic(), []
                health = pool.submit(watch_health, start + SECONDS)
                for due in np.arange(0, SECONDS, 1 / (factor * capacity)):
                    time.sleep(max(0, start + due - time.monotonic()))
                    answers.append(pool.submit(send))
            rate = sum(answer.result() for answer in answers) / (time.monotonic() - start)
            best = max(best, rate)
            yield [f"{factor}x", rate, f"{rate / best:.0%}", 1e3 * max(health.result())]


def beside_slow_rules() -> Iterator[list[object]]:
    """Other calls while eight callers wait for minutes of reasoning, and the time to stop when they leave."""
    with (
        serving(PIPELINE, "--max-requests", 8, "--metrics-port", 0) as server,
        Client(server.address) as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        asks = {
            "a radius check": lambda: client.certify(PIPELINE, X, radius=0.25),
            "20,000 draws": lambda: client.certify(PIPELINE, X, samples=20_000),
            "a small Reason": lambda: client.reason("b", {"a": (0.1, 0.2)}, rules="a => b."),
        }
        alone = [median_seconds(ask, at_least=2) for ask in asks.values()]
        slow = [ReasoningServiceStub(channel).Reason.future(SLOW_QUESTION) for _ in range(8)]
        time.sleep(2)
        for (name, ask), before in zip(asks.items(), alone, strict=True):
            yield [name, 1e3 * before, 1e3 * median_seconds(ask, at_least=2)]
        start = time.perf_counter()
        for call in slow:
            call.cancel()
        eventually(lambda: not metric(server, "requests_in_flight"))
        yield ["from cancelling to idle", "", 1e3 * (time.perf_counter() - start)]


def flood(calls: int = 40) -> Iterator[list[object]]:
    request = CertifyRequest(input=Input(image=draw_sign("stop") + bytes(64 << 20)), samples=DRAWS)
    with serving(PIPELINE, "--max-requests", 8) as server, grpc.insecure_channel(server.address) as channel:
        send, content = (
            channel.unary_unary("/sensecert.v1.ReasoningService/Certify"),
            request.SerializeToString(),
        )
        sent = [send.future(content) for _ in range(calls)]
        yield [
            calls,
            sum(call.code() is grpc.StatusCode.OK for call in sent),
            f"{peak_megabytes(server.process.pid):.0f}",
        ]


def scaling() -> Iterator[list[object]]:
    alone = None
    for count in (1, 2):
        with ExitStack() as stack:
            pinned = (
                partial(os.sched_setaffinity, 0, [core]) for core in sorted(os.sched_getaffinity(0))[:count]
            )
            replicas = [
                stack.enter_context(serving(PIPELINE, "--role", "sensor", preexec_fn=pin)) for pin in pinned
            ]
            target = "ipv4:" + ",".join(replica.address for replica in replicas)
            client = stack.enter_context(
                Client(stack.enter_context(serving(PIPELINE, "--sensors", target)).address)
            )
            seconds = median_seconds(partial(client.certify, PIPELINE, X))
        alone = alone or seconds
        yield [count, seconds, f"{alone / seconds:.2f}x"]


def run() -> None:
    table("Mixed requests", ["sent", "server MB"], soak())
    columns = ["offered load", "certificates a second", "of the peak", "slowest health check, ms"]
    table(f"Overload, {DRAWS:,} draws a request", columns, overload())
    table("Beside callers' slow rules", ["", "ms alone", "ms beside"], beside_slow_rules())
    table("Messages of 64 MiB at once", ["sent", "answered", "server's peak MB"], flood())
    table("One-core sensor replicas, 100,000 draws", ["replicas", "seconds", "speed"], scaling())
