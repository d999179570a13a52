"""The preprocessing that a model's makers wrote down: in its metadata, or in a file beside it."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sensecert.errors import InvalidRequestError
from sensecert.files.text import read_text
from sensecert.onboarding.class_names import files_beside, parsed
from sensecert.pipeline.onnx_files import Model

Keys = dict[str, Any]  # of the table `input` in pipeline.toml
Config = Mapping[str, Any]

UNIT, BYTES = (0.0, 1.0), (0.0, 255.0)
FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
# ONNX's own terms for images.
PIXEL_FORMATS = {"rgb8": "rgb", "bgr8": "bgr", "gray8": "rgb"}
PIXEL_RANGES = {
    "nominalrange_0_255": BYTES,
    "normalized_0_1": UNIT,
    "normalized_1_1": (-1.0, 1.0),
    "nominalrange_16_235": (16.0, 235.0),
}
# What a single number for `size` means to each of Hugging Face's processors: a square, or the shorter side.
SQUARE = ("ViT", "DeiT", "Beit")
SHORTER = ("ConvNext", "CLIP", "Bit", "MobileNet", "MobileViT")
KNOWN_STEPS = ("resize", "center_crop", "rescale", "normalize", "convert_rgb", "flip_channel_order")


@dataclass(frozen=True)
class Recipe:
    """One source's say. Each half is read only if the user leaves it open, and raises if it is unclear."""

    source: str
    values: Callable[[], Keys]  # range, mean and std
    # The keys for resizing; `size`, the height and width that they give; and perhaps `crop_pct`, its share.
    geometry: Callable[[], Keys] = dict
    channels: Callable[[], str | None] = lambda: None


def recipes(model: Model) -> Iterator[Recipe]:
    """The most trusted first: metadata travels with the graph, and a file beside it may be another's."""
    metadata = {key.lower(): value for key, value in model.metadata.items()}
    source = f"the metadata of {model.path.name}"
    if metadata.keys() & {"image.nominalpixelrange", "image.bitmappixelformat"}:
        yield Recipe(source, partial(_onnx_values, metadata), channels=partial(_onnx_channels, metadata))
    if metadata.get("task") == "classify" and "imgsz" in metadata:  # as Ultralytics exports
        yield Recipe(source, lambda: {"range": UNIT}, partial(_ultralytics, metadata))
    yield from _in_config(source, {key: parsed(value) for key, value in metadata.items()})
    for file in (*files_beside(model, "preprocessor_config.json"), *files_beside(model, "config.json")):
        try:
            config = json.loads(read_text(file))
        except (InvalidRequestError, ValueError, RecursionError) as error:
            if file.name != "config.json":  # a name that anything may have
                refuse = partial(_refuse, f"it is not JSON: {error}")
                yield Recipe(file.name, refuse, refuse)
        else:
            yield from _in_config(file.name, config)


def _in_config(source: str, config: Any) -> Iterator[Recipe]:
    if not isinstance(config, dict):
        return
    if config.keys() & {"image_mean", "image_processor_type", "do_resize", "do_rescale"}:
        flipped = "bgr" if config.get("do_flip_channel_order") else None
        yield Recipe(source, partial(_hub_values, config), partial(_hub_geometry, config), lambda: flipped)
    elif config.keys() >= {"mean", "std"}:
        yield Recipe(source, partial(_timm_values, config), partial(_timm_geometry, config))
    else:
        yield from _in_config(source, config.get("pretrained_cfg"))


def _refuse(reason: str) -> Keys:
    raise ValueError(reason)


def _one_of(name: str, value: Any, known: Mapping[Any, Any]) -> Any:
    if value not in known:
        raise ValueError(f"{name} is {value!r:.100}, which sensecert cannot follow")
    return known[value]


def _numbers(value: Any) -> tuple[float, ...]:
    return tuple(np.array(value, float).ravel().tolist())


def _onnx_values(metadata: Config) -> Keys:
    name = metadata.get("image.nominalpixelrange", "").lower()
    return {"range": _one_of("Image.NominalPixelRange", name, PIXEL_RANGES)} if name else {}


