import numpy as np
import onnx
import onnxruntime
import pytest
import tomlkit
from click.testing import CliRunner
from scipy.special import expit, ndtr, ndtri, softmax

from sensecert import Certifier
from sensecert.cli import main
from sensecert.deadline import Stop
from sensecert.demo.signs import demo_signs
from sensecert.errors import PipelineError
from sensecert.pipeline.load import load_pipeline
from sensecert_export.folding import fold_pipeline
from sensecert_export.pairing import pair_pipeline
from tests.pipelines import SIGMA, halfspace, save_manifest, save_model

RULES = "at_most_one(a, b, c).\na => p.\nb => !q v hidden.\n1.5 c => p ^ r\n-0.7 hidden <=> r\n"


@pytest.fixture
def mixed(tmp_path):
    """Three files that each pass the input on, in different opsets, with every kind of sensor and trust."""
    for name, opset, operator in (("a", 13, "Identity"), ("b", 18, "Neg"), ("c", 21, "Sigmoid")):
        header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
        graph = f"g (float[N, 3] x) => (float[N, 3] y) {{ y = {operator}(x) }}"
        onnx.save(onnx.parser.parse_model(header + graph), tmp_path / f"{name}.onnx")
    sensors = [
        {"model": "a.onnx", "kind": "categorical", "atoms": list("abc"), "floor": [0.0, 0.1, 0.0]},
        {"model": "b.onnx", "kind": "binary", "atoms": list("pqr"), "scale": [2.0, 0.0, 1.0], "std": 2.0},
        {"model": "c.onnx", "kind": "binary", "atoms": list("stu"), "ceiling": 0.9},
    ]
    manifest = {"format": 1, "name": "mixed", "sigma": 0.5, "rules": "rules.mln", "classes": list("abc")}
    manifest |= {"interior": ["hidden"], "input": {"shape": [3]}, "sensors": sensors}
    (tmp_path / "pipeline.toml").write_text(tomlkit.dumps(manifest))
    (tmp_path / "rules.mln").write_text(RULES + "s <=> a.\nt <=> !s.\n0.5 u => b\n")
    return tmp_path


def test_the_graph_gives_the_oracles_marginals(mixed):
    fold_pipeline(mixed, mixed / "folded")
    x = np.random.default_rng(0).normal(0, 2, (500, 3))
    session = onnxruntime.InferenceSession(mixed / "folded/folded.onnx", providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {"inputs": x.astype(np.float32)})
    pipeline = load_pipeline(mixed)
    weights = pipeline.trust.weights(ndtri(np.c_[softmax(x, axis=1), expit(-x / 2), expit(x)]))
    np.testing.assert_allclose(found, np.log(pipeline.decision.marginals(weights)), atol=1e-3)
    assert np.isfinite(session.run(None, {"inputs": 1e4 * x.astype(np.float32)})).all()


def test_too_many_worlds_are_refused(mixed):
    (mixed / "rules.mln").write_text("1 a ^ hidden => b\n")
    with pytest.raises(PipelineError, match="too many worlds"):
        fold_pipeline(mixed, mixed / "folded")
    assert not (mixed / "folded").exists()


@pytest.mark.parametrize("derive", [fold_pipeline, pair_pipeline])
def test_a_pipeline_that_decides_by_world_is_refused(tmp_path, derive):
    with pytest.raises(PipelineError, match='decide = "world" cannot be folded or paired'):
        derive(halfspace(tmp_path / "world", format=2, decide="world"), tmp_path / "out")


def test_a_bundled_pipeline_folds_into_one_sensor_and_keeps_its_narrow_noise(tmp_path):
    assert CliRunner().invoke(main, ["fold", "roadsign", "--out", str(tmp_path / "one")]).exit_code == 0
    with Certifier(tmp_path / "one") as folded:
        assert len(folded.pipeline.sensors) == 1
        assert folded.sampler.networks[0].narrowed
        assert folded.certify(next(iter(demo_signs().values())), samples=200).label == "stop"


@pytest.mark.parametrize("batch", ["N", 1, 4])
@pytest.mark.parametrize("derive", [fold_pipeline, pair_pipeline])
def test_a_draw_meets_no_other_inside_the_graph(tmp_path, derive, batch):
    """Alone, a draw votes by x0 - x1. In a batch, the mean over all axes would stand still, and x0 decide."""
    nodes = [("ReduceMean", "x", "mean"), ("Sub", "x mean", "centred"), ("MatMul", "centred w", "y")]
    save_model(tmp_path / "m.onnx", nodes, ["y"], (2,), batch, w=np.float32([[9, -9], [0, 0]]))
    save_manifest(
        tmp_path, [{"model": "m.onnx", "kind": "categorical", "atoms": ["a", "b"]}], ["a", "b"], [2]
    )
    derive(tmp_path, tmp_path / "derived")
    with Certifier(tmp_path / "derived") as certifier:
        votes = certifier.sampler.count_votes(np.float32([SIGMA, 0]), 10_000, Stop())
    assert votes.frequencies[0] == pytest.approx(ndtr(1 / np.sqrt(2)), abs=0.025)
