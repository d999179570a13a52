"""From paths, arrays and images, as callers give them, to the few forms that travel."""

import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike
from PIL import Image

from sensecert.errors import InvalidRequestError, Sifted, blaming
from sensecert.images.frames import Frame, Picture, Region, Sheet, from_pillow
from sensecert.images.framing import Box
from sensecert.inputs.spec import Given, Tensor

SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".pbm", ".pnm", ".bmp", ".tif", ".tiff", ".webp", ".npy")

OneInput = ArrayLike | Picture | Image.Image | os.PathLike[str]
Input = OneInput | Mapping[str, OneInput]
"""An array of the pipeline's shape, the path of an image or .npy file, or a picture.

A picture is the bytes of an image file, a Pillow image, a `Frame`, or one of the `regions` of any of those.
Named inputs are a mapping from each name to one of those, or the path of an .npz file.
"""
_NAMED_FILE = re.compile(r"(?:^|,)(\w+)=")
_FRAME_FILE = re.compile(r"(.+\.npy)@(rgb|bgr|grey)", re.DOTALL)
_REGION_OF_FILE = re.compile(r"(.+)@(-?\d{1,9}(?:,-?\d{1,9}){3})", re.DOTALL)


def read_input(x: Input) -> Given:
    """`x` as float32 tensors or pictures. A path may also be "left=a.png,right=b.png"."""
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
    return Sifted(read_input if isinstance(inputs, Sequence) else lambda x: _own(read_input(x)), inputs)


def _own(x: Any) -> Any:
    """With a copy of any frame's pixels, since the source of a batch may read its next frame into them."""
    if isinstance(x, Mapping):
        return {name: _own(each) for name, each in x.items()}
    if isinstance(x, Region) and isinstance(x.sheet.picture, Frame):
        x = x.sheet.picture.cut(x.box)
    return Frame(x.pixels.copy(), x.channels) if isinstance(x, Frame) else x


def read_one(x: OneInput) -> Tensor | Picture:
    """A path may name a region, as in "a.png@10,20,50,60", or a raw frame's channels, as in "a.npy@bgr"."""
    if isinstance(x, Region):
        x.check()
    if isinstance(x, Picture):
        return x
    if isinstance(x, Image.Image):
        with blaming("cannot read the image", OSError, ValueError, raising=InvalidRequestError):
            return from_pillow(x)
    try:
        if isinstance(x, str | os.PathLike):
            marked = "" if os.path.lexists(x) else os.fspath(x)
            if match := _REGION_OF_FILE.fullmatch(marked):
                return read_one(*regions(match[1], [list(map(int, match[2].split(",")))]))
            if match := _FRAME_FILE.fullmatch(marked):
                channels: Any = match[2]
                return Frame(np.array(np.lib.format.open_memmap(match[1], mode="r")), channels)
            if Path(x).suffix.lower() != ".npy":
                return Path(x).read_bytes()
            x = np.lib.format.open_memmap(x, mode="r")
        with np.errstate(over="ignore"):
            return np.asarray(x).astype(np.float32, "C", casting="same_kind")
    except InvalidRequestError:
        raise
    except OSError as error:
        raise InvalidRequestError(f"cannot read the file: {error.strerror}") from None
    except (TypeError, ValueError, SyntaxError, TokenError) as error:
        raise InvalidRequestError(f"the input is not an array of real numbers: {error}") from None


def regions(picture: OneInput, boxes: Iterable[Sequence[int]]) -> list[Region]:
    """An input for each box of a picture. A box is (left, top, right, bottom), in pixels, once it is upright.

    In one batch, the picture is sent and decoded once for them all.
    """
    whole = read_one(picture)
    if not isinstance(whole, Frame | bytes):
        raise InvalidRequestError("regions are cut from an image file, a Pillow image or a Frame")
    return Sheet(whole, list(map(_box, boxes))).regions


def _box(given: Sequence[int]) -> Box:
    """A detector's fractions are refused: they might be pixels, or shares of the picture."""
    with suppress(TypeError, ValueError, OverflowError):
        left, top, right, bottom = box = [int(each) for each in given]
        if box == list(given) and max(map(abs, box)) < 1 << 31:
            return left, top, right, bottom
    raise InvalidRequestError(
        f"the box is {given!r:.100}; expected left, top, right and bottom in whole pixels"
    )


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
