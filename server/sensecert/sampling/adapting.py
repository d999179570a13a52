"""Layers put before a model, so that it takes what its sensor reads: float32, noisy, not normalised."""

import math
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sensecert.errors import PipelineError
from sensecert.pipeline.onnx_files import declared_sizes
from sensecert.pipeline.sensors import Sensor
from sensecert.pipeline.windows import Window


def adapt(proto: onnx.ModelProto, sensor: Sensor) -> str:
    """Change `proto` in place to take batches of the sensor's window. Returns the name of its input."""
    original, window, shape = sensor.model.input, sensor.window, sensor.window.shape
    element = original.type.tensor_type.elem_type
    if element == onnx.TensorProto.UINT8:
        _require_bytes(sensor)
    elif not element or helper.tensor_dtype_to_np_dtype(element).kind != "f":
        found = onnx.TensorProto.DataType.Name(element).lower()
        raise PipelineError(f"takes {found}; Gaussian noise needs a floating-point or uint8 input")
    batch, *sizes = declared_sizes(original) or (None, *shape)

    gain = () if sensor.gain == 1 else (sensor.gain,)
    # (operator, constant operand, attributes)
    steps: list[tuple[str, np.ndarray | None, dict[str, object]]] = [
        (operator, _per_channel(values, window), {})
        for operator, values in (("Div", gain), ("Sub", sensor.mean), ("Div", sensor.std))
        if values
    ]
    order = {0: [1, 2, 0], 2: [2, 0, 1], None: None}[window.channel_axis]
    if _fits(sizes, shape):
        pass
    elif order and _fits(sizes, [shape[each] for each in order]):
        steps.append(("Transpose", None, {"perm": [0, *(each + 1 for each in order)]}))
    elif sizes == [math.prod(shape)] or [n for n in sizes if n != 1] == [n for n in shape if n != 1]:
        steps.append(("Reshape", np.array([-1, *sizes], np.int64), {}))
    else:
        found = ", ".join(str(size or "N") for size in (batch, *sizes))
        what = "input.shape" if window.is_whole else "what it reads,"
        raise PipelineError(f"takes [{found}], which is no batch of {what} {list(shape)}")
    if element == onnx.TensorProto.UINT8:
        # Round and clip, in operators that every opset has. This follows the noise, so it is part of the
        # smoothed function, and the radius is in the input's own unrounded values.
        steps += [(op, np.array(x, np.float32), {}) for op, x in (("Add", 0.5), ("Max", 0), ("Min", 255))]
        steps.append(("Floor", None, {}))
    if element != onnx.TensorProto.FLOAT:
        steps.append(("Cast", None, {"to": element}))
    if not steps:
        return original.name

    graph = proto.graph
    values = [*(f"sensecert/adapted_{i}" for i in range(len(steps))), original.name]
    for i, (operator, operand, attributes) in enumerate(steps):
        operands = [] if operand is None else [numpy_helper.from_array(operand, f"{values[i]}_operand")]
        graph.initializer.extend(operands)
        node = helper.make_node(operator, [values[i], *(each.name for each in operands)], [values[i + 1]])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        graph.node.insert(i, node)
    declared = next(value for value in graph.input if value.name == original.name)
    declared.CopyFrom(helper.make_tensor_value_info(values[0], onnx.TensorProto.FLOAT, [batch, *shape]))
    proto.ir_version = max(proto.ir_version, 4)  # before that, every constant had to be an input too
    return values[0]


def unfrozen(proto: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """A copy that declares any batch size. Many fixed-size exports allow that, but the caller must check."""
    copy = deepcopy(proto)
    declared = next(value for value in copy.graph.input if value.name == name)
    declared.type.tensor_type.shape.dim[0].dim_param = "N"
    for output in copy.graph.output:
        output.type.tensor_type.ClearField("shape")
    del copy.graph.value_info[:]
    return copy


def _require_bytes(sensor: Sensor) -> None:
    """Rounding would wipe out an input from 0 to 1, and clipping one that has been centred."""
    window = sensor.window
    mean, std = (_per_channel(each, window).ravel() for each in (sensor.mean or (0,), sensor.std or (1,)))
    low, high = ((end - mean) / std for end in window.source.range or (0, 0))
    if low.min() < -0.5 or high.max() > 255.5 or (high - low).min() < 2:
        raise PipelineError("takes uint8, so give its input the range [0, 255], with no mean or std")


def _fits(sizes: list[int | None], shape: tuple[int, ...] | list[int]) -> bool:
    return len(sizes) == len(shape) and all(a in (None, b) for a, b in zip(sizes, shape, strict=True))


def _per_channel(values: tuple[float, ...], window: Window) -> np.ndarray:
    """One number, or one for each channel of an image, or one for each place on another input's last axis."""
    axis, shape = window.channel_axis, window.shape
    axis = len(shape) - 1 if axis is None else axis
    if len(values) not in (1, shape[axis]):
        raise PipelineError(f"has {len(values)} numbers for its mean or std; expected 1 or {shape[axis]}")
    return np.array(values, np.float32).reshape(-1, *[1] * (len(shape) - 1 - axis))
