"""report.html, mostly for a pipeline that tells which half of an image is brighter."""

import base64
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

from sensecert.datasets import load_dataset
from sensecert.evaluation import ALONE, KNOWLEDGE, Settings, evaluate, plots
from tests.pipelines import at, halfspace, save_manifest, save_model, signs
from tests.server.evaluation.test_answers import bits, save_data
from tests.server.service.test_named_inputs import car

SIDES = ["left", '<b onclick="x">right</b>']
SAMPLING = {"samples": 2000, "alpha": 1e-6}


@pytest.fixture(autouse=True)
def without_matplotlib(monkeypatch):
    monkeypatch.setattr(plots, "can_plot", lambda: False)


class Page(HTMLParser):
    """Its text, its tags, and the cells of each table by the table's first class."""

    def __init__(self, folder):
        super().__init__()
        self.source, self.pieces, self.tags = (folder / "report.html").read_text("utf-8"), [], []
        self.tables, self.rows = {}, None
        self.feed(self.source)
        self.text = " ".join("".join(self.pieces).split())
        self.pictures = [attributes["src"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self.rows = self.tables[dict(attributes)["class"].split()[-1]] = []
        elif tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.rows = None if tag == "table" else self.rows

    def handle_data(self, data):
        self.pieces.append(data)
        if self.rows and self.rows[-1]:
            self.rows[-1][-1] = " ".join(f"{self.rows[-1][-1]} {data}".split())


def bright(*columns):
    image = np.zeros((1, 8, 8), np.float32)
    image[..., list(columns)] = 1
    return image


def save_halves(folder):
    weights = np.outer(2 * bright(0, 1, 2, 3).ravel() - 1, [1, -1]).astype(np.float32)
    nodes = [("Flatten", "x", "flat"), ("MatMul", "flat w", "y")]
    save_model(folder / "m.onnx", nodes, ["y"], shape=(1, 8, 8), w=weights)
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": SIDES}
    return save_manifest(folder, [sensor], SIDES, [1, 8, 8], input_range=[0, 1])


def save_lit(path):
    """Right twice; right until it is shifted; certified but wrong; and on the boundary."""
    inputs = [bright(0, 1, 2), bright(5, 6, 7), bright(3), bright(0, 1), bright()]
    np.savez(path, inputs=inputs, labels=[0, 1, 0, 1, 0], classes=SIDES)
    return path


def test_the_page_tells_of_the_run_and_needs_nothing_else(tmp_path):
    halves, data = save_halves(tmp_path / "halves"), save_lit(tmp_path / "lit.npz")
    summary = evaluate(halves, data, tmp_path / "out", Settings(**SAMPLING, radii=(0, 1.05)))
    page, scores = Page(tmp_path / "out"), summary.variants[KNOWLEDGE]
    assert (scores.accuracy, scores.wrong) == ([0.6, 0.4], [0.2, 0.2])
    assert [scores.wrong_low[0], scores.wrong_high[0]] == pytest.approx(
        binomtest(1, 5).proportion_ci(), abs=1e-5
    )
    assert page.tables["results"][2][1:4] == ["40.0 5.3–85.3", "20.0 0.5–71.6", "40.0"]  # noqa: RUF001
    assert page.tables["matrix"] == [
        ["", *SIDES, "not certified"],
        [SIDES[0], "2", "", "1"],
        [SIDES[1], "1", "1", ""],
    ]
    fingerprint = json.loads((tmp_path / "out/evaluation.json").read_text())["data"]
    for words in (
        summary.digest,
        fingerprint,
        "lit.npz: 5 examples",
        'The label "left" holds for every input',
    ):
        assert words in page.text
    assert re.findall(r"lit\.npz\[(\d)]", page.text)[:3] == ["3", "4", "2"]
    weakest = Image.open(
        io.BytesIO(base64.b64decode(page.pictures[0].removeprefix("data:image/png;base64,")))
    )
    assert np.array_equal(weakest, 255 * bright(0, 1)[0])

    own = next(attributes["points"] for _, attributes in page.tags if attributes.get("class") == "own")
    heights = [100 - float(point.split(",")[1]) for point in own.split()]
    assert (heights[0], heights[-1], heights) == (60, 0, sorted(heights, reverse=True))
    assert str(tmp_path) not in page.source
    assert not [tag for tag, has in page.tags if tag in ("script", "link", "a") or "onclick" in has]


def test_data_of_one_class_in_a_folder_is_named_without_its_path(tmp_path):
    (tmp_path / "things/left").mkdir(parents=True)
    for name, x in (("a\n.npy", -9), ("b.npy", 9)):
        np.save(tmp_path / "things/left" / name, at(x))
    summary = evaluate(halfspace(tmp_path / "plane"), tmp_path / "things", tmp_path / "out", Settings(99))
    page = Page(tmp_path / "out")
    assert (summary.variants[KNOWLEDGE].wrong[0], list(summary.classes)) == (0.5, ["left"])
    assert sorted(page.tables["matrix"][1]) == ["", "1", "1", "left"]
    assert ("things: 2 examples" in page.text, r"a\n.npy" in page.text, page.pictures) == (True, True, [])
    assert str(tmp_path) not in page.source


def test_an_answers_matrix_counts_each_place(tmp_path):
    folder = bits(tmp_path / "bits")
    data = load_dataset(save_data(tmp_path / "d.npz"))
    evaluate(folder, data, tmp_path / "out", Settings(8000, 1e-6))
    page = Page(tmp_path / "out")
    assert page.tables["matrix"][1:] == [["0", "4", "4", ""], ["1", "", "4", ""]]
    assert page.tables["mistakes"][1:] == [["0000", "1111", "1"]]
    assert "d.npz: 3 examples" in page.text


def test_named_inputs_are_evaluated(tmp_path):
    speed = np.array([[90, 0, 0], [10, 0, 0], [90, 0, 0]], np.float32)
    np.savez(
        tmp_path / "d.npz",
        speed=speed,
        camera=np.ones((3, 1, 2, 2), np.float32),
        labels=["fast", "slow", "slow"],
    )
    summary = evaluate(
        car(tmp_path / "car"), tmp_path / "d.npz", tmp_path / "out", Settings(500, radii=(0.25,))
    )
    assert [(s.accuracy, s.wrong) for s in map(summary.variants.get, (KNOWLEDGE, ALONE))] == [
        ([2 / 3], [1 / 3])
    ] * 2
    assert "just one of the named inputs moves" in Page(tmp_path / "out").text


def test_a_query_is_evaluated_on_a_marginal_pipeline(tmp_path):
    data = save_data(tmp_path / "d.npz", ["true", "false", "false"], [at(9), at(-9), at(9)])
    settings = Settings(500, radii=(0.25,), query="stop ^ octagon", attacked_shares=(1,))
    summary = evaluate(signs(tmp_path / "signs", one_file=True), data, tmp_path / "out", settings)
    assert [(s.accuracy, s.wrong) for s in summary.variants.values()] == [([2 / 3], [1 / 3])] * 2
    assert Page(tmp_path / "out").tables["mistakes"][1:] == [["false", "true", "1"]]
