import numpy as np
import onnx
import onnxruntime
import pytest
from scipy import stats

from sensecert import Certifier
from sensecert.deadline import Stop
from sensecert.sampling.narrowing import narrow
from tests.pipelines import SIGMA, save_manifest, save_model

SHAPE = (3, 9, 8)
RNG = np.random.default_rng(0)
WEIGHTS = {
    name: RNG.normal(size=shape).astype(np.float32)
    for name, shape in {
        "patch": (5, 3, 4, 2),
        "wide": (24, 3, 4, 2),
        "dense": (5, 216),
        "columns": (216, 5),
        "bias": (5,),
        "channel": (3, 1, 1),
        "pixel": SHAPE,
    }.items()
} | {"flat": np.array([-1, 216]), "dependent": np.ones((216, 5), np.float32)}
PATCHES = {"strides": [4, 2]}

NARROWS = {
    "patches": [("Conv", "x patch bias", "y", PATCHES)],
    "normalised patches": [
        ("Sub", "x channel", "a"),
        ("Div", "a channel", "b"),
        ("Conv", "b patch", "y", PATCHES),
    ],
    "gemm": [("Flatten", "x", "a"), ("Gemm", "a dense bias", "y", {"transB": 1, "alpha": 2.0, "beta": 3.0})],
    "matmul": [
        ("Add", "x pixel", "a"),
        ("Mul", "a pixel", "b"),
        ("Reshape", "b flat", "c"),
        ("MatMul", "c columns", "y"),
    ],
    "low rank": [("Flatten", "x", "a"), ("MatMul", "a dependent", "y")],
}
STAYS = {
    "overlap": [("Conv", "x patch", "y", {"strides": [2, 2]})],
    "padding": [("Conv", "x patch", "y", PATCHES | {"pads": [1, 1, 1, 1]})],
    "same padding": [("Conv", "x patch", "y", PATCHES | {"auto_pad": "SAME_UPPER"})],
    "dilation": [("Conv", "x patch", "y", PATCHES | {"dilations": [2, 2]})],
    "no narrower": [("Conv", "x wide", "y", PATCHES)],
    "a gain for each pixel": [("Mul", "x pixel", "a"), ("Conv", "a patch", "y", PATCHES)],
    "not linear": [("Relu", "x", "a"), ("Conv", "a patch", "y", PATCHES)],
    "divided by the input": [("Div", "channel x", "a"), ("Conv", "a patch", "y", PATCHES)],
    "squared": [("Mul", "x x", "a"), ("Conv", "a patch", "y", PATCHES)],
    "read twice": [("Conv", "x patch", "a", PATCHES), ("ReduceMax", "x", "b"), ("Add", "a b", "y")],
}


def model(folder, nodes):
    save_model(folder / "m.onnx", nodes, ["y"], shape=SHAPE, **WEIGHTS)
    return onnx.load(folder / "m.onnx")


def run(proto, batch):
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": batch})[0]


@pytest.mark.parametrize("name", NARROWS)
def test_the_narrow_model_is_the_same_function_behind_an_orthonormal_projection(tmp_path, name):
    proto = model(tmp_path, NARROWS[name])
    narrowed = narrow(proto, "x", SHAPE)
    inputs = np.random.default_rng(1).normal(size=(6, *SHAPE)).astype(np.float32)
    found = run(narrowed.proto, np.float32(narrowed.project(inputs)))
    assert found == pytest.approx(run(proto, inputs), rel=1e-4, abs=1e-3)

    basis = np.eye(216, dtype=np.float32).reshape(-1, *SHAPE)
    projection = narrowed.project(basis).reshape(216, -1).T
    assert projection @ projection.T == pytest.approx(np.eye(len(projection)), abs=1e-6)


@pytest.mark.parametrize("name", STAYS)
def test_other_first_layers_are_left_alone(tmp_path, name):
    assert narrow(model(tmp_path, STAYS[name]), "x", SHAPE) is None


def test_votes_match_those_under_noise_on_the_whole_input(tmp_path):
    proto = model(tmp_path, [("Conv", "x patch bias", "a", PATCHES), ("Flatten", "a", "y")])
    atoms = [f"c{i}" for i in range(40)]
    save_manifest(
        tmp_path, [{"model": "m.onnx", "kind": "categorical", "atoms": atoms}], atoms, SHAPE, None, [-1, 1]
    )
    x = WEIGHTS["pixel"] / 10
    with Certifier(tmp_path) as certifier:
        assert certifier.sampler.networks[0].shape == (5, 2, 4)
        ours = certifier.sampler.count_votes(x, 100_000, Stop()).counts
    noisy = x + SIGMA * np.random.default_rng(2).standard_normal((100_000, *SHAPE), np.float32)
    plain = np.bincount(run(proto, noisy).argmax(axis=1), minlength=40)
    assert stats.chi2_contingency(np.array([ours, plain])[:, plain > 20]).pvalue > 1e-6


@pytest.mark.parametrize(("offset", "limits"), [(1e5, None), (1e7, None), (1e7, [-1, 1e7])])
def test_a_huge_feature_does_not_round_away_the_small_ones(tmp_path, offset, limits):
    weights = np.zeros((8, 2), np.float32)
    weights[:2] = [[1, 1], [1, -1]]
    save_model(tmp_path / "m.onnx", [("MatMul", "x w", "y")], ["y"], shape=(8,), w=weights)
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": ["a", "b"], "mean": [offset] + [0] * 7}
    with Certifier(
        save_manifest(tmp_path, [sensor], ["a", "b"], (8,), None, limits, sigma=0.05)
    ) as certifier:
        certificate = certifier.certify([offset, -0.02, 0, 0, 0, 0, 0, 0], alpha=1e-6)
    assert certificate.label == "b"
    assert 0.018 < certificate.radius <= 0.02
