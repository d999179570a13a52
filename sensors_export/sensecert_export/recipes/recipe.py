"""An experiment as data, and the one way to run it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from sensecert.datasets import Dataset, load_dataset
from sensecert.errors import InvalidRequestError
from sensecert.evaluation import Settings, Summary, evaluate
from sensecert.files.folders import claimed_folder
from sensecert.inputs import InputSpec
from sensecert_export.identity import run_identity
from sensecert_export.knowledge import Knowledge
from sensecert_export.reading import Reading
from sensecert_export.tiles.trainer import train_reader
from sensecert_export.trainer import Finishing, train_pipeline
from sensecert_export.training import Training

MARKER = "recipe.json"
EVALUATION = "evaluation"
Known = TypeVar("Known", Knowledge, Reading)


@dataclass(frozen=True)
class Recipe(Generic[Known]):
    name: str  # of the pipeline, and of its folder
    knowledge: Known
    load: Callable[[Path, bool], Dataset]  # from a path, and whether it holds the test set
    network: Callable[[Known], nn.Module]  # it also serves knowledge with no attributes, for a baseline
    training: Training
    evaluation: Settings
    finishing: Finishing = field(default_factory=Finishing)

    def without_rules(self) -> "Recipe[Any]":
        """The baseline to compare it with."""
        return replace(self, knowledge=self.knowledge.without_rules())

    def run(self, train: Path, test: Path, out: Path) -> Summary:
        """Writes a pipeline and its evaluation under `out`. The same call resumes after an interruption."""
        if isinstance(self.knowledge, Reading) and (self.finishing.fold or self.finishing.pair):
            raise InvalidRequestError(
                f"{self.name} has tiles and no classes, so it cannot be folded or paired"
            )
        held_out, data, pipeline = self.load(test, True), self.load(train, False), out / self.name
        torch.manual_seed(0)
        network = self.network(self.knowledge)
        # The evaluation checks the test set and its own settings when it resumes.
        identity = run_identity(data, self.knowledge, network, self.training) | self.finishing.identity
        with claimed_folder(out, MARKER, {"recipe": self.name} | identity):
            if not pipeline.exists():
                if isinstance(self.knowledge, Reading):
                    train_reader(data, self.knowledge, network, self.training, pipeline, self.finishing.int8)
                else:
                    train_pipeline(data, self.knowledge, network, self.training, pipeline, self.finishing)
            return evaluated(pipeline, held_out, out / EVALUATION, self.evaluation)


def evaluated(pipeline: Path, data: Dataset, out: Path, settings: Settings) -> Summary:
    """Evaluates on as many threads as training uses."""
    return evaluate(pipeline, data, out, settings, workers=torch.get_num_threads())


def load_images(
    path: Path, shape: tuple[int, ...], classes: tuple[str, ...], published: tuple[str, ...] = ()
) -> Dataset:
    """An .npz file as it is. In other layouts, the labels `published` stand for the classes, in order."""
    rename = dict(zip(published, classes, strict=True)) if published and path.suffix != ".npz" else None
    return load_dataset(path, InputSpec(shape, (0.0, 1.0)), classes, rename=rename)
