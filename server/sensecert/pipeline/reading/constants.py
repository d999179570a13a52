"""A model's inputs: the one that a sensor feeds, and the others, which the pipeline holds constant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from sensecert.errors import PipelineError, blaming, suggest


def fix_inputs(proto: onnx.ModelProto, constants: Mapping[str, Any]) -> onnx.ValueInfoProto:
    """Makes `constants` part of the graph. Returns the one input that is left."""
    graph = proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in weights}
    for name in constants.keys() - inputs.keys():
        raise PipelineError(f"has no input {name!r} to hold constant; {suggest(name, inputs)}")
    free = [name for name in inputs if name not in constants]
    if len(free) > 1:
        raise PipelineError(
            f"has {len(free)} inputs, {', '.join(free)}; a sensor has one input, so give the others as "
            "constants, or with init --constant NAME=VALUE"
        )
    if not free or not graph.output:
        raise PipelineError(f"has {len(free)} inputs; a sensor has one input and an output")
    for name, given in constants.items():
        with blaming(f"cannot take the constant {name!r}", KeyError, ValueError, raising=PipelineError):
            value, for_each_row = _value_for(inputs[name], given)
        graph.input.remove(inputs[name])
        if for_each_row:
            _repeat(graph, name, value, free[0])
        else:
            graph.initializer.append(numpy_helper.from_array(value, name))
        proto.ir_version = max(proto.ir_version, 4)  # before that, every constant had to be an input too
    return inputs[free[0]]


def _value_for(declared: onnx.ValueInfoProto, given: Any) -> tuple[NDArray[Any], bool]:
    """The tensor, and whether it is one row of a batch. With too few axes, `given` is repeated."""
    dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    exact, sizes = np.array(given), [max(dim.dim_value, 0) for dim in declared.type.tensor_type.shape.dim]
    if exact.dtype.kind not in "biuf" or dtype.kind not in "biuf" or not np.isfinite(exact).all():
        raise ValueError("only finite numbers, true and false, and lists of those can be given")
    with np.errstate(all="ignore"):
        value = exact.astype(dtype)
    if not (np.isfinite(value) if dtype.kind == "f" else value == exact).all():
        raise ValueError(f"the input is {dtype}, which cannot hold that value")
    if not declared.type.tensor_type.HasField("shape"):
        return value, False
    missing = len(sizes) - value.ndim
    fits = missing >= 0 and all(a in (0, b) for a, b in zip(sizes[missing:], value.shape, strict=True))
    if not fits or 0 in sizes[1 : max(missing, 0)]:
        expected = ", ".join(str(size or "N") for size in sizes)
        raise ValueError(f"it has the shape {list(value.shape)}, and the input's is [{expected}]")
    shape = [*(size or 1 for size in sizes[:missing]), *value.shape]
    return np.broadcast_to(value, shape), missing > 0 and not sizes[0]


def _repeat(graph: onnx.GraphProto, name: str, row: NDArray[Any], batch: str) -> None:
    """Makes the value `name` a copy of `row` for each row of the input `batch`."""
    own = f"sensecert/constant/{name}/"
    operands = {"row": row, "first": np.zeros(1, np.int64), "ones": np.ones(row.ndim - 1, np.int64)}
    graph.initializer.extend(numpy_helper.from_array(value, own + key) for key, value in operands.items())
    nodes = [
        helper.make_node("Shape", [batch], [own + "shape"]),
        helper.make_node("Gather", [own + "shape", own + "first"], [own + "rows"]),
        helper.make_node("Concat", [own + "rows", own + "ones"], [own + "repeats"], axis=0),
        helper.make_node("Expand", [own + "row", own + "repeats"], [name]),
    ]
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)
