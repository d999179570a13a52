"""A new pipeline's input: what the user chose, then what comes with the model, and then the defaults."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from sensecert.errors import PipelineError
from sensecert.inputs import InputSpec, channel_axis
from sensecert.onboarding.preprocessing import BYTES, UNIT, Keys, Recipe, recipes
from sensecert.pipeline.input_table import InputTable
from sensecert.pipeline.manifest import check_table
from sensecert.pipeline.onnx_files import Model, declared_sizes

SIGMA_SHARE = 0.25  # of the input's range, or of 1 if it has none


@dataclass(frozen=True)
class Choices:
    """What the user says about the models, because their graphs cannot show it."""

    sigma: float | None = None
    classes: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    range: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    channels: str = ""
    resize: str = ""
    scores: str = ""
    constants: Mapping[str, Any] = field(default_factory=dict)

    def sigma_for(self, spec: InputSpec) -> float:
        low, high = spec.range or UNIT
        return SIGMA_SHARE * (high - low) if self.sigma is None else self.sigma


def input_for(model: Model, choices: Choices) -> tuple[InputTable, list[str]]:
    """The table `input`, and a sentence for each part of it that came with the model."""
    declared = choices.shape or declared_sizes(model.input)[1:]
    takes_bytes = model.input.type.tensor_type.elem_type == onnx.TensorProto.UINT8
    notes, channels = [], choices.channels
    geometry: Keys = {}
    # A graph that takes bytes scales them itself.
    values: Keys = {"range": BYTES} if takes_bytes else {}
    may_be_image = not declared or (len(declared) == 3 and {*declared[::2]} & {None, 1, 3})
    for recipe in recipes(model) if may_be_image else ():
        found: Keys = {}
        if not (values or choices.mean or choices.std):
            with _asking(recipe, "--range, --mean and --std"):
                found |= (values := _in_range(recipe.values(), choices.range))
        if not (geometry or choices.resize):
            with _asking(recipe, "--resize"):
                found |= (geometry := _for_shape(recipe.geometry(), declared))
        if not channels:
            with _asking(recipe, "--channels"):
                found |= {"channels": channels} if (channels := recipe.channels() or "") else {}
        if found:
            notes.append(f"these keys of the input come from {recipe.source}: {', '.join(found)}.")
    given = {
        key: value for key in ("shape", "range", "mean", "std", "resize") if (value := vars(choices)[key])
    }
    keys: Keys = (
        {"shape": declared} | geometry | values | given | ({"channels": channels} if channels else {})
    )
    if not keys["shape"] or None in keys["shape"]:
        raise PipelineError(
            f"{model.path.name} does not fix its input's size; give one, such as --shape 3,224,224"
        )
    if "range" not in keys and channel_axis(tuple(keys["shape"])) is not None:
        if max(map(abs, (0, *choices.mean, *choices.std))) > 2:
            raise PipelineError("that mean or std is not for values from 0 to 1; give --range, such as 0,255")
        keys["range"] = UNIT
    lists = {key: list(value) for key, value in keys.items() if isinstance(value, tuple)}
    return check_table(InputTable, keys | lists, "input"), notes


@contextmanager
def _asking(recipe: Recipe, options: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise PipelineError(f"cannot follow {recipe.source}: {reason}; give {options} yourself") from None


def _in_range(values: Keys, wanted: tuple[float, ...]) -> Keys:
    """The model must get the same numbers if the user measures the input in other units."""
    if not (values and wanted) or wanted == values["range"]:
        return values
    (low, high), (least, most) = values["range"], wanted
    gain = (most - least) / (high - low)
    mean, std = (np.array(values.get(key, [neutral])) for key, neutral in (("mean", 0), ("std", 1)))
    return {"mean": (least + (mean - low) * gain).round(12).tolist(), "std": (std * gain).round(12).tolist()}


def _for_shape(geometry: Keys, declared: Any) -> Keys:
    """`size` becomes the shape. For a model that is declared with another size, the margin grows with it."""
    if not geometry:
        return {}
    height, width = size = geometry.pop("size")
    last = len(declared) == 3 and declared[2] in (1, 3) and declared[0] not in (1, 3)
    usual = [*size, 3] if last else [3, *size]
    shape = [own or other for own, other in zip(declared or usual, usual, strict=True)]
    rows, columns = shape[:2] if last else shape[1:]
    if rows * width != columns * height:
        raise ValueError(f"it is for {height} x {width} pixels, and the input has {rows} x {columns}")
    if "crop_pct" in geometry:
        geometry["resize_to"] = int(rows / geometry.pop("crop_pct"))
    elif "resize_to" in geometry:
        geometry["resize_to"] = geometry["resize_to"] * rows // height
    return {"shape": shape} | geometry
