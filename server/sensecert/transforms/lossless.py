"""Converting a newly trained pipeline to int8, but only if it then certifies as much."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sensecert.certification.tentative import tentative_proof
from sensecert.datasets import Dataset
from sensecert.errors import PipelineError
from sensecert.files.folders import OutputError
from sensecert.pipeline.load import load_pipeline
from sensecert.progress import counted
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.runner import load_network
from sensecert.sampling.tiling import Tiling
from sensecert.sampling.votes import Votes
from sensecert.transforms.precision import convert

log = logging.getLogger(__name__)

CALIBRATED, COMPARED, DRAWS = 128, 300, 64
TOLERANCE = 0.01  # the share of the average radius that may go, which is about the error of measuring it


def int8_if_lossless(
    source: Path,
    copy: Path,
    data: Dataset,
    unseen: NDArray[np.bool_] | None = None,
    workers: int | None = None,
) -> Path:
    """Tries an int8 `copy` of the float32 pipeline `source`. Returns the one to keep, and logs why.

    They are compared on examples that did not calibrate the copy, and first on those that are `unseen`.
    """
    order = np.random.default_rng(0).permutation(len(data))
    if unseen is not None:
        order = order[np.argsort(~unseen[order], kind="stable")]
    compared, others = np.split(order, [min(COMPARED, len(order) // 2)])
    if not (before := average_radius(source, data, compared.tolist())):
        log.info("the sensors stay in float32: they certify too little to compare int8 with")
        return source
    calibration = [data.input(row) for row in others[-CALIBRATED:]]
    try:
        convert(source, copy, "int8", calibration, provider="cpu", workers=workers)
    except OutputError:
        raise
    except PipelineError as error:
        log.info("the sensors stay in float32, since int8 failed: %s", error)
        return source
    after = average_radius(copy, data, compared.tolist())
    keeps = after >= (1 - TOLERANCE) * before
    log.info(
        "the sensors %s: on %d examples, int8 certifies %.1f%% of float32's average radius",
        "are in int8" if keeps else "stay in float32",
        len(compared),
        100 * after / before,
    )
    return copy if keeps else source


def average_radius(location: Path, data: Dataset, rows: Sequence[int]) -> float:
    """An estimate, with 0 for a wrong answer. The noise is seeded, so that two pipelines meet the same."""
    pipeline, device, rng = load_pipeline(location), Device(workers=1), np.random.default_rng(0)
    networks = [load_network(pipeline, each, device) for each in Tiling.of(pipeline.sensors)]
    total = 0.0
    for row in counted("comparing precisions", rows):
        counts = np.zeros(len(pipeline.atoms))
        for network in networks:
            centre = network.project(data.input(row)).astype(np.float32)
            noise = np.float32(pipeline.sigma) * rng.standard_normal((DRAWS, 1, *network.shape), np.float32)
            network.add_votes(centre + noise, DRAWS, counts)
        proof = tentative_proof(pipeline, Votes(counts, DRAWS))
        if proof.answer == data.label(row):
            total += (proof.radius() or 0) / len(rows)
    return total
