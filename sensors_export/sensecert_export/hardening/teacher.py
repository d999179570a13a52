"""The original pipeline's answers on clean inputs, which take the place of labels."""

import io
import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from sensecert.certifier import Certifier
from sensecert.datasets import Dataset
from sensecert.errors import SensorError, blaming
from sensecert.files.folders import replacing
from sensecert.inputs import Tensor
from sensecert.progress import counted
from sensecert_export.hardening.view import View
from sensecert_export.steps.augmentation import Augmentation

log = logging.getLogger(__name__)

SAVES = 20
TRIED = 200  # inputs, for each kind of variation
KEPT = 0.85  # the share of each sensor's answers that must survive a variation
VARIATIONS = {
    "pose": Augmentation.only(rotation=0.1, zoom=0.1, stretch=0.05, shift=0.07),
    "lighting": Augmentation.only(gamma=0.3, saturation=0.3, contrast=0.25, shade=0.3, tint=0.08, gain=0.4),
}


def clean_answers(teacher: Certifier, data: Dataset, saved: Path) -> Tensor:
    """Each input's votes [inputs, atoms]. A large model takes long, so they are `saved` as they come."""
    answers: Tensor = (
        np.load(saved) if saved.exists() else np.zeros((0, len(teacher.pipeline.atoms)), np.float32)
    )
    share = math.ceil(len(data) / SAVES)
    for start in counted("asking the original", range(len(answers), len(data), share)):
        rows = range(len(data))[start : start + share]
        answers = np.concatenate([answers, _ask(teacher, data, rows, data.input)])
        np.save(content := io.BytesIO(), answers)
        with replacing(saved.parent) as staged:
            (staged / saved.name).write_bytes(content.getbuffer())
    return answers


def tolerated(teacher: Certifier, data: Dataset, answers: Tensor, rows: Sequence[int]) -> Augmentation | None:
    """The variations that leave the teacher's answers on `rows` alone. A model may well be about pose."""
    if not (data.spec.is_image and data.spec.range):
        return None
    view, tried = View(data.spec), np.random.default_rng(0).permutation(rows)[:TRIED].tolist()
    log.debug("trying the original on varied inputs")
    settings: dict[str, float] = {}
    for name, vary in VARIATIONS.items():

        def varied(row: int, vary: Augmentation = vary) -> Tensor:
            image = view.shrink(torch.tensor(data.input(row))[None])
            return view.restore(vary(image, torch.tensor([False])))[0].numpy()

        inputs = {row: varied(row) for row in tried}  # here, since threads would draw in any order
        same = (_ask(teacher, data, tried, inputs.__getitem__) > 0.5) == (answers[tried] > 0.5)
        kept = min(same[:, unit].all(axis=1).mean() for unit in teacher.pipeline.units)
        verdict = "varies" if kept >= KEPT else "does not vary"
        log.info("training %s the %s: the original keeps %.0f%% of its answers", verdict, name, 100 * kept)
        if kept >= KEPT:
            settings |= {key: value for key, value in asdict(vary).items() if value}
    return Augmentation.only(**settings) if settings else None


def _ask(teacher: Certifier, data: Dataset, rows: Sequence[int], read: Callable[[int], Tensor]) -> Tensor:
    def answer(row: int) -> Tensor:
        x = read(row)
        with blaming(data.names[row], SensorError):
            return teacher.sampler.clean_votes(x).counts.astype(np.float32)

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return np.stack(list(threads.map(answer, rows)))
