"""MNIST with constructed attributes (Appendix H): five of them, and another pair for each digit."""

from functools import partial
from itertools import combinations
from pathlib import Path
from random import Random

import numpy as np

from sensecert.datasets import Dataset, DatasetError
from sensecert.evaluation import Settings
from sensecert_export.knowledge import Knowledge
from sensecert_export.networks import build_network
from sensecert_export.recipes.recipe import Recipe, load_images
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.trainer import Finishing
from sensecert_export.training import Training
from sensecert_export.trunks import Convolution, cnn
from sensecert_reasoning.arrays import Ints

SHAPE = (1, 28, 28)
CLASSES = tuple("0123456789")
_PAIRS = dict(zip(CLASSES, Random(0).sample(list(combinations("abcde", 2)), 10), strict=True))
_LAYERS = [Convolution(32, 2, 2, size=6), Convolution(48, stride=2), Convolution(96)]
TRUNK = partial(cnn, convolutions=_LAYERS, dense=[256, 128])


def rows_of(digit: int, digits: Dataset, path: Path) -> Ints:
    """Where the images of one digit are, in the data that was read from `path`."""
    if not len(rows := np.flatnonzero(digits.labels == digit)):
        raise DatasetError(f"{path}: found no image of the digit {digit}")
    return rows


RECIPE = Recipe(
    "mnist",
    Knowledge.from_table(CLASSES, {name: [d for d in CLASSES if name in _PAIRS[d]] for name in "abcde"}),
    load=lambda path, _: load_images(path, SHAPE, CLASSES),
    network=lambda knowledge: build_network(knowledge, SHAPE, TRUNK),
    training=Training(
        sigma=0.7,
        steps=6000,
        batch=256,
        noise=1.15,
        augmentation=Augmentation.only(rotation=0.06, zoom=0.04, shift=0.04),
    ),
    finishing=Finishing(samples=1000),
    evaluation=Settings(samples=20_000, radii=(0, 0.5, 1, 1.5, 2), limit=2000),
)
