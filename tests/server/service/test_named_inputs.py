"""A camera and a feature vector, each with its own sigma, through every interface."""

import hashlib
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import tritonclient.grpc as triton
from click.testing import CliRunner
from PIL import Image
from scipy.special import ndtr
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from sensecert import Certifier, Client
from sensecert.certification.verify import faults_in
from sensecert.cli import main
from sensecert.errors import InvalidRequestError, PipelineError
from sensecert.pipeline.load import load_pipeline
from sensecert.results import InputRadius
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from tests.pipelines import replace_in, save_linear

MANIFEST = """
format = 2
name = "car"
sigma = 0.25
rules = "rules.mln"
classes = ["fast", "slow"]

[inputs.speed]
shape = [3]
sigma = 3.0
mean = [50, 0, 0]
std = [10, 1, 1]

[inputs.camera]
shape = [1, 2, 2]
range = [0.0, 1.0]
mean = 0.5

[[sensors]]
model = "speed.onnx"
input = "speed"
kind = "categorical"
atoms = ["slow", "fast"]

[[sensors]]
model = "camera.onnx"
input = "camera"
kind = "binary"
atoms = ["bright"]
"""
SPEED, CAMERA = np.float32([54.5, 7, 7]), np.full((1, 2, 2), 0.6, np.float32)
NAMED = {"speed": SPEED, "camera": CAMERA}
DIGEST = "sha256:" + hashlib.sha256(CAMERA.tobytes() + SPEED.tobytes()).hexdigest()
Image.new("L", (9, 9), 153).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()  # decodes to CAMERA


def car(folder):
    """Says "fast" above a speed of 50, so SPEED may move by 4.5, which is 1.5 of its sigma."""
    save_linear(folder / "speed.onnx", [[-1, 1], [0, 0], [0, 0]])
    save_linear(folder / "camera.onnx", [[1], [0], [0], [0]])
    (folder / "rules.mln").write_text("exactly_one(fast, slow).\n0 bright => fast\n", "utf-8")
    (folder / "pipeline.toml").write_text(MANIFEST, "utf-8")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return car(tmp_path_factory.mktemp("car"))


@pytest.fixture(scope="module")
def server(folder):
    with (
        Server(ServerSettings((folder,), port=0, role="sensor")) as replica,
        Server(ServerSettings((folder,), port=0, role="reasoning", sensors=replica.address)) as front,
    ):
        yield front


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.mark.parametrize("limits", ["", "range = [0, 99]"])
def test_each_input_gets_its_own_noise_and_its_true_radius(tmp_path, limits):
    replace_in(car(tmp_path) / "pipeline.toml", "[inputs.speed]", f"[inputs.speed]\n{limits}")
    with Certifier(tmp_path, workers=1) as certifier:
        assert bool(certifier.sampler.networks[0].narrowed) == bool(limits)
        found = certifier.certify(NAMED, alpha=1e-6)
    shares = [reading.votes / found.draws for reading in found.readings]
    assert shares == pytest.approx(ndtr([-1.5, 1.5, 0.1 / 0.25]), abs=0.01)
    camera, speed = found.radii
    assert (found.label, found.sigma, found.input_digest) == ("fast", 0.25, DIGEST)
    assert (camera, speed.input) == (InputRadius("camera", found.radius), "speed")
    assert 0.9 * 4.5 < speed.radius <= 4.5
    assert certifier.pipeline.parts == [[0, 1], [2]]
    assert not faults_in(found, certifier.pipeline)
    assert faults_in(replace(found, radii=(camera, InputRadius("speed", 5))), certifier.pipeline)


def test_inputs_share_one_budget_in_units_of_their_own_sigmas(tmp_path):
    replace_in(car(tmp_path) / "pipeline.toml", "format = 2", 'format = 2\ndecide = "world"')
    replace_in(tmp_path / "rules.mln", "0 bright => fast", "bright <=> fast.")
    with Certifier(tmp_path, workers=1) as certifier:
        c = certifier.certify(NAMED, alpha=1e-6)
    # The speed's two atoms have the probits 1.5 and -1.5, and the camera's one has 0.4.
    true = (2 * 1.5 + 0.4) / np.hypot(2, 1)
    assert 0.9 < c.radius / (0.25 * true) < 1
    assert {each.input: each.radius for each in c.radii} == {"speed": 12 * c.radius, "camera": c.radius}


