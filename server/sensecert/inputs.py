"""From what a caller sends to the tensor that is certified. Every interface decodes through here."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError
from sensecert.images.decoding import decode_image

SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".pbm", ".pnm", ".bmp", ".tif", ".tiff", ".webp", ".npy")

Tensor = NDArray[np.float32]
Input = ArrayLike | bytes | os.PathLike[str]
"""An array of the pipeline's shape, the bytes of an image file, or the path of an image or .npy file."""


@dataclass(frozen=True)
class InputSpec:
    """The shape of a pipeline's input, without a batch axis, and the range of its values if it has one.

    Several `named` inputs make one vector, which holds their values in order of name.
    """

    shape: tuple[int, ...]
    range: tuple[float, float] | None
    named: Mapping[str, "InputSpec"] = field(default_factory=dict, hash=False)

    @staticmethod
    def joining(named: Mapping[str, "InputSpec"]) -> "InputSpec":
        size = sum(math.prod(each.shape) for each in named.values())
        return InputSpec((size,), None, dict(sorted(named.items())))

    @property
    def spans(self) -> dict[str, slice]:
        """Where each named input lies in the vector."""
        ends = accumulate((math.prod(each.shape) for each in self.named.values()), initial=0)
        return dict(zip(self.named, starmap(slice, pairwise(ends)), strict=True))

    def decode(self, x: Tensor | bytes, stop: Stop | None = None) -> Tensor:
        """Check a tensor, or decode, resize and scale an image file. A certificate is about the result."""
        return self._decode_image(x, stop or Stop()) if isinstance(x, bytes) else self._check(x)

    def _check(self, x: Tensor) -> Tensor:
        if x.shape != self.shape:
            raise InvalidRequestError(f"the input has shape {list(x.shape)}; expected {list(self.shape)}")
        if not (finite := np.isfinite(x)).all():
            place = np.argwhere(~finite)[0].tolist()
            raise InvalidRequestError(f"the input has NaN or an infinity at {place}; values must be finite")
        if self.range and (x.min() < np.float32(self.range[0]) or x.max() > np.float32(self.range[1])):
            raise InvalidRequestError(
                f"the input's values run from {x.min():.8g} to {x.max():.8g}, outside the pipeline's range "
                f"{list(self.range)}; scale it to that range and do not normalise it"
            )
        return x

    def _decode_image(self, content: bytes, stop: Stop) -> Tensor:
        axis = channel_axis(self.shape)
        if axis is None and len(self.shape) != 2:
            raise InvalidRequestError(f"the input shape {list(self.shape)} is no image's; send a tensor")
        height, width = (size for each, size in enumerate(self.shape) if each != axis)
        channels = 1 if axis is None else self.shape[axis]
        if self.range is None:
            raise InvalidRequestError(
                "the pipeline declares no input range to scale an image to; send a tensor"
            )
        rows, _ = decode_image(content, "RGB" if channels == 3 else "L", (width, height), stop)
        pixels = np.frombuffer(rows, np.uint8).reshape(height, width, channels)
        low, high = self.range
        levels = (low + (high - low) * (np.arange(256) / 255)).astype(np.float32)
        return np.ascontiguousarray(levels[np.moveaxis(pixels, 2, axis or 0)].reshape(self.shape))


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """0 or 2 for a grey or colour image with a channel axis; otherwise None."""
    return next((axis for axis in (0, 2) if len(shape) == 3 and shape[axis] in (1, 3)), None)


def digest_of(x: Tensor) -> str:
    return "sha256:" + hashlib.sha256(np.ascontiguousarray(x, "<f4").data).hexdigest()


def read_input(x: Input) -> Tensor | bytes:
    """`x` in one of the two forms that travel: a float32 tensor, or the bytes of an image file."""
    if isinstance(x, bytes):
        return x
    try:
        if isinstance(x, str | os.PathLike):
            if Path(x).suffix.lower() != ".npy":
                return Path(x).read_bytes()
            x = np.lib.format.open_memmap(x, mode="r")
        with np.errstate(over="ignore"):
            return np.asarray(x).astype(np.float32, "C", casting="same_kind")
    except OSError as error:
        raise InvalidRequestError(f"cannot read the file: {error.strerror}") from None
    except (TypeError, ValueError, SyntaxError, TokenError) as error:
        raise InvalidRequestError(f"the input is not an array of real numbers: {error}") from None


def files_in(folder: Path) -> list[Path]:
    """The images and .npy files in a folder and below it, in order of name, without hidden ones."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
    if not files:
        raise InvalidRequestError(f"{folder} holds no images or .npy files")
    return files
