"""Certificates against a turn, a gain and a shift: how many hold, and what they cost."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.measuring import table
from benchmarks.suite.latency import PIPELINE, signs
from sensecert import Certifier, Threat

THREATS = {
    "10 degrees either way": Threat(rotate=10),
    "gain 0.7 to 1.4": Threat(gain=(0.7, 1.4)),
    "2 pixels each way": Threat(translate=2),
}


def measure(certifier: Certifier, threat: Threat, examples: Sequence[tuple[np.ndarray, str]]) -> list[object]:
    found = []
    for x, truth in examples:
        start = time.process_time()
        c = certifier.certify(x, threat=threat)
        right = c.certified and c.label == truth
        processor = 1e3 * (time.process_time() - start)
        found.append((right, c.certified and not right, 1e3 * c.seconds, processor, c.samples, len(c.balls)))
    right, wrong, *costs = np.transpose(found)
    spreads = (np.percentile(each, [50, 95], method="higher") for each in costs)
    return [100 * right.mean(), 100 * wrong.mean(), *(f"{a:,.0f} / {b:,.0f}" for a, b in spreads)]


def run(images: Path | None, count: int) -> None:
    with Certifier(PIPELINE, provider="cpu") as certifier:
        examples = signs(certifier.pipeline, images, count)

        def rows() -> Iterator[list[object]]:
            for name, threat in THREATS.items():
                yield [name, *measure(certifier, threat, examples)]

        costs = ["ms: p50 / p95", "processor ms", "draws", "balls"]
        title = f"{len(examples)} {'photographs' if images else 'drawn signs'}"
        table(title, ["threat", "certified and right, %", "certified but wrong, %", *costs], rows())
