"""A small network for masked images. It sees no noise, so it can afford to stretch their contrast."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sensecert_export.trunks import Convolution, Shape, cnn

WIDTH = 192


def masked_network(shape: Shape, classes: int, sticker: int) -> nn.Module:
    """Maps images of `shape` in [0, 1], whose masked pixels are negative, to a logit for each class."""
    channels, *grid = shape
    stride = max(1, min(grid) // 14)
    padding = int(min(grid) < 28)
    convolutions = [
        Convolution(32, padding, stride, 2 * stride),
        Convolution(48, padding, 2),
        Convolution(64, padding),
        Convolution(96, padding),
    ]
    features = cnn((channels + 1, *grid), convolutions, [WIDTH])
    # Two masks for a large sticker could hide the whole centre.
    margins = [side // 4 if 4 * sticker <= side else 0 for side in grid]
    return nn.Sequential(_Standardised(grid, margins), features, nn.Linear(WIDTH, classes))


class _Standardised(nn.Module):
    """Gives each image's visible centre zero mean and unit variance, and adds a channel for the masks."""

    def __init__(self, grid: Sequence[int], margins: Sequence[int]) -> None:
        super().__init__()
        rows, columns = (slice(margin, side - margin) for side, margin in zip(grid, margins, strict=True))
        self.centre = (slice(None), slice(None), rows, columns)

    def forward(self, images: Tensor) -> Tensor:
        visible = (images[:, :1] >= 0).to(images.dtype)
        light = images.relu().sqrt()  # which lifts the shadows
        share = _mean(visible[self.centre]) + 1e-3
        centred = (light - _mean(light[self.centre]) / share) * visible
        middle = centred[self.centre]
        return torch.cat([centred * (_mean(middle * middle) / share + 1e-4).rsqrt(), visible], dim=1)


def _mean(images: Tensor) -> Tensor:
    return images.mean(dim=(1, 2, 3), keepdim=True)
