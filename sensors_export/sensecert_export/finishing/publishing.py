"""The last step of training: the pipeline appears, in the precision that suits it."""

import logging
from pathlib import Path

import torch

from sensecert.datasets import Dataset
from sensecert.pipeline.load import load_pipeline
from sensecert.transforms.lossless import int8_if_lossless
from sensecert.writing import write_pipeline
from sensecert_export.training import best_device
from sensecert_reasoning.arrays import Bools

log = logging.getLogger(__name__)


def publish(folder: Path, out: Path, data: Dataset, int8: bool | None, unseen: Bools | None = None) -> None:
    """Copies the pipeline in the scratch `folder` to `out`. `int8` is as in `Finishing`."""
    if best_device().type == "cpu" if int8 is None else int8:
        folder = int8_if_lossless(folder, folder.with_name("int8"), data, unseen, torch.get_num_threads())
    else:
        log.info("the sensors stay in float32; `sensecert convert` makes a faster copy for a CPU")
    write_pipeline(folder, out, load_pipeline(folder).trust)
