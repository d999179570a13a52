import numpy as np
import onnx
import pytest
import tomlkit
from skl2onnx import to_onnx
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from sensecert import Certifier
from sensecert.datasets import load_dataset
from sensecert.errors import PipelineError
from sensecert.onboarding.choices import Choices
from sensecert.onboarding.scaffold import scaffold
from sensecert.pipeline.load import load_pipeline
from sensecert.transforms.lossless import int8_if_lossless
from sensecert.transforms.precision import convert
from sensecert_export.folding import fold_pipeline
from sensecert_export.pairing import pair_pipeline
from tests.pipelines import replace_in, save_manifest
from tests.server.files.test_folders import disk_full_at

RNG = np.random.default_rng(0)
WEIGHTS = {"u": RNG.normal(size=(48, 48)) / 7, "v": RNG.normal(size=(48, 24)), "w": RNG.normal(size=(24, 3))}
PIXELS = RNG.uniform(0, 255, (30, 3, 4, 4)).astype(np.float32)
USUAL = {"mean": [100.0, 128.0, 150.0], "std": [60.0, 74.0, 90.0]}
CLASSES = {"model": "m.onnx", "kind": "categorical", "atoms": list("abc")}
LAYERS = "f = Flatten(x)  g = MatMul(f, u)  h = MatMul(g, v)  r = Relu(h)  s = MatMul(r, w)"


def network(folder, sensors, takes="N,3,4,4", opset=17, last="y = Identity(s)", local="", **more):
    header = f'<ir_version: {3 if opset < 9 else 8}, opset_import: ["" : {opset}, "local" : 1]>'
    graph = f"m (float[{takes}] x) => (float[?,3] y) {{ {LAYERS} {last} }}"
    model = onnx.parser.parse_model(header + graph + local)
    for name, values in (WEIGHTS | more).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
        if opset < 9:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, values.shape))
    save_manifest(folder, sensors, list("abc"), (3, 4, 4), input_range=[0, 255], sigma=4.0)
    onnx.save(model, folder / "m.onnx")
    return folder


def clean_votes(folder, inputs=PIXELS):
    with Certifier(folder) as certifier:
        return np.array([certifier.sampler.clean_votes(x).counts for x in inputs])


def assert_alike(source, copy):
    before, after = clean_votes(source), clean_votes(copy)
    assert before.std(axis=0).max() > 0.3
    assert (before == after).mean(axis=0).min() >= 0.9


@pytest.mark.parametrize("precision", ["int8", "float16"])
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"takes": "N,4,4,3"},
        {"takes": "N,48"},
        {"takes": "1,3,4,4"},
        {"takes": "5,3,4,4"},
        {"opset": 7, "last": "y = Softmax(s)"},
        {"opset": 11},
        {
            "last": "y = local.F(s)",
            "local": '<domain: "local", opset_import: ["" : 17]> F (i) => (o) { o = Neg(i) }',
        },
    ],
    ids=str,
)
def test_a_copy_votes_as_its_source_however_the_input_is_adapted(tmp_path, form, precision):
    source = network(tmp_path / "source", [CLASSES], **form)
    replace_in(source / "pipeline.toml", "[input]\n", "[input]\n" + tomlkit.dumps(USUAL))
    convert(source, tmp_path / "copy", precision, PIXELS[:20])
    assert load_pipeline(tmp_path / "copy").sensors[0].model.low_precision
    assert_alike(source, tmp_path / "copy")


@pytest.mark.parametrize("precision", ["int8", "float16"])
def test_a_model_with_a_label_of_its_own_converts(tmp_path, precision):
    source = network(tmp_path / "source", [CLASSES | USUAL | {"output": "y"}], last="y = Softmax(s)")
    model = onnx.load(source / "m.onnx")
    model.graph.node.append(onnx.helper.make_node("ArgMax", ["y"], ["label"], axis=1, keepdims=0))
    model.graph.output.append(onnx.helper.make_tensor_value_info("label", onnx.TensorProto.INT64, ["N"]))
    onnx.save(model, source / "m.onnx")
    convert(source, tmp_path / "copy", precision, PIXELS[:20])
    assert_alike(source, tmp_path / "copy")


@pytest.mark.parametrize("precision", ["int8", "float16"])
def test_one_file_under_two_normalisations_and_probabilities_keep_their_meaning(tmp_path, precision):
    sensors = [
        CLASSES | {"kind": "binary", "mean": 128.0, "std": 0.5},
        {"model": "m.onnx", "kind": "binary", "atoms": list("pqr")} | USUAL,
    ]
    source = network(tmp_path / "source", sensors, last="y = Sigmoid(s)")
    convert(source, tmp_path / "copy", precision, PIXELS[:20])
    assert (tmp_path / "copy/pipeline.toml").read_text().count('scores = "probabilities"') == 2
    assert len(list((tmp_path / "copy").glob("*.onnx"))) == 2
    assert_alike(source, tmp_path / "copy")


