"""Sums of two numbers written in MNIST's digits (Manhaeve et al., 2018), learnt from the sums alone."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from sensecert.datasets import Dataset, DatasetError
from sensecert.evaluation import Settings
from sensecert.inputs import InputSpec
from sensecert_export.losses import Consistency, CrossEntropy
from sensecert_export.networks import reader_network
from sensecert_export.reading import Reading
from sensecert_export.recipes import mnist
from sensecert_export.recipes.recipe import Recipe, load_images
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.training import Training
from sensecert_export.trunks import Convolution, cnn

SIDE = 28
TILES_A_STEP = 120
_LAYERS = [
    Convolution(32, 2, 2, size=6),
    Convolution(32),
    Convolution(64, 1, 2),
    Convolution(64),
    Convolution(128),
]
TRUNK = partial(cnn, convolutions=_LAYERS, dense=[128])


def rules(digits: int) -> str:
    return f"""\
// One number is written above the other. The sum has one more place than they have.
row = {{0, 1}}
column = {{0, ..., {digits - 1}}}
place = {{0, ..., {digits}}}
value = {{0, ..., 9}}
Digit(row, column, value!)
Sum(place, value!)

(SUM(r, c, d: d * 10 ** ({digits - 1} - c) IF Digit(r, c, d))
  = SUM(p, d: d * 10 ** ({digits} - p) IF Sum(p, d))).
"""


def write_sums(digits: int, path: Path, test: bool) -> Dataset:
    """The MNIST images at `path`, shuffled without regard to their labels, and each used once."""
    glyphs = load_images(path, mnist.SHAPE, mnist.CLASSES)
    if not (count := len(glyphs) // (2 * digits)):
        raise DatasetError(f"{path}: found {len(glyphs)} images; one sum takes {2 * digits}")
    rows = np.random.default_rng(test).permutation(len(glyphs))[: count * 2 * digits].reshape(-1, 2, digits)
    sums = [sum(int("".join(map(str, number))) for number in pair) for pair in glyphs.labels[rows]]
    texts, labels = np.unique([str(total).zfill(digits + 1) for total in sums], return_inverse=True)
    return Dataset(
        InputSpec((1, 2 * SIDE, digits * SIDE), (0.0, 1.0)),
        tuple(texts.tolist()),
        tuple(f"generated sum {index}" for index in range(count)),
        labels,
        None,
        lambda index: np.block([[glyphs.input(row) for row in number] for number in rows[index]]),
    )


def recipe(digits: int) -> Recipe[Reading]:
    return Recipe(
        "sums",
        Reading.of(rules(digits), "Digit", "Sum"),
        load=partial(write_sums, digits),
        network=lambda reading: reader_network(reading, (1, 2 * SIDE, digits * SIDE), TRUNK),
        training=Training(
            sigma=0.25,
            steps=4500,
            batch=math.ceil(TILES_A_STEP / (2 * digits)),
            draws=2,
            terms=(CrossEntropy(), Consistency(2.0)),
            augmentation=Augmentation.only(rotation=0.15, zoom=0.1, stretch=0.1, shift=0.1),
        ),
        evaluation=Settings(samples=500, radii=(0, 0.12, 0.25, 0.4)),
    )
