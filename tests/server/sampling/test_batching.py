"""A draw's scores are those that the model gives it alone, and ordinary models still run in batches."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto
from skl2onnx import to_onnx
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from sensecert import Certifier
from sensecert.onboarding.choices import Choices
from sensecert.onboarding.scaffold import scaffold
from sensecert.sampling.batching import obstacle_to_batches
from sensecert.sampling.devices.cpu import Device
from sensecert.transforms.precision import convert
from tests.pipelines import save_manifest, save_model

CPU = Device(workers=1)
FOUR = list("abcd")
CONSTANTS = {"zero": [0], "one": [1], "far": np.float32(50), "flat": [-1], "many": 64}
CONSTANTS |= {"pairs": [-1, 2, 4]}
CONSTANTS |= {"first": 0, "row": [1, 4], "square": [-1, 4], "end": [2**62], "back": [-1], "start": [-(2**62)]}

# Most of these act only on inputs, or at batch sizes, that no probe would try.
MIXING = {
    "mean": [("ReduceMean", "x", "m"), ("Sub", "x m", "y")],
    "minimum": [("ReduceMin", "x", "m"), ("Sub", "x m", "y")],
    "gain past a threshold": [("ReduceMax", "x", "m"), ("Max", "m far", "g"), ("Div", "x g", "y")],
    "softmax down the batch": [("Softmax", "x", "y", {"axis": 0})],
    "running sum": [("CumSum", "x first", "y")],
    "reversed": [("Slice", "x back start zero back", "y")],
    "shifted": [("Pad", "x shift", "y")],
    "attention across rows": [("Gemm", "x x", "g", {"transB": 1}), ("MatMul", "g x", "y")],
    "transposed in memory": [("Transpose", "x", "t"), ("Reshape", "t square", "y")],
    "the first row": [("Gather", "x zero", "r"), ("Add", "x r", "y")],
    "scaled by the batch size": [
        ("Shape", "x", "s", {"end": 1}),
        ("Cast", "s", "n", {"to": TensorProto.FLOAT}),
        ("Div", "x n", "y"),
    ],
    **{
        f"a large batch, by {operator}": [
            ("Shape", "x", "s", {"end": 1}),
            (operator, "s many", "large"),
            ("Cast", "large", "n", {"to": TensorProto.FLOAT}),
            ("Add", "x n", "y"),
        ]
        for operator in ("Div", "Equal", "Greater")
    },
    "dynamic quantisation": [("DynamicQuantizeLinear", "x", "q s z"), ("DequantizeLinear", "q s z", "y")],
    "joined end to end": [
        ("Concat", "x x", "c", {"axis": 0}),
        ("Reshape", "c pairs", "p"),
        ("ReduceMax", "p one", "y", {"keepdims": 0}),
    ],
    "a baked reshape": [("Reshape", "x row", "y")],
}


def pipeline(folder, nodes, batch):
    save_model(folder / "m.onnx", nodes, ["y"], batch=batch, shift=[1, 0, -1, 0], **CONSTANTS)
    return save_manifest(folder, [{"model": "m.onnx", "kind": "categorical", "atoms": FOUR}], FOUR)


def run(proto, batch):
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {proto.graph.input[0].name: batch})[0]


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("name", MIXING)
def test_a_model_that_mixes_rows_gives_each_draw_its_scores_at_batch_one(tmp_path, name, batch):
    inputs = np.float32(np.random.default_rng(0).normal(size=(64, 4)) * 40)
    with Certifier(pipeline(tmp_path, MIXING[name], batch), workers=1) as certifier:
        (network,) = certifier.sampler.networks
    proto = onnx.load(tmp_path / "m.onnx")
    assert obstacle_to_batches(proto, "x", inputs[0], ["y"], None, CPU)
    assert np.array_equal(network.scores(inputs)[0], np.concatenate([run(proto, x[None]) for x in inputs]))


def test_a_fixed_batch_that_mixes_rows_is_filled_with_one_draw(tmp_path):
    with Certifier(pipeline(tmp_path, MIXING["minimum"], 3), workers=1) as certifier:
        inputs = np.arange(20, dtype=np.float32).reshape(5, 4)
        assert certifier.sampler.networks[0].scores(inputs)[0].tolist() == [[0, 1, 2, 3]] * 5


@pytest.mark.parametrize(("bias", "rows"), [(np.ones((1, 4)), 3), (np.eye(3, 4), 1)])
def test_a_baked_batch_runs_whole_unless_its_rows_are_different_functions(tmp_path, bias, rows):
    nodes = [("Reshape", "x to", "r"), ("Add", "r bias", "y")]
    save_model(tmp_path / "m.onnx", nodes, ["y"], batch=3, to=[3, 4], bias=np.float32(bias))
    folder = save_manifest(tmp_path, [{"model": "m.onnx", "kind": "categorical", "atoms": FOUR}], FOUR)
    with Certifier(folder, workers=1) as certifier:
        (network,) = certifier.sampler.networks
    assert network.rows_a_run == rows
    assert (network.scores(np.zeros((7, 4), np.float32))[0] == bias[0]).all()


def random_node(rng, values, name):
    """An operator with random axes, on earlier values. Many do not run."""
    a, b = values[-1], rng.choice(values)
    axis = int(rng.integers(-3, 3))
    constants = {
        f"{name}axes": [axis],
        f"{name}axis": axis,
        f"{name}shape": rng.choice([-1, 0, 1, 2, 3, 6], rng.integers(1, 5)),
        f"{name}w": np.float32(rng.normal(size=rng.choice([1, 2, 3, 6], rng.integers(1, 4)))),
        f"{name}pads": rng.integers(-1, 2, 2),
    }
    choices = [
        *[("Reshape", f"{a} {name}shape", name)] * 4,
        *[("Transpose", a, name, {"perm": rng.permutation(rng.integers(2, 5)).tolist()})] * 4,
        ("Expand", f"{a} {name}shape", name),
        ("Tile", f"{a} {name}shape", name),
        ("Flatten", a, name, {"axis": axis}),
        ("Unsqueeze", f"{a} {name}axes", name),
        ("Mul", f"{a} {b}", name),
        ("Add", f"{a} {name}w", name),
        ("MatMul", f"{a} {b}", name),
        ("MatMul", rng.choice([f"{a} {name}w", f"{name}w {a}"]), name),
        ("Gemm", f"{a} {name}w", name, {"transA": axis % 2}),
        (
            "Einsum",
            f"{a} {b}",
            name,
            {"equation": str(rng.choice(["aij,ajk->aik", "aij,bij->aj", "...i,...j->...ij"]))},
        ),
        ("ReduceMax", f"{a} {name}axes", name, {"keepdims": int(rng.integers(2))}),
        ("Softmax", a, name, {"axis": axis}),
        ("LayerNormalization", f"{a} {name}w", name, {"axis": axis}),
        ("CumSum", f"{a} {name}axis", name),
        *[("Concat", f"{a} {b}", name, {"axis": axis})] * 2,
        ("Gather", f"{a} {name}pads", name, {"axis": axis}),
        ("Slice", f"{a} back start {name}axes back", name),
        ("Pad", f"{a} {name}pads  {name}axes".replace("  ", " far "), name),
        ("Trilu", a, name),
    ]
    return choices[rng.integers(len(choices))], constants


def test_on_random_graphs_a_proof_means_that_every_batch_size_agrees_with_batch_one(tmp_path):
    rng, proved, refuted = np.random.default_rng(0), 0, 0
    inputs = np.float32(rng.normal(size=(6, 2, 3)))
    for _ in range(60):
        nodes, values, constants = [], ["x"], dict(CONSTANTS)
        for attempt in range(14):
            node, more = random_node(rng, values, f"v{attempt}")
            save_model(tmp_path / "m.onnx", [*nodes, node], [node[2]], (2, 3), **constants | more)
            proto = onnx.load(tmp_path / "m.onnx")
            try:
                session = CPU.open_session(proto)
                found = [session.run(None, {"x": inputs[:size]})[0] for size in (2, 3, 5, 6)]
                alone = np.concatenate([session.run(None, {"x": x[None]})[0].ravel() for x in inputs])
            except Exception:
                continue
            if not alone.size:
                continue
            nodes, values, constants = [*nodes, node], [*values, node[2]], constants | more
            agrees = all(
                each.size * 6 == alone.size * size
                and np.allclose(each.ravel(), alone[: each.size], 1e-3, 1e-3)
                for each, size in zip(found, (2, 3, 5, 6), strict=True)
            )
            is_proved = not obstacle_to_batches(proto, "x", inputs[0], [node[2]], None, CPU)
            assert agrees or not is_proved, nodes
            proved, refuted = proved + is_proved, refuted + (not agrees)
    assert min(proved, refuted) > 40


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(3, 8, 4, 4), nn.Parameter(torch.randn(1, 1, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        patches = self.patches(x).flatten(2).transpose(1, 2)
        return self.layer(torch.cat([self.token.expand(x.shape[0], -1, -1), patches], 1))[:, 0, :4]


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        layers = (
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 8, 3),
            nn.GroupNorm(2, 8),
            nn.Hardswish(),
            nn.MaxPool2d(2),
        )
        self.body, self.head = nn.Sequential(*layers, nn.Upsample(scale_factor=2)), nn.Linear(8, 4)

    def forward(self, x):
        x = self.body(x - x.amin(dim=(1, 2, 3), keepdim=True))
        n, c, h, w = x.shape
        shuffled = x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, -1, h, w)
        return self.head(shuffled.mean((2, 3)) * x.view(x.size(0), c, -1).amax(2).sigmoid()).softmax(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(24, 4, batch_first=True)

    def forward(self, x):
        return self.cell(x.transpose(1, 2).flatten(2))[0][:, -1]


@pytest.mark.parametrize(
    ("module", "dynamo"),
    [
        (Transformer, False),
        (Transformer, True),
        (Convolutional, False),
        (Convolutional, True),
        (Recurrent, False),
    ],
)
def test_ordinary_exports_run_in_batches(tmp_path, module, dynamo):
    shapes = {"dynamic_shapes": [{0: "n"}]} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, 3, 8, 8),)
        torch.onnx.export(
            module().eval(), example, tmp_path / "m.onnx", input_names=["x"], dynamo=dynamo, **shapes
        )
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": FOUR}
    with Certifier(save_manifest(tmp_path, [sensor], FOUR, (3, 8, 8)), workers=1) as certifier:
        assert certifier.sampler.networks[0].obstacle is None


def test_a_float16_transformer_opens_and_runs_in_batches(tmp_path):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        example, axes = (torch.zeros(2, 3, 8, 8),), {"x": {0: "n"}}
        torch.onnx.export(
            Transformer().eval(),
            example,
            tmp_path / "m.onnx",
            input_names=["x"],
            dynamo=False,
            dynamic_axes=axes,
        )
    scaffold([tmp_path / "m.onnx"], tmp_path / "whole", Choices())
    convert(tmp_path / "whole", tmp_path / "half", "float16", provider="cpu", workers=1)
    with Certifier(tmp_path / "half", provider="cpu", workers=1) as certifier:
        assert certifier.sampler.networks[0].obstacle is None


@pytest.mark.parametrize(
    ("estimator", "opset"),
    [(KNeighborsClassifier, 12), (KNeighborsClassifier, 18), (QuadraticDiscriminantAnalysis, 18)],
)
def test_estimators_that_loop_or_stack_along_the_batch_run_in_batches(tmp_path, estimator, opset):
    points, fresh = np.float32(np.random.default_rng(0).normal(size=(2, 60, 4)))
    fitted = estimator().fit(points, points[:, 0] > points[:, 1])
    onnx.save(to_onnx(fitted, points[:1], target_opset=opset), tmp_path / "m.onnx")
    scaffold([tmp_path / "m.onnx"], tmp_path / "out", Choices())
    with Certifier(tmp_path / "out", workers=1) as certifier:
        (network,) = certifier.sampler.networks
    assert network.obstacle is None
    assert np.array_equal(network.scores(fresh)[0].argmax(axis=1), fitted.predict(fresh))


def obstacle_in(text, shape=(4,), **weights):
    header = '<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>'
    proto = onnx.parser.parse_model(
        f"{header} g (float{['N', *shape]} x) => (float[] y) {{ {text} }}".replace("'", "")
    )
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    run(proto, np.ones((3, *shape), np.float32))
    return obstacle_to_batches(proto, "x", np.ones(shape, np.float32), ["y"], None, CPU)


@pytest.mark.parametrize(
    ("turn", "mixes"),
    [
        ("kept = Identity(state) out = Sub(state, entry)", False),
        ("kept = Identity(state) mean = ReduceMean(state) out = Sub(state, mean)", True),
        # These two mix nothing in the first turn.
        ("mean = ReduceMean(state) kept = Sub(state, mean) out = Identity(state)", True),
        ("kept = Identity(state) i = Cast<to = 7>(entry) m = ReduceMean(state, i) out = Sub(state, m)", True),
    ],
)
def test_a_scan_is_proved_only_if_no_turn_mixes_rows(turn, mixes):
    body = f"turn (float[?, 4] state, float[1] entry) => (float[?, 4] kept, float[?, 4] out) {{ {turn} }}"
    text = f"last, all = Scan<num_scan_inputs = 1, body = {body}>(x, table)"
    text += " y = ReduceMax<keepdims = 0>(all, zero)"
    assert bool(obstacle_in(text, table=np.float32([[1], [0]]), zero=[0])) == mixes


@pytest.mark.parametrize(
    ("text", "mixes"),
    [
        ("y = com.microsoft.FusedMatMul<transA = 1>(x, x)", False),
        ("t = Transpose<perm = [1, 0, 2]>(x) y = com.microsoft.FusedMatMul<transB = 1>(t, t)", True),
        ("y = com.microsoft.SkipLayerNormalization(x, x, gain)", False),
        ("y = com.microsoft.Attention<num_heads = 2>(x, weights, bias)", False),
        (
            "t = Transpose<perm = [1, 0, 2]>(x) a = com.microsoft.Attention<num_heads = 2>(t, weights, bias) "
            "y = Transpose<perm = [1, 0, 2]>(a)",
            True,
        ),
    ],
)
def test_operators_that_onnxruntime_fuses(text, mixes):
    shapes = {"gain": 4, "weights": (4, 12), "bias": 12}
    weights = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    assert bool(obstacle_in(text, (2, 4), **weights)) == mixes
