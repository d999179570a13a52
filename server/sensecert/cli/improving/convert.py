"""`sensecert convert`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sensecert.cli import options, report
from sensecert.errors import InvalidRequestError
from sensecert.progress import counted
from sensecert.request import Request

if TYPE_CHECKING:
    from sensecert.datasets import Dataset
    from sensecert.transforms.precision import Precision

MAX_CALIBRATION = 256
SIGMAS = (0, 1, 2)


@click.command()
@click.argument("pipeline")
@click.argument("data", type=options.PATH)
@options.out_folder
@click.option(
    "--precision",
    type=click.Choice(["int8", "float16", "float32"]),
    default="int8",
    help="int8 suits a CPU, and the others a GPU.",
)
@click.option("--examples", type=options.COUNT, default=300, help="The most examples to compare on.")
@options.samples_each
@options.as_json
@options.hardware
def convert(
    pipeline: str,
    data: Path,
    out: Path,
    precision: "Precision",
    examples: int,
    samples: int,
    as_json: bool,
    **where: Any,
) -> None:
    """Copy PIPELINE with its models in another precision. Its certificates are about the new models.

    Some of the labelled DATA calibrates int8, and both pipelines are then compared on other examples. A copy
    that disagrees with PIPELINE is not written.
    """
    import numpy as np

    from sensecert.datasets import load_dataset
    from sensecert.evaluation.tables import Table, percents
    from sensecert.pipeline.load import load_pipeline
    from sensecert.transforms import precision as lower

    source, request = load_pipeline(pipeline), Request(samples)
    dataset = load_dataset(data, source.input, source.classes, answers=source.info.spelling)
    if len(dataset) < 2:
        raise InvalidRequestError(f"{data} has one example; calibrating and comparing need one each")
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    split = min(MAX_CALIBRATION, len(order) // 2)
    rows = order[split : split + examples]
    calibration, held_out = ([dataset.input(row) for row in part] for part in (order[:split], rows))
    lower.convert(pipeline, out, precision, calibration, held_out, **where)

    plain = precision != "float32" and not any(sensor.model.low_precision for sensor in source.sensors)
    found = {
        name: _measure(folder, dataset, rows, request, where)
        for name, folder in (("float32" if plain else "source", pipeline), (precision, out))
    }
    if as_json:
        click.echo(json.dumps({"out": str(out), "examples": len(rows), "sigmas": SIGMAS, **found}))
        return
    click.echo(f"Certified % of {len(rows):,} examples, at {samples:,} fresh draws each:")
    lines = [[name, *percents(each["accuracy"]), f"{each['seconds']:.2f}"] for name, each in found.items()]
    click.echo(Table(["radius / sigma", *map(str, SIGMAS), "seconds"], lines).text())
    report.wrote(out)


def _measure(
    location: str | Path, dataset: "Dataset", rows: list[int], request: Request, where: dict[str, Any]
) -> dict[str, Any]:
    from sensecert.certifier import Certifier
    from sensecert.evaluation.records import Record
    from sensecert.evaluation.summary import summarise
    from sensecert.evaluation.trials import Trial
    from sensecert.evaluation.variants import KNOWLEDGE, as_certified

    records = []
    with Certifier(location, **where) as certifier:
        for row in counted(f"measuring {location}", rows):
            found = certifier.certify(dataset.input(row), samples=request.samples)
            records.append(Record(row, dataset.names[row], dataset.label(row), found))
    info = certifier.pipeline.info
    radii = [sigmas * info.sigma for sigmas in SIGMAS]
    summary = summarise(info, request, radii, [Trial.of(request.threat, records, {KNOWLEDGE: as_certified})])
    return {"accuracy": summary.variants[KNOWLEDGE].accuracy, "seconds": summary.seconds}
