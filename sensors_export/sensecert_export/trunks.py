"""Well-known feature extractors. Each maps a batch of inputs to [batch, width]."""

import torch
from torch import Tensor, nn


class GtsrbCnn(nn.Module):
    """The paper's sensor, after Eykholt et al. (2018): three stages that all feed the dense layers."""

    width = 1024

    def __init__(self, shape: tuple[int, ...] = (3, 32, 32)) -> None:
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

    width = 512

    def __init__(self, shape: tuple[int, ...] = (3, 224, 224)) -> None:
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
