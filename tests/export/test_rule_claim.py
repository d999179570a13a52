import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.special import ndtri

from sensecert import Certifier
from sensecert.cli import main
from sensecert.errors import InvalidRequestError
from sensecert.falsifying import Query, falsify
from sensecert_export.logic.dl2 import losses
from sensecert_export.rule_claim import RuleHolds, truth
from sensecert_reasoning.language.constraints import parse_constraints
from tests.pipelines import SIGMA, at, save_linear, save_manifest, signs

QUERY = Query(samples=20_000, alpha=1e-9, search_samples=20_000, confirm_samples=20_000)


def run(tmp_path, rule, x):
    with Certifier(signs(tmp_path, one_file=True), provider="cpu", workers=1) as certifier:
        return falsify(certifier, x, QUERY, RuleHolds(rule, certifier.pipeline.atoms))


@pytest.mark.parametrize(
    ("rule", "x", "nearest"),
    [
        ("stop => octagon", at(1, 0.6), 0.6),
        ("stop => octagon.", at(-0.6, 0.8), 1.0),
        ("red > 0.9", at(0, 0, 1), 1 - SIGMA * ndtri(0.9)),
        ("octagon + red >= 1", at(0, 0.4, 0.4), 0.4 * np.sqrt(2)),
        ("octagon ^ red", at(0, 3, 0.5), 0.5),
    ],
)
def test_the_radius_and_the_distance_enclose_the_nearest_violation(tmp_path, rule, x, nearest):
    result = run(tmp_path, rule, x)
    assert (result.answer, result.counterexample.answer) == ("holds", "broken")
    assert 0.5 * nearest < result.radius < nearest < result.counterexample.distance < nearest + 0.6 * SIGMA


def test_a_rule_about_the_tiles_of_a_world_pipeline_is_enclosed_too(tmp_path):
    save_linear(tmp_path / "tile.onnx", [[-1, 1], [0, 0]])
    sensor = {"model": "tile.onnx", "kind": "categorical", "tiles": 2, "atoms": ["off{tile}", "on{tile}"]}
    folder = save_manifest(tmp_path, [sensor], ["off0", "on0"], format=2, decide="world")
    with Certifier(folder, provider="cpu", workers=1) as certifier:
        result = falsify(certifier, at(0.4, 0, 0.3), QUERY, RuleHolds("on0 v on1", certifier.pipeline.atoms))
    assert 0.3 < result.radius < 0.5 < result.counterexample.distance < 0.5 + 0.6 * SIGMA


def test_a_rule_that_is_broken_already(tmp_path):
    result = run(tmp_path, "stop => octagon", at(1, -1))
    assert (result.answer, result.counterexample.distance) == ("broken", 0)


@pytest.mark.parametrize("rule", ["red v !red", "at_most_one(stop, yield)", "stop + yield <= 1"])
def test_an_unbreakable_rule(tmp_path, rule):
    assert run(tmp_path, rule, at(0.3, 0, 0.3)).counterexample is None


@pytest.mark.parametrize(
    "rule",
    [
        "a => b ^ !c",
        "a <=> b v c",
        "exactly_one(a, b, c) v at_most_one(a, b > c)",
        "abs(a - b) * -c >= -0.1",
        "(a - b) * (c - 0.5) / -2 < 0.02 ^ a + b != c",
        "a = b v a <= c",
    ],
)
def test_a_verdict_on_a_box_is_the_losses_verdict_at_every_point(rule):
    rng, sentence, seen = np.random.default_rng(0), parse_constraints(f"{rule}.", "abc")[0].sentence, set()
    for low in rng.uniform(0, 0.8, (200, 3)):
        high = low + rng.uniform(0, 0.2, 3)
        verdict = truth(sentence, dict(zip("abc", zip(low, high, strict=True), strict=True)))
        held = losses(sentence, "abc", torch.from_numpy(rng.uniform(low, high, (200, 3)))).to_satisfy == 0
        assert verdict is None or set(held.tolist()) == {verdict}
        seen.add(verdict)
    assert seen == {True, False, None}


@pytest.mark.parametrize(
    ("rule", "message"), [("stpo", "stop"), ("stop.\nstop", "2 formulas"), ("", "<rule>")]
)
def test_a_bad_rule_is_named(rule, message):
    with pytest.raises(InvalidRequestError, match=message):
        RuleHolds(rule, ["stop"])


def test_atoms_in_another_order_are_refused_rather_than_given_other_sensors_votes(tmp_path):
    with Certifier(signs(tmp_path, one_file=True), provider="cpu", workers=1) as certifier:
        claim = RuleHolds("red", certifier.pipeline.atoms[::-1])
        with pytest.raises(InvalidRequestError, match="in their order"):
            falsify(certifier, at(1, 0, -1), QUERY, claim)


def test_the_command_takes_a_rule(tmp_path):
    np.save(tmp_path / "x.npy", at(1, 0.6))
    words = [signs(tmp_path, one_file=True), tmp_path / "x.npy", "--rule", "stop => octagon", "--json"]
    line = json.loads(CliRunner().invoke(main, ["falsify", *map(str, words)], catch_exceptions=False).stdout)
    assert (line["rule"], line["verdict"], line["found"]) == ("stop => octagon", "holds", "broken")
