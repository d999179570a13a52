"""What an image file shows: upright, in 8 bits a channel, and on white where it is transparent.

This file is also the program that decodes a costly image. To start quickly it imports little but Pillow.
"""

import io
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from PIL import ExifTags, Image, ImageMath
from PIL import TiffImagePlugin as tiff
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.WebPImagePlugin import WebPImageFile

from sensecert.images.framing import Box, Size, Target, lies_in

Pixels = tuple[list[bytes], Size]  # each fitted box row by row, and the whole picture's upright size

MAX_CROPPED = 16  # times the input's size; of a resized picture that would be larger, only the centre is made
MAX_PIXELS = 50_000_000
BAND_PIXELS = 1 << 18  # converted at a time, so that the steps in between need no whole copies
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class _JpegFile(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Skipped: it raises on some mistyped resolutions, and nothing here needs one."""


# Image.open would hide a reader's reason for refusing a file.
READERS: dict[tuple[bytes, ...], type[ImageFile]] = {
    (b"\x89PNG",): PngImageFile,
    (b"\xff\xd8\xff",): _JpegFile,
    (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6", b"P0", b"Pf"): PpmImageFile,
    (b"BM",): BmpImageFile,
    tuple(tiff.PREFIXES): tiff.TiffImageFile,
    (b"RIFF",): WebPImageFile,
}


def read_pixels(
    file: IO[bytes], target: Target, boxes: Sequence[Box], admit: Callable[[ImageFile], None] = lambda _: None
) -> Pixels:
    """With no `boxes`, the whole picture. A box that does not lie in the picture gets no bytes.

    `admit` sees the image once its header is read, and may raise. Pillow raises errors of many types.
    """
    image, mode = _open(file), target.mode
    admit(image)
    flatten = _flattener(image)
    image.load()
    turn = _turn(image)
    picture: Image.Image = image
    if image.mode != mode or image.has_transparency_data:
        picture = Image.new(mode, image.size, None)
        rows = max(1, BAND_PIXELS // image.width)
        for top in range(0, image.height, rows):
            band = image.crop((0, top, image.width, min(top + rows, image.height)))
            picture.paste(flatten(band).convert(mode), (0, top))
    del image
    if turn is not None:
        picture = picture.transpose(turn)
    cut = [fitted(picture.crop(box), target) if lies_in(box, picture.size) else b"" for box in boxes]
    return cut or [fitted(picture, target)], picture.size


def fitted(picture: Image.Image, target: Target) -> bytes:
    """The pixels of a picture that is already in the target's mode, once it has the target's size."""
    framing, (width, height) = target.framing, target.size
    scaled, kept = framing.place(picture.size, target.size)
    method = Image.Resampling[framing.interpolation.upper()]
    if scaled[0] * scaled[1] > MAX_CROPPED * width * height:
        across, down = picture.width / scaled[0], picture.height / scaled[1]
        left, right = (min(each * across, picture.width) for each in kept[::2])
        top, bottom = (min(each * down, picture.height) for each in kept[1::2])
        return picture.resize(target.size, method, (left, top, right, bottom)).tobytes()
    # Pillow orders its two passes by the picture's shape, so resizing in bands would round differently.
    result = picture.resize(scaled, method)
    if scaled != target.size:
        result, resized = Image.new(target.mode, target.size, (framing.padding,) * len(target.mode)), result
        result.paste(resized, (-kept[0], -kept[1]))
    return result.tobytes()


def _open(file: IO[bytes]) -> ImageFile:
    start = file.read(4)
    file.seek(0)
    reader = next((reader for starts, reader in READERS.items() if start.startswith(starts)), None)
    if reader is None:
        raise ValueError("it is none of PNG, JPEG, PPM, BMP, TIFF, WEBP")
    too_large = ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        image = reader(file)
    except Image.DecompressionBombError:
        raise too_large from None
    except SyntaxError as error:
        if isinstance(error.__cause__, KeyError) and isinstance(key := error.__cause__.args[0], tuple):
            _, photometric, formats, _, bits, _ = key  # how Pillow looks up a TIFF's form
            raise _unsupported(
                f"a TIFF with BitsPerSample {list(bits)}, SampleFormat {list(formats)} "
                f"and PhotometricInterpretation {photometric}"
            ) from None
        raise ValueError(f"the {reader.format} file is broken or unsupported ({error})") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def _unsupported(form: str) -> ValueError:
    return ValueError(f"{form} is not supported; save it as an 8-bit PNG, or send a tensor")


def _flattener(image: ImageFile) -> Callable[[Image.Image], Image.Image]:
    """How to bring a part of `image` to 8 opaque bits. Refuses the forms that Pillow would misread."""
    black, white = 0, 65535
    if isinstance(image, tiff.TiffImageFile):
        black, white = _tiff_levels(image.tag_v2)
    elif image.mode == "F":
        raise _unsupported("an image with floating-point samples, which have no fixed range,")
    # Pillow scales a PNG's samples to 8 bits, but only its newer releases scale the transparent level too.
    packing = image.tile[0].args if image.format == "PNG" and image.tile else None

    def flatten(band: Image.Image) -> Image.Image:
        hidden = band.info.get("transparency")
        if isinstance(hidden, str):  # a text chunk with that keyword
            hidden = None
            del band.info["transparency"]
        if band.mode.startswith("I"):
            return _grey_in_8_bits(band.convert("I"), black, white, hidden)
        if hidden is not None and packing == "RGB;16B":
            raise _unsupported("a 16-bit colour PNG with a transparent colour (tRNS)")
        step = 85 if packing == "L;2" else 17
        if hidden is not None and packing in ("L;2", "L;4") and hidden < step:
            band.info["transparency"] = hidden * step
        if not band.has_transparency_data:
            return band
        straight = band.convert("LA") if band.mode == "La" else band
        return Image.alpha_composite(Image.new("RGBA", band.size, "white"), straight.convert("RGBA"))

    return flatten


def _tiff_levels(tags: tiff.ImageFileDirectory_v2) -> tuple[int, int]:
    """The samples that stand for black and for white, which Pillow applies only up to 8 bits."""
    bits = tags.get(tiff.BITSPERSAMPLE, (1,))[0]
    photometric = tags.get(tiff.PHOTOMETRIC_INTERPRETATION)
    if bits > 16 or set(tags.get(tiff.SAMPLEFORMAT, ())) - {1}:
        kind = "32-bit" if bits > 16 else f"signed {bits}-bit"
        raise _unsupported(f"a TIFF with {kind} samples, which have no fixed range,")
    if bits > 8 and photometric is None:
        raise _unsupported(f"a {bits}-bit TIFF with no PhotometricInterpretation to tell black from white")
    # Pillow takes every uncompressed plane for plain bytes, or for plain bits.
    planes = tags.get(tiff.PLANAR_CONFIGURATION) == 2 and tags.get(tiff.COMPRESSION, 1) == 1
    if planes and (bits not in (1, 8) or not photometric or tags.get(tiff.FILLORDER, 1) != 1):
        raise _unsupported(f"this kind of uncompressed {bits}-bit TIFF in separate planes")
    top = (1 << bits) - 1
    return (top, 0) if photometric == 0 else (0, top)


def _grey_in_8_bits(samples: Image.Image, black: int, white: int, hidden: int | None) -> Image.Image:
    """Pillow's own conversion clips at 255 instead of scaling."""
    grey = samples.point(lambda sample: (sample - black) * (255 / (white - black)) + 0.5)
    if hidden is not None:
        grey = ImageMath.lambda_eval(lambda x: x["a"] + (x["b"] == hidden) * 255, a=grey, b=samples)
    return grey.convert("L")


def _turn(image: ImageFile) -> Image.Transpose | None:
    """Viewers show a picture as it is stored when they cannot read its orientation."""
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except MemoryError:
        raise
    except Exception:
        return None


def _main(max_bytes: str, max_seconds: str) -> None:
    """Reads a pickled target and boxes, and then a file. Writes the pickled pixels or exception."""
    if sys.platform == "linux":
        import resource

        limits = {resource.RLIMIT_AS: max_bytes, resource.RLIMIT_CPU: max_seconds, resource.RLIMIT_CORE: "0"}
        for kind, most in limits.items():
            with suppress(ValueError):  # a lower limit already holds
                resource.setrlimit(kind, (int(most), int(most)))
    answer: Pixels | Exception
    try:
        target, boxes = pickle.load(sys.stdin.buffer)
        answer = read_pixels(io.BytesIO(sys.stdin.buffer.read()), target, boxes)
    except Exception as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    _main(*sys.argv[1:])
