"""The concept learner (Mao et al., 2019), and the differentiable executor of programs."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensecert_export.recipes.shapes.examples import CELL, SIDE
from sensecert_export.recipes.shapes.programs import Attention, Program

FEATURES = 32
MARGIN, TEMPERATURE = 0.2, 0.1  # a cell shows a concept if the cosine between them passes the margin
PACE = 2  # scales a relation's logits; much faster, and it settles before the concepts mean anything
OFFSETS = list(product((-1, 0, 1), repeat=2))  # in rows down and columns to the right
_CELLS = list(product(range(SIDE), repeat=2))
# [offsets, cells, cells]: 1 where the last cell is at that offset from the first. None leaves the grid.
_MOVES = torch.tensor(
    [[[(y + dy, x + dx) == to for to in _CELLS] for y, x in _CELLS] for dy, dx in OFFSETS]
).float()


def cell_features() -> nn.Sequential:
    """From cells [N, *CELL] to [N, FEATURES]."""
    hidden = 64
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(torch.Size(CELL).numel(), hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden),
        nn.ReLU(),
        nn.Linear(hidden, FEATURES),
        nn.BatchNorm1d(FEATURES, affine=False),
    )


def similarity(features: Tensor, embeddings: Tensor) -> Tensor:
    """The logits [..., concepts] that cells [..., FEATURES] show the concepts [concepts, FEATURES]."""
    cosines = functional.normalize(features, dim=-1) @ functional.normalize(embeddings, dim=-1).T
    return (cosines - MARGIN) / TEMPERATURE


class ModuleNetwork(nn.Module):
    """A concept is an embedding, and a relation is a distribution over the offsets between cells."""

    moves: Tensor

    def __init__(self, concepts: Sequence[str], relations: Sequence[str]) -> None:
        super().__init__()
        self.concepts, self.relations = list(concepts), list(relations)
        self.features = cell_features()
        self.embeddings = nn.Parameter(torch.randn(len(concepts), FEATURES) / FEATURES**0.5)
        self.offsets = nn.Parameter(torch.zeros(len(relations), len(OFFSETS)))
        self.register_buffer("moves", _MOVES.clone())

    def forward(self, cells: Tensor) -> Tensor:
        """From cells [N, *CELL] to logits [N, concepts]. This is the sensor."""
        return similarity(self.features(cells), self.embeddings)

    def transitions(self, *, settled: bool) -> Tensor:
        """[relations, cells, cells]: where attention goes. A `settled` relation has only its best offset."""
        if settled:
            return self.moves[self.offsets.argmax(1)]
        return torch.einsum("ro,oab->rab", (self.offsets * PACE).softmax(1), self.moves)

    def execute(self, programs: Sequence[Program], shown: Tensor, *, settled: bool) -> Tensor:
        """The probability [N, ...] of yes, from those [N, ..., cells, concepts] of the concepts."""
        transitions, rows = self.transitions(settled=settled), defaultdict(list)
        for row, program in enumerate(programs):
            rows[program].append(row)

        def attended(attention: Attention, shown: Tensor) -> Tensor:
            operands, name = [attended(each, shown) for each in attention.operands], attention.module.name
            match attention.module.kind:
                case "attend":
                    return shown[..., self.concepts.index(name)]
                case "re-attend":
                    return operands[0] @ transitions[self.relations.index(name)]
                case "combine":
                    return operands[0] * operands[1]

        order = torch.tensor([row for each in rows.values() for row in each])
        groups = zip(rows, torch.split(shown[order], [*map(len, rows.values())]), strict=True)
        cells = torch.cat([attended(program.measured, group) for program, group in groups])
        return 1 - (1 - cells[order.argsort()]).prod(-1)
