"""`sensecert certify`."""

from pathlib import Path
from typing import Any

import click

from sensecert.cli import options, report
from sensecert.cli.backend import open_backend
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, SensorError, StoppedError
from sensecert.request import Request
from sensecert.threat import Threat


@click.command(short_help="Certify images or .npy files.")
@click.argument("pipeline")
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@options.budget
@click.option(
    "--radius",
    type=float,
    help="Stop as soon as this radius, in the input's units, is proved or out of reach.",
)
@click.option(
    "--timeout",
    type=float,
    help="Seconds for each input. The result is the best certificate found in that time.",
)
@click.option("--explain", is_flag=True, help="Show which other class, sensors and rules limit the radius.")
@click.option(
    "--query", metavar="FORMULA", help="Certify whether this formula is true, in place of the label."
)
@options.edits
@options.threat
@options.as_json
@options.hardware
@options.connection
def certify(
    pipeline: str, inputs: tuple[Path, ...], timeout: float | None, as_json: bool, **given: Any
) -> None:
    """Certify INPUTS (images, .npy files or folders of them) with PIPELINE, a folder or a bundled name.

    A pipeline with named inputs takes .npz files with an array for each name, or left=a.png,right=b.png.

    Abstaining is not an error. If a file cannot be used, it is named, the others are still certified, and the
    exit status is 1.
    """
    request = options.take(given, Request, threat=options.take(given, Threat))
    Stop(timeout)  # so that a bad timeout fails at once
    files = options.expand_folders(inputs)
    failed = False
    with open_backend(pipeline, **given) as (certify_one, describe):
        rows = report.Rows(files, () if as_json else describe().labels, as_json=as_json)
        for file in files:
            name = click.format_filename(file)
            try:
                certificate = certify_one(file, timeout=timeout, **vars(request))
            except (InvalidRequestError, SensorError, StoppedError) as error:
                failed = True
                report.failure(name, error, as_json=as_json and len(files) > 1)
                continue
            rows.show(name, certificate)
    if failed:
        raise SystemExit(1)
