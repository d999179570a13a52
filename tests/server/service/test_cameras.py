"""A model that takes BGR bytes and a constant, through every interface. Its true radius is known."""

import json
import math

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper
from PIL import Image
from scipy.special import ndtr

from sensecert import Certifier, Client, Frame, Threat, regions
from sensecert.cli import main
from sensecert.datasets import load_dataset
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, PipelineError
from sensecert.falsifying import Query, falsify
from sensecert.inputs import digest_of, read_input
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.rpc import wire
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.transforms.precision import convert
from sensecert.v1 import reasoning_pb2
from tests.pipelines import replace_in, save_model
from tests.server.images.files import saved

RED, BLUE = (160, 0, 100), (100, 0, 160)
ROAD = np.uint8([[RED] * 20 + [BLUE] * 20] * 20)
LEFT, RIGHT = (0, 0, 20, 20), (20, 0, 40, 20)


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def camera(folder, weights, *options, bias="bias=0"):
    """Scores two classes from uint8 [N, 4, 4, 3] with `weights`, and adds its input `bias` [N, 2]."""
    nodes = [
        ("Cast", "x", "f", {"to": 1}),
        ("Flatten", "f", "v"),
        ("MatMul", "v w", "s"),
        ("Add", "s bias", "y"),
    ]
    matrix = np.broadcast_to(np.float32(weights), (16, 3, 2)).reshape(48, 2)
    save_model(file := folder / "m.onnx", nodes, ["y"], shape=(4, 4, 3), w=matrix)
    model = onnx.load(file)
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    model.graph.input.append(helper.make_tensor_value_info("bias", TensorProto.FLOAT, ["N", 2]))
    onnx.save(model, file)
    run("init", file, "--out", folder / "cam", "--classes", "blue,red", "--constant", bias, *options)
    return folder / "cam"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    options = ("--channels", "bgr", "--resize", "crop", "--sigma", 60)
    return camera(tmp_path_factory.mktemp("cam"), [[1, 0], [0, 0], [0, 1]], *options)


@pytest.fixture(scope="module")
def certifier(folder):
    with Certifier(folder, workers=1, provider="cpu") as certifier:
        yield certifier


@pytest.fixture(scope="module")
def server(folder):
    with (
        Server(ServerSettings((folder,), port=0, role="sensor")) as replica,
        Server(ServerSettings((folder,), port=0, role="reasoning", sensors=replica.address)) as front,
    ):
        yield front


@pytest.mark.parametrize(
    ("value", "bias", "edge"), [(99.9, 100.25, 100.5), (0.2, 0.25, 0.5), (254, 254.9, 254.5)]
)
def test_bytes_are_rounded_and_clipped_after_the_noise(tmp_path, value, bias, edge):
    weights = np.zeros((16, 3, 2))
    weights[0, 0, 1] = 1
    with Certifier(camera(tmp_path, weights, "--sigma", 1, bias=f"bias=[{bias},0]"), workers=1) as certifier:
        found = certifier.certify(np.full((4, 4, 3), value), samples=20_000, alpha=1e-6)
        (network,) = certifier.sampler.networks
    assert (network.narrowed, network.obstacle) == (None, None)
    assert found.readings[1].votes / found.draws == pytest.approx(ndtr(value - edge), abs=0.02)
    assert edge - value - 0.12 < found.radius <= edge - value


def test_tiles_are_rounded_too_and_keep_their_colours(tmp_path):
    manifest = camera(tmp_path, [[1, 0], [0, 0], [0, 1]], "--channels", "bgr") / "pipeline.toml"
    replace_in(manifest, "shape = [4, 4, 3]", "shape = [4, 8, 3]")
    replace_in(manifest, 'atoms = ["blue", "red"]', 'tiles = 2\natoms = ["blue{tile}", "red{tile}"]')
    replace_in(manifest, 'rules = "rules.mln"\n', "")
    replace_in(manifest, '["blue", "red"]', '["blue1", "red1"]')
    with Certifier(manifest.parent, workers=1) as certifier:
        x = certifier.pipeline.input.decode(Frame(ROAD, "rgb"))
        assert certifier.pipeline.sigma == 255 / 4
        assert certifier.sampler.count_votes(x, 1000, Stop()).frequencies.round().tolist() == [0, 1, 1, 0]


