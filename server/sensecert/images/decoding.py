"""Decodes images within a fixed amount of memory for the whole process, and stops when told to.

A codec cannot be interrupted, and a header does not tell all that a file will cost. So only images that
are plainly cheap are decoded here, a few at a time. The others go one at a time to a child process, whose
memory the kernel limits and which is killed when the stop is due. Both run `read_pixels`.
"""

import io
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from PIL import TiffImagePlugin as tiff
from PIL.ImageFile import ImageFile

from sensecert.deadline import Stop
from sensecert.deadline.lane import POLL_SECONDS, Lane
from sensecert.errors import InvalidRequestError, StoppedError
from sensecert.images import pixels
from sensecert.images.framing import Box, Target
from sensecert.images.pixels import Pixels, read_pixels

CHILD_BYTES = 640 << 20
CHILD_SECONDS = 60  # of processor time, so that no file keeps its turn for ever

# Within all of these limits, a decode takes about 48 MiB at most.
CHEAP_AT_ONCE = 4
CHEAP_PIXELS = 1 << 22
CHEAP_SIDE = 1 << 14
CHEAP_FILE_BYTES = 16 << 20
CHEAP_BLOCK_BYTES = 128 << 10  # for the header, and for anything else that Pillow reads in one piece
CHEAP_READS = 20_000  # Pillow keeps an object for each chunk, and reads some forms a pixel at a time
CHEAP_SCANS = 32  # each is a pass over the whole of a JPEG
CHEAP_TEXTS = 4  # each of a PNG's compressed chunks may grow to a megabyte
CHEAP_TIFF_CODECS = ("packbits", "tiff_lzw", "tiff_deflate", "tiff_adobe_deflate", "group3", "group4")


class _CostlyError(BaseException):
    """Not an Exception, since Pillow would take one for a fault in the file."""


_CHEAP, _COSTLY = Lane[Pixels](CHEAP_AT_ONCE), Lane[Pixels](1)


def decode_image(content: bytes, target: Target, stop: Stop, boxes: Sequence[Box] = ()) -> Pixels:
    """The picture fitted to `target`, or else each of its `boxes`."""
    try:
        with suppress(_CostlyError):
            return _CHEAP.run(partial(_decode_here, content, target, boxes), stop)
        return _COSTLY.run(partial(_decode_in_child, content, target, boxes), stop)
    except StoppedError:
        raise
    except MemoryError:
        reason = f"it needs more than the limit of {CHILD_BYTES >> 20} MiB of memory; make it smaller"
    except Exception as error:  # Pillow's errors share no other base
        reason = str(error)[:300] or type(error).__name__
    raise InvalidRequestError(f"cannot decode the image: {reason}")


def _decode_here(content: bytes, target: Target, boxes: Sequence[Box], stop: Stop) -> Pixels:
    file = _CheapFile(content, target, boxes, stop)
    return read_pixels(file, target, boxes, file.admit)


class _CheapFile(io.BytesIO):
    """Raises `_CostlyError` as soon as the file passes one of the limits above."""

    def __init__(self, content: bytes, target: Target, boxes: Sequence[Box], stop: Stop) -> None:
        super().__init__(content)
        self._longest, self._stop = max(*target.size, target.framing.resize_to), stop
        self._reads_left, self._bytes_left = CHEAP_READS, CHEAP_BLOCK_BYTES
        _require(len(content) <= CHEAP_FILE_BYTES)
        areas = (
            abs((right - left) * (bottom - top)) + self._longest**2 for left, top, right, bottom in boxes
        )
        _require(sum(areas) <= 2 * CHEAP_PIXELS)
        if content.startswith(b"\xff\xd8"):
            _require(content.count(b"\xff\xda") <= CHEAP_SCANS)
        elif content.startswith(b"\x89PNG"):
            _require(sum(map(content.count, (b"zTXt", b"iTXt", b"iCCP"))) <= CHEAP_TEXTS)

    def read(self, size: int | None = -1) -> bytes:
        self._stop.check()
        block = super().read(size)
        self._reads_left -= 1
        self._bytes_left -= len(block)
        _require(self._reads_left >= 0 and self._bytes_left >= 0 and len(block) <= CHEAP_BLOCK_BYTES)
        return block

    def admit(self, image: ImageFile) -> None:
        side, most = max(image.size), CHEAP_PIXELS
        if image.format == "WEBP":
            most //= 4  # decoded in one call, with four copies of the picture
        elif isinstance(image, tiff.TiffImageFile) and image.info["compression"] != "raw":
            most //= 4  # decoded in one call too, and a tile may be of any size
            _require(image.info["compression"] in CHEAP_TIFF_CODECS and tiff.TILEWIDTH not in image.tag_v2)
        halfway = side * self._longest  # bounds the picture between the passes of resizing
        _require(side <= CHEAP_SIDE and image.width * image.height <= most and halfway <= CHEAP_PIXELS)
        self._bytes_left = 2 * CHEAP_FILE_BYTES
        image.decodermaxblock = 16 << 10  # a block may grow a thousandfold before the stop is next checked


def _require(cheap: bool) -> None:
    if not cheap:
        raise _CostlyError


def _decode_in_child(content: bytes, target: Target, boxes: Sequence[Box], stop: Stop) -> Pixels:
    child = subprocess.Popen(
        [sys.executable, "-P", "-S", pixels.__file__, str(CHILD_BYTES), str(CHILD_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C drains a server, and must not fail the requests that it waits for
    )
    with child:
        try:
            # One write: `communicate` would queue for the interpreter's lock after every 4 KiB.
            pipe, child.stdin, reply = child.stdin, None, b""
            assert pipe
            with suppress(OSError), pipe:
                pickle.dump((target, boxes), pipe)
                pipe.write(content)
            while child.returncode is None:
                stop.check()
                with suppress(subprocess.TimeoutExpired):
                    reply, _ = child.communicate(timeout=POLL_SECONDS / 2)
        finally:
            child.kill()
    if child.returncode:
        raise ValueError(
            f"its decoder ended with status {child.returncode}; "
            f"it is allowed {CHILD_BYTES >> 20} MiB and {CHILD_SECONDS} s of processor time"
        )
    answer: Pixels | Exception = pickle.loads(reply)
    if isinstance(answer, Exception):
        raise answer
    return answer
