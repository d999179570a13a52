import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from onnx import TensorProto, numpy_helper
from PIL import Image

from sensecert import Certifier
from sensecert.cli import main
from sensecert.datasets.dataset import load_unlabelled
from sensecert.inputs import InputSpec
from sensecert_export.hardening import harden as hardening
from sensecert_export.hardening import teacher
from sensecert_export.hardening.holding_back import hold_back
from sensecert_export.hardening.view import View
from tests.pipelines import halfspace, replace_in, save_manifest, save_model, street

SIDE = 16
COLOURS = ["red", "green", "blue"]


def harden(*arguments):
    return CliRunner().invoke(main, ["harden", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def brittle(tmp_path):
    """Takes BGR bytes, channels last, and goes by each channel's brightest pixel, which noise saturates."""
    folder = tmp_path / "brittle"
    nodes = [
        ("Cast", "x", "real", {"to": TensorProto.FLOAT}),
        ("ReduceMax", "real axes", "peaks", {"keepdims": 0}),
        ("MatMul", "peaks w_colour", "colour"),
        ("MatMul", "peaks w_warm", "warm"),
    ]
    weights = {
        "w_colour": np.eye(3, dtype=np.float32)[::-1],
        "w_warm": np.float32([[-1, -1], [-1, -1], [1.1, -1]]),
    }
    save_model(folder / "model.onnx", nodes, ["colour", "warm"], (SIDE, SIDE, 3), axes=[1, 2], **weights)
    model = onnx.load(folder / "model.onnx")
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    onnx.save(model, folder / "model.onnx")
    sensors = [
        {"model": "model.onnx", "output": "colour", "kind": "categorical", "atoms": COLOURS},
        {"model": "model.onnx", "output": "warm", "kind": "binary", "atoms": ["warm", "cold"], "scale": 0.5},
    ]
    rules = "exactly_one(red, green, blue).\nwarm <=> red.\n0.5 cold => blue\n"
    save_manifest(folder, sensors, COLOURS, (3, SIDE, SIDE), rules, [0, 255], format=2, sigma=120.0)
    replace_in(folder / "pipeline.toml", "[input]", '[input]\nchannels = "bgr"\nresize = "crop"')
    return folder


@pytest.fixture
def footage(tmp_path):
    """A plain folder of pictures, whose colours come in turn."""
    (folder := tmp_path / "footage").mkdir()
    rng = np.random.default_rng(0)
    for index in range(60):
        pixels = 150 * np.eye(3)[index % 3] + rng.integers(100, size=(SIDE, SIDE + 4, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index:02}.png")
    return folder


def certified_labels(folder, radius):
    pictures = [Image.new("RGB", (40, 30), tuple(each)) for each in (50 + 150 * np.eye(3, dtype=int))]
    with Certifier(folder, workers=1) as certifier:
        found = certifier.certify_batch(pictures, radius=radius, samples=1000)
    return [c.label if c.certified else None for c in found]


def test_a_student_resumes_and_certifies_what_the_original_could_not(brittle, footage, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(teacher, "TRIED", 10)
    out = tmp_path / "student"
    command = [brittle, footage, "--out", out, "--radius", 200, "--steps", 30, "--side", 4, "--workers", 1]
    with monkeypatch.context() as patch:
        patch.setattr(hardening, "export_student", interrupt)
        assert harden(*command).exit_code == 1
    assert not out.exists()
    assert "with radius 200.0, not 100.0" in harden(*command, "--radius", 100).output
    result = harden(*command)
    assert result.exit_code == 0, result.output
    assert "resuming after step 30" in result.output
    assert "int8 certifies" in result.output
    assert not out.with_name("student.partial").exists()

    assert certified_labels(brittle, 200) != COLOURS == certified_labels(out, 200)
    with Certifier(brittle, workers=1) as before, Certifier(out, workers=1) as after:
        old, new = before.pipeline, after.pipeline
        assert after.sampler.networks[0].shape == (3, 4, 4)  # the noise is drawn after the averaging
    assert (new.input, new.atoms, new.rules_text, new.sigma) == (old.input, old.atoms, old.rules_text, 100)
    assert new.trust.scale.tolist() == [1, 1, 1, 0.5, 0.5]
    for text in (result.stdout, (out / "README.md").read_text(), (out / "pipeline.toml").read_text()):
        assert "about a student" in text
        assert old.digest in text
    assert "certified at radius 200 on 100.0%" in result.stdout
    assert "never reported 1 of its 5 atoms, such as 'cold'" in result.stdout


def test_a_kept_model_is_unchanged_behind_its_denoiser(brittle, footage, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher, "TRIED", 10)
    out = tmp_path / "kept"
    result = harden(
        brittle, footage, "--out", out, "--keep-model", "--steps", 120, "--side", 3, "--workers", 1
    )
    assert result.exit_code == 0, result.output
    assert "behind a denoiser" in result.stdout
    assert certified_labels(brittle, 120) != COLOURS == certified_labels(out, 120)
    original, kept = (onnx.load(each).graph for each in (brittle / "model.onnx", out / "denoised.onnx"))
    weights = {each.name: numpy_helper.to_array(each) for each in kept.initializer}
    for each in original.initializer:
        np.testing.assert_array_equal(weights[f"0/{each.name}"], numpy_helper.to_array(each), strict=True)
    assert {f"0/{node.output[0]}" for node in original.node} <= {node.output[0] for node in kept.node}


@pytest.mark.parametrize("shape", [(3, 13, 18), (13, 18, 3), (13, 18), (1, 5, 5), (40,)])
def test_a_view_has_the_noise_that_it_claims_and_restores_to_the_input(shape):
    view = View.of(InputSpec(shape, (-1.0, 3.0)), 4, 0.7)
    noisy = view.shrink(1 + 0.7 * torch.randn(500, *shape))
    assert noisy.shape[1:] == view.shape
    assert noisy.mean().item() == pytest.approx(0.5, abs=0.01)
    assert noisy.std().item() == pytest.approx(view.sigma(0.7), rel=0.03)
    assert view.restore(noisy).shape == (500, *shape)
    x, whole = 4 * torch.rand(2, *shape) - 1, View(view.spec)
    torch.testing.assert_close(whole.restore(whole.shrink(x)), x)


def shots(count, frames, spread):
    scenes = np.repeat(np.arange(count), frames)
    return scenes, torch.rand(count, 1, 6, 6)[scenes] + spread * torch.randn(len(scenes), 1, 6, 6)


@pytest.mark.parametrize("known", ["groups", "order", "nothing"])
def test_no_frame_of_a_held_back_scene_is_trained_on(known):
    scenes, views = shots(400, 7, 0.1) if known != "nothing" else shots(400, 2, 0.001)
    if known != "order":
        order = torch.randperm(len(views)).numpy()
        scenes, views = scenes[order], views[order]
    taught, held = hold_back(views, scenes % 3, scenes if known == "groups" else None, 500)
    assert len(held) >= 2
    assert taught.mean() > 0.8
    assert not set(scenes[held]) & set(scenes[taught])


def test_training_does_not_vary_what_the_model_is_about(tmp_path, monkeypatch):
    """The model tells bright pictures from dark ones, so it is about lighting and not about pose."""
    monkeypatch.setattr(teacher, "TRIED", 40)
    nodes = [("ReduceMean", "x axes", "mean", {"keepdims": 0}), ("Gemm", "mean w b", "y")]
    weights = {"w": np.float32([[0, 1]]), "b": np.float32([0.5, 0])}
    save_model(tmp_path / "model.onnx", nodes, ["y"], (1, 8, 8), axes=[2, 3], **weights)
    sensor = {"model": "model.onnx", "kind": "categorical", "atoms": ["night", "day"]}
    save_manifest(tmp_path, [sensor], ["night", "day"], (1, 8, 8), input_range=[0, 1])
    np.savez(tmp_path / "d.npz", images=np.tile(np.uint8([[[120]], [[135]]]), (20, 8, 8)))
    with Certifier(tmp_path, workers=1) as model:
        data = load_unlabelled(tmp_path / "d.npz", model.pipeline.input)
        answers = teacher.clean_answers(model, data, tmp_path / "answers.npy")
        assert answers.argmax(axis=1).tolist() == [0, 1] * 20
        assert teacher.tolerated(model, data, answers, range(40)) == teacher.VARIATIONS["pose"]


@pytest.mark.parametrize(
    ("edit", "rows", "options", "message"),
    [
        (("[[sensors]]", '[[sensors]]\nreads = "0:4"'), 30, [], "a sensor with reads or tiles"),
        (None, 30, ["--keep-model", "--int8"], "int8 would change the model"),
        (None, 30, ["--sigma", 0.1, "--radius", 1], "proves radii up to 0.381, not 1"),
        (None, 30, ["--radius", "nan"], "radius is nan"),
        (None, 5, [], "found 5 inputs"),
        (None, 21, [], "gives one answer on all 21 inputs"),
        (None, 30, [], "all the inputs are in one group"),
    ],
)
def test_what_cannot_be_hardened_is_refused_and_leaves_nothing(tmp_path, edit, rows, options, message):
    folder = halfspace(tmp_path / "plane", format=2)
    if edit:
        replace_in(folder / "pipeline.toml", "shape = [4]", "shape = [5]")
        replace_in(folder / "pipeline.toml", *edit)
    inputs = np.outer(25 - np.arange(rows), [1.0, 0, 0, 0])  # the answer changes after 25 rows
    np.savez(tmp_path / "d.npz", inputs=inputs, groups=np.zeros(rows))
    result = harden(folder, tmp_path / "d.npz", "--out", tmp_path / "out", *options)
    assert result.exit_code == 1
    assert message in result.output
    assert not list(tmp_path.glob("out*"))


def test_a_pipeline_that_gives_masks_is_refused(tmp_path, footage):
    assert (
        "street gives a mask" in harden(street(tmp_path / "street"), footage, "--out", tmp_path / "o").output
    )
