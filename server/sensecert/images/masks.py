"""A label for each pixel, as an indexed PNG file that is both the mask and a picture of it."""

import io
import zlib
from colorsys import hsv_to_rgb
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sensecert.errors import InvalidRequestError, blaming

if TYPE_CHECKING:  # the command line starts faster without them
    import numpy as np
    from numpy.typing import NDArray
    from PIL.Image import Image

NO_LABEL = 255  # the value of a pixel that abstains, or that the data leaves unlabelled
PICTURE_SIDE, ROW = 512, 20  # the least that a picture's longer side is enlarged to, and a line of its legend


@dataclass(frozen=True)
class PixelMask:
    """A certified label or an abstention for each pixel of the decoded image.

    A pixel's value is its label's place in `names`, which lists the classes and then their groups, or 255 if
    it abstains. `votes` is the evidence: for each pixel, the draws that voted for its label.
    """

    names: tuple[str, ...]
    height: int
    width: int
    png: bytes = field(repr=False)
    votes: bytes = field(repr=False)  # little-endian uint32, row by row, compressed with zlib
    alpha: float  # the part of the certificate's alpha that this test spent

    __pydantic_config__ = {"val_json_bytes": "base64"}  # noqa: RUF012

    @staticmethod
    def of(
        names: tuple[str, ...], labels: "NDArray[np.uint8]", votes: "NDArray[Any]", alpha: float
    ) -> "PixelMask":
        _coloured(labels).save(file := io.BytesIO(), "PNG", compress_level=3)
        counts = zlib.compress(votes.astype("<u4").tobytes(), 1)
        return PixelMask(names, labels.shape[0], labels.shape[1], file.getvalue(), counts, alpha)

    def array(self) -> "NDArray[np.uint8]":
        """The pixels' values, [height, width]."""
        import numpy as np
        from PIL import Image

        # Pillow's errors share no other base.
        with blaming("cannot decode the mask", Exception, raising=InvalidRequestError):
            image = Image.open(io.BytesIO(self.png), formats=["PNG"])
            if (image.mode, image.size) != ("P", (self.width, self.height)):
                raise ValueError(f"it is no indexed picture of {self.width} x {self.height} pixels")
            return np.array(image)

    def counts(self) -> "NDArray[np.uint32]":
        """The pixels' votes, [height, width]. A pixel that abstains has none."""
        import numpy as np

        with blaming("cannot decode the mask's votes", zlib.error, ValueError, raising=InvalidRequestError):
            raw = zlib.decompressobj().decompress(self.votes, 4 * self.height * self.width + 4)
            return np.frombuffer(raw, "<u4").reshape(self.height, self.width)

    def shares(self) -> dict[str | None, float]:
        """The share of the pixels that has each label, largest first. None stands for those that abstain."""
        import numpy as np

        totals = np.bincount(self.array().ravel())
        return {
            None if value == NO_LABEL else self.names[value]: float(totals[value] / totals.sum())
            for value in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        }

    def picture(self) -> "Image":
        """The mask in colour, enlarged if it is small, with a legend beside it."""
        from PIL import Image, ImageDraw, ImageFont

        zoom, font = max(1, PICTURE_SIDE // max(self.height, self.width)), ImageFont.load_default(14)
        mask = _coloured(self.array().repeat(zoom, 0).repeat(zoom, 1))
        legend = {
            f"{name or '(abstains)'}  {share:.1%}": self.names.index(name) if name else NO_LABEL
            for name, share in self.shares().items()
        }
        width = mask.width + 2 * ROW + round(max(map(font.getlength, legend)))
        picture = Image.new("RGB", (width, max(mask.height, ROW * (len(legend) + 1))), "white")
        picture.paste(mask)
        draw, left = ImageDraw.Draw(picture), mask.width + 8
        for row, (text, value) in enumerate(legend.items()):
            top = ROW * row + 8
            draw.rectangle((left, top, left + 14, top + 14), _colour(value))
            draw.text((left + ROW, top), text, "black", font)
        return picture


def _coloured(labels: "NDArray[np.uint8]") -> "Image":
    from PIL import Image

    image = Image.fromarray(labels)
    image.putpalette(_PALETTE)
    return image


def _colour(value: int) -> tuple[int, ...]:
    """Hues a golden angle apart, and in three strengths, keep the first few dozen labels distinct."""
    saturation, brightness = ((0.85, 0.95), (0.4, 1.0), (0.8, 0.62))[value % 3]
    shares = hsv_to_rgb(0.58 + value * 0.382, saturation, brightness * (value != NO_LABEL))
    return tuple(round(255 * share) for share in shares)


_PALETTE = [level for value in range(256) for level in _colour(value)]
