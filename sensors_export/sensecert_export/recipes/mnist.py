"""MNIST with constructed attributes (Appendix H): five of them, and another pair for each digit."""

from itertools import combinations
from random import Random

from sensecert.evaluation import Settings
from sensecert_export.augmentation import Augmentation
from sensecert_export.knowledge import Knowledge
from sensecert_export.losses import Consistency, CrossEntropy, Radius
from sensecert_export.networks import build_network
from sensecert_export.recipes.recipe import Recipe, load_images
from sensecert_export.training import Training

SHAPE = (1, 28, 28)
CLASSES = tuple("0123456789")
_PAIRS = dict(zip(CLASSES, Random(0).sample(list(combinations("abcde", 2)), 10), strict=True))

RECIPE = Recipe(
    "mnist",
    Knowledge.from_table(CLASSES, {name: [d for d in CLASSES if name in _PAIRS[d]] for name in "abcde"}),
    load=lambda path, _: load_images(path, SHAPE, CLASSES),
    network=lambda knowledge: build_network(knowledge, SHAPE),
    training=Training(
        sigma=0.7,
        steps=8000,
        draws=16,
        terms=(CrossEntropy(), Consistency(3), Radius(8)),
        augmentation=Augmentation.only(rotation=0.1, zoom=0.05, shift=0.05),
    ),
    evaluation=Settings(samples=20_000, radii=(0, 0.5, 1, 1.5, 2), limit=2000),
)
