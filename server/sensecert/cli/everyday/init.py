"""`sensecert init`."""

import json
from pathlib import Path
from typing import Any

import click

from sensecert.cli import report
from sensecert.cli.options import PATH, numbers, take, whole_numbers
from sensecert.files.text import read_text


def _names(text: str) -> tuple[str, ...]:
    names = read_text(Path(text[1:])).splitlines() if text.startswith("@") else text.split(",")
    return tuple(filter(None, map(str.strip, names)))


def _constant(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        return name, json.loads(value if name else "")
    except ValueError:
        raise ValueError(
            "expected NAME=VALUE, such as temperature=1.5, training=false or size=[4,4]"
        ) from None


@click.command()
@click.argument("models", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, help="A new folder; by default named after the first model.")
@click.option(
    "--sigma",
    type=float,
    help="The standard deviation of the noise that the models were trained with, in the input's units; "
    "by default a quarter of the range.",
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
    help="The range of the input's values; by default 0,1 for images, or 0,255 for uint8.",
)
@click.option("--mean", type=numbers, metavar="M,...", help="The mean to subtract, after the noise is added.")
@click.option(
    "--std", type=numbers, metavar="S,...", help="The standard deviation to divide by, after --mean."
)
@click.option(
    "--channels", type=click.Choice(["rgb", "bgr"]), help="The order of the colours that the models take."
)
@click.option(
    "--resize",
    type=click.Choice(["stretch", "crop", "letterbox"]),
    help="How a picture is fitted to the shape; by default it is stretched.",
)
@click.option(
    "--constant",
    "constants",
    type=_constant,
    multiple=True,
    metavar="NAME=VALUE",
    help="The value of one of the models' other inputs.",
)
@click.option(
    "--scores",
    type=click.Choice(["logits", "probabilities"]),
    help="What the models output, if that cannot be told from their graphs.",
)
def init(
    models: tuple[Path, ...], out: Path | None, constants: tuple[tuple[str, Any], ...], **choices: Any
) -> None:
    """Write a commented pipeline folder for MODELS, which are copied into it.

    The classes come from the first output that chooses among several. Preprocessing that you do not give
    comes from a model's metadata, or from a Hugging Face or timm file beside it. Look over the folder, then
    try it with `sensecert check`.
    """
    from sensecert.onboarding.choices import Choices
    from sensecert.onboarding.scaffold import scaffold

    out = out or Path(models[0].stem)
    for note in scaffold(models, out, take(choices, Choices, constants=dict(constants))):
        report.say(f"Note: {note}", err=True)
    name = click.format_filename(out)
    report.say(f"Wrote {name}. Look over its pipeline.toml and rules.mln, then run: sensecert check {name}")
