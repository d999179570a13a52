"""From an int8 model back to float32, so that it can run on a GPU or be converted again."""

from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sensecert.pipeline.onnx_files import all_nodes
from sensecert.pipeline.reading.flow import attributes

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"


def dequantised(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Undoes what `to_int8` adds, and leaves any other form of quantisation as it is.

    The weights keep their rounding. Each value keeps its limits, since those may stand in for a ReLU.
    """
    result = deepcopy(proto)
    graph = result.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    sources = {node.output[0]: node.input for node in graph.node if node.op_type == QUANTISE}
    for node in [node for node in graph.node if node.op_type == DEQUANTISE]:
        if len(node.input) != 3 or not set(node.input[1:]) <= constants.keys():
            continue
        value, name = node.input[0], node.output[0]
        scale, zero = (numpy_helper.to_array(constants[each]) for each in node.input[1:])
        if value in constants:
            steps = numpy_helper.to_array(constants[value]).astype(np.int64)
            axis = attributes(node).get("axis", 1) if scale.size > 1 else 0
            along = np.moveaxis(np.atleast_1d(steps), axis, -1)
            added = {name: np.moveaxis((along - zero) * scale, -1, axis).reshape(steps.shape)}
            graph.node.remove(node)
        elif scale.size == 1 and value in sources and sources[value][1:] == node.input[1:]:
            ends = np.iinfo(zero.dtype)
            low, high = ((end - zero.item()) * scale.reshape(()) for end in (ends.min, ends.max))
            added = {f"{name}/low": low, f"{name}/high": high}
            node.CopyFrom(helper.make_node("Clip", [sources[value][0], *added], [name]))
        else:
            continue
        graph.initializer.extend(
            numpy_helper.from_array(np.asarray(each, np.float32), key) for key, each in added.items()
        )
    _drop_unread(graph)
    return result


def _drop_unread(graph: onnx.GraphProto) -> None:
    def read() -> set[str]:
        return {name for node in all_nodes(graph) for name in node.input} | {out.name for out in graph.output}

    wanted = read()
    nodes = [node for node in graph.node if node.op_type != QUANTISE or node.output[0] in wanted]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    wanted = read()
    weights = [tensor for tensor in graph.initializer if tensor.name in wanted]
    del graph.initializer[:]
    graph.initializer.extend(weights)
