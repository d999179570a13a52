"""The word task (Appendix G) on a stand-in for Word10: words on a telephone's keypad, in MNIST's digits."""

import logging
import shutil
from dataclasses import replace
from importlib import resources
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import torch
from torch import Tensor, nn

from sensecert.datasets import Dataset
from sensecert.evaluation import KNOWLEDGE, Settings, Summary
from sensecert.files.folders import staged_folder
from sensecert.inputs import InputSpec
from sensecert_export.knowledge import Knowledge
from sensecert_export.losses import Consistency, CrossEntropy
from sensecert_export.networks import build_network, reader_network
from sensecert_export.reading import Reading
from sensecert_export.recipes import card, mnist
from sensecert_export.recipes.recipe import EVALUATION, Recipe, evaluated
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.tiles.training import cut
from sensecert_export.training import Training

log = logging.getLogger(__name__)

RULES = resources.files(__package__).joinpath("words.mln").read_text("utf-8")
WORDS = (
    "snack",
    "donee",
    "macaw",
    "droop",
    "riven",
    "lagly",
    "resty",
    "banal",
    "dream",
    "gurry",
)  # the paper's
# Training never sees these. They join the lexicon afterwards.
NEW_WORDS = (
    *("apple", "beach", "brick", "candy", "chair", "cloud", "dance", "eagle", "field", "flame"),
    *("ghost", "grape", "honey", "house", "ivory", "jelly", "knife", "lemon", "light", "mango"),
    *("metal", "night", "ocean", "olive", "piano", "plant", "queen", "quilt", "radio", "salad"),
    *("sugar", "table", "tiger", "uncle", "video", "water", "whale", "world", "youth", "zebra"),
)
KEYPAD = str.maketrans(ascii_lowercase, "22233344455566677778889999")
LENGTH, SIDE, DIGITS = 5, 28, "23456789"
SHAPE = (1, SIDE, LENGTH * SIDE)
TRAINING_WORDS = 2049 + 408  # Word10's training and validation sets
TEST_WORDS = 1000
# Word50's letters are scaled, turned and moved, over patches of other pictures. These amounts leave an MLP on
# the whole word about as accurate as the paper's.
DISTORTION = Augmentation.only(rotation=0.5, zoom=0.25, shift=0.25)
CLUTTER = Augmentation.only(rotation=3.14, shift=1.0)
CLUTTER_BRIGHTNESS = 0.65


def write_words(path: Path, test: bool, words: tuple[str, ...] = WORDS) -> Dataset:
    """Generated from the MNIST images at `path`, the same at every call."""
    digits, count = mnist.RECIPE.load(path, test), TEST_WORDS if test else TRAINING_WORDS
    random, labels = np.random.default_rng(test), np.arange(count) % len(words)
    pools = {digit: mnist.rows_of(int(digit), digits, path) for digit in DIGITS}
    rows = [random.choice(pools[digit]) for label in labels for digit in words[label].translate(KEYPAD)]
    glyphs = torch.from_numpy(np.stack([digits.input(row) for row in rows]))
    mirrored = torch.zeros(len(rows), dtype=torch.bool)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(test))
        behind = CLUTTER_BRIGHTNESS * CLUTTER(glyphs[torch.randperm(len(rows))], mirrored)
        images = _joined(DISTORTION(glyphs, mirrored).maximum(behind)).numpy()
    names = tuple(f"generated word {row}" for row in range(count))
    return Dataset(InputSpec(SHAPE, (0.0, 1.0)), words, names, labels, None, images.__getitem__)


def _joined(tiles: Tensor) -> Tensor:
    return tiles.view(-1, LENGTH, SIDE, SIDE).transpose(1, 2).reshape(-1, *SHAPE)


class _EachPlace(Augmentation):
    """Varies each digit of a word on its own, as training on tiles does."""

    def __call__(self, images: Tensor, symmetric: Tensor) -> Tensor:
        tiles = cut(images, (LENGTH,)).flatten(0, 1)
        return _joined(super().__call__(tiles, symmetric.repeat_interleave(LENGTH)))


class WholeWord(nn.Module):
    """The baseline: the same reader in each place, and one layer that learns the words from its scores."""

    def __init__(self, knowledge: Knowledge) -> None:
        super().__init__()
        self.reader = build_network(Knowledge.of(tuple(DIGITS)), mnist.SHAPE, card.TRUNK)
        self.words = nn.Linear(LENGTH * len(DIGITS), len(knowledge.classes))

    def forward(self, words: Tensor) -> Tensor:
        tiles = words.reshape(-1, SIDE, LENGTH, SIDE).transpose(1, 2).reshape(-1, *mnist.SHAPE)
        logits: Tensor = self.words(self.reader(tiles).reshape(-1, LENGTH * len(DIGITS)))
        return logits


class _Words(Recipe[Reading]):
    def run(self, train: Path, test: Path, out: Path) -> Summary:
        """Also evaluates the new words, with a copy of the pipeline that differs only in its lexicon."""
        summary, wider = super().run(train, test, out), out / "more-words"
        if not wider.exists():
            with staged_folder(wider) as staged:
                shutil.copytree(out / self.name, staged, dirs_exist_ok=True)
                last, more = f'"{WORDS[-1]}"', "".join(f',\n  "{word}"' for word in NEW_WORDS)
                (staged / "rules.mln").write_text(RULES.replace(last, last + more), "utf-8")
        unseen = write_words(test, True, NEW_WORDS)
        found = evaluated(wider, unseen, out / f"more-words-{EVALUATION}", self.evaluation)
        for radius, share in zip(found.radii, found.variants[KNOWLEDGE].accuracy, strict=True):
            log.info("%d new words: %.1f%% right and certified at %g", len(NEW_WORDS), 100 * share, radius)
        return summary

    def without_rules(self) -> Recipe[Knowledge]:
        training = replace(self.training, augmentation=_EachPlace.only(**_VARIED))
        return Recipe(self.name, Knowledge.of(WORDS), self.load, WholeWord, training, self.evaluation)


_VARIED = {"rotation": 0.2, "zoom": 0.1, "shift": 0.12}
RECIPE = _Words(
    "words",
    Reading.of(RULES, "Digit", "Word"),
    load=write_words,
    network=lambda reading: reader_network(reading, SHAPE, card.TRUNK),
    training=Training(
        sigma=0.5,
        steps=1000,
        batch=50,
        draws=2,
        terms=(CrossEntropy(), Consistency(2.0)),
        augmentation=Augmentation.only(**_VARIED),
    ),
    evaluation=Settings(samples=2000, radii=(0, 0.12, 0.25, 0.5, 1, 1.5)),
)
