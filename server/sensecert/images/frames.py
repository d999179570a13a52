"""Pictures that are already pixels, and regions of any picture. Each gives what its PNG file would."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError
from sensecert.images.decoding import CHEAP_SIDE, decode_image
from sensecert.images.framing import Box, Size, Target, lies_in
from sensecert.images.pixels import MAX_PIXELS, TURNS, Pixels, fitted

FrameChannels = Literal["rgb", "bgr", "grey"]
MODES = {"rgb": ("RGB", "RGB"), "bgr": ("RGB", "BGR"), "grey": ("L", "L")}  # Pillow's, and its raw one
SHEET_PIXELS = 1 << 24  # the most that are kept of a file's regions; past that it is decoded again


@dataclass(frozen=True, eq=False)
class Frame:
    """A camera's pixels, of any size, which are resized and scaled as an image file's are.

    `pixels` is uint8 [height, width, 3] if `channels` is "rgb" or "bgr", and [height, width] if it is "grey".
    """

    pixels: NDArray[np.uint8]
    channels: FrameChannels

    def __post_init__(self) -> None:
        object.__setattr__(self, "pixels", x := np.asarray(self.pixels))
        depths = ((), (1,)) if self.channels == "grey" else ((3,),)
        if x.dtype != np.uint8 or x.ndim < 2 or x.shape[2:] not in depths:
            expected = ", ".join(map(str, ("height", "width", *depths[0])))
            raise InvalidRequestError(
                f"the frame is {x.dtype} {list(x.shape)}; {self.channels!s:.100} needs uint8 [{expected}]"
            )
        check_form(self.size, self.channels)

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    def cut(self, box: Box) -> "Frame":
        _check_box(box, self.size)
        left, top, right, bottom = box
        return Frame(self.pixels[top:bottom, left:right], self.channels)


@dataclass(frozen=True, eq=False)
class Sheet:
    """A picture with all the boxes that are wanted of it, so that a file is decoded once for them all."""

    picture: Frame | bytes
    boxes: Sequence[Box]
    # The pixels of a run of boxes, or why the file cannot be decoded.
    _decoded: dict[tuple[Target, int], Pixels | str] = field(default_factory=dict, repr=False)

    @property
    def regions(self) -> list["Region"]:
        return [Region(self, index) for index in range(len(self.boxes))]

    def render(self, index: int, target: Target, stop: Stop) -> bytes:
        if isinstance(self.picture, Frame):
            return render(self.picture.cut(self.boxes[index]), target, stop)
        most = max(1, SHEET_PIXELS // math.prod(target.size))
        first = index - index % most
        if (decoded := self._decoded.get((target, first))) is None:
            try:
                decoded = decode_image(self.picture, target, stop, self.boxes[first : first + most])
            except InvalidRequestError as error:
                decoded = str(error)
        self._decoded.clear()
        if index + 1 < min(first + most, len(self.boxes)):  # or a batch would keep all its files' pixels
            self._decoded[target, first] = decoded
        if isinstance(decoded, str):
            raise InvalidRequestError(decoded)
        _check_box(self.boxes[index], decoded[1])
        return decoded[0][index - first]


@dataclass(frozen=True)
class Region:
    """A box of a picture, which stands for that box cut out."""

    sheet: Sheet
    index: int

    @property
    def box(self) -> Box:
        return self.sheet.boxes[self.index]

    @property
    def shares_a_file(self) -> bool:
        return isinstance(self.sheet.picture, bytes) and len(self.sheet.boxes) > 1

    def check(self) -> None:
        """Refuses a box that leaves a frame. A file's size is known only once it is decoded."""
        if isinstance(self.sheet.picture, Frame):
            _check_box(self.box, self.sheet.picture.size)


Picture = bytes | Frame | Region


def render(picture: Picture, target: Target, stop: Stop) -> bytes:
    """The picture's pixels, row by row, once it is fitted to `target`."""
    if isinstance(picture, Region):
        return picture.sheet.render(picture.index, target, stop)
    if isinstance(picture, bytes):
        return decode_image(picture, target, stop)[0][0]
    stop.check()
    mode, raw = MODES[picture.channels]
    image = Image.frombytes(mode, picture.size, np.ascontiguousarray(picture.pixels).data, "raw", raw)
    return fitted(image if mode == target.mode else image.convert(target.mode), target)


def from_pillow(image: Image.Image) -> Frame | bytes:
    """Any mode but the plainest becomes a PNG file, so that one decoder says what it shows."""
    if image.mode in ("I", "F"):
        raise InvalidRequestError(f"the image's mode {image.mode} has no fixed range; convert it to L or RGB")
    image.load()  # which is when Pillow turns a TIFF upright
    if image.getexif().get(ExifTags.Base.Orientation) in TURNS:
        raise InvalidRequestError(
            "the image has an EXIF orientation, and may or may not have been turned; "
            "give its file, or PIL.ImageOps.exif_transpose(image)"
        )
    if image.mode in ("PA", "RGBa"):
        image = image.convert("RGBA")
    elif image.mode in ("CMYK", "YCbCr", "HSV", "RGBX"):
        image = image.convert("RGB")
    if image.mode in ("RGB", "L") and not image.has_transparency_data and max(image.size) <= CHEAP_SIDE:
        return Frame(np.asarray(image), "rgb" if image.mode == "RGB" else "grey")
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def check_form(size: Size, channels: str) -> None:
    """A frame is resized in this process, so its sides must bound the memory that that takes."""
    if channels not in MODES:
        raise InvalidRequestError(f"the frame's channels are {channels!r:.100}; give rgb, bgr or grey")
    width, height = size
    if min(size) < 1 or max(size) > CHEAP_SIDE or width * height > MAX_PIXELS:
        limits = f"from 1 to {CHEAP_SIDE:,} pixels a side, and at most {MAX_PIXELS:,} in all"
        raise InvalidRequestError(f"the frame is {width} x {height}; it must have {limits}")


def _check_box(box: Box, size: Size) -> None:
    if not lies_in(box, size):
        raise InvalidRequestError(
            f"the region {list(box)} is empty, or leaves the {size[0]} x {size[1]} picture; "
            "give left, top, right and bottom in pixels"
        )
