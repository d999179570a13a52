"""Networks to time, each as a PyTorch module for the peers and as a pipeline folder for sensecert."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from sensecert.pipeline.load import BUNDLED
from sensecert.transforms.precision import convert
from sensecert_export.finishing.onnx_export import ServedNetwork, export
from sensecert_export.recipes import roadsign, signs
from sensecert_export.recipes.recipe import Recipe
from sensecert_export.trunks import GtsrbCnn, ResNet18
from tests.pipelines import save_manifest

SIGMA = 0.25


class Heads(nn.Module):
    """A trunk whose outputs are a list: the classes' scores if it has `classes`, then the attributes'."""

    def __init__(self, trunk: nn.Module, width: int, *sizes: int) -> None:
        super().__init__()
        self.trunk, self.heads = trunk, nn.ModuleList(nn.Linear(width, size) for size in sizes)

    def forward(self, x: Tensor) -> list[Tensor]:
        features = self.trunk(x)
        return [head(features) for head in self.heads]


@dataclass(frozen=True)
class Workload:
    """The first output of the first network is categorical, and all others are binary."""

    name: str
    shape: tuple[int, ...]
    draws: int  # a full certificate, or as much of one as takes a few seconds
    build: Callable[[], list[nn.Module]]
    batches: tuple[int, ...] = (64, 128, 256, 512, 2048)  # which the peers choose from
    bundled: str | None = None  # the precision in which a pipeline of this name is bundled

    def networks(self) -> list[nn.Module]:
        torch.manual_seed(0)
        return [network.eval() for network in self.build()]

    def inputs(self, count: int) -> np.ndarray:
        return np.random.default_rng(1).random((count, *self.shape), np.float32)

    def folder(self, root: Path, precision: str = "float32") -> Path:
        """The pipeline, which is built under `root` unless it is there."""
        if precision == self.bundled:
            return BUNDLED / self.name
        if precision != "float32":
            if not (converted := root / f"{self.name}-{precision}").exists():
                root.mkdir(parents=True, exist_ok=True)
                convert(self.folder(root), converted, precision, self.inputs(2))
            return converted
        folder = root / self.name
        if (folder / "pipeline.toml").exists():
            return folder
        folder.mkdir(parents=True, exist_ok=True)
        sensors = []
        for n, network in enumerate(self.networks()):
            sizes = [scores.shape[1] for scores in network(torch.zeros(1, *self.shape))]
            outputs = [f"y{o}" for o in range(len(sizes))]
            export(network, self.shape, outputs, folder / f"{n}.onnx")
            for output, size in zip(outputs, sizes, strict=True):
                atoms = [f"a{len(sensors)}_{i}" for i in range(size)]
                kind = "binary" if sensors else "categorical"
                sensors.append({"model": f"{n}.onnx", "output": output, "kind": kind, "atoms": atoms})
        classes, attributes = sensors[0]["atoms"], [atom for s in sensors[1:] for atom in s["atoms"]]
        rng = np.random.default_rng(0)
        rules = f"exactly_one({', '.join(classes)}).\n" + "".join(
            f"{name} => {rng.choice(['', '!'])}{attribute}.\n" for name in classes for attribute in attributes
        )
        return save_manifest(folder, sensors, classes, self.shape, rules, [0, 1], sigma=SIGMA)


def _mlp() -> list[nn.Module]:
    layers = (nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU())
    return [Heads(nn.Sequential(*layers), 128, 10)]


def _untrained(recipe: Recipe) -> list[nn.Module]:
    return [ServedNetwork(recipe.network(recipe.knowledge), len(recipe.knowledge.classes))]


def _small_cnn() -> list[nn.Module]:
    """Its first layer's windows overlap, so all 3,072 noise values must be drawn."""
    layers = [m for a, b in ((3, 32), (32, 48), (48, 64)) for m in (nn.Conv2d(a, b, 3, 2, 1), nn.ReLU())]
    return [Heads(nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()), 128, 12, 13)]


def _ds_cnn() -> list[nn.Module]:
    """A keyword spotter after Zhang et al. (2017). Nothing in the sampler was tuned on it: keep it so."""
    layers = [nn.Conv2d(1, 64, (10, 4), 2, (5, 1)), nn.ReLU()]
    for _ in range(4):
        layers += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.ReLU()]
    return [Heads(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 64, 12)]


def _14_cnns() -> list[nn.Module]:
    return [Heads(GtsrbCnn(), 1024, size) for size in [12] + [1] * 13]


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mlp", (1, 28, 28), 100_000, _mlp),
        Workload("roadsign", (3, 32, 32), 100_000, lambda: _untrained(roadsign.RECIPE), bundled="float32"),
        Workload("signs", (3, 32, 32), 100_000, lambda: _untrained(signs.RECIPE), bundled="int8"),
        Workload("small-cnn", (3, 32, 32), 100_000, _small_cnn),
        Workload("ds-cnn", (1, 49, 10), 20_000, _ds_cnn, (16, 32, 64, 256)),
        Workload("14-cnns", (3, 32, 32), 128, _14_cnns, (16, 64)),
        Workload("resnet18", (3, 224, 224), 96, lambda: [Heads(ResNet18(), 512, 1000)], (2, 4, 16)),
    )
}
