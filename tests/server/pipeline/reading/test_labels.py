"""Graphs that give their own decision. Votes are checked against the estimator's."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sensecert import Certifier
from sensecert.errors import PipelineError
from sensecert.onboarding.choices import Choices
from sensecert.onboarding.scaffold import scaffold
from sensecert.pipeline.load import load_pipeline
from tests.pipelines import save_manifest

pytestmark = pytest.mark.filterwarnings("ignore")

ESTIMATORS = {
    "svc": SVC(),
    "svc with probabilities": SVC(probability=True, random_state=0),
    "svc by pairs": make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")),
    "linear svc": LinearSVC(),
    "one against rest": OneVsRestClassifier(LogisticRegression()),
    "one against one": OneVsOneClassifier(LinearSVC()),
    "tree": DecisionTreeClassifier(random_state=0),
    "neighbours": KNeighborsClassifier(),
    "bayes": GaussianNB(),
}
POINTS = np.random.default_rng(1).normal(0, 2, (60, 2)).astype(np.float32)


def export(folder, estimator, labels):
    centres = np.float32([[-2, 0], [2, 0], [0, 3], [0, -3]])[: len(labels)]
    rows = np.repeat(centres, 15, axis=0) + np.random.default_rng(0).normal(size=(15 * len(labels), 2))
    estimator.fit(rows.astype(np.float32), np.repeat(labels, 15))
    onnx.save(to_onnx(estimator, POINTS[:1], target_opset={"": 17, "ai.onnx.ml": 3}), folder / "m.onnx")
    return estimator.predict(POINTS).astype(str).tolist()


def votes(folder):
    with Certifier(folder, workers=1) as certifier:
        return [certifier.pipeline.atoms[certifier.sampler.clean_votes(x).counts.argmax()] for x in POINTS]


def initialised(folder):
    scaffold([folder / "m.onnx"], folder / "p", Choices())
    return folder / "p"


def by_hand(folder, atoms, output="output_probability", kind="categorical"):
    sensor = {"model": "m.onnx", "output": output, "kind": kind, "atoms": atoms}
    interior = ["other"] * (len(atoms) == 1)
    return save_manifest(folder, [sensor], atoms + interior, shape=[2], interior=interior)


def save(folder, outputs, body):
    text = f"""<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>
         g (float[N, 2] x) => ({outputs})
        <float[2, 2] w = {{1, 0, 0, 1}}, float[2, 4] both = {{1, 0, 0, 1, 0, 1, 1, 0}}, float low = {{0.49}},
         float[2, 1] column = {{1, 0}}, int64 one = {{1}}, string[2] names = {{"ant", "bee"}}> {{ {body} }}"""
    onnx.save(onnx.parser.parse_model(text), folder / "m.onnx")


@pytest.mark.parametrize("labels", [[1, 2], ["ant", "bee", "cow"]], ids=["two numbers", "three names"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_init_votes_as_the_estimator_predicts(tmp_path, name, labels):
    predicted = export(tmp_path, ESTIMATORS[name], labels)
    assert votes(initialised(tmp_path)) == predicted


def test_an_outlier_detector_keeps_its_own_two_labels(tmp_path):
    predicted = export(tmp_path, IsolationForest(n_estimators=2, random_state=0), [0, 1])
    assert votes(initialised(tmp_path)) == predicted
    with Certifier(by_hand(tmp_path, ["inlier"], output="scores", kind="binary")) as certifier:
        assert [certifier.sampler.clean_votes(x).counts[0] for x in POINTS] == [x == "1" for x in predicted]


@pytest.mark.parametrize(
    ("name", "labels", "atoms"),
    [
        ("svc", ["ant", "bee"], ["ant", "bee"]),
        ("svc", [0, 1], ["no", "yes"]),
        ("svc by pairs", [1, 2, 3], ["a", "b", "c"]),
        ("svc by pairs", [1, 2, 3, 4], list("abcdef")),
        ("one against rest", [1, 2], ["0", "1"]),
        ("tree", ["ant", "bee"], ["bee", "ant"]),
    ],
)
def test_a_written_pipeline_that_contradicts_the_label_opens_but_does_not_run(tmp_path, name, labels, atoms):
    predicted = export(tmp_path, ESTIMATORS[name], labels)
    pipeline = load_pipeline(by_hand(tmp_path, atoms))
    with pytest.raises(PipelineError, match="own label 'output_label'"):
        Certifier(pipeline)
    assert votes(by_hand(tmp_path, list(map(str, labels)), output="output_label")) == predicted


def test_atoms_that_were_swapped_to_undo_a_flip_are_kept(tmp_path):
    predicted = export(tmp_path, SVC(), ["ant", "bee"])
    assert votes(by_hand(tmp_path, ["bee", "ant"])) == predicted
    with pytest.raises(PipelineError, match="in this order"):
        votes(by_hand(tmp_path, ["bee", "ant"], output="output_label"))


def test_a_flip_is_found_when_the_label_output_was_removed(tmp_path):
    predicted = export(tmp_path, SVC(), ["ant", "bee"])
    model = onnx.load(tmp_path / "m.onnx")
    del model.graph.output[0]
    onnx.save(model, tmp_path / "m.onnx")
    assert votes(initialised(tmp_path)) == predicted


def test_a_threshold_just_off_one_half_is_found_and_followed(tmp_path):
    save(tmp_path, "float[N, 1] p, bool[N, 1] y", "z = MatMul(x, column) p = Sigmoid(z) y = Greater(p, low)")
    with pytest.raises(PipelineError, match='set output = "y"'):
        votes(by_hand(tmp_path, ["yes"], output="p", kind="binary"))
    with Certifier(initialised(tmp_path)) as certifier:
        assert certifier.sampler.clean_votes(np.float32([-0.02, 0])).counts.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("declared", "last", "names"),
    [
        ("int64", "Add(i, one)", ["1", "2"]),
        ("string", "Gather(names, i)", ["ant", "bee"]),
        (
            "string",
            'ai.onnx.ml.CategoryMapper<cats_int64s = [1, 0], cats_strings = ["b", "a"]>(i)',
            ["a", "b"],
        ),
    ],
)
def test_the_nearest_class_wins_where_scores_are_distances(tmp_path, declared, last, names):
    body = f"d = MatMul(x, w) i = ArgMin<axis = 1, keepdims = 0>(d) y = {last}"
    save(tmp_path, f"float[N, 2] d, {declared}[N] y", body)
    assert votes(initialised(tmp_path)) == [names[i] for i in POINTS.argmin(axis=1)]
    with pytest.raises(PipelineError, match="own label"):
        votes(by_hand(tmp_path, ["a", "b"], output="d"))


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w) n = Neg(a) b = MatMul(n, w)",
        "c = MatMul(x, both) a, b = Split<axis = 1, num_outputs = 2>(c)",
    ],
)
def test_a_label_says_nothing_of_another_head(tmp_path, body):
    save(tmp_path, "float[N, 2] a, float[N, 2] b, int64[N, 1] y", f"{body} y = ArgMax<axis = 1>(a)")
    assert votes(by_hand(tmp_path, ["p", "q"], output="b")) == ["pq"[i] for i in POINTS.argmin(axis=1)]
    assert [sensor.output for sensor in load_pipeline(initialised(tmp_path)).sensors] == ["a", "b"]


def test_a_flag_of_confidence_is_no_label(tmp_path):
    body = "p = Softmax(x) top = ReduceMax(p, axes) sure = Greater(top, low)"
    save(tmp_path, "bool[N, 1] sure, float[N, 2] p", "axes = Constant<value_ints = [1]>() " + body)
    assert votes(initialised(tmp_path)) == [f"m_{i}" for i in POINTS.argmax(axis=1)]


def test_a_label_for_each_column_makes_logits_binary(tmp_path):
    body = "zero = Constant<value_float = 0.0>() z = MatMul(x, both) y = Greater(z, zero)"
    save(tmp_path, "float[N, 4] z, bool[N, 4] y", body)
    assert not load_pipeline(initialised(tmp_path)).sensors[0].categorical