def test_every_form_is_the_same_input_here_and_through_replicas(certifier, server):
    frame, file = Frame(ROAD[..., ::-1], "bgr"), saved(Image.fromarray(ROAD))
    tensor = np.float32(ROAD[:4, :4, ::-1])
    forms = [tensor[None], Image.fromarray(ROAD[:, :20]), frame.cut(LEFT), *regions(file, [LEFT])]
    with Client(server.address) as client:
        assert client.pipelines()[0].spec == certifier.pipeline.input
        for x in (*forms, *regions(frame, [LEFT])):
            for found in (certifier.certify(x, radius=1), client.certify("cam", x, radius=1)):
                assert (found.label, found.input_digest) == ("red", digest_of(tensor))
        for whole in (frame, file):
            batch = [*regions(whole, [LEFT, RIGHT, (0, 0, 41, 20), RIGHT]), tensor]
            for found in (
                certifier.certify_batch(batch, radius=1),
                client.certify_batch("cam", batch, radius=1),
            ):
                assert "leaves the 40 x 20" in str(found.pop(2))
                assert [each.label for each in found] == ["red", "blue", "blue", "red"]


def test_a_batch_sends_its_picture_once_or_just_the_crops():
    def size(picture, boxes):
        return wire.pack_batch("cam", regions(picture, boxes), Request()).ByteSize()

    file = saved(Image.fromarray(ROAD), "BMP")
    assert size(file, [LEFT] * 20) < len(file) + 400
    assert size(Frame(ROAD, "rgb"), [LEFT] * 20) < ROAD.size + 400
    assert size(Frame(ROAD, "rgb"), [(0, 0, 4, 4)] * 2) < 200


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"frame": {"width": 2, "height": 2, "pixels": bytes(12)}}, "give rgb, bgr or grey"),
        ({"frame": {"width": 2, "height": 2, "channels": "rgb", "pixels": bytes(16)}}, "needs 12"),
        ({"frame": {"width": -2, "height": -2, "channels": "rgb", "pixels": bytes(12)}}, "from 1 to"),
        ({"region": {"right": 1, "bottom": 1}}, "cut from an image or a frame"),
        ({"region": {}, "tensor": {"shape": [1], "values": [0]}}, "cut from an image or a frame"),
    ],
)
def test_a_bad_frame_on_the_wire_names_its_fault(given, message):
    with pytest.raises(InvalidRequestError, match=message):
        wire.unpack_input(reasoning_pb2.CertifyRequest(input=given).input)


def test_a_region_is_certified_and_verified_from_the_command_line(folder, tmp_path):
    Image.fromarray(ROAD).save(file := tmp_path / "road.png")
    (log := tmp_path / "log").write_text(
        run("certify", folder, f"{file}@20,0,40,20", "--radius", 1, "--json")
    )
    assert json.loads(log.read_text())["label"] == "blue"
    np.save(raw := tmp_path / "road.npy", ROAD)
    assert "valid" in run("verify", folder, log, "--input", f"{raw}@rgb@20,0,40,20")
    other = CliRunner().invoke(main, ["verify", str(folder), str(log), "--input", f"{file}@0,0,20,20"])
    assert "another input" in other.output


