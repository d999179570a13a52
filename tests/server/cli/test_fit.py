import json
import subprocess
import sys

import numpy as np
import pytest

from sensecert.certifier import Certifier
from tests.pipelines import at, signs

RULES = "exactly_one(stop, yield).\nstop <=> octagon.\n1.5 stop => red\n"


@pytest.fixture
def words(tmp_path):
    """The class sensor is right by 2 sigma or more, and the octagon sensor is confidently random."""
    rng = np.random.default_rng(0)
    labels = np.arange(100) % 2
    inputs = rng.choice([-3.0, 3.0], (100, 4))
    inputs[:, 0] = (1 - 2 * labels) * rng.uniform(1, 1.2, 100)
    np.savez(tmp_path / "data.npz", inputs=inputs, labels=labels)
    source = signs(tmp_path / "signs", one_file=True, rules=RULES)
    return ["fit", source, tmp_path / "data.npz", "--out", tmp_path / "new", "--radii-in-sigmas", "0,1.5"]


def test_the_written_pipeline_certifies_what_the_old_one_could_not(run, words, tmp_path):
    found = json.loads(run(*words, "--json").stdout)
    assert (found["fitted_on"], found["held_out"]) == (80, 20)
    assert found["accuracy"]["before"][1] < 0.8 < found["accuracy"]["after"][1]
    for name, certified in (("signs", False), ("new", True)):
        with Certifier(tmp_path / name) as certifier:
            result = certifier.certify(at(1.1, -3, 3), samples=2000)
        assert (result.label == "stop" and result.radius > 0.5) == certified


def test_reports_and_writes_rule_weights(run, words, tmp_path):
    output = run(*words, "--rule-weights", "--objective", "errors").stdout
    weight = (tmp_path / "new" / "rules.mln").read_text().splitlines()[2].split()[0]
    assert float(weight) < 1.5
    assert f"rules.mln:3:1: the weight is now {weight}" in output
    assert "of the 20 held-out examples" in output


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--radii-in-sigmas", "3"], "draw more samples"),
        (["--radii-in-sigmas", "nan"], "finite"),
        (["--samples", "0"], "whole number"),
        (["--class-map", "0"], "14=stop"),
        (["--class-map", "7=stop"], "no example has the label '7'"),
        (["--out", "."], "already exists"),
    ],
)
def test_refuses_bad_settings(run, words, tmp_path, more, message):
    result = run(*words, *more)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not (tmp_path / "new").exists()


def test_refuses_a_pipeline_that_decides_by_world(run, words):
    signs(words[1], one_file=True, rules=RULES, format=2, decide="world")
    assert 'only a pipeline with decide = "marginal"' in run(*words).stderr


def test_serving_does_not_import_the_learning_code():
    code = "import sys, sensecert.cli, sensecert.service.server; print(*sys.modules)"
    assert "sensecert_reasoning.learning" not in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )


def test_weights_are_not_written_into_another_tools_rules(run, words):
    (words[1] / "rules.mln").write_text("Lit(room)\nlog(3) Lit(Hall)")
    assert "only in sensecert's own syntax" in run(*words, "--rule-weights").stderr
