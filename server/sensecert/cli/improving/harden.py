"""`sensecert harden`."""

from pathlib import Path
from typing import Any

import click

from sensecert.cli import options, report
from sensecert.cli.improving.pytorch import NETWORKS, SEED, int8_option, using_pytorch
from sensecert.cli.options import COUNT, PATH


@click.command()
@click.argument("pipeline")
@click.argument("data", type=PATH)
@options.out_folder
@click.option("--keep-model", is_flag=True, help="Keep the models as they are, behind a new denoiser.")
@click.option("--radius", type=float, help="The radius that you need, in the input's units.")
@click.option(
    "--sigma",
    type=float,
    help="The noise's standard deviation; by default half of --radius, or else the pipeline's own.",
)
@click.option("--network", type=NETWORKS, default="small", help="The student's architecture.")
@click.option(
    "--side", type=COUNT, default=32, help="Average a larger image down to at least this many pixels a side."
)
@click.option(
    "--steps", type=COUNT, default=3000, help="The student's training steps; --keep-model takes half."
)
@click.option("--seed", type=SEED, default=0, help="The random seed.")
@click.option("--examples", type=COUNT, default=500, help="The most held-back inputs to measure on.")
@int8_option
@options.workers
def harden(pipeline: str, data: Path, out: Path, **given: Any) -> None:
    """Teach a small network, under noise, the answers that PIPELINE gives on DATA, and write its pipeline.

    DATA needs no labels: it is a folder of pictures, or an .npz file with `images` or `inputs`. Certificates
    are then about the new network. Repeat the command to resume after an interruption.
    """
    with using_pytorch(given["workers"]):
        from sensecert_export.hardening import harden as hardening

        found = hardening.harden(pipeline, data, out, options.take(given, hardening.Hardening))
    report.say(*found.paragraphs())
    report.wrote(out)
