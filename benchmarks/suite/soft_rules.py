"""Reasoning where no closed form applies: road signs with soft rules, and a file of clauses."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import table
from benchmarks.suite.latency import signs
from sensecert import Certifier, Threat
from sensecert.pipeline.load import BUNDLED
from sensecert_reasoning import Box, MarkovNetwork, parse_rules

SAMPLES, INPUTS = 2000, 8
# The weight, what marks the lines that get it, and how many sensors are attacked.
CASES = [
    (None, (), None),
    (2, ("=> circle",), None),
    *((weight, ("=>",), None) for weight in (0.5, 2, 5)),
    (2, ("=>", "at_most_one"), None),
    *((2, ("=>",), worst) for worst in (1, 2, 3, 5)),
]


def softened(folder: Path, weight: float | None, marks: tuple[str, ...]) -> Path:
    """A copy of the road signs in which each rule that holds one of the marks is soft."""
    rules = shutil.copytree(BUNDLED / "roadsign", folder, dirs_exist_ok=True) / "rules.mln"
    lines = rules.read_text().splitlines()
    soft = (f"{weight} {line.rstrip('.')}" if any(mark in line for mark in marks) else line for line in lines)
    rules.write_text("\n".join(soft))
    return folder


def time_certificates(folder: Path, images: Path | None) -> Iterator[tuple[object, ...]]:
    for weight, marks, worst in CASES:
        with Certifier(softened(folder, weight, marks)) as certifier:
            inputs = signs(certifier.pipeline, images, INPUTS)
            found = [certifier.certify(x, samples=SAMPLES, threat=Threat(worst=worst)) for x, _ in inputs]
        taken = [1e3 * c.timings.reasoning for c in found]
        name = f"{', '.join(marks)} at {weight}" if marks else "none"
        yield name, worst or "all", np.median(taken), max(taken), np.mean([c.radius for c in found])


def time_clauses(path: Path) -> Iterator[tuple[object, ...]]:
    """Bounds on each atom of a DIMACS file in turn, with a sensor for every one."""
    rows = [line.split()[:-1] for line in path.read_text().splitlines() if line[:1] not in "pc"]
    text = "\n".join(" v ".join(f"x{each}".replace("x-", "!x") for each in row) + "." for row in rows)
    rules = parse_rules(text)
    network = MarkovNetwork(rules, rules.atoms)
    centre = np.random.default_rng(0).normal(-1, 2, len(rules.atoms))
    for name, reach in (("first, ±0.5", 0.5), ("±0.05", 0.05), ("±0.5", 0.5), ("±3", 3)):
        taken, exact = [], 0
        for atom in rules.atoms:
            start = time.perf_counter()
            exact += bool(network.bounds(atom, Box(centre - reach, centre + reach)).exact)
            taken.append(1e3 * (time.perf_counter() - start))
        yield name, np.median(taken), max(taken), f"{exact} of {len(taken)}"


def run(images: Path | None, clauses: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table(
            f"Reasoning in a road-sign certificate, on {INPUTS} inputs of {SAMPLES:,} draws",
            ["soft rules", "sensors attacked", "median, ms", "most, ms", "mean radius"],
            time_certificates(Path(folder), images),
        )
    if clauses:
        table(
            f"Bounds under {clauses.name}", ["box", "median, ms", "most, ms", "exact"], time_clauses(clauses)
        )
