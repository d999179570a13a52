"""Road signs with 5% of the labels: how much each way of training with logic gains from the other images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import torch

from sensecert.datasets import Dataset
from sensecert.evaluation import KNOWLEDGE, Settings
from sensecert.evaluation.tables import Table
from sensecert.files.folders import claimed_folder
from sensecert_export.identity import data_fingerprint
from sensecert_export.knowledge import Knowledge
from sensecert_export.logic.constraint_training import ConstraintLoss
from sensecert_export.logic.distillation import Distillation
from sensecert_export.losses import Consistency, CrossEntropy
from sensecert_export.recipes.recipe import evaluated
from sensecert_export.recipes.roadsign import RECIPE
from sensecert_export.trainer import Finishing, subset, train_pipeline
from sensecert_export.training import Training
from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.language.constraints import hard_constraints
from sensecert_reasoning.learning import assign_folds
from sensecert_reasoning.mining import LabelNoise, Observations, Thresholds, mine, rules_text

log = logging.getLogger(__name__)

VALIDATE_ONE_IN = 7  # of the physical signs
LABELLED_SHARE = 0.05  # of each class's other images
RADII = (0, 0.12, 0.25)
SIGNS = RECIPE.knowledge
PLAIN = replace(
    RECIPE.training,
    batch=32,
    draws=2,
    optimiser="adamw",
    bfloat16=False,
    terms=(CrossEntropy(), Consistency(3)),
)
DL2 = ConstraintLoss(
    hard_constraints(str(SIGNS.rules), SIGNS.atoms), SIGNS.atoms, len(SIGNS.classes), radius=PLAIN.sigma
)
METHODS: dict[str, Training] = {
    "baseline": PLAIN,
    "distil": replace(PLAIN, logic=Distillation(SIGNS)),
    "dl2": replace(PLAIN, logic=DL2),
    "mined": replace(PLAIN, weak_labels="pretrain"),
    # The control, which tells what the rules add to the unlabelled images themselves.
    "distil-no-rules": replace(PLAIN, logic=Distillation(replace(SIGNS, rules=None))),
}


@dataclass(frozen=True)
class Experiment:
    steps: int
    evaluation: Settings

    def run(self, train: Path, test: Path, out: Path, methods: Sequence[str], seeds: Sequence[int]) -> str:
        """Tables of certified accuracy. Runs that `out` already holds are not repeated."""
        data, tested = RECIPE.load(train, False), RECIPE.load(test, True)
        held = assign_folds(data.labels, data.groups, VALIDATE_ONE_IN) == 0
        sets = {"validation": subset(data, held, SIGNS), "test": tested}
        settings = replace(self.evaluation, radii=RADII)
        found = np.empty((len(sets), len(methods), len(seeds), len(RADII)))
        identity = {"steps": self.steps, "data": data_fingerprint(data)}
        with claimed_folder(out, "experiment.json", identity):
            for (column, seed), (row, method) in product(enumerate(seeds), enumerate(methods)):
                log.info("%s, seed %d", method, seed)
                (folder := out / f"{method}-{seed}").mkdir(exist_ok=True)
                if not (pipeline := folder / "pipeline").exists():
                    self._train(method, seed, data, ~held, pipeline)
                for index, (name, examples) in enumerate(sets.items()):
                    summary = evaluated(pipeline, examples, folder / name, settings)
                    found[index, row, column] = summary.variants[KNOWLEDGE].accuracy
        return "\n\n".join(_table(name, methods, each) for name, each in zip(sets, found, strict=True))

    def _train(self, method: str, seed: int, data: Dataset, usable: Bools, out: Path) -> None:
        chosen = _choose_labelled(data.labels, usable, seed)
        training = replace(METHODS[method], steps=self.steps)
        knowledge = _mined(data.labels[chosen]) if training.weak_labels else SIGNS
        labelled, others = subset(data, chosen, SIGNS), subset(data, usable & ~chosen, SIGNS)
        torch.manual_seed(seed)
        network = RECIPE.network(knowledge)
        unlabelled = None if method == "baseline" else others
        train_pipeline(
            labelled, knowledge, network, training, out, Finishing(fit=False, int8=False), unlabelled
        )


def _choose_labelled(labels: Ints, usable: Bools, seed: int) -> Bools:
    random, chosen = np.random.default_rng(seed), np.zeros_like(usable)
    for label in np.unique(labels[usable]):
        rows = np.flatnonzero(usable & (labels == label))
        chosen[random.choice(rows, max(1, round(LABELLED_SHARE * len(rows))), replace=False)] = True
    return chosen


def _mined(labels: Ints) -> Knowledge:
    """From the labelled images' classes and attributes alone, which are too few for a finer tolerance."""
    table = Observations(SIGNS.atoms, SIGNS.truth[labels] == 1, len(SIGNS.classes))
    return Knowledge.of(
        SIGNS.classes, rules_text(table, mine(table, LabelNoise(), Thresholds(tolerance=0.03)))
    )


def _table(name: str, methods: Sequence[str], accuracy: Floats) -> str:
    """`accuracy` is [methods, seeds, radii]. A cell has its mean, and then its least and greatest value."""
    rows = [
        [method, *(f"{cell.mean():.1f} ({cell.min():.1f} to {cell.max():.1f})" for cell in 100 * runs.T)]
        for method, runs in zip(methods, accuracy, strict=True)
    ]
    return Table([f"{name}, certified % at radius", *map("{:g}".format, RADII)], rows).text()
