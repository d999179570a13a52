"""From what a caller sends to the tensor that is certified. Every interface decodes through here."""

import hashlib
import math
import os
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike, NDArray

from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, Sifted, blaming, suggest
from sensecert.images.decoding import decode_image

SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".pbm", ".pnm", ".bmp", ".tif", ".tiff", ".webp", ".npy")

Tensor = NDArray[np.float32]
OneInput = ArrayLike | bytes | os.PathLike[str]
Input = OneInput | Mapping[str, OneInput]
"""An array of the pipeline's shape, the bytes of an image file, or the path of an image or .npy file.

Named inputs are a mapping from each name to one of those, or the path of an .npz file.
"""
Given = Tensor | bytes | Mapping[str, Tensor | bytes]  # the forms that travel
_NAMED_FILE = re.compile(r"(?:^|,)(\w+)=")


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
        """Check a tensor, or decode, resize and scale an image file. A certificate is about the result."""
        if self.named:
            return self._join(x, stop)
        if isinstance(x, Mapping):
            raise InvalidRequestError("the pipeline takes one input, without a name")
        return self._decode_image(x, stop or Stop()) if isinstance(x, bytes) else self._check(x)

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
        if not self.is_image:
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


def read_input(x: Input) -> Given:
    """`x` as float32 tensors or the bytes of image files. A path may also be "left=a.png,right=b.png"."""
    if isinstance(x, str | os.PathLike) and not os.path.lexists(x) and _NAMED_FILE.match(os.fspath(x)):
        _, *fields = _NAMED_FILE.split(os.fspath(x))
        if len(x := dict(zip(fields[::2], fields[1::2], strict=True))) < len(fields) / 2:
            raise InvalidRequestError(f"the input {max(x, key=fields[::2].count)!r} is given twice")
    elif isinstance(x, str | os.PathLike) and Path(x).suffix.lower() == ".npz":
        faults = (BadZipFile, ValueError, EOFError, zlib.error)
        with (
            blaming("cannot read the file", *faults, raising=InvalidRequestError),
            Path(x).open("rb") as file,
            NpzFile(file) as arrays,
        ):
            x = dict(arrays)
    if not isinstance(x, Mapping):
        return read_one(x)
    named = {}
    for name, each in x.items():
        with blaming(name, raising=InvalidRequestError):
            named[str(name)] = read_one(each)
    return named


def read_batch(inputs: Iterable[Input]) -> Sifted[Given]:
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        raise InvalidRequestError(f"a batch must be a list of inputs, not a {type(inputs).__name__}")
    return Sifted(read_input, inputs)


def read_one(x: OneInput) -> Tensor | bytes:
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
    """The images and .npy files in and below a folder, or else its .npz files. Hidden ones are left out."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (*SUFFIXES, ".npz")
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
    if not files:
        raise InvalidRequestError(f"{folder} holds no images or .npy files")
    return [path for path in files if path.suffix.lower() != ".npz"] or files
