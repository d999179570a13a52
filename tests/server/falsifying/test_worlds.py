"""Attacks that share one budget among half-spaces on separate parts, where the true radius is known."""

import json
import math

import numpy as np
import pytest

from sensecert.falsifying import Query, SameLabel
from tests.pipelines import SIGMA, replace_in, save_linear, save_manifest
from tests.server.evaluation.test_answers import BITS, EVEN, bits
from tests.server.evaluation.test_answers import run as command
from tests.server.falsifying.test_falsify import run

NORMAL = np.random.default_rng(0).normal(size=20)
NORMAL /= np.linalg.norm(NORMAL)
TWO_WORDS = BITS + "Bit(1, 1) <=> Bit(0, 1).\nBit(2, 1) <=> Bit(0, 1).\n"


def strip(*distances):
    return np.outer(distances, NORMAL).astype(np.float32).ravel()


@pytest.mark.parametrize(
    ("rules", "query", "distances", "truth", "changed", "moved"),
    [
        (EVEN, None, (0.9, -0.3, -0.5, 1.2), 0.8 / math.sqrt(2), "1111", [1, 2]),
        # The rival with the next best score, which differs in the last bit alone, is not the nearest.
        (TWO_WORDS, None, (0.4, 0.4, 0.4, 1.0), 1.2 / math.sqrt(3), "0001", [0, 1, 2]),
        (EVEN, "Bit(3, 1)", (0.9, -0.3, -0.5, 0.7), 1.0 / math.sqrt(2), "false", [1, 3]),
        (BITS + "2 Bit(0, 1)\n", None, (0.1, 1, 1, 1), 0.1 + SIGMA, "0111", [0]),
    ],
)
def test_the_change_is_just_outside_the_true_radius(tmp_path, rules, query, distances, truth, changed, moved):
    x = strip(*distances)
    result = run(bits(tmp_path, rules, NORMAL), x, claim=SameLabel(query))
    found = result.counterexample
    assert found.answer == changed
    assert result.radius < truth < found.distance < truth + 0.4 * SIGMA
    by_part = np.linalg.norm((found.x - x).reshape(4, -1), axis=1)
    assert np.delete(by_part, moved).max() < 0.02


def test_nothing_is_found_in_a_ball_that_stops_just_short(tmp_path):
    query = Query(2000, 1e-9, search_samples=5000, max_distance=0.999 * math.sqrt(0.5))
    assert run(bits(tmp_path, normal=NORMAL), strip(0.5, 0.5, 0.5, 0.5), query).counterexample is None


def test_sensors_far_past_the_cap_are_still_attacked(tmp_path):
    found = run(bits(tmp_path, normal=NORMAL), strip(9, 3, 9, 3)).counterexample
    assert found.answer == "1010"
    assert 0 < found.distance - 3 * math.sqrt(2) < 0.4 * SIGMA


def test_named_inputs_are_moved_by_what_each_gains_and_stay_in_range(tmp_path):
    save_linear(tmp_path / "m.onnx", [[1], [0]])
    sensors = [{"model": "m.onnx", "kind": "binary", "atoms": [name], "input": name} for name in "ab"]
    keys = {"rules": "a <=> b.\nc <=> !a.\n", "format": 2, "decide": "world", "interior": ["c"]}
    save_manifest(tmp_path, sensors, ["a", "c"], [2], **keys)
    inputs = "[inputs.b]\nshape = [2]\nsigma = 1.0\nrange = [0.0, 1.0]\n[inputs.a]"
    replace_in(tmp_path / "pipeline.toml", "[input]", inputs)
    # The lead is a / 0.5 + b / 1, so a moves twice as far as b, until b reaches the end of its range.
    for a, b, truth in ((0.5, 1.0, 2 / math.sqrt(5)), (1.0, 0.1, math.hypot(1, 0.1))):
        result = run(tmp_path, {"a": [a, 0], "b": [b, 0]})
        assert result.radius < truth < result.counterexample.distance < truth + 0.4 * SIGMA
        assert result.counterexample.x[2] >= 0

    np.savez(tmp_path / "x.npz", a=[0.5, 0], b=[1.0, 0])
    words = ("--query", "b", "--samples", 2000, "--search-samples", 4000, "--out", tmp_path / "found")
    line = json.loads(command("falsify", tmp_path, tmp_path / "x.npz", *words, "--json").stdout)
    assert (line["label"], line["found"]) == ("true", "false")
    with np.load(line["file"]) as saved:
        assert 2 * saved["a"][0] + saved["b"][0] < 0.1


def test_a_marginal_pipelines_query_is_attacked(tmp_path):
    folder = bits(tmp_path, BITS, NORMAL, answer=None, classes=["Bit(0, 0)", "Bit(0, 1)"])
    replace_in(folder / "pipeline.toml", '"world"', '"marginal"')
    found = run(folder, strip(0.1, 0.8, 0, 0), claim=SameLabel("Bit(1, 1)")).counterexample
    assert found.answer == "false"
    assert 0 < found.distance - 0.8 < 0.4 * SIGMA
