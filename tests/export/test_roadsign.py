import tomllib
from importlib import resources

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from sensecert import Certifier
from sensecert_export.dataset import Dataset
from sensecert_export.onnx_export import INPUT, IR_VERSION, OPSET
from sensecert_export.roadsign import KNOWLEDGE, network
from sensecert_export.roadsign.__main__ import main
from sensecert_reasoning import MarkovNetwork, parse_rules

BUNDLED = resources.files("sensecert") / "bundled"
SIGMAS = {"roadsign": 0.25, "roadsign-sigma0.12": 0.12, "roadsign-sigma0.5": 0.5}


def test_the_rules_allow_exactly_the_worlds_that_training_uses():
    atoms = KNOWLEDGE.classes + KNOWLEDGE.attributes
    reasoner = MarkovNetwork(parse_rules(KNOWLEDGE.rules, "rules.mln"), atoms, interior=[])
    # With no evidence all allowed worlds are equally likely, so twelve twelfths leave room for no other.
    for world in KNOWLEDGE.worlds():
        formula = " ^ ".join(atom if true else f"!{atom}" for atom, true in zip(atoms, world, strict=True))
        assert reasoner.marginal(formula, np.zeros(25)) == pytest.approx(1 / 12)


def test_the_worlds_are_the_papers(shared_data):
    with np.load(shared_data / "roadsign_votes.npz") as file:
        columns = [file["atoms"].tolist().index(atom) for atom in KNOWLEDGE.classes + KNOWLEDGE.attributes]
        np.testing.assert_array_equal(KNOWLEDGE.worlds(), file["worlds"][:, columns])


def test_the_recipe_writes_a_pipeline_that_the_server_runs(write_signs, tmp_path):
    out, kept = tmp_path / "mine", tmp_path / "kept"
    options = ["--sigma", "0.3", "--steps", "1", "--samples", "5", "--checkpoints", str(kept)]
    result = CliRunner().invoke(main, [str(write_signs()), str(out), *options], catch_exceptions=False)
    assert result.exit_code == 0
    assert {path.name for path in out.iterdir()} == {path.name for path in (BUNDLED / "roadsign").iterdir()}
    assert {path.name for path in kept.iterdir()} == {"trial.pt", "final.pt", "votes.pt"}
    assert "holds out 12 signs (24 images)" in (out / "README.md").read_text()
    with Certifier(out) as certifier:
        certificate = certifier.certify(np.zeros((3, 32, 32), np.float32), samples=100)
    assert (certificate.pipeline, certificate.sigma, len(certificate.readings)) == ("mine", 0.3, 25)


@pytest.mark.parametrize(
    ("changes", "sigma", "cause"),
    [
        ({}, "nan", "sigma is nan"),
        ({}, "0", "must be positive"),
        ({"classes": np.array(sorted(KNOWLEDGE.classes))}, "0.25", "the data's classes are"),
        ({"images": np.zeros((120, 8, 8, 3), np.uint8)}, "0.25", "shape (3, 8, 8)"),
    ],
)
def test_the_recipe_refuses_bad_input_before_writing(write_signs, tmp_path, changes, sigma, cause):
    result = CliRunner().invoke(main, [str(write_signs(**changes)), str(tmp_path / "out"), "--sigma", sigma])
    assert result.exit_code == 1
    assert cause in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", SIGMAS)
def test_a_bundled_pipeline_matches_the_recipe(name):
    manifest = tomllib.loads((BUNDLED / name / "pipeline.toml").read_text())
    assert (manifest["name"], manifest["sigma"]) == (name, SIGMAS[name])
    assert (BUNDLED / name / "rules.mln").read_text() == KNOWLEDGE.rules

    content = (BUNDLED / name / "sensors.onnx").read_bytes()
    assert len(content) < 2_000_000
    assert b".py" not in content
    model = onnx.load_model_from_string(content)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (IR_VERSION, [OPSET])
    assert [node.op_type for node in model.graph.node if INPUT in node.input] == ["Conv"]
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    assert {key: tuple(p.shape) for key, p in network().folded().named_parameters()}.items() <= shapes.items()


@pytest.mark.parametrize("name", SIGMAS)
def test_a_bundled_pipeline_certifies_a_clear_sign_of_each_class(shared_data, name):
    data = Dataset.load(shared_data / "gtsrb12" / "train.npz")
    with Certifier(name) as certifier:
        for label, sign in enumerate(data.classes):
            images = data.images[data.labels == label]
            clearest = images[images[..., 8:24, 8:24].std((1, 2, 3)).argmax()]
            certificate = certifier.certify(clearest.numpy(), samples=500)
            assert certificate.label == sign
            assert certificate.radius > SIGMAS[name] / 2
