"""Whether scores are logits or probabilities, in graphs whose right vote is the sign of x[0]."""

import tomllib

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from sensecert import Certifier
from sensecert.errors import PipelineError
from sensecert.onboarding.choices import Choices
from sensecert.onboarding.scaffold import scaffold
from sensecert.pipeline.load import load_pipeline
from tests.pipelines import at, save_manifest, save_model

HEADER = """
<ir_version: 9, opset_import: ["" : 18, "own" : 1]>
g (float[N, 4] x) => (float[N, ?] y)
<float[4, {width}] w = {{{weights}}}, float zero = {{0}}, float half = {{0.5}}, float one = {{1}},
 float hundred = {{100}}, float step = {{0.00390625}}, int8 least = {{-128}}, bool yes = {{1}},
 int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] third = {{2}}, float[2, 1] pool = {{1, 0}}>
{{ z = MatMul(x, w) {body} }}
<domain: "own", opset_import: ["" : 18]> squash (a) => (b) {{ b = Sigmoid(a) }}
"""
PAIR = "n = Neg(z) c = Concat<axis = 1>(z, n) "
PROBABILITIES = {
    "quantised": "s = Sigmoid(z) q = QuantizeLinear(s, step, least) y = DequantizeLinear(q, step, least)",
    "clamped": "s = Sigmoid(z) y = Clip(s, step, one)",
    "clamp alone": "s = Add(z, half) y = Clip(s, zero, one)",
    "min and max": "s = Add(z, half) t = Max(s, zero) y = Min(t, one)",
    "averaged": "s = Sigmoid(z) t = HardSigmoid(z) u = Add(s, t) y = Mul(u, half)",
    "reduced": "s = Sigmoid(z) c = Concat<axis = 1>(s, s) y = ReduceMean(c, second)",
    "function": "y = own.squash(z)",
    "by hand": "n = Neg(z) e = Exp(n) d = Add(e, one) y = Div(one, d)",
    "odds": "c = Tanh(z) e = Exp(c) d = Add(one, e) y = Div(e, d)",
    "from tanh": "t = Tanh(z) u = Add(t, one) y = Mul(half, u)",
    "half precision": "s = Sigmoid(z) h = Cast<to = 10>(s) y = Cast<to = 1>(h)",
    "softmax column": PAIR + "s = Softmax(c) y = Slice(s, first, second, second)",
    "from its log": PAIR + "l = LogSoftmax(c) s = Exp(l) y = Slice(s, first, second, second)",
    "pooled": PAIR + "s = Softmax(c) y = MatMul(s, pool)",
    "branches": """y = If<then_branch = a () => (float[N, 1] p) { p = Sigmoid(z) },
        else_branch = b () => (float[N, 1] q) { q = HardSigmoid(z) }>(yes)""",
}
LOGITS = {
    "plain": "y = Identity(z)",
    "tanh": "y = Tanh(z)",
    "centred": "s = Sigmoid(z) y = Sub(s, half)",
    "log odds": "s = Sigmoid(z) r = Sub(one, s) a = Log(s) b = Log(r) y = Sub(a, b)",
    "gated": "s = Sigmoid(z) y = Mul(z, s)",
    "unknown operator": "y = Asinh(z)",
}
NEITHER = {
    "percentages": "s = Sigmoid(z) y = Mul(s, hundred)",
    "log-probabilities": "s = Sigmoid(z) y = Log(s)",
    "negated softplus": "n = Neg(z) s = Softplus(n) y = Neg(s)",
}
UNKNOWN = {
    "relu": ("y = Relu(z)", "logits"),
    "hidden squashing": ("a = Softsign(z) b = Add(a, one) y = Mul(b, half)", "probabilities"),
}


def save(folder, body, width=1):
    weights = ", ".join(map(str, np.eye(4, width).ravel()))
    model = onnx.parser.parse_model(HEADER.format(body=body, width=width, weights=weights))
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def by_hand(folder, **keys):
    sensor = {"model": "m.onnx", "kind": "binary", "atoms": ["yes"]} | keys
    return save_manifest(folder, [sensor], ["no", "yes"], interior=["no"])


def initialised(path, **choices):
    scaffold([path], path.parent / "p", Choices(**choices))
    return tomllib.loads((path.parent / "p/pipeline.toml").read_text())["sensors"][0]


def assert_votes_by_sign(folder):
    with Certifier(folder, workers=1) as certifier:
        assert [certifier.sampler.clean_votes(at(x)).counts[0] for x in (-2, -0.1, 0.1, 2)] == [0, 0, 1, 1]


