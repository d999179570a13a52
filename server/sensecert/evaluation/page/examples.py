"""The data set as the page shows it: with no absolute paths, and with pictures of its weakest inputs."""

import base64
import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np
from PIL import Image

from sensecert.datasets import Dataset
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import Verdict
from sensecert.inputs import channel_axis

MOST_SHOWN = 12  # for each threat
LARGEST = (640, 192)  # pixels of a picture, across and down


@dataclass(frozen=True)
class Weak:
    name: str
    truth: str
    verdict: Verdict
    picture: str | None  # a data URL


@dataclass(frozen=True)
class Examples:
    data: Dataset
    source: Path | None
    fingerprint: str

    @property
    def name(self) -> str:
        """The file's or folder's name. A `Dataset` knows it only if all its rows are in one file."""
        if self.source:
            return self.source.resolve().name
        first, *others = {re.sub(r"\[\d+\]$", "", name) for name in self.data.names}
        return "unnamed" if others else PurePath(first).name

    @property
    def aspect(self) -> float | None:
        """The pictures' width over their height, or None if the inputs are no images."""
        spec = self.data.spec
        if spec.range is None or not spec.is_image:
            return None
        rows, columns = spec.image_axes("a picture")
        return spec.shape[columns] / spec.shape[rows]

    def weakest(self, trial: Trial) -> list[Weak]:
        """Those certified but wrong, by falling radius; then those not certified; then by rising radius."""
        ranked = []
        for record, verdict in zip(trial.records, trial.own, strict=True):
            right = verdict.is_right(record.truth)
            if record.certificate and not (trial.threat.edit and verdict.holds and right):
                side = (1 if right else -1) * verdict.holds
                ranked.append(((side, side * verdict.radius, right), record.row, verdict))
        return [
            Weak(self._name_of(row), self.data.label(row), verdict, self._picture(row))
            for _, row, verdict in sorted(ranked)[:MOST_SHOWN]
        ]

    @cached_property
    def _in_several_folders(self) -> bool:
        return len({PurePath(name).parent for name in self.data.names}) > 1

    def _name_of(self, row: int) -> str:
        path = PurePath(self.data.names[row])
        return str(PurePath(path.parent.name * self._in_several_folders, path.name))

    def _picture(self, row: int) -> str | None:
        spec = self.data.spec
        if self.aspect is None or spec.range is None:
            return None
        (low, high), x = spec.range, self.data.input(row)
        if (axis := channel_axis(spec.shape)) is not None:
            x = np.moveaxis(x, axis, 2) if x.shape[axis] == 3 else x.squeeze(axis)
        if spec.framing.channels == "bgr":
            x = x[..., ::-1]
        image = Image.fromarray(np.rint(255 * (x - low) / (high - low)).astype(np.uint8))
        image.thumbnail(LARGEST)
        image.save(file := io.BytesIO(), "PNG")
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
