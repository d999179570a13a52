import json

import numpy as np
import onnx
import pytest

from sensecert.onboarding.choices import Choices
from sensecert.onboarding.scaffold import scaffold
from sensecert.pipeline.load import load_pipeline
from tests.pipelines import save_linear

RGB, NUMBERED = ("red", "green", "blue"), ("m_0", "m_1", "m_2")
BY_COLUMN = {2: "blue", 0: "red", 1: "green"}
ODD = ("a\x7f\nb", 'say "hi"', "back\\slash 🦊")


def classes(path, metadata, width=3):
    save_linear(path, np.eye(4, width))
    model = onnx.load(path)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    scaffold([path], path.parent / "p", Choices())
    return load_pipeline(path.parent / "p").classes


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("names", str(BY_COLUMN), RGB),
        ("id2label", json.dumps(BY_COLUMN), RGB),
        ("class_to_idx", json.dumps({name: i for i, name in BY_COLUMN.items()}), RGB),
        ("config", json.dumps({"hidden_size": 8, "id2label": BY_COLUMN}), RGB),
        ("Class Names", str(list(RGB)), RGB),
        ("labels", "red, green, blue", RGB),
        ("classes", "red\ngreen\nblue\n", RGB),
        ("names", "['crane', 'owl', 'crane']", ("crane_0", "owl", "crane_2")),
        ("names", json.dumps(ODD), ODD),
        ("names", "['red', 'green']", NUMBERED),
        ("names", "list('abc')", NUMBERED),
        pytest.param("names", "[" * 100_000, NUMBERED, id="deeply nested"),
        ("author", "Ann, Bo, Cy", NUMBERED),
    ],
)
def test_class_names_come_from_metadata(tmp_path, key, text, expected):
    assert classes(tmp_path / "m.onnx", {key: text}) == expected


@pytest.mark.parametrize("file", ["m.onnx", "onnx/m.onnx"])
def test_class_names_come_from_a_hugging_face_config(tmp_path, file):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": BY_COLUMN}))
    assert classes(tmp_path / file, {}) == RGB


def test_two_names_for_one_column_are_false_and_true(tmp_path):
    assert classes(tmp_path / "m.onnx", {"labels": "ham,spam"}, width=1) == ("ham", "spam")
    assert load_pipeline(tmp_path / "p").atoms == ("spam",)
