"""Choosing the inputs to measure on, so that no near copy of one is trained on."""

import numpy as np
import torch
from torch import Tensor

from sensecert.errors import DatasetError
from sensecert_reasoning.arrays import Bools, Ints
from sensecert_reasoning.learning import assign_folds

ONE_IN = 10
STRETCHES = 100  # few enough to be long, and enough for those held back to cover the classes
COPY = 0.05  # an image this near to another, as a share of the usual distance, is a copy of it


def hold_back(views: Tensor, labels: Ints, groups: Ints | None, most: int) -> tuple[Bools, Ints]:
    """Which rows to train on, and at `most` so many of the others to measure on.

    Groups stay whole. Without any, the inputs may be footage in its order, so stretches of them do.
    """
    flat = views.flatten(1)
    groups = _stretches(flat) if groups is None else groups
    if (count := len(np.unique(groups))) < 2:
        raise DatasetError("all the inputs are in one group, so none can be held back; add another")
    taught: Bools = assign_folds(labels, groups, min(ONE_IN, count)) > 0
    held = np.random.default_rng(0).permutation(np.flatnonzero(~taught))[:most]
    if views.ndim == 4:  # a few numbers may well be close to others without being copies
        distances = torch.cdist(flat[held], flat).numpy()[:, taught]
        held = held[distances.min(axis=1) > COPY * distances.mean()]
    if not len(held):
        raise DatasetError("every input that was held back is a near copy of another; add more varied ones")
    return taught, held


def _stretches(flat: Tensor) -> Ints:
    """Numbers runs of consecutive rows. Each ends where the scene changes most, such as at a cut."""
    centred = flat - flat.mean(1, keepdim=True)
    changes = 1 - torch.cosine_similarity(centred[1:], centred[:-1])
    windows = np.array_split(np.arange(len(changes)), min(STRETCHES, len(changes)))
    ends = [window[changes[window].argmax()] for window in windows]
    return np.searchsorted(ends, np.arange(len(flat)))
