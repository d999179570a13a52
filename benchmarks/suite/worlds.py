"""All the reasoning for one certificate of a world's answer, on simulated votes for a row of tiles."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import softmax

from benchmarks.measuring import table
from sensecert.certification.certify import certify
from sensecert.deadline import Stop
from sensecert.pipeline.load import Pipeline, load_pipeline
from sensecert.request import Request
from tests.pipelines import SIGMA, SimulatedSampler, save_linear, save_manifest

INPUTS = 30
DIGITS = "value = {0, ..., 9}\nDigit(place, value!)\n"
LUHN = """worth = [[0, 2, 4, 6, 8, 1, 3, 5, 7, 9], [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]]
SUM(p, d: worth[p % 2][d] IF Digit(p, d)) % 10 = 0."""


def tasks() -> Iterator[tuple[str, int, str, str]]:
    """Each one's name, tiles, rules and answer."""
    for digits in (16, 40, 80, 160):
        yield f"{digits} digits with Luhn's check", digits, LUHN, "Digit"
    added = "SUM(p, d: d * 10 ** (14 - p % 15) IF Digit(p, d)) = SUM(c, d: d * 10 ** (15 - c) IF Sum(c, d))."
    yield (
        "the sum of two numbers of 15 digits",
        30,
        f"column = {{0, ..., 15}}\nSum(column, value!)\n{added}",
        "Sum",
    )
    spellings = np.random.default_rng(0).integers(10, size=(3000, 8)).tolist()
    words = ",\n".join(f'"w{i}": {json.dumps(word)}' for i, word in enumerate(spellings))
    yield (
        "3,000 words of 8 letters",
        8,
        f"word = {{{words}}}\nWord(word!)\nWord(w) => Digit(p, word[w][p]).",
        "Word",
    )


def tiled(folder: Path, tiles: int, rules: str, answer: str) -> Pipeline:
    save_linear(folder / "model.onnx", np.ones((1, 10)))
    sensor = {"model": "model.onnx", "kind": "categorical", "tiles": tiles}
    sensor |= {"atoms": "Digit({tile}, {value})", "values": list(range(10))}
    rules = f"place = {{0, ..., {tiles - 1}}}\n{DIGITS}{rules}"
    save_manifest(folder, [sensor], None, [tiles], rules, format=2, decide="world", answer=answer)
    return load_pipeline(folder)


def reader(pipeline: Pipeline, seed: int) -> SimulatedSampler:
    """Votes for a world that the rules allow. Most tiles are nearly unanimous, and a few are contested."""
    rng, atoms = np.random.default_rng(seed), len(pipeline.atoms)
    truth = pipeline.deciding.best(rng.normal(size=atoms)).values[:atoms].reshape(-1, 10)
    logits = rng.normal(0, 1.5, truth.shape) + truth * rng.normal(10, 2.5, (len(truth), 1))
    return SimulatedSampler(pipeline, softmax(logits, axis=1).ravel(), seed)


def medians(pipeline: Pipeline, request: Request) -> list[float]:
    """Milliseconds of processor time, and draws."""
    x, found = np.zeros(pipeline.input.shape, np.float32), []
    for seed in range(INPUTS):
        sampler, start = reader(pipeline, seed), time.thread_time()
        samples = certify(pipeline, sampler, x, request, Stop()).samples
        found.append((1000 * (time.thread_time() - start), samples))
    return np.median(found, axis=0).tolist()


def run(root: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for name, *task in tasks():
            start = time.thread_time()
            pipeline = tiled(root / "tiled", *task)
            loading = time.thread_time() - start
            whole, _ = medians(pipeline, Request(samples=2000))
            early, draws = medians(pipeline, Request(samples=2000, radius=SIGMA))
            yield [name, loading, whole, early, round(draws)]

    columns = ["rules", "load, s", "2,000 draws, ms", "does radius sigma hold? ms", "its draws"]
    table("Reasoning for one certificate", columns, rows())
