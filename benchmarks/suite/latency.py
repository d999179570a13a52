"""Short requests: does a radius hold, what is the label, and what each interface adds."""

import itertools
import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.measuring import median_seconds, table
from sensecert import Certifier, Client
from sensecert.datasets import load_dataset
from sensecert.demo.signs import PAINTERS, draw_sign
from sensecert.pipeline.load import Pipeline
from tests.processes import COMMAND, serving

PIPELINE = "roadsign"
PERCENTILES = (50, 95, 99)


def signs(pipeline: Pipeline, images: Path | None, count: int) -> list[tuple[np.ndarray, str]]:
    """Some inputs with their labels: a seeded choice of the `images`, or drawn ones."""
    rng = np.random.default_rng(0)
    if images:
        dataset = load_dataset(images, pipeline.input, pipeline.classes)
        rows = rng.permutation(len(dataset))[:count]
        return [(dataset.input(row), dataset.label(row)) for row in rows]
    drawn = ((rng.choice(list(PAINTERS)), rng.uniform(0.1, 1)) for _ in range(count))
    return [(pipeline.input.decode(draw_sign(name, light)), name) for name, light in drawn]


def timed(ask: Callable, inputs: Sequence) -> tuple[list, list[float]]:
    answers, seconds = [], []
    for x in inputs:
        start = time.perf_counter()
        answers.append(ask(x))
        seconds.append(time.perf_counter() - start)
    return answers, seconds


def percentiles(name: str, answers: list, seconds: list[float]) -> list[object]:
    draws = np.percentile([answer.samples for answer in answers], PERCENTILES, method="higher")
    times = np.percentile(seconds, PERCENTILES, method="higher")
    return [name, " / ".join(f"{d:,}" for d in draws), " / ".join(f"{1e3 * t:.1f}" for t in times)]


def short_requests(certifier: Certifier, client: Client, inputs: Sequence) -> Iterator[list[object]]:
    sigma = certifier.pipeline.sigma

    def holds(x: np.ndarray) -> object:
        return client.certify(PIPELINE, x, radius=sigma)

    verdicts, seconds = timed(holds, inputs)
    yield percentiles("does radius sigma hold? gRPC", verdicts, seconds)
    reasoning = [verdict.timings.reasoning for verdict in verdicts]
    yield percentiles("of which statistics, reasoning and the certificate", verdicts, reasoning)
    yield percentiles("the label alone, gRPC", *timed(lambda x: client.predict(PIPELINE, x), inputs))
    yield percentiles(
        "50 ms deadline, gRPC", *timed(lambda x: client.certify(PIPELINE, x, timeout=0.05), inputs[:100])
    )
    full, seconds = timed(lambda x: client.certify(PIPELINE, x), inputs[:3])
    yield percentiles("full certificate, gRPC", full, seconds)

    long_one = threading.Thread(
        target=client.certify, args=(PIPELINE, inputs[0]), kwargs={"samples": 200_000}
    )
    long_one.start()
    easy = [x for x, verdict in zip(inputs, verdicts, strict=True) if verdict.samples < 500][:100]
    yield percentiles("easy radius checks beside a long request", *timed(holds, easy))
    long_one.join()

    # A verdict is lost if the full run proves a radius that the early stop gave up on.
    denied = [
        x
        for x, verdict in zip(inputs, verdicts, strict=True)
        if not verdict.certified and verdict.radius > sigma / 4
    ]
    lost = sum(certifier.certify(x).radius >= sigma for x in denied)
    held = sum(verdict.certified for verdict in verdicts)
    yield [f"verdicts lost: {lost} of {held + lost} ({len(denied)} near denials were run in full)", "", ""]


def overheads(certifier: Certifier, client: Client, apart: Client, root: Path) -> Iterator[list[object]]:
    x = certifier.pipeline.input.decode(draw_sign("stop"))
    asks = {
        "library": lambda: certifier.certify(x, radius=0.25),
        "gRPC, one process": lambda: client.certify(PIPELINE, x, radius=0.25),
        "gRPC, two processes": lambda: apart.certify(PIPELINE, x, radius=0.25),
        "gRPC, explained": lambda: client.certify(PIPELINE, x, radius=0.25, explain=True),
    }
    # In turns, so that the machine's drift does not pass for a difference.
    rounds = [[median_seconds(ask, 20) for ask in asks.values()] for _ in range(25)]
    for name, seconds in zip(asks, np.median(rounds, axis=0), strict=True):
        yield [f"one radius check: {name}", 1e3 * seconds]
    frames = median_seconds(
        lambda: list(client.certify_stream(PIPELINE, itertools.repeat(x, 100), radius=0.25))
    )
    yield ["one radius check: in a stream", 10 * frames]
    intervals = {reading.atom: (reading.low, reading.high) for reading in asks["library"]().readings}
    yield [
        "Reason, gRPC",
        1e3 * median_seconds(lambda: client.reason("stop", intervals, pipeline=PIPELINE), 300),
    ]
    (root / "in.jsonl").write_text((json.dumps(intervals) + "\n") * 3888)
    commands = {
        "sensecert --help": ["--help"],
        "sensecert reason, 3,888 lines": [
            "reason",
            PIPELINE,
            "--intervals",
            root / "in.jsonl",
            "--query",
            "stop",
        ],
    }
    for name, words in commands.items():
        yield [
            name,
            1e3
            * median_seconds(lambda w=words: subprocess.run([*COMMAND, *w], check=True, capture_output=True)),
        ]


def run(root: Path, images: Path | None, count: int) -> None:
    with (
        Certifier(PIPELINE, provider="cpu") as certifier,
        serving(PIPELINE) as service,
        serving(PIPELINE, "--role", "sensor") as sensors,
        serving(PIPELINE, "--sensors", sensors.address) as reasoning,
        Client(service.address) as client,
        Client(reasoning.address) as apart,
    ):
        inputs = [x for x, _ in signs(certifier.pipeline, images, count)]
        table("What an interface adds", ["", "median ms"], overheads(certifier, client, apart, root))
        title = f"{len(inputs)} {'photographs' if images else 'drawn signs'}"
        table(
            title,
            ["", "draws: p50 / p95 / p99", "ms: p50 / p95 / p99"],
            short_requests(certifier, client, inputs),
        )