def test_every_call_takes_names_through_replicas(folder, client):
    (info,) = client.pipelines()
    assert info == load_pipeline(folder).info
    assert [(each.name, each.range, each.sigma) for each in info.inputs] == [
        ("camera", (0, 1), 0.25),
        ("speed", None, 3),
    ]
    assert [each.tolist() for each in info.spec.bounds] == [[0] * 4 + [-np.inf] * 3, [1] * 4 + [np.inf] * 3]
    assert client.predict("car", NAMED).label == "fast"
    frames = [NAMED, NAMED | {"camera": PNG}, info.spec.decode(NAMED)]
    for found in client.certify_stream("car", frames, radius=0.1):
        assert (found.certified, found.input_digest) == (True, DIGEST)
        assert found.radii[1].radius == pytest.approx(12 * found.radius)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"speed": SPEED}, "the input 'camera' is missing"),
        ({"sped": SPEED, "camera": CAMERA}, "no input 'sped'; did you mean 'speed'"),
        (NAMED | {"radar": SPEED}, "no input 'radar'"),
        (NAMED | {"camera": 2 * CAMERA}, "camera: .* outside the pipeline's range"),
        (NAMED | {"speed": CAMERA}, r"speed: .* expected \[3\]"),
        (NAMED | {"speed": "missing.npy"}, "speed: cannot read"),
        (np.full(7, 2.0), "camera: .* outside the pipeline's range"),
        (PNG, "takes named inputs; give camera, speed"),
        ("speed=a.npy,speed=b.npy", "'speed' is given twice"),
    ],
)
def test_a_bad_input_is_named(client, given, message):
    with pytest.raises(InvalidRequestError, match=message):
        client.certify("car", given)


def test_the_command_line_takes_npz_files_and_pairs(folder, tmp_path):
    np.savez(tmp_path / "both.npz", **NAMED)
    np.save(speed := folder / "speed.npy", SPEED)
    (camera := folder / "camera.png").write_bytes(PNG)
    (broken := folder / "broken.npz").write_bytes(PNG)
    inputs = [tmp_path, f"speed={speed},camera={camera}", broken]
    result = CliRunner().invoke(main, ["certify", str(folder), *map(str, inputs), "--json", "--samples=99"])
    *good, bad = map(json.loads, result.stdout.splitlines())
    assert [line["input_digest"] for line in good] == [DIGEST] * 2
    assert "cannot read the file" in bad["error"]


def test_open_inference_takes_a_tensor_for_each_name(server):
    def infer(**arrays):
        tensors = [
            triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in arrays.items()
        ]
        return client.infer("car", tensors, parameters={"radius": 0.1}).as_numpy("label").tolist()

    with triton.InferenceServerClient(server.address) as client:
        described = [(each.name, list(each.shape)) for each in client.get_model_metadata("car").inputs]
        assert described == [("camera", [-1, 1, 2, 2]), ("speed", [-1, 3])]
        speeds = np.float32([[60, 0, 0], [40, 0, 0]])
        assert infer(speed=speeds, camera=np.array([PNG, PNG], object)) == [b"fast", b"slow"]
        with pytest.raises(InferenceServerException, match="equally long"):
            infer(speed=speeds, camera=CAMERA)
        with pytest.raises(InferenceServerException, match="no input 'camra'"):
            infer(speed=SPEED, camra=CAMERA)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('input = "speed"', 'input = "sped"', r"sensors\[0\].input: 'sped' is no input; did you mean"),
        ('input = "speed"', "", r"sensors\[0\].input: this key is required"),
        ("sigma = 0.25", "", "sigma: this key is required"),
        ("[inputs.speed]", "[input]\nshape = [1]\n[inputs.speed]", "either these or input"),
        ("[inputs.speed]", '[inputs."a,b"]', "must be letters"),
        ("format = 2", "format = 1", "inputs: this key needs format = 2"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, message):
    replace_in(car(tmp_path) / "pipeline.toml", old, new)
    with pytest.raises(PipelineError, match=message):
        load_pipeline(tmp_path)
