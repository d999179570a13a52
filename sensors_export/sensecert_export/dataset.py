"""Labelled images, and a split that keeps near copies on one side."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Dataset:
    images: Tensor  # [N, 3, H, W] float32 in [0, 1]
    labels: Tensor  # [N] int64, indices into `classes`
    groups: Tensor  # [N] int64; images of one physical object share a group
    classes: tuple[str, ...]

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read an .npz file of `images` (uint8 [N, H, W, 3]), `labels`, `groups` and `classes`."""
        if not zipfile.is_zipfile(path):
            raise ValueError(f"{path}: not an .npz file")
        with np.load(path) as file:
            if missing := {"images", "labels", "groups", "classes"} - set(file.files):
                raise ValueError(f"{path}: lacks the arrays {', '.join(sorted(missing))}")
            images, labels, groups = file["images"], file["labels"], file["groups"]
            classes = tuple(file["classes"].tolist())
        if images.dtype != np.uint8 or images.shape[3:] != (3,):
            raise ValueError(f"{path}: images must be uint8 [N, H, W, 3], not {images.dtype} {images.shape}")
        if not labels.shape == groups.shape == (len(images),):
            raise ValueError(f"{path}: labels and groups need one entry for each of the {len(images)} images")
        if not np.isin(labels, range(len(classes))).all():
            raise ValueError(f"{path}: labels must be whole numbers from 0 to {len(classes) - 1}")
        return cls(
            images=torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255,
            labels=torch.from_numpy(labels).long(),
            groups=torch.from_numpy(groups).long(),
            classes=classes,
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def group_count(self) -> int:
        return len(set(self.groups.tolist()))

    def to(self, device: torch.device) -> Self:
        return type(self)(
            self.images.to(device), self.labels.to(device), self.groups.to(device), self.classes
        )

    def split(self, every: int) -> tuple[Self, Self]:
        """Return (training, validation), holding out one whole group in `every`, class by class."""
        if not 2 <= every <= self.group_count:
            raise ValueError(f"cannot hold out one group in {every} from {self.group_count} groups")
        by_class = self.groups[self.labels.argsort(stable=True)]
        held_out = list(dict.fromkeys(by_class.tolist()))[every // 2 :: every]
        mask = torch.isin(self.groups, self.groups.new_tensor(held_out))
        return self._select(~mask), self._select(mask)

    def _select(self, mask: Tensor) -> Self:
        return type(self)(self.images[mask], self.labels[mask], self.groups[mask], self.classes)
