"""From images with masks, a hierarchy and a network to a finished pipeline folder."""

import copy
import logging
from pathlib import Path

import torch
from torch import nn

from sensecert.datasets.masks import MaskSet
from sensecert.errors import InvalidRequestError
from sensecert.files.folders import require_free, staged_folder
from sensecert.files.printing import printable
from sensecert.inputs import InputSpec
from sensecert.pipeline.load import load_pipeline
from sensecert.pipeline.pixels import nested_labels
from sensecert.results import LevelInfo
from sensecert.writing import write_manifest
from sensecert_export.finishing.onnx_export import MODEL, ServedNetwork, export
from sensecert_export.identity import fingerprint, run_identity
from sensecert_export.knowledge import Knowledge
from sensecert_export.segmenting.network import CELL
from sensecert_export.segmenting.training import train_on_pixels
from sensecert_export.steps.checkpoint import RUNS, Checkpoint, resumable
from sensecert_export.training import Training, best_device, require_images

log = logging.getLogger(__name__)


def train_segmenter(
    data: MaskSet, knowledge: Knowledge, network: nn.Module, training: Training, out: str | Path
) -> None:
    """Trains a copy of `network`, which gives logits [batch, classes, rows, columns], into a pipeline.

    The rules serve only the `levels` of `knowledge`. `out` appears and resumes as for `train_pipeline`.
    """
    out, spec = Path(out), data.images.spec
    require_free(out)
    require_images(spec, "training on masks")
    if min(spec.shape[1:]) < CELL:
        raise InvalidRequestError(f"the images are {list(spec.shape)}; each side needs {CELL} pixels or more")
    levels = (LevelInfo(name, tuple(x.atoms[i] for i in x.of_class)) for name, x in knowledge.levels.items())
    nested_labels(knowledge.classes, list(levels))  # so that a bad hierarchy fails before the training
    # The weights do not depend on the rules, so a run may resume with others.
    identity = run_identity(data.images, knowledge.without_rules(), network, training)
    with resumable(out, identity | {"masks": fingerprint(data.masks)}) as states:
        log.info("training on %d masks (%s)", len(data.images), best_device())
        fresh, inputs = copy.deepcopy(network), torch.from_numpy(data.images.inputs)
        checkpoint = Checkpoint(states / f"{RUNS[0]}.pt")
        train_on_pixels(fresh, inputs, torch.from_numpy(data.masks), training, checkpoint)
        export_segmenter(out, fresh, knowledge, spec, training.sigma)


def export_segmenter(
    out: Path, network: nn.Module, knowledge: Knowledge, spec: InputSpec, sigma: float
) -> None:
    """Writes a trained network to the new folder `out`, as a pipeline that gives masks."""
    classes = knowledge.classes
    with staged_folder(out) as staged:
        export(ServedNetwork(network, len(classes)), spec.shape, ["logits"], staged / MODEL)
        write_manifest(
            staged,
            printable(out.name),
            sigma,
            classes,
            spec,
            knowledge.rules,
            decide="pixel",
            interior=(*knowledge.attributes, *knowledge.interior) or None,
            levels={name: level.atoms for name, level in knowledge.levels.items()} or None,
            sensors=[{"model": MODEL, "kind": "categorical", "scores": "logits", "atoms": list(classes)}],
        )
        load_pipeline(staged, masks=True)