def _onnx_channels(metadata: Config) -> str | None:
    name = metadata.get("image.bitmappixelformat", "").lower()
    return _one_of("Image.BitmapPixelFormat", name, PIXEL_FORMATS) if name else None


def _ultralytics(metadata: Config) -> Keys:
    return {"size": np.broadcast_to(parsed(metadata["imgsz"]), 2).tolist(), "resize": "crop"}


def _timm_values(config: Config) -> Keys:
    """These keys are common outside timm too, where they may be for values from 0 to 255."""
    mean, std = _numbers(config["mean"]), _numbers(config["std"])
    if "input_size" not in config and not 0 <= min(*mean, *std) <= max(*mean, *std) < 1:
        raise ValueError("it does not say what range its mean and std are for")
    return {"range": UNIT, "mean": mean, "std": std}


def _timm_geometry(config: Config) -> Keys:
    if "crop_pct" not in config:
        return {}
    _, *size = config["input_size"]
    resize = _one_of("crop_mode", config.get("crop_mode", "center"), {"center": "crop", "squash": "stretch"})
    keys = {"size": size, "resize": resize, "interpolation": config["interpolation"]}
    if config["crop_pct"] == 1:
        return keys
    if size[0] != size[1]:
        raise ValueError("it crops a margin from an input that is not square")
    return keys | {"crop_pct": config["crop_pct"]}


def _hub_values(config: Config) -> Keys:
    steps = {key.removeprefix("do_") for key, value in config.items() if key.startswith("do_") and value}
    if others := steps.difference(KNOWN_STEPS) | set(filter(config.get, ("rescale_offset", "include_top"))):
        raise ValueError(f"it has the step {min(others)}, which sensecert cannot follow")
    top = round(255 * config.get("rescale_factor", 1 / 255), 9) if config.get("do_rescale", True) else 255
    keys: Keys = {"range": (0.0, float(top))}
    if config.get("do_normalize", not _processor(config).startswith("MobileViT")):
        keys |= {"mean": _numbers(config["image_mean"]), "std": _numbers(config["image_std"])}
    return keys


def _hub_geometry(config: Config) -> Keys:
    if not config.get("do_resize", True) or config.get("do_pad"):
        raise ValueError("it pads pictures, or does not resize them")
    processor, size = _processor(config), config["size"]
    if isinstance(size, int) and processor.startswith((*SQUARE, *SHORTER)):
        size = {"height": size, "width": size} if processor.startswith(SQUARE) else {"shortest_edge": size}
    sides = {key: side for key, side in size.items() if side} if isinstance(size, dict) else {}
    usual = 2 if processor.startswith("ViT") else None
    keys = {"interpolation": _one_of("resample", config.get("resample", usual), FILTERS)}
    cropping = {"crop_rounding": "down", "resize_to": sides.get("shortest_edge") or sides.get("height")}
    if processor.startswith("ConvNext") and (side := sides.get("shortest_edge")):
        if side >= 384:  # from this size on, its pictures are stretched and not cropped
            return keys | {"size": [side, side]}
        share = config.get("crop_pct") or 224 / 256
        return keys | cropping | {"size": [side, side], "resize": "crop", "crop_pct": share}
    crop = config.get("do_center_crop", "crop_size" in config) and config["crop_size"]
    whole = sides.keys() == {"height", "width"}
    if whole and not crop:
        return keys | {"size": [sides["height"], sides["width"]]}
    square = whole and sides["height"] == sides["width"]
    if crop and not processor.startswith((*SQUARE, *SHORTER)):  # several add a margin of their own
        raise ValueError(f"sensecert does not know how the processor {processor:.100} crops")
    if not (crop and (square or sides.keys() == {"shortest_edge"})):
        raise ValueError(f"size is {size!r:.100}, which does not show how pictures are resized")
    kept = [crop["height"], crop["width"]] if isinstance(crop, dict) else [crop, crop]
    if max(kept) > cropping["resize_to"]:
        raise ValueError("it crops more than it has, and so pads pictures")
    return keys | cropping | {"size": kept, "resize": "stretch" if square else "crop"}


def _processor(config: Config) -> str:
    return str(config.get("image_processor_type") or config.get("feature_extractor_type"))
