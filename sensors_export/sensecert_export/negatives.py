"""Pictures of nothing, from which a network learns the class `none`.

They are drawn from random shapes and textures and from scraps of the training images, so they need no
further data. Each takes its brightness and colour from a training image, or the network would learn those.
"""

import math
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sensecert.datasets import Dataset
from sensecert_export.training import require_images

NONE = "none"
ONE_IN = 5  # one picture of nothing for this many examples
CHUNK = 128  # pictures made at a time
LEAVES = 24  # the most shapes in a picture


def with_none(data: Dataset) -> Dataset:
    """`data` with made-up examples of `none`, which joins its classes. They are the same each time."""
    require_images(data.spec, "making up pictures of nothing")
    count, classes = math.ceil(len(data) / ONE_IN), tuple(dict.fromkeys((*data.classes, NONE)))
    groups = data.groups
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        made = negatives(torch.from_numpy(data.inputs), count).numpy()
    return replace(
        data,
        classes=classes,
        names=data.names + tuple(f"{NONE}[{row}]" for row in range(count)),
        labels=np.append(data.labels, [classes.index(NONE)] * count),
        groups=None if groups is None else np.append(groups, groups.max() + 1 + np.arange(count)),
        _read=lambda index: data.inputs[index] if index < len(data) else made[index - len(data)],
    )


def negatives(images: Tensor, count: int) -> Tensor:
    """`count` pictures like `images` [N, C, H, W], in [0, 1], that show none of their objects."""
    kinds = (_thing, _leaves, _thing, _warped, _thing, _leaves, _texture, _scraps)
    size = min(CHUNK, math.ceil(count / len(kinds)))
    chunks = [kind(_examples(images, size)) for kind in islice(cycle(kinds), math.ceil(count / size))]
    return torch.cat(chunks)[:count].clamp(0, 1)


def _examples(images: Tensor, count: int) -> Tensor:
    """Some of the images, most with their contrast stretched, since strong patterns are what misleads."""
    some = images[torch.randint(len(images), (count,))]
    low, high = some.amin((1, 2, 3), keepdim=True), some.amax((1, 2, 3), keepdim=True)
    return some.lerp((some - low) / (high - low + 1e-3), _uniform(count, -0.5, 2).clamp(0, 1))


def _thing(images: Tensor) -> Tensor:
    """A patterned blob in the middle of a plainer scene, as photographs of other objects are framed."""
    count = len(images)
    outline = (_grid(images) + 0.25 * _field(images)).permute(0, 3, 1, 2)
    distance = (outline * (0.3 * torch.randn(count, 2, 1, 1)).exp()).norm(dim=1, keepdim=True)
    cover = ((_uniform(count, 0.4, 0.9) - distance) * 15).sigmoid()
    pattern = torch.where(_uniform(count, 0, 1) < 0.6, _leaves(images), _warped(images))
    return _texture(images).lerp(pattern, cover)


def _leaves(images: Tensor) -> Tensor:
    """Ellipses, boxes and bars that hide each other. Such "dead leaves" resemble photographs."""
    count, _, height, width = images.shape
    down, across = torch.linspace(-1, 1, height)[:, None], torch.linspace(-1, 1, width)
    upright, used = _uniform(count, 0, 1) < 0.5, _uniform(count, 2, LEAVES)
    sharpness, vivid = max(height, width) * _uniform(count, 0.15, 0.7), _uniform(count, 0, 1) ** 3
    picture, spread = _colours(images, vivid).expand_as(images), _uniform(count, 0.4, 1.2)
    for leaf in range(LEAVES):
        angle = _uniform(count, -math.pi, math.pi) * torch.where(upright, 0.02, 1)
        y, x = down - spread * _uniform(count, -1, 1), across - spread * _uniform(count, -1, 1)
        size = spread * _uniform(count, 0.3, 1.5) / (1 + leaf) ** 0.5
        aspect = _uniform(count, -1.5, 1.5).exp()
        a = (x * angle.cos() + y * angle.sin()).abs() / aspect
        b = (y * angle.cos() - x * angle.sin()).abs() * aspect
        distance = torch.where(_uniform(count, 0, 1) < 0.5, a.hypot(b), a.maximum(b))
        cover = ((size - distance) * sharpness + 0.5).clamp(0, 1) * (leaf < used)
        picture = picture.lerp(_colours(images, vivid), cover)
    return picture * (1 + _uniform(count, 0, 0.3) * _clouds(images))


def _texture(images: Tensor) -> Tensor:
    """Two colours, mixed softly as in a sky or sharply as in foliage."""
    count, vivid = len(images), _uniform(len(images), 0, 1) ** 3
    share = (_clouds(images) * _uniform(count, -2, 2).exp()).sigmoid()
    picture = _colours(images, vivid).lerp(_colours(images, vivid), share)
    return picture * (1 + _uniform(count, 0, 0.2) * _clouds(images))


def _scraps(images: Tensor) -> Tensor:
    """A corner of each image, enlarged or repeated in mirrors."""
    count, _, height, width = images.shape
    corners = torch.where(_uniform(count, 0, 1) < 0.5, images, images.flip(3))
    corners = corners[:, :, : math.ceil(height / 4), : math.ceil(width / 4)]
    return _sampled(corners, _uniform(count, 0.7, 4) * _grid(images) + _uniform(count, -1, 1))


def _warped(images: Tensor) -> Tensor:
    """Each image torn so far out of shape that only its colours and edges are left."""
    count = len(images)
    return _sampled(images, _uniform(count, 0.15, 0.6) * _field(images) + torch.randn(count, 1, 1, 2))


def _field(images: Tensor) -> Tensor:
    """[N, H, W, 2]: a smooth random displacement of each pixel."""
    coarse = torch.randn(len(images), 2, 4, 4)
    field: Tensor = functional.interpolate(coarse, images.shape[2:], mode="bicubic")
    return field.permute(0, 2, 3, 1)


def _clouds(images: Tensor) -> Tensor:
    """[N, 1, H, W] of unit variance, with a spectrum that falls as a power of the frequency."""
    count, _, height, width = images.shape
    stretch = _uniform(count, -1.5, 1.5).exp()
    frequency = (torch.fft.fftfreq(height)[:, None] * stretch).hypot(torch.fft.rfftfreq(width) / stretch)
    power = _uniform(count, 0.7, 2)
    spectrum = torch.randn(frequency.shape, dtype=torch.complex64) / (frequency + 0.02) ** power
    field: Tensor = torch.fft.irfft2(spectrum, (height, width))
    return functional.layer_norm(field, field.shape[1:])


def _colours(images: Tensor, vivid: Tensor) -> Tensor:
    """[N, C, 1, 1]: the colour of a random pixel of each image, lighter or darker, and tinted by `vivid`."""
    pixels = images.flatten(2)
    chosen = torch.randint(pixels.shape[2], (len(images), 1, 1)).expand(-1, pixels.shape[1], 1)
    colours = pixels.gather(2, chosen)[..., None] * _uniform(len(images), -0.7, 0.7).exp()
    return (colours * (0.7 * vivid * torch.randn_like(colours)).exp()).clamp(0, 1)


def _grid(images: Tensor) -> Tensor:
    return functional.affine_grid(torch.eye(2, 3).expand(len(images), 2, 3), list(images.shape), False)


def _sampled(images: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _uniform(count: int, low: float, high: float) -> Tensor:
    return torch.empty(count, 1, 1, 1).uniform_(low, high)
