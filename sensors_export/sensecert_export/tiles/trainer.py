"""From inputs labelled with answers, rules and a network for one tile to a finished pipeline folder."""

import copy
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sensecert.datasets import Dataset
from sensecert.errors import InvalidRequestError
from sensecert.files.folders import require_free, scratch_in, staged_folder
from sensecert.files.printing import printable
from sensecert.inputs import InputSpec
from sensecert.pipeline.load import load_pipeline
from sensecert.writing import write_manifest
from sensecert_export.finishing.onnx_export import MODEL, ServedNetwork, export
from sensecert_export.finishing.publishing import publish
from sensecert_export.identity import run_identity
from sensecert_export.networks import output_shape
from sensecert_export.reading import Reading
from sensecert_export.steps.checkpoint import RUNS, Checkpoint, resumable
from sensecert_export.tiles.training import train_on_answers
from sensecert_export.training import Training, best_device

log = logging.getLogger(__name__)


def train_reader(
    data: Dataset,
    reading: Reading,
    network: nn.Module,
    training: Training,
    out: str | Path,
    int8: bool | None = None,
) -> None:
    """Trains a copy of `network`, which gives logits [batch, reading.values] for tiles, into a pipeline.

    The data's labels are answers, and `training.batch` counts whole inputs. `out` appears and resumes as it
    does for `train_pipeline`, and `int8` is as in `Finishing`.
    """
    out, tile = Path(out), replace(data.spec, shape=reading.tile_shape(data.spec.shape))
    require_free(out)
    training.require_suitable(tile)
    if training.logic or training.weak_labels or training.symmetric:
        raise InvalidRequestError("logic, weak labels and mirroring need classes, which tiles do not have")
    if (found := output_shape(network, tile.shape)) != (2, len(reading.values)):
        raise InvalidRequestError(
            f"for a batch of 2 tiles the network gave {found}; expected one tensor [2, {len(reading.values)}]"
        )
    given = torch.from_numpy(reading.answers_in(data)[data.labels])
    with (
        resumable(out, run_identity(data, reading, network, training)) as states,
        scratch_in(states) as scratch,
    ):
        log.info("training on %d examples (%s)", len(data), best_device())
        fresh, inputs = copy.deepcopy(network), torch.from_numpy(data.inputs)
        train_on_answers(fresh, inputs, given, reading, training, Checkpoint(states / f"{RUNS[0]}.pt"))
        export_reader(scratch / RUNS[0], printable(out.name), fresh, reading, data.spec, training.sigma)
        publish(scratch / RUNS[0], out, data, int8)


def export_reader(
    out: Path, name: str, network: nn.Module, reading: Reading, spec: InputSpec, sigma: float
) -> None:
    """Writes a trained network to the new folder `out`, as a pipeline that runs it on every tile."""
    in_a_row = len(reading.grid) == 1
    sensor = {
        "model": MODEL,
        "kind": "categorical",
        "scores": "logits",
        "tiles": reading.grid[0] if in_a_row else reading.grid,
        "atoms": f"{reading.tiles}({'{tile}' if in_a_row else '{row}, {column}'}, {{value}})",
        "values": [int(value) if value.isdecimal() else value for value in reading.values],
    }
    keys: dict[str, Any] = {"decide": "world", "answer": reading.answer, "interior": reading.interior or None}
    with staged_folder(out) as staged:
        served = ServedNetwork(network, len(reading.values))
        export(served, reading.tile_shape(spec.shape), ["logits"], staged / MODEL)
        write_manifest(staged, name, sigma, (), spec, reading.rules, **keys, sensors=[sensor])
        load_pipeline(staged)
