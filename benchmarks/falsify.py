"""Certified radii beside the distances at which `falsify` changes the label.

Run it as `python -m benchmarks.falsify IMAGES`, on labelled road signs.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TextIO

import click
import numpy as np
from scipy.stats import binom

from benchmarks.measuring import table
from sensecert import Certifier
from sensecert.certification.label.forecast import ceiling
from sensecert.datasets import load_dataset
from sensecert.falsifying import Query, SameLabel, falsify
from sensecert.falsifying.search import furthest
from sensecert.request import Request

PIPELINE = "roadsign"
NEAR_CEILING = 0.9  # from this share of the largest provable radius on, the draws limit a certificate


@dataclass(frozen=True)
class Row:
    radius: float  # 0 for an abstention
    distance: float  # infinite if nothing was found
    ceiling: float
    changed_at_radius: bool  # whether another label is proved at the radius, on the way to what was found
    samples: int
    seconds: float


def measure(certifier: Certifier, x: np.ndarray, query: Query) -> Row:
    pipeline, result = certifier.pipeline, falsify(certifier, x, query)
    if (found := result.counterexample) is None:
        return Row(result.radius, np.inf, 0.0, False, result.samples, result.seconds)
    assert result.answer is not None
    edge = furthest(x, found.x.astype(np.float64) - x, result.radius, pipeline.input.bounds)
    there = SameLabel().prove(certifier, edge, Request(query.confirm_samples, query.alpha, radius=0.0))
    most = ceiling(pipeline, pipeline.classes.index(result.answer), Request(query.samples, query.alpha))
    changed = there.answer not in (None, result.answer)
    return Row(result.radius, found.distance, most, changed, result.samples, result.seconds)


def gaps(rows: list[Row]) -> Iterator[list[object]]:
    groups = {
        "all": rows,
        "radius below 90% of the ceiling": [r for r in rows if r.radius < NEAR_CEILING * r.ceiling],
        "radius near the ceiling": [r for r in rows if r.radius >= NEAR_CEILING * r.ceiling],
    }
    for name, group in groups.items():
        if group:
            columns = np.array([(r.radius, r.distance, r.distance / r.radius) for r in group])
            quartiles = np.quantile(columns, (0.25, 0.5, 0.75), axis=0).T
            cells = [" / ".join(f"{q:.2f}" for q in each) for each in quartiles]
            yield [name, len(group), *cells, f"{columns[:, 2].min():.2f}"]


def report(rows: list[Row], alpha: float) -> None:
    certified = [row for row in rows if row.radius > 0]
    found = [row for row in certified if row.distance < np.inf]
    counts = {
        "images": len(rows),
        "certified": len(certified),
        "falsified": len(found),
        "falsified inside the radius": sum(row.distance < row.radius for row in found),
        "another label at the radius, toward what was found": sum(row.changed_at_radius for row in found),
        "the most that alpha allows of either, 99 times in 100": int(
            binom.ppf(0.99, len(certified), 2 * alpha)
        ),
        **{
            f"falsified inside {factor} times the radius": sum(r.distance < factor * r.radius for r in found)
            for factor in (1.25, 1.5, 2)
        },
        "median draws": int(np.median([row.samples for row in rows])),
        "median seconds": float(np.median([row.seconds for row in rows])),
    }
    table("Falsifying", ["", "count"], counts.items())
    table("Quartiles", ["images", "count", "radius", "distance", "ratio", "least ratio"], gaps(found))


@click.command()
@click.argument("images", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=200, help="How many of them to use, chosen at random.")
@click.option("--samples", default=Query.samples, help="Draws for each certificate.")
@click.option("--search-samples", default=Query.search_samples)
@click.option("--workers", type=int)
@click.option("--log", type=click.File("w"), help="Write each image's figures here, as a line of JSON.")
def main(
    images: Path, count: int, samples: int, search_samples: int, workers: int | None, log: TextIO | None
) -> None:
    query, rows = Query(samples, search_samples=search_samples), []
    with Certifier(PIPELINE, provider="cpu", workers=workers) as certifier:
        data = load_dataset(images, certifier.pipeline.input, certifier.pipeline.classes)
        for index in np.random.default_rng(0).permutation(len(data))[:count]:
            rows.append(measure(certifier, data.input(index), query))
            if log:
                print(json.dumps(asdict(rows[-1])), file=log, flush=True)
    report(rows, query.alpha)


if __name__ == "__main__":
    main()
