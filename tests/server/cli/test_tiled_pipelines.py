"""`check` and `convert` on tiles, named inputs and answers."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from sensecert import Certifier
from sensecert.cli import main
from sensecert.pipeline.load import load_pipeline
from tests.pipelines import save_model

MANIFEST = """
format = 2
name = "bits"
rules = "rules.mln"
decide = "world"
answer = "Bit"
inputs.first = {shape = [2], sigma = 0.25}
inputs.rest = {shape = [6], sigma = 25.0, std = 100}

[[sensors]]
model = "m.onnx"
input = "first"
kind = "categorical"
atoms = ["Bit(3, 0)", "Bit(3, 1)"]
cap = 3.0

[[sensors]]
model = "m.onnx"
input = "rest"
kind = "categorical"
tiles = 3
atoms = "Bit({tile}, {value})"
values = [0, 1]
"""
BITS = np.array([bits for bits in np.ndindex(2, 2, 2, 2) if sum(bits) % 2 == 0] * 2)
# Tiles differ in size, so a calibration that saw only the first would clip the last and misread it.
TILES = np.float32(np.stack([2 * BITS - 1, 0 * BITS], axis=2) + np.array([1, 5, 20, 1])[:, None])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tile reads 1 where its first value is above its second. The bits have an even sum."""
    folder = tmp_path_factory.mktemp("bits")
    layers = [("MatMul", "x u", "a"), ("Relu", "a", "b"), ("MatMul", "b u", "c"), ("MatMul", "c w", "y")]
    weights = {"u": np.eye(2, dtype=np.float32), "w": np.float32([[-1, 1], [1, -1]])}
    save_model(folder / "m.onnx", layers, ["y"], [2], **weights)
    rules = "place = {0, ..., 3}\nbit = {0, 1}\nBit(place, bit!)\nCOUNT(p: Bit(p, 1)) % 2 = 0."
    (folder / "rules.mln").write_text(rules, "utf-8")
    (folder / "pipeline.toml").write_text(MANIFEST, "utf-8")
    np.savez(folder / "data.npz", first=TILES[:, 3], rest=100 * TILES[:, :3].reshape(-1, 6), labels=BITS)
    return folder


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_check_describes_them(folder):
    lines = run("check", folder, folder / "data.npz").splitlines()
    assert lines[0] == "bits loads: answer Bit, 8 atoms, first [2], rest [6]"
    assert "model           m.onnx on 4 slices, 2 noise values a draw" in lines
    assert "parts           4 that share no value of the input" in lines
    assert "accuracy        100.0% clean and 100.0% under noise, on 16 examples" in lines


@pytest.mark.parametrize("precision", ["int8", "float16"])
def test_convert_keeps_the_keys_and_the_answers(folder, tmp_path, precision):
    options = ["--out", out := tmp_path / "new", "--precision", precision, "--samples", 200, "--json"]
    assert json.loads(run("convert", folder, folder / "data.npz", *options))[precision]["accuracy"][:2] == [
        1,
        1,
    ]
    source = load_pipeline(folder)
    with Certifier(out, workers=1) as copy:
        kept = [(s.window, s.names, s.cap, s.gain, s.std) for s in copy.pipeline.sensors]
        assert kept == [(s.window, s.names, s.cap, s.gain, s.std) for s in source.sensors]
        assert all(sensor.model.low_precision for sensor in copy.pipeline.sensors)
        for bits, tiles in zip(BITS, TILES, strict=True):
            x = source.input.decode({"first": tiles[3], "rest": 100 * tiles[:3].ravel()})
            assert list(copy.sampler.clean_votes(x).counts[1::2]) == [bits[3], *bits[:3]]
