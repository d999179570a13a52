import logging
from pathlib import Path

import click
import torch

from sensecert_export.dataset import Dataset
from sensecert_export.roadsign.recipe import SAMPLES, STEPS, build

FOLDER = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=FOLDER)
@click.option("--sigma", type=float, default=0.25, help="Noise level; pixels run from 0 to 1.")
@click.option("--steps", type=COUNT, default=STEPS, help="Steps in each of the two training runs.")
@click.option("--samples", type=COUNT, default=SAMPLES, help="Draws for each validation image.")
@click.option("--checkpoints", type=FOLDER, help="Keep the PyTorch weights and validation votes here.")
def main(data: Path, out: Path, sigma: float, steps: int, samples: int, checkpoints: Path | None) -> None:
    """Train the road-sign sensors on DATA and write the pipeline folder OUT.

    DATA is an .npz file of images (uint8 [N, 32, 32, 3]), labels, classes and groups (the physical sign
    in each image). Training uses a GPU when there is one.
    """
    logging.basicConfig(format="%(message)s")
    logging.getLogger("sensecert_export").setLevel(logging.INFO)
    torch.backends.cudnn.benchmark = True
    try:
        build(Dataset.load(data), out, sigma, steps=steps, samples=samples, checkpoints=checkpoints)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
