"""What is known about each class before any image is seen."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Knowledge:
    """Each class fixes all the attributes, so each class is a single world."""

    attributes: tuple[str, ...]
    true_of: Mapping[str, tuple[str, ...]]  # class -> the attributes it has, in label order
    rules: str  # in .mln syntax, allowing exactly these worlds
    symmetric: frozenset[str] = frozenset()  # classes that look the same in a mirror

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.true_of)

    def worlds(self) -> Tensor:
        """[classes, atoms] of 0 and 1. The atoms are the classes followed by the attributes."""
        atoms = self.classes + self.attributes
        rows = [[atom == name or atom in true for atom in atoms] for name, true in self.true_of.items()]
        return torch.tensor(rows, dtype=torch.float32)

    def symmetry(self) -> Tensor:
        """[classes] of bool."""
        return torch.tensor([name in self.symmetric for name in self.classes])
