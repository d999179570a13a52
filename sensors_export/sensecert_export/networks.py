"""A shared trunk with one head for the classes and one for the attributes."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval


class Logits(NamedTuple):
    """The field names become the names of the ONNX outputs."""

    class_logits: Tensor  # [..., classes]
    attribute_logits: Tensor  # [..., attributes]


class Convolution(NamedTuple):
    """A 3x3 convolution with stride 1. Without padding it takes one position off each edge."""

    channels: int
    padding: int = 0


class SensorNetwork(nn.Module):
    """A linear stem over the patches of a square RGB image, then convolutions, dense layers and the heads.

    The stem has no activation and its patches do not overlap, so the noise that leaves it is exactly
    Gaussian and a server can draw it there, in fewer dimensions. Its batch norm normalises the input.
    """

    def __init__(
        self,
        *,
        side: int,
        patch: int,
        stem_channels: int,
        convolutions: Sequence[Convolution],
        dense: Sequence[int],
        classes: int,
        attributes: int,
    ) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, stem_channels, patch, patch, bias=False), nn.BatchNorm2d(stem_channels)]
        width, side = stem_channels, side // patch
        for channels, padding in convolutions:
            convolution = nn.Conv2d(width, channels, 3, padding=padding, bias=False)
            layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
            width, side = channels, side + 2 * padding - 2
        width *= side * side
        layers.append(_Flatten(width))
        for features in dense:
            layers += [
                nn.Linear(width, features, bias=False),
                nn.BatchNorm1d(features),
                nn.ReLU(inplace=True),
            ]
            width = features
        self.trunk = nn.Sequential(*layers)
        self.class_head = nn.Linear(width, classes)
        self.attribute_head = nn.Linear(width, attributes)

    def forward(self, images: Tensor) -> Logits:
        features = self.trunk(images)
        return Logits(self.class_head(features), self.attribute_head(features))

    def folded(self) -> Self:
        """A copy for inference, with each batch norm folded into the layer before it."""
        network = copy.deepcopy(self).eval()
        layers: list[nn.Module] = []
        for layer in network.trunk:
            match layers[-1:], layer:
                case [nn.Conv2d() as convolution], nn.BatchNorm2d() as norm:
                    layers[-1] = fuse_conv_bn_eval(convolution, norm)
                case [nn.Linear() as linear], nn.BatchNorm1d() as norm:
                    layers[-1] = fuse_linear_bn_eval(linear, norm)
                case _:
                    layers.append(layer)
        network.trunk = nn.Sequential(*layers)
        return network.eval()


class _Flatten(nn.Module):
    """Unlike nn.Flatten this never asks for the batch size, which an export would read from the input."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features

    def forward(self, maps: Tensor) -> Tensor:
        return maps.reshape(-1, self.features)
