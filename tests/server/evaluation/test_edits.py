"""Evaluating under edits, with a pipeline that tells which half of an image is brighter."""

import csv
import json

import numpy as np
import pytest
from scipy.stats import binomtest

from sensecert.errors import InvalidRequestError
from sensecert.evaluation import KNOWLEDGE, LABEL, Settings, evaluate, plots
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from tests.pipelines import at, halfspace, replace_in, save_manifest
from tests.server.evaluation.test_answers import run, save_data
from tests.server.evaluation.test_page import SAMPLING, SIDES, Page, save_halves, save_lit


@pytest.fixture
def measure(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "can_plot", lambda: False)
    folder, data = save_halves(tmp_path / "halves"), save_lit(tmp_path / "lit.npz")
    return lambda **more: evaluate(folder, data, tmp_path / "out", Settings(**SAMPLING, **more))


def journals(folder):
    return {path.name: path.read_text() for path in folder.glob("*.jsonl")}


def test_an_edit_alone_draws_nothing_for_the_radius(measure, tmp_path):
    summary, out = measure(sticker=3), tmp_path / "out"
    assert (list(journals(out)), summary.variants, summary.radii) == (["records-sticker-3.jsonl"], {}, [])
    scores = summary.edits["sticker 3"][LABEL]
    assert (scores.accuracy, scores.wrong, scores.classes) == (0.4, 0.2, {"left": 1 / 3, SIDES[1]: 1 / 2})
    assert scores.clean_accuracy >= 0.6
    assert [scores.accuracy_low, scores.accuracy_high] == pytest.approx(
        binomtest(2, 5).proportion_ci(), abs=1e-5
    )
    with (out / "records.csv").open(encoding="utf-8-sig") as file:
        assert [row["certified, sticker 3"] for row in csv.DictReader(file)] == list("11010")
    page = Page(out)
    assert page.tables["results"][1][0] == "Sticker 3 any content in any one square of 3 x 3 pixels"
    assert page.tables["matrix"][1:] == [[SIDES[0], "1", "", "2"], [SIDES[1], "1", "1", ""]]
    assert ("double masking" in page.text, "Sampling" in page.text, len(page.pictures)) == (True, False, 3)
    assert "--radii" in summary.notes[0]


def test_reruns_add_threats_and_resume_each(measure, tmp_path):
    measure()
    out, before = tmp_path / "out", journals(tmp_path / "out")
    measure(sticker=3)
    summary = measure(sticker=1)
    assert (list(summary.edits), summary.variants[KNOWLEDGE].accuracy[0]) == (["sticker 1", "sticker 3"], 0.6)
    assert journals(out).items() > before.items()

    first, second, *_ = (path := out / "records-sticker-3.jsonl").read_text().splitlines(keepends=True)
    path.write_text(first + second[:30])
    summary = measure()
    assert (list(summary.edits), "did not finish them: sticker 3" in summary.notes[0]) == (
        ["sticker 1"],
        True,
    )
    assert measure(sticker=3).edits["sticker 3"][LABEL].accuracy == 0.4
    assert (path.read_text().startswith(first), path.read_text().count("\n")) == (True, 5)

    path.replace(out / "records-sticker-4.jsonl")
    with pytest.raises(InvalidRequestError, match="against another threat"):
        measure(sticker=4)


def test_several_edits_and_the_radius_share_a_run(measure, tmp_path):
    summary = measure(radii=(0,), rotate=2, gain=(0.9, 1.1))
    assert {name: (by[LABEL].accuracy, by[LABEL].wrong) for name, by in summary.edits.items()} == {
        "rotate 2": (0.6, 0.2),
        "gain 0.9,1.1": (0.6, 0.2),
    }
    names = ["records-gain-0.9-1.1.jsonl", "records-rotate-2.jsonl", "records.jsonl"]
    assert sorted(journals(tmp_path / "out")) == names
    assert measure().edits == summary.edits


def test_levels_get_their_rows_through_a_server(measure, tmp_path):
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": ["left", "right"]}
    rules = "exactly_one(left, right).\nlit <=> left v right.\nunlit <=> !lit.\n"
    keys = {"format": 2, "interior": ["lit", "unlit"], "input_range": [0, 1]}
    folder = save_manifest(tmp_path / "halves", [sensor], ["left", "right"], [1, 8, 8], rules, **keys)
    replace_in(folder / "pipeline.toml", "[input]", '[levels]\nlight = ["lit", "unlit"]\n[input]')
    with np.load(tmp_path / "lit.npz") as lit:
        data = save_data(tmp_path / "d.npz", lit["labels"], lit["inputs"])
    with Server(ServerSettings((folder,), port=0)) as server:
        words = ("evaluate", "halves", data, "--server", server.address, "--out", tmp_path / "out")
        shown = run(*words, "--samples", 2000, "--alpha", 1e-6, "--sticker", 3, "--translate", 1).stdout
    edits = json.loads((tmp_path / "out/summary.json").read_text())["edits"]
    for rows in edits.values():
        assert {name: (s["accuracy"], s["wrong"]) for name, s in rows.items()} == {
            LABEL: (0.4, 0.2),
            "level light": (1, 0),
        }
    assert list(edits) == ["sticker 3", "translate 1"]
    assert "sticker 3, level light" in shown
    assert Page(tmp_path / "out").tables["results"][2][0] == "for the light"


def test_an_edit_that_cannot_be_asked_leaves_nothing(tmp_path):
    data = save_data(tmp_path / "d.npz", ["left"], [at(1)])
    with pytest.raises(InvalidRequestError, match="image"):
        evaluate(halfspace(tmp_path / "plane"), data, tmp_path / "out", Settings(99, radii=(0,), sticker=1))
    assert not (tmp_path / "out").exists()
    with pytest.raises(InvalidRequestError, match="gain is"):
        Settings(gain=(2, 3))
