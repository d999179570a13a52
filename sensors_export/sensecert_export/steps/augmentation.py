"""Random changes of pose, background and lighting, applied to a whole batch on its own device."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

# The object is taken to fill a centred disc with a soft edge. Both are in half image widths.
OBJECT_RADIUS = 0.9
OBJECT_EDGE = 0.05


@dataclass(frozen=True)
class Augmentation:
    """Apart from `background`, each field is the half-width of a uniform draw made for every image."""

    rotation: float = 0.1  # radians
    zoom: float = 0.1  # log of the factor
    stretch: float = 0.05  # change to each entry of the linear map: shear and aspect ratio
    shift: float = 0.07  # in half image widths
    background: float = 0.5  # chance of taking the surroundings from another image in the batch
    background_gain: float = 0.5  # log of the factor on their brightness
    gamma: float = 0.3  # log of the exponent
    saturation: float = 0.3  # log of the factor on the distance from grey
    contrast: float = 0.25  # log of the factor on the distance from the image's mean
    shade: float = 0.3  # log of a factor that varies smoothly across the image
    tint: float = 0.08  # log of the factor on each colour channel
    gain: float = 0.7  # log of the factor on all pixels

    @classmethod
    def only(cls, **settings: float) -> Self:
        return cls(**{field.name: 0.0 for field in fields(cls)} | settings)

    def __call__(self, images: Tensor, symmetric: Tensor) -> Tensor:
        """Vary `images` [N, C, H, W] within [0, 1]. Only those marked `symmetric` [N] may be mirrored."""
        return self._vary(images, self._grid(images, symmetric))

    def with_masks(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Also move `masks` [N, H, W] as their images move. None is mirrored."""
        grid = self._grid(images, images.new_zeros(len(images), dtype=torch.bool))
        moved = functional.grid_sample(masks[:, None].float(), grid, "nearest", "reflection", False)
        return self._vary(images, grid), moved[:, 0].to(masks.dtype)

    def _grid(self, images: Tensor, symmetric: Tensor) -> Tensor:
        angle = _uniform(images, self.rotation)
        mirror = torch.where(symmetric & (_uniform(images, 1) < 0), -1, 1)
        cos, sin = angle.cos(), angle.sin()
        linear = torch.stack([mirror * cos, -sin, mirror * sin, cos], dim=1).view(-1, 2, 2)
        linear = linear * _uniform(images, self.zoom, 1, 1).exp() + _uniform(images, self.stretch, 2, 2)
        affine = torch.cat([linear, _uniform(images, self.shift, 2, 1)], dim=2)
        return functional.affine_grid(affine, list(images.shape), align_corners=False)

    def _vary(self, images: Tensor, grid: Tensor) -> Tensor:
        # Bilinear sampling would leave every training image more blurred than those seen in service.
        moved = functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)
        moved = moved.clamp(1e-4, 1)  # above 0, so that every image has a brightness to divide by
        return self._relight(self._swap_background(moved)).clamp(0, 1)

    def _swap_background(self, images: Tensor) -> Tensor:
        """Under heavy noise the scenery can be clearer than the object, and be learnt in its place."""
        down, across = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
        outside = ((down[:, None].hypot(across) - OBJECT_RADIUS) / OBJECT_EDGE).sigmoid()
        swapped = images.new_empty(len(images), 1, 1, 1).uniform_() < self.background
        others = _as_bright_as(images.roll(1, 0), images) * _factor(images, self.background_gain)
        return images.lerp(others, outside * swapped)

    def _relight(self, images: Tensor) -> Tensor:
        images = _as_bright_as(images ** _factor(images, self.gamma), images)
        images = images.mean(1, keepdim=True).lerp(images, _factor(images, self.saturation))
        images = _brightness(images).lerp(images, _factor(images, self.contrast))
        shade = functional.interpolate(
            _uniform(images, self.shade, 1, 4, 4), images.shape[2:], mode="bilinear", align_corners=True
        )
        return (
            images
            * (shade + _uniform(images, self.tint, images.shape[1], 1, 1)).exp()
            * _factor(images, self.gain)
        )


def _uniform(images: Tensor, half_width: float, *shape: int) -> Tensor:
    return images.new_empty(len(images), *shape).uniform_(-half_width, half_width)


def _factor(images: Tensor, half_width: float) -> Tensor:
    return _uniform(images, half_width, 1, 1, 1).exp()


def _brightness(images: Tensor) -> Tensor:
    return images.mean(dim=(1, 2, 3), keepdim=True)


def _as_bright_as(images: Tensor, reference: Tensor) -> Tensor:
    return images * (_brightness(reference) / _brightness(images))
