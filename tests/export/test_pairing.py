import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from scipy.special import ndtr

from sensecert import Certifier
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.proof import LabelProof
from sensecert.certification.verify import faults_in
from sensecert.cli import main
from sensecert.demo.signs import demo_signs
from sensecert.falsifying import Query, falsify
from sensecert.pipeline.load import load_pipeline
from sensecert.sampling.votes import Votes
from sensecert.transforms.precision import convert
from sensecert_export.folding import fold_pipeline
from sensecert_export.pairing import MAX_CLASSES, SHARPNESS, pair_pipeline
from tests.pipelines import SIGMA, at, save_linear, save_manifest, save_model, signs
from tests.server.evaluation.test_variants import class_sensor_alone


def linear(folder, matrix, atoms, classes=None, kind="categorical"):
    save_linear(folder / "model.onnx", matrix)
    sensor = {"model": "model.onnx", "kind": kind, "atoms": list(atoms)}
    return save_manifest(folder, [sensor], list(classes or atoms), shape=[len(matrix)])


def outputs(model, x):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"inputs": x})


def pair(*arguments):
    return CliRunner().invoke(main, ["pair", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(("rules", "ties"), [(True, True), (False, False)])
def test_a_linear_classifier_gets_its_true_radius_where_its_class_sensor_falls_short(tmp_path, rules, ties):
    """Five rivals are each one sigma away. The sensor lists the classes in another order."""
    pair_pipeline(
        linear(tmp_path / "plain", np.eye(6), "fedcba", "abcdef"), tmp_path / "paired", rules=rules, ties=ties
    )
    x = (SIGMA * np.sqrt(2) * np.eye(6)[2]).astype(np.float32)
    with Certifier(tmp_path / "paired") as certifier:
        certificate = certifier.certify(x, samples=50_000, alpha=1e-9)
    alone = class_sensor_alone(certifier.pipeline, certificate)
    assert (certificate.label, alone.label) == ("d", "d")
    assert alone.radius < 0.85 * SIGMA < 0.9 * SIGMA < certificate.radius <= SIGMA
    assert not faults_in(certificate, certifier.pipeline)


def test_no_input_within_the_radius_changes_the_label(tmp_path):
    """Arbitrary planes for the pairs, so that they form cycles. Their smoothed votes are known exactly."""
    pair_pipeline(linear(tmp_path / "plain", np.eye(4), "abcd"), tmp_path / "paired")
    pipeline, rng, draws, certified = load_pipeline(tmp_path / "paired"), np.random.default_rng(0), 10**6, 0
    for _ in range(60):
        normals, probits = rng.normal(size=(6, 2)), rng.normal(size=6)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        votes = Votes(draws * np.r_[[0.25] * 4, ndtr(probits)], draws)
        proof = LabelProof.of(choice := Choice.of(pipeline), votes, (choice.split() * 0.001).levels(votes))
        if (radius := proof.radius()) is not None:
            certified += 1
            angles = np.linspace(0, 2 * np.pi, 200)
            moved = probits + radius / SIGMA * np.c_[np.cos(angles), np.sin(angles)] @ normals.T
            weights = pipeline.trust.weights(np.c_[np.full((200, 4), -0.67), moved])
            assert (pipeline.decision.marginals(weights).argmax(axis=1) == proof.leader).all()
    assert certified > 50


def test_pairs_compare_the_folded_marginals_and_the_class_sensor_stays_as_it_was(tmp_path):
    source, x = signs(tmp_path / "signs", one_file=False), np.stack([at(0.1, -3), at(1, 1), at(-0.1, 3)])
    fold_pipeline(source, tmp_path / "folded")
    assert pair(source, "--out", tmp_path / "paired").exit_code == 0
    assert pair(source, "--out", tmp_path / "alone", "--no-rules").exit_code == 0
    (marginals,) = outputs(tmp_path / "folded/folded.onnx", x)
    for name, expected in (("paired", marginals[:, 0] - marginals[:, 1]), ("alone", 2 * x[:, 0])):
        scores, leads = outputs(tmp_path / name / "paired.onnx", x)
        np.testing.assert_allclose(scores, x[:, :1] * [1, -1])
        np.testing.assert_allclose(leads[:, 0] / SHARPNESS, expected, atol=1e-6)


@pytest.mark.parametrize("rules", [True, False])
@pytest.mark.parametrize("last", ["Hardmax", "Softmax"])
def test_a_model_whose_losers_tie_favours_no_class(tmp_path, last, rules):
    source = linear(tmp_path / "plain", np.eye(4), "abcd")
    save_model(
        source / "model.onnx", [("Mul", "x w", "steep"), (last, "steep", "y")], ["y"], w=np.float32(1e3)
    )
    pair_pipeline(source, tmp_path / "paired", rules=rules)
    with Certifier(tmp_path / "paired") as certifier:
        found = [certifier.certify(0.3 * x, samples=50_000) for x in np.eye(4, dtype=np.float32)]
    assert [each.label for each in found] == list("abcd")
    assert all(0.1 < each.radius < 0.3 / np.sqrt(2) for each in found)


@pytest.mark.parametrize("derive", [fold_pipeline, pair_pipeline])
def test_int8_leaves_the_reasoner_in_the_graph_alone(tmp_path, derive):
    derive("roadsign", tmp_path / "derived")
    inputs = [load_pipeline("roadsign").input.decode(sign) for sign in demo_signs().values()]
    convert(tmp_path / "derived", tmp_path / "int8", "int8", inputs)
    with Certifier(tmp_path / "int8") as certifier:
        found = [certifier.certify(x, samples=200).label for x in inputs[:4]]
    assert found == ["stop", "yield", "keep_right", "speed_50"]


def test_any_class_names_survive(tmp_path):
    names = ["7", 'a "b"', "Price(Mon,10)", "straße // x", "v", "7 beats v", "a\n.\u2028"]
    pair_pipeline(linear(tmp_path / "plain", np.eye(7), names), tmp_path / "paired")
    with Certifier(tmp_path / "paired") as certifier:
        found = [certifier.certify(3 * x, samples=100).label for x in np.eye(7, dtype=np.float32)]
    assert found == names


def test_a_bundled_pipeline_keeps_its_narrow_noise(tmp_path):
    pair_pipeline("roadsign", tmp_path / "paired")
    with Certifier(tmp_path / "paired") as paired:
        assert len(paired.pipeline.atoms) == 12 + 66
        assert paired.sampler.networks[0].narrowed
        assert paired.certify(next(iter(demo_signs().values())), samples=200).label == "stop"


@pytest.mark.parametrize(
    ("count", "kind", "cause"),
    [(MAX_CLASSES + 1, "categorical", "at most 50"), (3, "binary", "no categorical sensor")],
)
def test_what_cannot_be_paired_is_refused(tmp_path, count, kind, cause):
    source = linear(tmp_path / "plain", np.eye(count), [f"c{i}" for i in range(count)], kind=kind)
    assert cause in pair(source, "--out", tmp_path / "paired", "--no-rules").stderr
    assert not (tmp_path / "paired").exists()


def test_falsify_finds_the_boundary_just_past_the_radius(tmp_path):
    pair_pipeline(linear(tmp_path / "plain", np.eye(4), "abcd"), tmp_path / "paired")
    with Certifier(tmp_path / "paired") as certifier:
        found = falsify(certifier, at(2, 0.3, -1), Query(samples=10_000, alpha=1e-6))
    assert (found.answer, found.counterexample.answer) == ("a", "b")
    assert found.radius < 1.7 / np.sqrt(2) < found.counterexample.distance < 1.5