def test_a_label_that_the_noise_has_changed_is_pointed_out(tmp_path):
    """Clipping lifts dark pixels under noise, so black is "blue" when clean and "red" when smoothed."""
    folder = camera(tmp_path, [0, 1], bias="bias=[100,0]")
    (data := tmp_path / "data").mkdir()
    for colour in ("black", "white"):
        Image.new("RGB", (4, 4), colour).save(data / f"{colour}.png")
    with (
        Server(ServerSettings((folder,), port=0, role="sensor")) as replica,
        Server(ServerSettings((folder,), port=0, role="reasoning", sensors=replica.address)) as front,
    ):
        for where in ([folder], ["cam", "--server", front.address]):
            _, black, note, white, advice = run("certify", *where, data, "--radius", 1).splitlines()
            assert black.split()[1] == white.split()[1] == "red"
            assert note.startswith("  differs from the clean answer")
            assert "`sensecert harden`" in advice
            lines = run("certify", *where, data, "--radius", 1, "--json").splitlines()
            assert [json.loads(line)["clean_label"] for line in lines] == ["blue", "red"]
    assert "harden" not in run("certify", folder, data / "white.png", "--radius", 1)
    checked = run("check", folder, data)
    assert "differs from the clean answer on 1 of 2 examples" in checked
    assert "`sensecert harden`" in checked
    np.savez(tmp_path / "d.npz", images=np.zeros((3, 4, 4, 3), np.uint8))
    found = json.loads(run("check", folder, tmp_path / "d.npz", "--json"))
    assert (found["changed"], found["clean_accuracy"]) == (3, None)


def test_stickers_paths_and_attacks_work_on_the_fitted_tensor(certifier):
    (x,) = regions(Frame(ROAD, "rgb"), [LEFT])
    for threat in (Threat(sticker=1), Threat(gain=(0.95, 1.05)), Threat(translate=1)):
        found = certifier.certify(x, threat=threat, samples=20_000)
        assert (found.label, found.certified) == ("red", True)
    found = falsify(certifier, x, Query(samples=5000, search_samples=5000, confirm_samples=2000))
    assert found.radius < 60 * 16 / math.sqrt(32) < found.counterexample.distance


@pytest.mark.parametrize("precision", ["int8", "float16"])
def test_data_sets_and_converted_copies_keep_the_framing(folder, certifier, tmp_path, precision):
    np.savez(tmp_path / "d.npz", images=[ROAD[:, :25], ROAD[:, 15:]], labels=["red", "blue"])
    data = load_dataset(tmp_path / "d.npz", certifier.pipeline.info.spec, ["blue", "red"])
    assert (data.input(0) == certifier.pipeline.input.decode(read_input(Image.fromarray(ROAD[:, :25])))).all()
    convert(folder, tmp_path / "out", precision, [data.input(0), data.input(1)], workers=1)
    with Certifier(tmp_path / "out", workers=1) as copy:
        assert copy.pipeline.input == certifier.pipeline.input
        assert [copy.predict(data.input(row)).label for row in (0, 1)] == ["red", "blue"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 2", "format = 1", "this key needs format = 2"),
        ("[0.0, 255.0]", "[0.0, 1.0]", r"takes uint8, so give its input the range \[0, 255\]"),
        ("[4, 4, 3]", "[4, 4, 1]", "is a grey image's"),
        ("[4, 4, 3]", "[48]", "channels goes with a range and the shape of"),
        ('resize = "crop"\n', 'resize = "crop"\nresize_to = 3\n', "it must be from 4 to 12"),
        ('resize = "crop"\n', "padding = 3\n", 'padding does not go with resize = "stretch"'),
        ("{bias = 0}", "{}", "has 2 inputs, x, bias; .* constants"),
        ("{bias = 0}", "{bais = 0}", "no input 'bais' .* 'bias'"),
        ("{bias = 0}", "{bias = [1, 2, 3]}", r"the shape \[3\], and the input's is \[N, 2\]"),
        ("{bias = 0}", "{bias = 1e60}", "float32, which cannot hold"),
        ("{bias = 0}", '{bias = "a"}', "only finite numbers"),
    ],
)
def test_a_manifest_that_does_not_fit_its_model_is_refused(folder, old, new, message):
    text = (folder / "pipeline.toml").read_text()
    (other := folder.parent / "other").mkdir(exist_ok=True)
    for name in ("m.onnx", "rules.mln"):
        (other / name).write_bytes((folder / name).read_bytes())
    (other / "pipeline.toml").write_text(text)
    replace_in(other / "pipeline.toml", old, new)
    with pytest.raises(PipelineError, match=message):
        Certifier(load_pipeline(other), workers=1)
