"""Frames, Pillow images and regions give the tensor of their PNG file, under every framing."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps

from sensecert import Frame, regions
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, StoppedError
from sensecert.images import decoding, frames
from sensecert.images.framing import Framing
from sensecert.inputs import InputSpec, read_batch, read_input
from tests.server.images.files import saved

PIXELS = np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
SPECS = [
    InputSpec((3, 8, 12), (0, 1)),
    InputSpec((12, 8, 3), (0, 255), framing=Framing("bgr", "letterbox", padding=114)),
    InputSpec((1, 8, 8), (-1, 1), framing=Framing(resize="crop", resize_to=11, interpolation="bicubic")),
]
BOXES = [(0, 0, 50, 37), (3, 5, 20, 30), (49, 0, 50, 37), (10, 36, 11, 37)]


def tensor(x, spec=SPECS[0]):
    return spec.decode(read_input(x))


def fitted(picture, shape, **framing):
    return tensor(picture, InputSpec((*shape, 3), (0, 255), framing=Framing(**framing)))


@pytest.mark.parametrize("spec", SPECS)
def test_pixels_give_what_their_file_does(spec, tmp_path):
    np.save(tmp_path / "a.npy", PIXELS[..., ::-1])
    for x in (Frame(PIXELS, "rgb"), Frame(PIXELS[..., ::-1], "bgr"), f"{tmp_path}/a.npy@bgr"):
        assert (tensor(x, spec) == tensor(saved(PICTURE), spec)).all()
    grey = PIXELS[..., 0]
    assert (tensor(Frame(grey, "grey"), spec) == tensor(saved(Image.fromarray(grey)), spec)).all()
    clear, deep = Image.fromarray(np.dstack([PIXELS, grey])), Image.fromarray(grey * np.uint16(200))
    for image in (*map(PICTURE.convert, ("RGB", "L", "1", "P")), clear, clear.convert("LA"), deep):
        assert (tensor(image, spec) == tensor(saved(image), spec)).all()


@pytest.mark.parametrize("spec", SPECS)
def test_a_region_gives_what_its_crop_does(spec, tmp_path):
    PICTURE.save(file := tmp_path / "a@b.png")
    expected = [tensor(saved(PICTURE.crop(box)), spec) for box in BOXES]
    for whole in (file, PICTURE, Frame(PIXELS[..., ::-1], "bgr")):
        assert np.array_equal([tensor(each, spec) for each in regions(whole, np.array(BOXES))], expected)
    assert (tensor(f"{file}@3,5,20,30", spec) == expected[1]).all()


def test_a_file_is_decoded_once_for_as_many_regions_as_are_kept(monkeypatch):
    calls, expected = [], [tensor(PICTURE.crop(box)) for box in BOXES]
    monkeypatch.setattr(frames, "decode_image", lambda *a: calls.append(a) or decoding.decode_image(*a))
    assert np.array_equal(list(map(tensor, regions(saved(PICTURE), BOXES))), expected)
    assert len(calls) == 1
    monkeypatch.setattr(frames, "SHEET_PIXELS", 3 * 8 * 12)
    monkeypatch.setattr(decoding, "CHEAP_PIXELS", 0)
    assert np.array_equal(list(map(tensor, regions(saved(PICTURE), BOXES))), expected)
    assert len(calls) == 3


def test_a_batch_keeps_no_pixels_of_the_files_that_it_has_finished():
    spec = InputSpec((3, 300, 300), (0, 1))
    batch = [each for _ in range(10) for each in regions(saved(PICTURE), BOXES[:2])]
    spec.decode(saved(PICTURE))
    tracemalloc.start()
    try:
        for each in batch:
            spec.decode(each)
        assert tracemalloc.get_traced_memory()[0] < 3 * 300 * 300
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["frame", "region", "named"])
def test_a_source_may_read_each_frame_of_a_batch_into_one_array(form):
    frame, spec = Frame(np.zeros((4, 4), np.uint8), "grey"), InputSpec((2, 2), (0, 255))
    given = {"frame": frame, "region": regions(frame, [(1, 1, 3, 3)])[0], "named": {"a": frame}}[form]
    spec = InputSpec.joining({"a": spec}) if form == "named" else spec

    def camera():
        for level in (10, 20, 30):
            frame.pixels[:] = level
            yield given

    assert [spec.decode(each).mean() for each in read_batch(camera()).usable] == [10, 20, 30]


def test_the_regions_of_a_frame_are_not_resized_past_the_deadline():
    (region,) = regions(Frame(np.asarray(PICTURE), "rgb"), BOXES[:1])
    with pytest.raises(StoppedError):
        InputSpec((3, 8, 8), (0, 1)).decode(region, Stop(0))


def test_a_crop_keeps_the_centre_as_each_library_rounds_it():
    resized = np.array(PICTURE.resize((16, 12), Image.Resampling.BICUBIC))
    framing = {"resize": "crop", "resize_to": 12, "interpolation": "bicubic"}
    assert (fitted(PICTURE, (9, 9), **framing) == resized[2:11, 4:13]).all()
    assert (fitted(PICTURE, (9, 9), **framing, crop_rounding="down") == resized[1:10, 3:12]).all()
    assert (fitted(PICTURE, (37, 20), resize="crop") == PIXELS[:, 15:35]).all()


def test_the_centre_of_a_very_long_picture_needs_no_huge_copy():
    strip = np.zeros((1, 16001, 3), np.uint8)
    strip[0, 7999:8002] = 200
    assert (fitted(Frame(strip, "rgb"), (512, 512), resize="crop") == 200).all()


def test_a_letterbox_keeps_the_whole_picture_between_bars():
    expected = np.pad(PIXELS[..., ::-1], ((6, 7), (0, 0), (0, 0)), constant_values=114)
    assert (fitted(PICTURE, (50, 50), resize="letterbox", padding=114, channels="bgr") == expected).all()


def test_a_batch_of_one_is_that_one():
    x = tensor(PICTURE)
    assert np.array_equal(tensor(x[None]), x)


def test_an_image_that_may_have_been_turned_is_not_guessed_at(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(file := tmp_path / "a.jpg", exif=exif)
    with Image.open(file) as image:
        with pytest.raises(InvalidRequestError, match="exif_transpose"):
            tensor(image)
        assert (tensor(ImageOps.exif_transpose(image)) == tensor(file)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PIXELS, r'name their channels: Frame\(x, "bgr"\)'),
        (lambda: np.zeros((2, 3, 8, 12)), r"expected \[3, 8, 12\]$"),
        (lambda: Frame(PIXELS / 255, "rgb"), r"float64 \[37, 50, 3\]; rgb needs uint8"),
        (lambda: Frame(PIXELS.T, "rgb"), r"needs uint8 \[height, width, 3\]"),
        (lambda: Frame(PIXELS, "grey"), r"needs uint8 \[height, width\]"),
        (lambda: Frame(PIXELS, "yuv"), "give rgb, bgr or grey"),
        (lambda: Frame(PIXELS[:0], "rgb"), "from 1 to 16,384 pixels a side"),
        (lambda: PICTURE.convert("F"), "no fixed range"),
        (lambda: regions(PIXELS, BOXES), "regions are cut from"),
        (lambda: regions(PICTURE, [(0.1, 0.1, 0.5, 0.5)]), "whole pixels"),
        (lambda: regions(PICTURE, BOXES[0]), "the box is 0"),
        (lambda: regions(PICTURE, [(5, 5, 5, 9)])[0], "is empty, or leaves the 50 x 37"),
        (lambda: regions(saved(PICTURE), [(-1, 0, 9, 9)])[0], "leaves the 50 x 37"),
        (lambda: regions(b"junk", BOXES)[1], "cannot decode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_unclear_is_refused(make, message):
    with pytest.raises(InvalidRequestError, match=message):
        tensor(make())
