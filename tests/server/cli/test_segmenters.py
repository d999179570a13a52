"""A segmenter from `init` to `verify`, here and on servers, and the data sets that hold masks."""

import json

import numpy as np
import pytest
from PIL import Image

from sensecert import Certifier, Client
from sensecert.datasets.masks import load_masks
from sensecert.errors import DatasetError, InvalidRequestError
from sensecert.images.framing import Framing
from sensecert.inputs import InputSpec
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from tests.pipelines import SCENE, STREET, replace_in, save_model, street

FOUND = [[0, 0, 1, 2, 3, 255]] * 4
PICTURE = (SCENE.transpose(1, 2, 0) / 9 * 255).astype(np.uint8)
# Against FOUND: right, wrong, right, unlabelled, a right group (but in the first row), and an abstention.
TRUTH = np.array([[0, 1, 1, 9, 0, 1], *[[0, 1, 1, 9, 2, 1]] * 3], np.uint8)


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "scene.png")
    return street(tmp_path / "street", input_range=[0.0, 9.0])


def save_files(folder, mask=TRUTH, classes=STREET):
    for name, pixels in (("images", PICTURE), ("masks", mask)):
        (folder / name).mkdir(parents=True)
        Image.fromarray(pixels).save(folder / name / "a.png")
    (folder / "classes.txt").write_text("\n".join(classes))
    return folder


def test_certify_writes_a_mask_and_a_picture_and_verify_checks_it(run, folder, tmp_path):
    scene = tmp_path / "scene.png"
    said = run("certify", folder, scene, "--out", tmp_path / "masks").stdout
    assert all(words in said for words in ("(a mask)", "0.3400", "1,000", "road 33.3%", "(abstains) 16.7%"))
    assert np.array(Image.open(tmp_path / "masks/scene.mask.png")).tolist() == FOUND
    assert Image.open(tmp_path / "masks/scene.picture.png").width > 510
    assert "already exists" in run("certify", folder, scene, "--out", tmp_path / "masks").stderr
    stored = run("certify", folder, scene, "--json", "--radius", 0.25).stdout
    checked = run("verify", folder, "-", "--input", scene, input=stored)
    assert "valid: Of the decoded image's 4 x 6 pixels, 16 have a class" in checked.stdout
    assert run("verify", folder, "-", input=stored.replace('radius": 0.25', 'radius": 1.25')).exit_code == 1
    assert "with 1,000 samples" in run("check", folder).stdout


@pytest.mark.parametrize(
    "command", ["fit {data} --out {out}", "falsify {data}", "convert {data} --out {out}"]
)
def test_commands_that_need_one_label_refuse_masks(run, folder, tmp_path, command):
    name, *words = (
        word.format(data=tmp_path / "scene.png", out=tmp_path / "out") for word in command.split()
    )
    assert "street gives a mask, and this command needs one label" in run(name, folder, *words).stderr


def test_replicas_give_the_same_mask(folder):
    with (
        Server(ServerSettings((folder,), role="sensor", port=0)) as replica,
        Server(ServerSettings((folder,), role="reasoning", sensors=replica.address, port=0)) as server,
        Client(server.address) as client,
    ):
        usual = client.certify("street", SCENE, timeout=60)
        good, bad = client.certify_batch("street", [SCENE, SCENE[1:]], samples=200)
        assert (usual.mask.array().tolist(), usual.samples, client.pipelines()[0].gives_masks) == (
            FOUND,
            1000,
            True,
        )
        assert (good.mask.array().tolist(), good.samples, type(bad)) == (FOUND, 200, InvalidRequestError)
        for ask in (client.predict, client.clean_label):
            with pytest.raises(InvalidRequestError, match="gives a mask"):
                ask("street", SCENE)


