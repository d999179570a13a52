"""What a pipeline takes, and how an input becomes that tensor."""

import hashlib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, blaming, suggest
from sensecert.images.frames import Picture, render
from sensecert.images.framing import Framing, Target

Tensor = NDArray[np.float32]
Given = Tensor | Picture | Mapping[str, Tensor | Picture]  # the forms that travel


@dataclass(frozen=True)
class InputSpec:
    """The shape of a pipeline's input, without a batch axis, and the range of its values if it has one.

    Several `named` inputs make one vector, which holds their values in order of name.
    """

    shape: tuple[int, ...]
    range: tuple[float, float] | None
    named: Mapping[str, "InputSpec"] = field(default_factory=dict, hash=False)
    framing: Framing = field(default=Framing(), repr=False)  # how a picture becomes such an input

    @staticmethod
    def joining(named: Mapping[str, "InputSpec"]) -> "InputSpec":
        size = sum(math.prod(each.shape) for each in named.values())
        return InputSpec((size,), None, dict(sorted(named.items())))

    @property
    def spans(self) -> dict[str, slice]:
        """Where each named input lies in the vector."""
        ends = accumulate((math.prod(each.shape) for each in self.named.values()), initial=0)
        return dict(zip(self.named, starmap(slice, pairwise(ends)), strict=True))

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest that each value may be."""
        low, high = (np.full(self.shape, end, np.float32) for end in self.range or (-np.inf, np.inf))
        for name, span in self.spans.items():
            low[span], high[span] = (each.ravel() for each in self.named[name].bounds)
        return low, high

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 2 or channel_axis(self.shape) is not None

    def image_axes(self, purpose: str) -> tuple[int, int]:
        """The axes of an image's rows and of its columns. A third axis holds its channels.

        If the input is no image, the error says that `purpose` needs one.
        """
        if not self.is_image:
            found = "named inputs" if self.named else f"the shape {list(self.shape)}"
            raise InvalidRequestError(
                f"{purpose} needs one grey or colour image as the input, and the pipeline takes {found}"
            )
        return (1, 2) if channel_axis(self.shape) == 0 else (0, 1)

    def split(self, x: Tensor) -> dict[str, Tensor]:
        """The named inputs in a decoded vector."""
        return {name: x[span].reshape(self.named[name].shape) for name, span in self.spans.items()}

    def decode(self, x: Given, stop: Stop | None = None) -> Tensor:
        """Check a tensor, or decode, resize and scale a picture. A certificate is about the result."""
        if self.named:
            return self._join(x, stop)
        if isinstance(x, Mapping):
            raise InvalidRequestError("the pipeline takes one input, without a name")
        return self._decode_picture(x, stop or Stop()) if isinstance(x, Picture) else self._check(x)

    def check_names(self, given: Collection[str]) -> None:
        if unknown := [name[:100] for name in given if name not in self.named]:
            raise InvalidRequestError(f"there is no input {unknown[0]!r}; {suggest(unknown[0], self.named)}")
        if missing := [name for name in self.named if name not in given]:
            raise InvalidRequestError(f"the input {missing[0]!r} is missing; give {', '.join(self.named)}")

    def _join(self, x: Given, stop: Stop | None) -> Tensor:
        if isinstance(x, np.ndarray) and x.shape == self.shape:
            x = self.split(x)
        if not isinstance(x, Mapping):
            raise InvalidRequestError(f"the pipeline takes named inputs; give {', '.join(self.named)}")
        self.check_names(x)
        decoded = []
        for name, spec in self.named.items():
            with blaming(name, raising=InvalidRequestError):
                decoded.append(spec.decode(x[name], stop).ravel())
        return np.concatenate(decoded)

    def _check(self, x: Tensor) -> Tensor:
        if x.shape == (1, *self.shape):
            x = x[0]
        if x.shape != self.shape:
            advice = ""
            if self.is_image and (x.ndim == 2 or x.shape[2:] == (3,)):
                order = "grey" if x.ndim == 2 else "bgr"
                advice = (
                    f'. For a picture\'s pixels, name their channels: Frame(x, "{order}") or x.npy@{order}'
                )
                advice += " for OpenCV's order, or else rgb" * (x.ndim > 2)
            raise InvalidRequestError(
                f"the input has shape {list(x.shape)}; expected {list(self.shape)}{advice}"
            )
        if not (finite := np.isfinite(x)).all():
            place = np.argwhere(~finite)[0].tolist()
            raise InvalidRequestError(f"the input has NaN or an infinity at {place}; values must be finite")
        if self.range and (x.min() < np.float32(self.range[0]) or x.max() > np.float32(self.range[1])):
            raise InvalidRequestError(
                f"the input's values run from {x.min():.8g} to {x.max():.8g}, outside the pipeline's range "
                f"{list(self.range)}; scale it to that range and do not normalise it"
            )
        return x

    def _decode_picture(self, picture: Picture, stop: Stop) -> Tensor:
        axis = channel_axis(self.shape)
        if not self.is_image:
            raise InvalidRequestError(f"the input shape {list(self.shape)} is no image's; send a tensor")
        height, width = (size for each, size in enumerate(self.shape) if each != axis)
        channels = 1 if axis is None else self.shape[axis]
        if self.range is None:
            raise InvalidRequestError(
                "the pipeline declares no input range to scale an image to; send a tensor"
            )
        rows = render(picture, Target("RGB" if channels == 3 else "L", (width, height), self.framing), stop)
        pixels = np.frombuffer(rows, np.uint8).reshape(height, width, channels)
        if self.framing.channels == "bgr":
            pixels = pixels[..., ::-1]
        return self._levels.take(np.moveaxis(pixels, 2, axis or 0)).reshape(self.shape)

    @cached_property
    def _levels(self) -> Tensor:
        """The value that each of a picture's 256 levels stands for."""
        low, high = self.range or (0, 255)
        return (low + (high - low) * (np.arange(256) / 255)).astype(np.float32)


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """0 or 2 for a grey or colour image with a channel axis; otherwise None."""
    return next((axis for axis in (0, 2) if len(shape) == 3 and shape[axis] in (1, 3)), None)


def digest_of(x: Tensor) -> str:
    return "sha256:" + hashlib.sha256(np.ascontiguousarray(x, "<f4").data).hexdigest()
