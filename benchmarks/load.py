"""A server under load, on loopback: memory over time, overload, and scaling over replicas."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import psutil

from benchmarks.measuring import median_seconds, table
from sensecert import Client, SensecertError
from sensecert.errors import OverloadedError
from sensecert.inputs import InputSpec
from sensecert.signs import PAINTERS, draw_sign
from tests.processes import is_healthy, serving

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
    table("One-core sensor replicas, 100,000 draws", ["replicas", "seconds", "speed"], scaling())
