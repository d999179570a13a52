"""Feature extractors. Each is made for a shape of input, and maps a batch to [batch, width]."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

Shape = tuple[int, ...]


class Convolution(NamedTuple):
    """A square convolution, with batch norm and a ReLU."""

    channels: int
    padding: int = 0
    stride: int = 1
    size: int = 3


def small(shape: Shape) -> nn.Module:
    """The default: a few million multiply-adds for an image [channels, H, W], and an MLP for all else."""
    if len(shape) != 3 or (side := min(shape[1:])) < 8:
        return mlp(shape)
    patch, padding = max(2, side // 14), int(side < 28)
    convolutions = [Convolution(64, 1, 2, 4), Convolution(64, padding), Convolution(96, padding)]
    return patch_cnn(shape, patch, min(16, 4 * patch, shape[0] * patch**2 * 3 // 4), convolutions, [192])


def mlp(shape: Shape, widths: Sequence[int] = (256, 128)) -> nn.Sequential:
    layers: list[nn.Module] = [_Flatten(math.prod(shape))]
    for before, after in pairwise([math.prod(shape), *widths]):
        layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def patch_cnn(
    shape: Shape, patch: int, stem: int, convolutions: Sequence[Convolution], dense: Sequence[int]
) -> nn.Sequential:
    """A linear stem of `stem` channels over the patches of an image, then convolutions and dense layers.

    The stem has no activation and its patches do not overlap, so the noise that leaves it is exactly
    Gaussian and a server can draw it there, in fewer dimensions. Its batch norm normalises the input.
    """
    layers = [nn.Conv2d(shape[0], stem, patch, patch, bias=False), nn.BatchNorm2d(stem)]
    return nn.Sequential(*layers, *cnn((stem, *(side // patch for side in shape[1:])), convolutions, dense))


def cnn(shape: Shape, convolutions: Sequence[Convolution], dense: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    width, *grid = shape
    for channels, padding, stride, size in convolutions:
        convolution = nn.Conv2d(width, channels, size, stride, padding, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        width, grid = channels, [(side + 2 * padding - size) // stride + 1 for side in grid]
    return nn.Sequential(*layers, *mlp((width, *grid), dense))


class GtsrbCnn(nn.Module):
    """The paper's sensor, after Eykholt et al. (2018): three stages that all feed the dense layers."""

    width = 1024

    def __init__(self, shape: Shape = (3, 32, 32)) -> None:
        super().__init__()
        channels, height, width = shape
        self.colour = nn.Sequential(nn.Conv2d(channels, 3, 1), nn.ReLU())
        self.stages = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(before, after, 5, padding=2),
                nn.ReLU(),
                nn.Conv2d(after, after, 5, padding=2),
                nn.ReLU(),
                nn.MaxPool2d(2),
            )
            for before, after in ((3, 32), (32, 64), (64, 128))
        )
        features = sum((16 << stage) * (height >> stage) * (width >> stage) for stage in (1, 2, 3))
        self.dense = nn.Sequential(
            nn.Linear(features, self.width), nn.ReLU(), nn.Linear(self.width, self.width), nn.ReLU()
        )

    def forward(self, images: Tensor) -> Tensor:
        maps, scales = self.colour(images), []
        for stage in self.stages:
            maps = stage(maps)
            scales.append(maps.flatten(1))
        features: Tensor = self.dense(torch.cat(scales, dim=1))
        return features


class ResNet18(nn.Module):
    """He et al. (2016), without its classifier. Parameters have the names that published weights use."""

    def __init__(self, shape: Shape = (3, 224, 224)) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(shape[0], 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Residual(before, after), _Residual(after, after))
            for before, after in ((64, 64), (64, 128), (128, 256), (256, 512))
        )

    def forward(self, images: Tensor) -> Tensor:
        maps = nn.functional.max_pool2d(self.bn1(self.conv1(images)).relu(), 3, 2, 1)
        features: Tensor = self.layer4(self.layer3(self.layer2(self.layer1(maps)))).mean(dim=(2, 3))
        return features


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)])

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu()))
        return torch.relu(change + self.downsample(maps))


class _Flatten(nn.Module):
    """Unlike nn.Flatten this never asks for the batch size, which an export would read from the input."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features

    def forward(self, maps: Tensor) -> Tensor:
        return maps.reshape(-1, self.features)


TRUNKS: dict[str, Callable[[Shape], nn.Module]] = {
    "small": small,
    "mlp": mlp,
    "gtsrb-cnn": GtsrbCnn,
    "resnet18": ResNet18,
}
