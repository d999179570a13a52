"""Gives a trained pipeline its `[sticker]` table, and the model that reads masked images."""

import logging
from pathlib import Path

import onnx
import tomlkit
import torch
from torch import Tensor, nn

from sensecert.datasets import Dataset
from sensecert.errors import InvalidRequestError
from sensecert.inputs import InputSpec
from sensecert.pipeline.load import MANIFEST
from sensecert.transforms.precision import to_int8
from sensecert_export.finishing.onnx_export import INPUT, OUTPUTS, ServedNetwork, export
from sensecert_export.knowledge import Knowledge
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.stickers.masks import FILL, hidden_pixels, sticker_table
from sensecert_export.stickers.network import masked_network
from sensecert_export.stickers.training import train_on_masks
from sensecert_export.training import Training, best_device, require_images

log = logging.getLogger(__name__)

MODEL = "sticker.onnx"
CALIBRATION_BATCHES, CALIBRATION_BATCH = 8, 64


def require_room(spec: InputSpec, size: int) -> None:
    require_images(spec, "training for stickers")
    if not 1 <= size <= (most := min(spec.shape[1:]) // 2):
        raise InvalidRequestError(
            f"sticker is {size}; for images of {list(spec.shape)} it must be 1 to {most}"
        )


def add_sticker_model(
    folder: Path, data: Dataset, knowledge: Knowledge, size: int, training: Training, checkpoint: Checkpoint
) -> None:
    """Trains for the classes and the levels, and adds the result to the pipeline in `folder`."""
    hidden, classes = hidden_pixels(data.spec, size), len(knowledge.classes)
    log.info("training for stickers, under pairs of %d masks (%s)", len(hidden), best_device())
    torch.manual_seed(torch.initial_seed())  # so that it does not matter how earlier training ended
    network = masked_network(data.spec.shape, classes, size)
    inputs, labels = torch.from_numpy(data.inputs), torch.from_numpy(data.labels)
    groupings = [range(classes), *(level.of_class for level in knowledge.levels.values())]
    members = [nn.functional.one_hot(torch.tensor(each)).float() for each in groupings]
    train_on_masks(network, inputs, labels, members, hidden, training, checkpoint)

    export(ServedNetwork(network, classes), data.spec.shape, OUTPUTS[:1], folder / MODEL)
    _quantise(folder / MODEL, inputs, hidden)
    manifest = tomlkit.parse((folder / MANIFEST).read_text("utf-8"))
    manifest.update(format=2, sticker={"model": MODEL} | sticker_table(data.spec, size))
    (folder / MANIFEST).write_text(tomlkit.dumps(manifest), "utf-8")


def _quantise(path: Path, inputs: Tensor, hidden: Tensor) -> None:
    """To int8 from the first convolution on, which is three times as fast."""
    model = onnx.load(path)
    first = [node.op_type for node in model.graph.node].index("Conv")
    generator = torch.Generator().manual_seed(0)

    def some(among: Tensor) -> Tensor:
        return among[torch.randint(len(among), (CALIBRATION_BATCH,), generator=generator)]

    batches = (
        torch.where(some(hidden) | some(hidden), FILL, some(inputs)) for _ in range(CALIBRATION_BATCHES)
    )
    feeds = ({INPUT: batch.numpy()} for batch in batches)
    onnx.save(to_int8(model, feeds, [node.name for node in model.graph.node[:first]]), path)
