"""Twelve classes of the German Traffic Sign Recognition Benchmark. The bundled `roadsign` comes from here."""

from functools import partial
from importlib import resources

from sensecert.evaluation import Settings
from sensecert_export.knowledge import Knowledge
from sensecert_export.losses import Consistency, CrossEntropy, Radius
from sensecert_export.networks import build_network
from sensecert_export.recipes.recipe import Recipe, load_images
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.trainer import Finishing
from sensecert_export.training import Training
from sensecert_export.trunks import Convolution, patch_cnn

SHAPE = (3, 32, 32)
GTSRB_IDS = {
    "stop": "14",
    "priority_road": "12",
    "yield": "13",
    "construction": "25",
    "keep_right": "38",
    "turn_left": "34",
    "no_entry": "17",
    "no_vehicles": "15",
    "speed_50": "2",
    "end_of_limits": "32",
    "speed_20": "0",
    "speed_120": "8",
}
CLASSES = tuple(GTSRB_IDS)
SYMMETRIC = ("priority_road", "yield", "no_entry", "no_vehicles")
KNOWLEDGE = Knowledge.of(CLASSES, resources.files(__package__).joinpath("roadsign.mln").read_text("utf-8"))
# Channels come in sixteens, the width of an AVX-512 register.
_LAYERS = [Convolution(48, padding=1), Convolution(64), Convolution(96)]
TRUNK = partial(patch_cnn, patch=4, stem=16, convolutions=_LAYERS, dense=[192, 128])

RECIPE = Recipe(
    "roadsign",
    KNOWLEDGE,
    load=lambda path, _: load_images(path, SHAPE, CLASSES, tuple(GTSRB_IDS.values())),
    network=lambda knowledge: build_network(knowledge, SHAPE, TRUNK),
    training=Training(
        sigma=0.25,
        steps=5000,
        draws=16,
        # More weight on the radius gains little at 2 sigma and costs several points below 1 sigma.
        terms=(CrossEntropy(), Consistency(3), Radius(8)),
        augmentation=Augmentation(),
        symmetric=tuple(map(CLASSES.index, SYMMETRIC)),
    ),
    finishing=Finishing(samples=10_000, retrain=True),
    evaluation=Settings(samples=10_000, radii=(0, 0.12, 0.25, 0.5, 1)),
)
