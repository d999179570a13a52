"""An experiment as data, and the one way to run it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from sensecert.datasets import Dataset, load_dataset
from sensecert.errors import InvalidRequestError
from sensecert.evaluation import Settings, Summary, evaluate
from sensecert.evaluation.run import Progress
from sensecert.inputs import InputSpec
from sensecert.writing import require_free
from sensecert_export.knowledge import Knowledge
from sensecert_export.trainer import Finishing, train_pipeline
from sensecert_export.training import Training

log = logging.getLogger(__name__)

SETTINGS = "recipe.txt"
EVALUATION = "evaluation"


@dataclass(frozen=True)
class Recipe:
    name: str  # of the pipeline, and of its folder
    knowledge: Knowledge
    load: Callable[[Path, bool], Dataset]  # from a path, and whether it holds the test set
    network: Callable[[Knowledge], nn.Module]  # it also serves knowledge with no attributes, for a baseline
    training: Training
    evaluation: Settings
    finishing: Finishing = field(default_factory=Finishing)

    def run(self, train: Path, test: Path, out: Path, progress: Progress = iter) -> Summary:
        """Writes a pipeline and its evaluation under `out`. The same call goes on after an interruption."""
        settings = f"{self.knowledge.atoms}\n{self.training}\n{self.finishing}\n"
        _require_room(out, settings)
        held_out, pipeline = self.load(test, True), out / self.name
        if not pipeline.exists():
            data = self.load(train, False)
            torch.manual_seed(0)
            network = self.network(self.knowledge)
            claim(out, settings)
            train_pipeline(data, self.knowledge, network, self.training, pipeline, self.finishing)
        log.info("evaluating")
        return evaluate(pipeline, held_out, out / EVALUATION, self.evaluation, progress=progress)


def claim(out: Path, settings: str) -> None:
    """Makes the folder for a run, unless a run with the same settings has."""
    _require_room(out, settings)
    if not out.exists():
        out.mkdir()
        (out / SETTINGS).write_text(settings, "utf-8")


def _require_room(out: Path, settings: str) -> None:
    if not (out / SETTINGS).is_file():
        require_free(out)
    elif (out / SETTINGS).read_text("utf-8") != settings:
        raise InvalidRequestError(f"{out} holds a run with other settings; name a new folder")


def load_images(
    path: Path, shape: tuple[int, ...], classes: tuple[str, ...], published: tuple[str, ...] = ()
) -> Dataset:
    """An .npz file as it is. In other layouts, the labels `published` stand for the classes, in order."""
    rename = dict(zip(published, classes, strict=True)) if published and path.suffix != ".npz" else None
    return load_dataset(path, InputSpec(shape, (0.0, 1.0)), classes, rename=rename)