@pytest.mark.parametrize("layout", ["npz", "folders"])
def test_evaluate_counts_the_labelled_pixels_and_resumes(run, folder, tmp_path, layout):
    data = save_files(tmp_path / "data")
    if layout == "npz":  # with the classes in another order
        masks = np.where(TRUTH == 9, 9, 2 - TRUTH)[None]
        np.savez(data := tmp_path / "data.npz", images=PICTURE[None], masks=masks, classes=STREET[::-1])
    words = ("evaluate", folder, data, "--out", tmp_path / "run", "--json")
    assert "if that value means unlabelled, give --ignore-value 9" in run(*words).stderr
    assert "sticker does not go" in run(*words, "--ignore-value", 9, "--sticker", 2).stderr
    summary = json.loads(run(*words, "--ignore-value", 9).stdout)
    assert list(summary["overall"].values()) == [0.4, 0.2, 0.15, 0.05, 0.2, 20]
    assert (summary["rescued"], summary["mean_iou"]) == pytest.approx((0.5, (4 / 9 + 4 / 12 + 0) / 3))
    journal = (tmp_path / "run/records.jsonl").read_text()
    assert "Groups remove 50.0%" in run(*words[:-1], "--ignore-value", 9).stdout
    assert (tmp_path / "run/records.jsonl").read_text() == journal
    assert run("verify", folder, tmp_path / "run/records.jsonl").exit_code == 0


def test_a_mask_is_framed_as_its_image_is(tmp_path):
    spec = InputSpec((3, 6, 6), (0.0, 1.0), framing=Framing(resize="letterbox"))
    data = load_masks(save_files(tmp_path, TRUTH % 9, ["void", "car", "bus"]), spec, ignore=0)
    assert data.classes == ("car", "bus")
    assert data.mask(0)[:, 4].tolist() == [255, 255, 1, 1, 1, 255]
    assert data.images.input(0)[1, :, 4].tolist() == [0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("mask", "classes", "fault"),
    [
        (PICTURE, STREET, "holds colours"),
        (TRUTH[1:], STREET, "its image is 6 x 4"),
        (TRUTH, [], "classes.txt"),
    ],
)
def test_a_mask_that_would_have_to_be_guessed_is_refused(tmp_path, mask, classes, fault):
    with pytest.raises(DatasetError, match=fault):
        load_masks(save_files(tmp_path, mask, classes), ignore=9).mask(0)


@pytest.mark.parametrize("last", [("Identity", "a", "y"), ("ArgMax", "a", "y", {"axis": 1, "keepdims": 0})])
def test_init_takes_a_segmenter_once_its_classes_are_known(run, tmp_path, last):
    nodes = [("MaxPool", "x", "a", {"kernel_shape": [2, 2], "strides": [2, 2]}), last]
    model = street(tmp_path / "source", nodes) / "model.onnx"
    words = ("init", model, "--out", tmp_path / "p", "--sigma", 0.01)
    assert "--classes" in run(*words).stderr
    assert run(*words, "--classes", "road,car").exit_code == 1
    assert "'y' is read as a mask" in run(*words, "--classes", ",".join(STREET)).stderr
    with Certifier(tmp_path / "p", workers=1) as certifier:
        x = np.eye(3)[[0, 0, 1, 1, 2, 2]].T[:, None].repeat(4, 1)
        assert certifier.certify(x, samples=100).mask.array().tolist() == [[0, 0, 1, 1, 2, 2]] * 4


def test_one_score_for_each_pixel_stands_for_two_classes(run, tmp_path):
    nodes = [("Sub", "x half", "a"), ("Sigmoid", "a", "y")]
    save_model(tmp_path / "m.onnx", nodes, ["y"], shape=(1, 2, 2), half=np.float32(0.5))
    run("init", tmp_path / "m.onnx", "--out", tmp_path / "p", "--sigma", 0.01, "--classes", "ground,crack")
    with Certifier(tmp_path / "p", workers=1) as certifier:
        assert certifier.certify(np.eye(2)[None], samples=100).mask.array().tolist() == [[1, 0], [0, 1]]
    replace_in(tmp_path / "p/pipeline.toml", 'scores = "probabilities"', "")
    assert "one score for each pixel" in run("check", tmp_path / "p").stderr


@pytest.mark.parametrize(("output", "shape"), [("y", (6, 12)), ("y", (3, 1, 24)), ("boxes", (3, 4, 6))])
def test_a_detector_is_refused_with_the_pattern_that_works(run, tmp_path, output, shape):
    nodes = [("Reshape", "x to", output)]
    save_model(tmp_path / "m.onnx", nodes, [output], shape=SCENE.shape, to=np.array([-1, *shape]))
    said = run("init", tmp_path / "m.onnx", "--out", tmp_path / "p", "--classes", "a,b,c").stderr
    assert "A detector cannot be certified" in said
    assert "regions() and certify_batch()" in said