@pytest.mark.parametrize("name", PROBABILITIES | LOGITS)
def test_scores_are_derived_from_the_graph_and_written_down(tmp_path, name):
    path = save(tmp_path, (PROBABILITIES | LOGITS)[name])
    assert_votes_by_sign(by_hand(tmp_path))
    assert initialised(path)["scores"] == ("logits" if name in LOGITS else "probabilities")


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
def test_onnxruntimes_quantiser_keeps_the_reading(tmp_path, form, last):
    feeds = iter([{"x": np.float32([[-4] * 4, [4] * 4])}])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    path = save(tmp_path, f"y = {last}(z)")
    quantization.quantize_static(path, path, reader, form, activation_type=quantization.QuantType.QUInt8)
    assert load_pipeline(by_hand(tmp_path)).sensors[0].probabilities == (last == "Sigmoid")
    assert_votes_by_sign(tmp_path)


@pytest.mark.parametrize("name", NEITHER)
@pytest.mark.parametrize("scores", [None, "logits", "probabilities"])
def test_scores_that_would_always_vote_one_way_are_refused(tmp_path, name, scores):
    save(tmp_path, NEITHER[name])
    pipeline = load_pipeline(by_hand(tmp_path, scores=scores))  # so that its certificates still verify
    with pytest.raises(PipelineError, match=r"sensors\[0\].scores: 'y'"):
        Certifier(pipeline)


def test_a_sigmoid_is_never_read_as_logits(tmp_path):
    save(tmp_path, "y = Sigmoid(z)")
    with pytest.raises(PipelineError, match="always vote true"):
        Certifier(by_hand(tmp_path, scores="logits"))


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_cannot_be_known_is_refused_until_it_is_declared(tmp_path, name):
    body, scores = UNKNOWN[name]
    path = save(tmp_path, body)
    with pytest.raises(PipelineError, match="set scores to"):
        Certifier(by_hand(tmp_path))
    with pytest.raises(PipelineError, match="set --scores to"):
        initialised(path)
    initialised(path, scores=scores)
    assert_votes_by_sign(tmp_path / "p")


def test_logits_and_probabilities_side_by_side_are_refused(tmp_path):
    save(tmp_path, "s = Sigmoid(z) y = Concat<axis = 1>(z, s)")
    with pytest.raises(PipelineError, match="set scores to"):
        Certifier(by_hand(tmp_path, atoms=["yes", "other"]))


@pytest.mark.parametrize(
    ("body", "kind", "scores"),
    [
        (PROBABILITIES["quantised"], "binary", "probabilities"),
        (PROBABILITIES["by hand"], "binary", "probabilities"),
        (PROBABILITIES["quantised"].replace("Sigmoid", "Softmax"), "categorical", "probabilities"),
        ("s = Softmax(z) y = Slice(s, first, third, second)", "categorical", "probabilities"),
        ("t = Tanh(z) e = Exp(t) s = ReduceSum(e, second) y = Div(e, s)", "categorical", "probabilities"),
        ("y = LogSoftmax(z)", "categorical", "logits"),
        ("y = Relu(z)", "categorical", "logits"),
        ("s = Softmax(z) y = Mul(s, hundred)", "categorical", "logits"),
    ],
)
def test_several_columns_are_categorical_unless_they_stand_alone(tmp_path, body, kind, scores):
    sensor = initialised(save(tmp_path, body, width=3))
    assert (sensor["kind"], sensor["scores"]) == (kind, scores)


def test_logits_beside_their_own_sigmoid_are_one_sensor(tmp_path):
    nodes = [("MatMul", "x w", "z"), ("Sigmoid", "z", "y")]
    save_model(tmp_path / "m.onnx", nodes, ["y", "z"], w=np.eye(4, 1, dtype=np.float32))
    initialised(tmp_path / "m.onnx")
    assert load_pipeline(tmp_path / "p").classes == ("not_m", "m")
    assert_votes_by_sign(tmp_path / "p")


def test_scores_sorted_by_size_are_no_classes(tmp_path):
    path = save(tmp_path, "top, places = TopK(z, third) y = Softmax(top)", width=3)
    with pytest.raises(PipelineError, match="order of size"):
        initialised(path)
    with pytest.raises(PipelineError, match="order of size"):
        Certifier(by_hand(tmp_path, kind="categorical", atoms=["yes", "other"]))
