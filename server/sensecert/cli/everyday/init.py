"""`sensecert init`."""

from pathlib import Path
from typing import Any

import click

from sensecert.cli import report
from sensecert.cli.options import PATH, numbers, take, whole_numbers
from sensecert.files.text import read_text


def _names(text: str) -> tuple[str, ...]:
    names = read_text(Path(text[1:])).splitlines() if text.startswith("@") else text.split(",")
    return tuple(filter(None, map(str.strip, names)))


@click.command()
@click.argument("models", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, help="A new folder; by default named after the first model.")
@click.option(
    "--sigma",
    default=0.25,
    help="The standard deviation of the noise that the models were trained with, in the input's units.",
)
@click.option(
    "--classes",
    type=_names,
    metavar="A,B,...|@FILE",
    help="Class names in the order of the scores, or @ and a file with one on each line.",
)
@click.option(
    "--shape", type=whole_numbers, metavar="N,...", help="One input's shape, if the model does not fix it."
)
@click.option(
    "--range",
    type=numbers,
    metavar="LOW,HIGH",
    help="The range of the input's values; by default 0,1 for images.",
)
@click.option("--mean", type=numbers, metavar="M,...", help="The mean to subtract, after the noise is added.")
@click.option(
    "--std", type=numbers, metavar="S,...", help="The standard deviation to divide by, after --mean."
)
@click.option(
    "--scores",
    type=click.Choice(["logits", "probabilities"]),
    help="What the models output, if that cannot be told from their graphs.",
)
def init(models: tuple[Path, ...], out: Path | None, **choices: Any) -> None:
    """Write a commented pipeline folder for MODELS, which are copied into it.

    The classes come from the first output that chooses among several. Look over the folder, then try it with
    `sensecert check`.
    """
    from sensecert.onboarding.scaffold import Choices, scaffold

    out = out or Path(models[0].stem)
    for note in scaffold(models, out, take(choices, Choices)):
        report.say(f"Note: {note}", err=True)
    name = click.format_filename(out)
    report.say(f"Wrote {name}. Look over its pipeline.toml and rules.mln, then run: sensecert check {name}")
