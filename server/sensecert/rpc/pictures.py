"""Pictures and their regions, to and from the fields that `Input` and `NamedInput` have for them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from sensecert.errors import InvalidRequestError
from sensecert.images.frames import Frame, Picture, Region, Sheet, check_form
from sensecert.images.framing import Box
from sensecert.v1 import input_pb2

Form = input_pb2.Input | input_pb2.NamedInput


def pack_picture(x: Picture) -> Any:
    """Of a frame's region, only its own pixels are sent."""
    if isinstance(x, Region):
        whole = x.sheet.picture
        return pack_picture(whole.cut(x.box)) if isinstance(whole, Frame) else {"image": whole} | pack_box(x)
    if isinstance(x, bytes):
        return {"image": x}
    width, height = x.size
    return {"frame": {"width": width, "height": height, "channels": x.channels, "pixels": x.pixels.tobytes()}}


def pack_box(x: Region) -> Any:
    return {"region": dict(zip(("left", "top", "right", "bottom"), x.box, strict=True))}


def worth_sharing(inputs: Iterable[object]) -> Sheet | None:
    """The picture whose regions take the most bytes to send one by one, if that is more than it takes."""
    costs = Counter[Sheet]()
    for x in inputs:
        if isinstance(x, Region):
            whole = x.sheet.picture
            costs[x.sheet] += _bytes(whole.cut(x.box) if isinstance(whole, Frame) else whole)
    return next((sheet for sheet, cost in costs.most_common() if cost > _bytes(sheet.picture)), None)


def _bytes(picture: Frame | bytes) -> int:
    return len(picture) if isinstance(picture, bytes) else picture.pixels.size


def is_bare_region(message: input_pb2.Input) -> bool:
    """Whether it stands for a region of its batch's picture."""
    return message.HasField("region") and not (message.WhichOneof("form") or message.named)


def unpack_picture(message: Form) -> Frame | bytes:
    """The whole picture, whatever its region."""
    if message.HasField("image"):
        return message.image
    if not message.HasField("frame"):
        raise InvalidRequestError("a region is cut from an image or a frame; give one")
    frame, pixels = message.frame, message.frame.pixels
    channels: Any = frame.channels
    check_form((frame.width, frame.height), channels)
    if len(pixels) != (needed := frame.width * frame.height * (1 if channels == "grey" else 3)):
        raise InvalidRequestError(
            f"the frame holds {len(pixels):,} bytes, but {frame.width} x {frame.height} in {channels} "
            f"needs {needed:,}"
        )
    return Frame(np.frombuffer(pixels, np.uint8).reshape(frame.height, frame.width, -1), channels)


def unpack_box(message: Form) -> Box:
    return message.region.left, message.region.top, message.region.right, message.region.bottom
