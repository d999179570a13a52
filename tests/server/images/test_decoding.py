import gc
import multiprocessing
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from PIL import Image

from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, StoppedError
from sensecert.images import decoding
from sensecert.images.decoding import decode_image
from sensecert.images.framing import Target
from tests.server.images.files import chunk, png, saved, tiff

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 30, 4), np.uint8))
SMALL, TARGET = saved(NOISE), Target("RGB", (8, 6))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the child's limits")


def with_scans(count, side=1500):
    file = saved(Image.new("L", (side, side)), "JPEG", progressive=True)
    return file[:-2] + file[file.rindex(b"\xff\xda") : -2][:12] * count + b"\xff\xd9"


ENDLESS = with_scans(200_000, 6000)  # large, since Pillow may give up after a thousand scans


def decode(content, stop=None):
    return decode_image(content, TARGET, stop or Stop())


def decoders():
    return [child for child in psutil.Process().children() if decoding.pixels.__file__ in child.cmdline()]


def test_the_child_gives_the_same_pixels_and_the_same_errors(monkeypatch):
    here = decode(SMALL)
    monkeypatch.setattr(decoding, "CHEAP_PIXELS", 0)
    assert decode(SMALL) == here
    with pytest.raises(InvalidRequestError, match="cannot decode the image: image file is truncated"):
        decode(SMALL[:500])


TEXT = chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(1 << 20)))
COSTLY = {
    "many pixels": saved(Image.new("1", (2100, 2100))),
    "a long side": saved(Image.new("1", (1, 20_000))),
    "many texts": png([0], 8, after=TEXT * 9),
    "many profiles": png([0], 8, TEXT.replace(b"zTXt", b"iCCP") * 9),
    "many chunks": png([0], 8, after=chunk(b"prVt", b"") * 11_000),
    "a long chunk": png([0], 8, after=chunk(b"eXIf", bytes(200_000))),
    "a long header": saved(Image.new("L", (1, 1)), "JPEG", icc_profile=bytes(200_000)),
    "many scans": with_scans(40),
    "a huge tile": tiff([0], 8, deflate=True, _322=[4096], _323=[4096]),
    "webp": saved(Image.new("RGB", (1100, 1100)), "WEBP", method=0),
    "slow samples": b"P5 200 200 9 " + bytes(40_000),
}


@pytest.mark.parametrize("kind", COSTLY)
def test_whatever_makes_a_small_file_grow_sends_it_to_the_child(kind, monkeypatch):
    monkeypatch.setattr(decoding, "_decode_in_child", lambda *_: "child")
    assert decode(COSTLY[kind]) == "child"


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "PPM", "BMP", "TIFF"])
def test_a_video_frame_needs_no_child(kind, monkeypatch):
    monkeypatch.delattr(decoding, "_decode_in_child")
    assert decode(saved(Image.new("RGB", (1920, 1080)), kind)) == ([bytes(8 * 6 * 3)], (1920, 1080))


def test_large_images_wait_their_turn_and_stop_while_small_ones_pass():
    stops = [Stop(60) for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        first = threads.submit(decode, ENDLESS, stops[0])
        while not decoders():
            assert not first.done()
            time.sleep(0.01)
        second, third = (threads.submit(decode, COSTLY["many pixels"], stop) for stop in stops[1:])
        assert decode(SMALL)[1] == NOISE.size
        with pytest.raises(StoppedError, match="deadline"):
            decode(COSTLY["many pixels"], Stop(0.3))
        assert len(decoders()) == 1
        for call, stop in ((second, stops[1]), (first, stops[0])):
            assert not third.done()
            stop.cancel()
            with pytest.raises(StoppedError, match="cancelled"):
                call.result(10)
        assert third.result(30)[1] == (2100, 2100)
    assert not decoders()


def test_a_quick_image_is_decoded_even_when_late(monkeypatch):
    monkeypatch.setattr("sensecert.deadline.lane.POLL_SECONDS", 60)
    assert decode(SMALL, Stop(0)) == decode(SMALL)


@pytest.mark.parametrize("pixels", [decoding.CHEAP_PIXELS, 0])
def test_a_failure_keeps_neither_the_file_nor_the_picture(pixels, monkeypatch):
    monkeypatch.setattr(decoding, "CHEAP_PIXELS", pixels)
    content = SMALL[:500]
    gc.disable()
    try:
        before = sys.getrefcount(content)
        with suppress(InvalidRequestError):
            decode(content)
        time.sleep(0.1)
        assert sys.getrefcount(content) == before
    finally:
        gc.enable()


@linux_only
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_decodes_too():
    expected = decode(SMALL)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(decode_image, (SMALL, TARGET, Stop())).get(30) == expected


@linux_only
def test_the_child_is_held_to_its_memory(monkeypatch):
    monkeypatch.setattr(decoding, "CHILD_BYTES", 128 << 20)
    assert decode(COSTLY["many pixels"])[1] == (2100, 2100)
    with pytest.raises(InvalidRequestError, match="limit of 128 MiB"):
        decode(saved(Image.new("1", (6000, 6000))))


@linux_only
def test_the_child_is_held_to_its_processor_time(monkeypatch):
    monkeypatch.setattr(decoding, "CHILD_SECONDS", 1)
    with pytest.raises(InvalidRequestError, match="1 s of processor time"):
        decode(ENDLESS, Stop(60))
