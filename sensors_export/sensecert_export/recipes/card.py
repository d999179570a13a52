"""Card numbers with Luhn's check digit, written in MNIST's digits. The bundled `card` comes from here."""

from functools import partial
from importlib import resources
from pathlib import Path

import numpy as np

from sensecert.datasets import Dataset
from sensecert.evaluation import Settings
from sensecert.inputs import InputSpec
from sensecert_export.losses import Consistency, CrossEntropy
from sensecert_export.networks import reader_network
from sensecert_export.reading import Reading
from sensecert_export.recipes import mnist
from sensecert_export.recipes.recipe import Recipe
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.training import Training
from sensecert_export.trunks import Convolution, cnn
from sensecert_reasoning.arrays import Ints

LENGTH, SIDE = 16, 28
SHAPE = (1, SIDE, LENGTH * SIDE)
TRAINING_CARDS = 4500  # enough to show each of MNIST's training images
TEST_CARDS = 1000
_LAYERS = [Convolution(16, 2, 2, size=6), Convolution(32, stride=2), Convolution(64)]
TRUNK = partial(cnn, convolutions=_LAYERS, dense=[192])


def valid_numbers(count: int, random: np.random.Generator) -> Ints:
    """[count, LENGTH] digits, drawn evenly from the numbers that pass the check."""
    numbers = random.integers(10, size=(count, LENGTH))
    doubled = sum(np.divmod(2 * numbers[:, ::2], 10))
    numbers[:, -1] = -(np.sum(doubled, axis=1) + numbers[:, 1:-1:2].sum(axis=1)) % 10
    return numbers


def write_cards(path: Path, test: bool) -> Dataset:
    """Generated from the MNIST images at `path`, the same at every call. They are used in turn."""
    digits, random = mnist.RECIPE.load(path, test), np.random.default_rng(test)
    numbers = valid_numbers(TEST_CARDS if test else TRAINING_CARDS, random)
    rows = np.zeros_like(numbers)
    for digit in range(10):
        pool, places = random.permutation(mnist.rows_of(digit, digits, path)), numbers == digit
        rows[places] = np.resize(pool, places.sum())
    texts, labels = np.unique(["".join(map(str, number)) for number in numbers], return_inverse=True)
    return Dataset(
        InputSpec(SHAPE, (0.0, 1.0)),
        tuple(texts.tolist()),
        tuple(f"generated card {index}" for index in range(len(numbers))),
        labels,
        None,
        lambda index: np.concatenate([digits.input(row) for row in rows[index]], axis=-1),
    )


RECIPE = Recipe(
    "card",
    Reading.of(resources.files(__package__).joinpath("card.mln").read_text("utf-8"), "Digit"),
    load=write_cards,
    network=lambda reading: reader_network(reading, SHAPE, TRUNK),
    training=Training(
        sigma=0.5,
        steps=8000,
        batch=16,
        draws=2,
        terms=(CrossEntropy(), Consistency(2.0)),
        augmentation=Augmentation.only(rotation=0.1, zoom=0.08, shift=0.07),
    ),
    evaluation=Settings(samples=2000, radii=(0, 0.25, 0.5, 0.75, 1, 1.25, 1.5)),
)
