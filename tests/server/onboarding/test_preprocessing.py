"""What `init` makes of the files and metadata that real exporters write."""

import json

import onnx
import pytest

from sensecert.errors import PipelineError
from sensecert.images.framing import Framing
from sensecert.onboarding.choices import Choices, input_for
from sensecert.onboarding.scaffold import scaffold
from sensecert.pipeline.load import load_pipeline
from sensecert.pipeline.onnx_files import read_model
from tests.pipelines import save_model

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HUB = {"do_normalize": True, "do_resize": True, "image_mean": MEAN, "image_std": STD, "resample": 3}
RESNET = HUB | {"feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.875, "size": 224}
CLIP = HUB | {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 72}, "crop_size": 64}
TIMM = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95, "mean": MEAN, "std": STD}


def model_with(folder, config=None, shape=("C", "H", "W"), **metadata):
    nodes = [("GlobalAveragePool", "x", "p"), ("Flatten", "p", "y")]
    save_model(path := folder / "m.onnx", nodes, ["y"], shape=shape)
    onnx.helper.set_model_props(proto := onnx.load(path), metadata)
    onnx.save(proto, path)
    if config:
        name = "config.json" if "pretrained_cfg" in config else "preprocessor_config.json"
        (folder / name).write_text(config if isinstance(config, str) else json.dumps(config))
    return path


def table(path, **choices):
    return input_for(read_model(path), Choices(**choices))[0]


@pytest.mark.parametrize(
    ("config", "side", "framing"),
    [
        (RESNET, 224, ("crop", 256, "down")),
        (RESNET | {"size": {"shortest_edge": 384}}, 384, ("stretch", 0, "even")),
        ({"pretrained_cfg": TIMM}, 224, ("crop", 235, "even")),
        ({"pretrained_cfg": TIMM | {"crop_mode": "squash"}}, 224, ("stretch", 235, "even")),
        (HUB | {"size": {"height": 64, "width": 64}}, 64, ("stretch", 0, "even")),
        (CLIP, 64, ("crop", 72, "down")),
    ],
)
def test_a_file_beside_the_model_gives_its_preprocessing(tmp_path, config, side, framing):
    (note,) = scaffold([model_with(tmp_path, config)], tmp_path / "p", Choices())
    pipeline = load_pipeline(tmp_path / "p")
    assert "config.json: range, mean, std, shape" in note
    assert (pipeline.input.shape, pipeline.input.range, pipeline.sigma) == ((3, side, side), (0, 1), 0.25)
    assert pipeline.input.framing == Framing("rgb", *framing, "bicubic")
    assert (list(pipeline.sensors[0].mean), list(pipeline.sensors[0].std)) == (MEAN, STD)


def test_metadata_gives_the_range_the_channels_and_so_sigma(tmp_path):
    metadata = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    scaffold([model_with(tmp_path, shape=(3, 4, 4), **metadata)], tmp_path / "p", Choices())
    pipeline = load_pipeline(tmp_path / "p")
    assert (pipeline.input.range, pipeline.input.framing.channels, pipeline.sigma) == ((0, 255), "bgr", 63.75)
    found = table(model_with(tmp_path, task="classify", imgsz="[64, 64]"))
    assert (found.shape, found.resize, found.mean) == ([3, 64, 64], "crop", [])


def test_the_users_choices_win_and_the_rest_follows_them(tmp_path):
    path = model_with(tmp_path, RESNET)
    found = table(path, range=(0.0, 255.0), shape=(3, 112, 112))
    assert (found.mean[0], found.std[0], found.resize_to) == (123.675, 58.395, 128)
    found = table(path, mean=(0.0,), resize="letterbox", shape=(3, 8, 9))
    assert (found.mean, found.std, found.spec.framing) == ([0], [], Framing(resize="letterbox"))


@pytest.mark.parametrize(
    ("config", "choices", "message"),
    [
        (HUB | {"size": 224}, {}, "does not show how pictures are resized; give --resize"),
        (RESNET | {"do_thumbnail": True}, {}, "the step thumbnail, .* give --range, --mean and --std"),
        ({"do_resize": True, "size": 224}, {}, "it has no 'image_mean'"),
        ({"mean": [104, 117, 123], "std": 1}, {}, "does not say what range"),
        (RESNET, {"shape": (3, 100, 200)}, "is for 224 x 224 pixels"),
        (CLIP | {"image_processor_type": "LevitImageProcessor"}, {}, "how the processor Levit"),
        (CLIP | {"crop_size": 80}, {}, "pads pictures"),
        ("{", {}, "is not JSON"),
        (None, {"shape": (3, 4, 4), "mean": (104.0, 117.0, 123.0)}, "give --range"),
    ],
)
def test_what_is_unclear_is_asked(tmp_path, config, choices, message):
    with pytest.raises(PipelineError, match=message):
        table(model_with(tmp_path, config), **choices)


def test_models_with_different_preprocessing_do_not_share_an_input(tmp_path):
    paths = [model_with(tmp_path / "a", RESNET), model_with(tmp_path / "b", {"pretrained_cfg": TIMM})]
    with pytest.raises(PipelineError, match="come with different preprocessing"):
        scaffold(paths, tmp_path / "p", Choices())


def test_given_classes_may_repeat_a_name(tmp_path):
    scaffold(
        [model_with(tmp_path, shape=(3, 4, 4))], tmp_path / "p", Choices(classes=("crane", "hen", "crane"))
    )
    assert load_pipeline(tmp_path / "p").classes == ("crane_0", "hen", "crane_2")
