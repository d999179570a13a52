"""`sensecert certify`."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from sensecert.cli import options, report
from sensecert.cli.backend import Source, open_backend
from sensecert.cli.everyday.masks import MaskFolder
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, SensecertError, StoppedError
from sensecert.progress import in_batches
from sensecert.request import Request
from sensecert.results import Certificate, PipelineInfo
from sensecert.threat import Threat


@click.command()
@click.argument("pipeline")
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@options.budget
@click.option(
    "--radius",
    type=float,
    help="Stop as soon as this radius, in the input's units, is proved or out of reach. "
    "A mask is tested at just this radius, by default 0.68 sigma.",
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
@click.option("--out", type=options.PATH, help="A new folder for each input's mask, and a picture of it.")
@options.edits
@options.threat
@options.as_json
@options.hardware
@options.connection
def certify(
    pipeline: str,
    inputs: tuple[Path, ...],
    timeout: float | None,
    out: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Certify INPUTS (images, .npy files or folders of them) with PIPELINE, a folder or a bundled name.

    A pipeline with named inputs takes .npz files with an array for each name, or left=a.png,right=b.png.

    A label that differs from the pipeline's answer without noise is pointed out.

    Abstaining is not an error. If a file cannot be used, it is named, the others are still certified, and the
    exit status is 1.
    """
    request = options.take(given, Request, threat=options.take(given, Threat))
    Stop(timeout)  # so that a bad timeout fails at once
    files = options.expand_folders(inputs)
    failed = False
    with open_backend(pipeline, **given) as source:
        rows = report.Rows(files, source.info.labels, as_json=as_json)
        masks = out and MaskFolder(out, source.info, files)
        for batch in in_batches("certifying", files, partial(_bytes, source.info, timeout)):
            try:
                outcomes = source.certify_batch(batch, timeout=timeout, **vars(request))
            except (InvalidRequestError, StoppedError) as error:
                outcomes = [error for _ in batch]
            for file, outcome in zip(batch, outcomes, strict=True):
                name = click.format_filename(file)
                if isinstance(outcome, Exception):
                    failed = True
                    report.failure(name, outcome, as_json=as_json and len(files) > 1)
                else:
                    rows.show(name, outcome, _clean_label(source, file, outcome, timeout))
                    if masks and outcome.mask:
                        masks.write(file, outcome.mask)
    rows.advise()
    if failed:
        raise SystemExit(1)


def _clean_label(source: Source, file: Path, found: Certificate, timeout: float | None) -> str | None:
    """None if there is no smoothed label to compare it with, or if it cannot be had."""
    if found.label is not None and not found.query and not file.is_fifo():  # a pipe can be read only once
        with suppress(SensecertError):
            return source.clean_label(file, timeout=timeout)
    return None


def _bytes(info: PipelineInfo, timeout: float | None, file: Path) -> float:
    """The room that a file takes in a batch. It goes alone if it has its own time, or an unknown size."""
    with suppress(OSError):
        if timeout is None and file.is_file():
            return max(file.stat().st_size, 4 * math.prod(info.shape))
    return math.inf
