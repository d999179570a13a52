"""The German Traffic Sign Recognition Benchmark, whole, and `none`. The bundled `signs` comes from here."""

from dataclasses import replace
from importlib import resources
from pathlib import Path

from sensecert.datasets import Dataset
from sensecert.evaluation import Settings
from sensecert_export.knowledge import Knowledge
from sensecert_export.losses import Consistency, CrossEntropy
from sensecert_export.negatives import NONE, with_none
from sensecert_export.networks import build_network
from sensecert_export.recipes.recipe import Recipe, load_images
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.trainer import Finishing
from sensecert_export.training import Training

SHAPE = (3, 32, 32)
_IN_ORDER_OF_ID = """
    speed_20 speed_30 speed_50 speed_60 speed_70 speed_80 end_of_speed_80 speed_100 speed_120 no_passing
    no_passing_lorries priority_at_next_crossing priority_road yield stop no_vehicles no_lorries
    no_entry caution bend_left bend_right double_bend bumpy_road slippery_road narrows_on_right
    construction traffic_lights pedestrians children cyclists ice wild_animals end_of_limits turn_right
    turn_left ahead_only ahead_or_right ahead_or_left keep_right keep_left roundabout end_of_no_passing
    end_of_no_passing_lorries
"""
SIGNS = tuple(_IN_ORDER_OF_ID.split())
CLASSES = (*SIGNS, NONE)
GROUPS = ("speed_limit", "other_prohibition", "end_of_limit", "danger", "mandatory")
ALONE = ("priority_road", "yield", "stop", "no_entry", NONE)
SYMMETRIC = (
    "priority_at_next_crossing",
    "priority_road",
    "yield",
    "no_vehicles",
    "no_entry",
    "caution",
    "bumpy_road",
    "traffic_lights",
    "ice",
    "ahead_only",
    NONE,
)
RULES = resources.files(__package__).joinpath("signs.mln").read_text("utf-8")
KNOWLEDGE = Knowledge.of(CLASSES, RULES, levels={"group": GROUPS + ALONE})


def load(path: Path, test: bool) -> Dataset:
    """Only the training set gets made-up examples of `none`."""
    data = load_images(path, SHAPE, SIGNS, tuple(map(str, range(len(SIGNS)))))
    return replace(data, classes=CLASSES) if test else with_none(data)


RECIPE = Recipe(
    "signs",
    KNOWLEDGE,
    load,
    network=lambda knowledge: build_network(knowledge, SHAPE),
    training=Training(
        sigma=0.12,  # with more, dark signs drown
        steps=12_000,
        draws=2,
        terms=(CrossEntropy(), Consistency(3)),
        augmentation=Augmentation(rotation=0.15, gain=0.4),
        symmetric=tuple(map(CLASSES.index, SYMMETRIC)),
    ),
    finishing=Finishing(sticker=5),
    evaluation=Settings(samples=10_000, radii=(0, 0.12, 0.25)),
)
