"""What a new network sees of a pipeline's input: values from 0 to 1, and an image small and channels first.

An image shrinks by averaging square blocks that do not overlap. Averaged noise is still independent and
Gaussian, so training on small images meets exactly the noise that the served network does. The averaging is
part of the served graph, so the input, and with it the meaning of a radius, stay as they were.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensecert.inputs import InputSpec, channel_axis


@dataclass(frozen=True)
class View:
    spec: InputSpec
    block: int = 1  # the side of the squares that are averaged
    unit: float = 1.0  # the value that becomes 1, if the input has no range

    @classmethod
    def of(cls, spec: InputSpec, side: int, sigma: float) -> Self:
        """The coarsest view that keeps at least `side` pixels each way."""
        block = max(1, min(cls(spec).shape[1:]) // side) if spec.is_image else 1
        return cls(spec, block, 4 * sigma)  # the usual sigma is a quarter of the range

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.shrink(torch.empty(1, *self.spec.shape, device="meta")).shape[1:])

    @property
    def limits(self) -> tuple[float, float]:
        return self.spec.range or (0.0, self.unit)

    def sigma(self, of_input: float) -> float:
        """The standard deviation that the input's noise has in the view."""
        low, high = self.limits
        return of_input / (high - low) / self.block

    def shrink(self, inputs: Tensor) -> Tensor:
        """From [N, *spec.shape] to [N, *shape]."""
        low, high = self.limits
        values = (inputs - low) / (high - low)
        if not self.spec.is_image:
            return values
        images = values[:, None] if values.ndim == 3 else values.movedim(self._channels, 1)
        if self.block == 1:
            return images
        # As a convolution, since the sampler can then draw the noise after it.
        kernel = torch.eye(images.shape[1], device=images.device)[..., None, None] / self.block**2
        return functional.conv2d(images, kernel.repeat(1, 1, self.block, self.block), stride=self.block)

    def restore(self, views: Tensor) -> Tensor:
        """From [N, *shape] to valid inputs [N, *spec.shape]."""
        low, high = self.limits
        values = (views.clamp(0, 1) if self.spec.range else views) * (high - low) + low
        if not self.spec.is_image:
            return values
        if self.block > 1:
            values = functional.interpolate(values, View(self.spec).shape[1:], mode="bilinear")
        return values[:, 0] if len(self.spec.shape) == 2 else values.movedim(1, self._channels)

    @property
    def _channels(self) -> int:
        return 1 + (channel_axis(self.spec.shape) or 0)


class Viewing(nn.Module):
    """Lets a network that reads views take the pipeline's inputs."""

    def __init__(self, view: View, network: nn.Module) -> None:
        super().__init__()
        self.view, self.network = view, network

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(self.view.shrink(inputs))
        return outputs
