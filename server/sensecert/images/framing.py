"""How a picture of any size becomes an input of one size. The radius is measured on the result."""

from dataclasses import dataclass
from typing import Literal

Size = tuple[int, int]  # width and height
Box = tuple[int, int, int, int]  # left, top, right and bottom; the last two lie just outside it

Channels = Literal["rgb", "bgr"]
Resize = Literal["stretch", "crop", "letterbox"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Rounding = Literal["even", "down"]


@dataclass(frozen=True)
class Framing:
    """The keys of the same names in an input's table of pipeline.toml."""

    channels: Channels = "rgb"
    resize: Resize = "stretch"
    resize_to: int = 0  # the shorter side before the centre is cut out; 0 for no margin
    crop_rounding: Rounding = "even"  # of half an odd margin: torchvision's way, or that of transformers
    interpolation: Interpolation = "bilinear"
    padding: int = 0  # the grey level of a letterbox's bars

    def place(self, picture: Size, size: Size) -> tuple[Size, Box]:
        """What to resize a `picture` to, and the box of `size` to keep of that. A letterbox's sticks out."""
        (width, height), (across, down) = picture, size
        if self.resize == "stretch":
            scaled = (self.resize_to or across, self.resize_to or down)
        elif self.resize == "letterbox":
            scale = min(across / width, down / height)
            scaled = (max(round(width * scale), 1), max(round(height * scale), 1))
        else:
            least = (self.resize_to or across, self.resize_to or down)
            scaled = (max(least[0], least[1] * width // height), max(least[1], least[0] * height // width))
        even = self.resize != "letterbox" and self.crop_rounding == "even"
        halves = ((scaled[0] - across) / 2, (scaled[1] - down) / 2)
        left, top = (round(half) if even else int(half) for half in halves)
        return scaled, (left, top, left + across, top + down)


@dataclass(frozen=True)
class Target:
    """What a picture is to become."""

    mode: str  # L or RGB
    size: Size
    framing: Framing = Framing()


def lies_in(box: Box, size: Size) -> bool:
    left, top, right, bottom = box
    return 0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]
