"""`sensecert train`, where the data has masks."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sensecert.cli import options, report
from sensecert.files.text import read_text

if TYPE_CHECKING:
    from sensecert.inputs import InputSpec
    from sensecert_export.training import Training

APPLICABLE = {"data", "rules", "levels", "out", "shape", "augment", "ignore", "seed", "workers"}
APPLICABLE |= {"sigma", "loss", "steps", "batch", "draws", "optimiser", "learning_rate"}


def train_for_segmenting(
    path: Path,
    spec: "InputSpec | None",
    rules: Path | None,
    training: "Training",
    out: Path,
    given: dict[str, Any],
) -> None:
    import torch

    from sensecert.datasets.masks import load_masks
    from sensecert_export.knowledge import Knowledge
    from sensecert_export.segmenting.network import Segmenter
    from sensecert_export.segmenting.trainer import train_segmenter
    from sensecert_export.segmenting.training import BATCH, DRAWS, FOR_SCENES

    chosen = options.chosen()
    options.refuse(chosen.keys() - APPLICABLE, "does not go with masks")
    if not given["levels"]:
        options.refuse(["rules"], "gives masks only a hierarchy, so name its groups with --level")
    training = replace(
        training,
        batch=chosen.get("batch", BATCH),
        draws=chosen.get("draws", DRAWS),
        augmentation=training.augmentation and FOR_SCENES,
    )
    data = load_masks(path, spec, ignore=given["ignore"])
    text = read_text(rules) if rules else None
    knowledge = Knowledge.of(data.classes, text, str(rules), dict(given["levels"]))
    torch.manual_seed(given["seed"])
    train_segmenter(data, knowledge, Segmenter(data.images.spec.shape[0], len(data.classes)), training, out)
    report.wrote(out)
