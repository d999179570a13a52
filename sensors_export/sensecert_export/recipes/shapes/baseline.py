"""A network that reads scene and question with no program: a GRU that modulates convolutions (FiLM)."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_sequence

from sensecert.writing import write_manifest
from sensecert_export.finishing.onnx_export import MODEL, export
from sensecert_export.losses import Batch
from sensecert_export.recipes.shapes.examples import CELL, SIDE, SPEC, Examples
from sensecert_export.recipes.shapes.network import FEATURES, cell_features
from sensecert_export.recipes.shapes.parser import words_of
from sensecert_export.training import Training, best_device, minimise

ANSWERS = ("false", "true")
BLOCKS = 2  # each looks one cell further


class Baseline(nn.Module):
    """It reads cells with the same layers as the module network."""

    def __init__(self, questions: Iterable[str]) -> None:
        super().__init__()
        self.words = sorted({word for question in questions for word in words_of(question)})
        self.embedding = nn.Embedding(len(self.words), FEATURES)
        self.reader = nn.GRU(FEATURES, FEATURES, bidirectional=True)
        self.modulation = nn.Linear(2 * FEATURES, 2 * BLOCKS * FEATURES)
        self.features = cell_features()
        self.blocks = nn.ModuleList(nn.Conv2d(FEATURES, FEATURES, 3, padding=1) for _ in range(BLOCKS))
        self.head = nn.Linear(FEATURES, len(ANSWERS))

    def encode(self, questions: Sequence[str]) -> Tensor:
        """[questions, 2 * BLOCKS * FEATURES]: a gain and a bias for each channel of each block."""
        indices = [torch.tensor([*map(self.words.index, words_of(question))]) for question in questions]
        embedded = [self.embedding.weight[each] for each in indices]
        _, ends = self.reader(pack_sequence(embedded, enforce_sorted=False))
        encoded: Tensor = self.modulation(torch.cat(list(ends), 1))
        return encoded

    def forward(self, scenes: Tensor, question: Tensor) -> list[Tensor]:
        """One output, the logits [N, answers], from scenes and an encoded question for each or for all."""
        channels, height, width = CELL
        cells = scenes.reshape(-1, channels, SIDE, height, SIDE, width).permute(0, 2, 4, 1, 3, 5)
        grid = self.features(cells.flatten(0, 2)).reshape(-1, SIDE, SIDE, FEATURES).permute(0, 3, 1, 2)
        gains, biases = question.reshape(-1, 2, BLOCKS, FEATURES, 1, 1).unbind(1)
        for index, block in enumerate(self.blocks):
            grid = grid + functional.relu((1 + gains[:, index]) * block(grid) + biases[:, index])
        return [self.head(grid.amax((2, 3)))]


def learn_baseline(examples: Examples, training: Training) -> Baseline:
    questions, device = sorted(set(examples.questions)), best_device()
    network, scenes, worlds = Baseline(questions), examples.scenes.to(device), torch.eye(2, device=device)
    asked = torch.tensor([*map(questions.index, examples.questions)])

    def loss(_: float) -> Tensor:
        rows = torch.randint(len(examples), (training.batch,))
        noisy, encoded = training.copies(scenes[rows]), network.encode(questions)[asked[rows]]
        (logits,) = network(noisy.flatten(0, 1), encoded.repeat_interleave(training.draws, 0))
        truth = worlds[examples.answers[rows].long()]
        return training.loss(Batch(noisy, logits.unflatten(0, noisy.shape[:2]), truth, worlds))

    minimise(loss, network, training, None, images=False, recordable=False)
    return network.cpu()


def write_baseline(
    folder: Path, network: Baseline, questions: Sequence[str], sigma: float
) -> dict[str, Path]:
    """A pipeline for each question, which holds it constant so that only the scene gets noise."""
    folder.mkdir()
    encoded, pipelines = network.encode(questions).detach(), {}
    export(network, SPEC.shape, ["logits"], folder / MODEL, question=encoded[0])
    for index, question in enumerate(questions):
        pipelines[question] = pipeline = folder / f"question-{index}"
        pipeline.mkdir()
        sensor = {
            "model": f"../{MODEL}",
            "kind": "categorical",
            "scores": "logits",
            "atoms": ANSWERS,
            "constants": {"question": encoded[index].tolist()},
        }
        write_manifest(
            pipeline, pipeline.name, sigma, ANSWERS, SPEC, None, {"name": question}, sensors=[sensor]
        )
    return pipelines