@pytest.mark.parametrize(("precision", "gain"), [("int8", 1e3), ("float16", 1e-9)])
def test_a_copy_that_loses_the_answers_is_not_written(tmp_path, precision, gain):
    """One unused feature is far larger than the others, or all are too small for half precision."""
    scales = np.r_[gain, np.ones(47)] if precision == "int8" else np.full(48, gain)
    weights = {"u": WEIGHTS["u"] * scales, "v": WEIGHTS["v"] * (np.arange(48) > 0)[:, None]}
    source = network(tmp_path / "source", [CLASSES | USUAL], **weights)
    with pytest.raises(PipelineError, match=r"disagrees with its source.*the label changes on"):
        convert(source, tmp_path / "copy", precision, PIXELS)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("precision", ["int8", "float16"])
@pytest.mark.parametrize(
    "steps",
    [
        [LogisticRegression()],
        [PCA(8), LogisticRegression()],
        [PCA(8), DecisionTreeClassifier()],
    ],
    ids=str,
)
def test_scikit_learns_operators_stay_in_float32(tmp_path, steps, precision):
    x = PIXELS.reshape(len(PIXELS), -1) / 25
    model = make_pipeline(*steps).fit(x, np.array(list("cab"))[np.arange(len(x)) % 3])
    onnx.save(to_onnx(model, x[:1], target_opset=17), tmp_path / "m.onnx")
    scaffold([tmp_path / "m.onnx"], tmp_path / "source", Choices(sigma=0.05))
    convert(tmp_path / "source", tmp_path / "copy", precision, x)
    assert (model.classes_[clean_votes(tmp_path / "copy", x).argmax(axis=1)] == model.predict(x)).mean() > 0.9


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    source = network(tmp_path / "source", [CLASSES | USUAL])
    with pytest.raises(PipelineError, match="cannot write"), disk_full_at(100):
        convert(source, tmp_path / "copy", "int8", PIXELS)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("derive", [fold_pipeline, pair_pipeline])
def test_folding_refuses_scores_so_faint_that_a_soft_rule_outweighs_them(tmp_path, derive):
    source = network(tmp_path / "source", [CLASSES | USUAL], w=WEIGHTS["w"] / 1e4)
    (source / "rules.mln").write_text("exactly_one(a, b, c).\n0.2 a\n")
    replace_in(source / "pipeline.toml", "format = 1", 'format = 1\nrules = "rules.mln"')
    with pytest.raises(PipelineError, match="disagrees with its source"):
        derive(source, tmp_path / "copy")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("precision", ["int8", "float16"])
@pytest.mark.parametrize("derive", [fold_pipeline, pair_pipeline])
def test_transforms_chain_and_each_states_its_scores(tmp_path, derive, precision):
    source = network(tmp_path / "source", [CLASSES | USUAL], "N,4,4,3", opset=11, last="y = Softmax(s)")
    derive(source, tmp_path / "derived")
    convert(tmp_path / "derived", tmp_path / "copy", precision, PIXELS[:20])
    for name in ("derived", "copy"):
        tables = tomlkit.parse((tmp_path / name / "pipeline.toml").read_text())["sensors"]
        expected = ["logits"] if derive is fold_pipeline else ["probabilities", "logits"]
        assert [table["scores"] for table in tables] == expected
        assert (clean_votes(tmp_path / name)[:, :3] == clean_votes(source)).mean() >= 0.9


@pytest.mark.parametrize("precision", ["int8", "float16", "float32"])
def test_an_int8_pipeline_converts_again(tmp_path, precision):
    source = network(tmp_path / "source", [CLASSES | USUAL])
    convert(source, tmp_path / "int8", "int8", PIXELS[:20])
    convert(tmp_path / "int8", tmp_path / "again", precision, PIXELS[:20])
    assert load_pipeline(tmp_path / "again").sensors[0].model.low_precision == (precision != "float32")
    assert_alike(source, tmp_path / "again")


@pytest.mark.parametrize(("gain", "kept"), [(1, "copy"), (40, "source"), (1e3, "source")])
def test_int8_is_kept_only_if_it_certifies_as_much(tmp_path, caplog, gain, kept):
    """One unused feature is larger than the others by `gain`, and so makes their steps coarse."""
    weights = {"u": WEIGHTS["u"] * np.r_[gain, np.ones(47)], "v": WEIGHTS["v"] * (np.arange(48) > 0)[:, None]}
    source = network(tmp_path / "source", [CLASSES | USUAL], **weights)
    inputs = np.random.default_rng(1).uniform(0, 255, (100, 3, 4, 4)).astype(np.float32)
    labels = clean_votes(source, inputs).argmax(axis=1)
    np.savez(tmp_path / "data.npz", inputs=inputs, labels=labels, classes=list("abc"))
    with caplog.at_level("INFO", "sensecert"):
        assert int8_if_lossless(source, tmp_path / "copy", load_dataset(tmp_path / "data.npz")).name == kept
    assert ("stay in float32" in caplog.text) == (kept == "source")
