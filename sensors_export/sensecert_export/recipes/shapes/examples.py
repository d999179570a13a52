"""The examples of SHAPES: a scene of 3 x 3 cells, a question about it, its program, and the answer."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sensecert.errors import InvalidRequestError, blaming
from sensecert.inputs import InputSpec
from sensecert_export.recipes.shapes.programs import Program

SIDE = 3
CELL = (3, 10, 10)
SPEC = InputSpec((3, 30, 30), (0.0, 1.0))
_ARRAYS = ("images", "questions", "programs", "answers")


@dataclass(frozen=True, eq=False)
class Examples:
    scenes: Tensor  # [examples, *SPEC.shape]
    questions: Sequence[str]
    programs: Sequence[Program]
    answers: Tensor  # [examples], boolean

    @classmethod
    def load(cls, path: Path) -> Self:
        with blaming(path, ValueError, EOFError, zipfile.BadZipFile, zlib.error), path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file)
            if not set(_ARRAYS) <= set(arrays):
                raise InvalidRequestError(f"found the arrays {list(arrays)}; expected {list(_ARRAYS)}")
            images, questions, programs, answers = (arrays[key] for key in _ARRAYS)
            if images.dtype != np.uint8 or images.shape[1:] != (30, 30, 3) or not len(images):
                found = f"{images.dtype} {list(images.shape)}"
                raise InvalidRequestError(f"images is {found}; expected uint8 [N, 30, 30, 3]")
            for key, array, kind in zip(_ARRAYS[1:], (questions, programs, answers), "UUb", strict=True):
                if array.shape != (len(images),) or array.dtype.kind != kind:
                    each = "text" if kind == "U" else "boolean"
                    raise InvalidRequestError(f"{key} must have one {each} for each of {len(images)} images")
            scenes = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255
            return cls(scenes, questions.tolist(), [*map(Program.read, programs)], torch.from_numpy(answers))

    def __len__(self) -> int:
        return len(self.questions)

    @property
    def majority(self) -> float:
        """The accuracy of always giving the commoner answer."""
        yes = float(self.answers.float().mean())
        return max(yes, 1 - yes)

    def take(self, rows: list[int]) -> "Examples":
        questions, programs = [self.questions[i] for i in rows], [self.programs[i] for i in rows]
        return Examples(self.scenes[rows], questions, programs, self.answers[rows])

    def about(self, concept: str) -> "Examples":
        return self.take([row for row, each in enumerate(self.programs) if concept in each.names("attend")])

    def without(self, concept: str) -> "Examples":
        return self.take([i for i, each in enumerate(self.programs) if concept not in each.names("attend")])

    def sample(self, count: int) -> "Examples":
        return self.take(torch.randperm(len(self))[:count].tolist())

    def names(self, kind: str) -> list[str]:
        """Of the concepts or the relations that the programs use."""
        return sorted({name for program in set(self.programs) for name in program.names(kind)})
