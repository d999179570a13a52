"""A small U-Net that scores each cell of 4 x 4 pixels. The server enlarges its scores to the image."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

CELL = 4
STEM = 16  # channels; fewer than a colour cell has values, so a server draws a third of the noise
WIDTHS = (32, 48, 64)  # each at half the resolution of the one before


class Segmenter(nn.Module):
    """Maps images [batch, channels, H, W] to logits [batch, classes, H // 4, W // 4].

    Its stem is linear and reads each cell alone, for the reason that `patch_cnn` gives.
    """

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        stem = nn.Conv2d(channels, STEM, CELL, CELL, bias=False), nn.BatchNorm2d(STEM)
        self.stem = nn.Sequential(*stem, *_layer(STEM, WIDTHS[0]))
        pairs = list(pairwise(WIDTHS))
        self.down = nn.ModuleList(nn.Sequential(*_layer(a, b, stride=2), *_layer(b, b)) for a, b in pairs)
        self.narrow = nn.ModuleList(_layer(b, a, size=1) for a, b in reversed(pairs))
        self.up = nn.ModuleList(_layer(a, a) for a, _ in reversed(pairs))
        self.head = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        maps, finer = self.stem(images), []
        for down in self.down:
            finer.append(maps)
            maps = down(maps)
        for narrow, up, skip in zip(self.narrow, self.up, reversed(finer), strict=True):
            maps = up(skip + functional.interpolate(narrow(maps), skip.shape[2:]))
        logits: Tensor = self.head(maps)
        return logits


def _layer(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))
