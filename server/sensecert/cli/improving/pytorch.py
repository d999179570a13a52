"""What the commands that train share: their common options, and PyTorch made ready to use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from sensecert.cli import options
from sensecert.errors import SetupError

SEED = click.IntRange(0, 2**63)
NETWORKS = click.Choice(["small", "mlp", "gtsrb-cnn", "resnet18"])
OPTIMISERS = click.Choice(["muon", "adamw"])

int8_option = click.option(
    "--int8/--no-int8",
    default=None,
    help="Write int8 if that loses nothing, or keep float32; by default int8, unless a GPU trains.",
)
finishing_options = options.together(
    click.option("--fold", is_flag=True, help="Finish as `sensecert fold` does, with a single model."),
    click.option("--pair", is_flag=True, help="Finish as `sensecert pair` does, for larger radii."),
    int8_option,
)


@contextmanager
def using_pytorch(workers: int | None) -> Iterator[None]:
    """Bounds PyTorch's threads, and so the sampling's too. Names the extra that has a missing package."""
    if workers:
        os.environ["OMP_NUM_THREADS"] = str(workers)  # NumPy and SciPy read it when they are imported
    try:
        import onnxscript  # noqa: F401  # the export needs it, and must not be the first to find out
        import torch

        from sensecert.sampling.devices.workers import allowed_cores

        torch.set_num_threads(workers or min(torch.get_num_threads(), allowed_cores()))
        yield
    except ModuleNotFoundError as error:
        raise SetupError(f"training needs {error.name}; install sensecert with its `train` extra") from None
    except OSError as error:  # PyTorch keeps temporary files of its own
        raise SetupError(f"training cannot go on: {error}") from None
