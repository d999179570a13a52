"""ONNX files as they lie in a pipeline folder, and what can be told of them without running them."""

import copy
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from sensecert.errors import PipelineError, suggest

DEFAULT_OPSET = 13  # for standard operators added to a model that uses none

_RANDOM = "draws random numbers of its own; export the model in evaluation mode, without random layers"
_BATCH = "takes its scale from the whole batch, so draws affect each other; quantise statically instead"
_TRAINING = "is in training mode, so draws affect each other; export the model in evaluation mode"
_MOVING = (
    "Cast",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_COARSE = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
_VOIDING_OPERATORS = {
    **dict.fromkeys(("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"), _RANDOM),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), _RANDOM),
    **dict.fromkeys(("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"), _BATCH),
}


@dataclass(frozen=True, eq=False)
class Model:
    """One ONNX file, without its weights, which only a process that runs it needs to hold."""

    path: Path
    digest: str
    input: onnx.ValueInfoProto
    outputs: tuple[str, ...]
    last_operators: dict[str, str]  # what computes each output, past those that only move values about
    labels: tuple[str, ...]  # the class names that a scikit-learn export carries
    low_precision: bool  # whether it computes in 16 bits or fewer, where rounding is coarse

    def load(self) -> onnx.ModelProto:
        """The whole model, provided that it is still what was hashed."""
        proto, digest = _read(self.path)
        if digest != self.digest:
            raise PipelineError(f"{self.path} changed while the pipeline was being loaded")
        return proto

    def output_named(self, name: str | None) -> str:
        """`name` if the model has that output; with no name, its only output."""
        names = self.outputs
        if name is None and len(names) > 1:
            raise PipelineError(f"{self.path.name} has the outputs {', '.join(names)}; name one")
        if name is not None and name not in names:
            raise PipelineError(f"{self.path.name} has no output {name!r}; {suggest(name, names)}")
        return name or names[0]


def read_model(path: Path) -> Model:
    proto, digest = _read(path)
    graph = proto.graph
    if len(inputs := _free_inputs(graph)) != 1 or not graph.output:
        raise PipelineError(f"{path.name} has {len(inputs)} inputs; a sensor has one input and an output")
    for node in all_nodes(graph, *proto.functions):
        if reason := _TRAINING if _is_training(node, graph) else _VOIDING_OPERATORS.get(node.op_type):
            raise PipelineError(f"{path.name} would void the certificate: {node.op_type} {reason}")
    return Model(
        path,
        digest,
        input=copy.deepcopy(inputs[0]),  # a part of a message keeps the whole alive
        outputs=tuple(output.name for output in graph.output),
        last_operators={output.name: _last_operator(graph, output.name) for output in graph.output},
        labels=_labels(graph),
        low_precision=any(tensor.data_type in _COARSE for tensor in graph.initializer),
    )


def _read(path: Path) -> tuple[onnx.ModelProto, str]:
    """The model with its external weights, and the hash of both."""
    try:
        content = path.read_bytes()
        proto = onnx.load_model_from_string(content)
        external = external_tensors(proto)
        onnx.load_external_data_for_model(proto, str(path.parent))
    except OSError as error:
        raise PipelineError(f"cannot read {error.filename}: {error.strerror}") from None
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise PipelineError(f"{path.name} is not a whole ONNX model: {error}") from None
    if all(opset.domain not in ("", "ai.onnx") for opset in proto.opset_import):
        proto.opset_import.add(domain="", version=DEFAULT_OPSET)
    _unzip_maps(proto)
    digest = hashlib.sha256(content)
    for tensor in external:
        digest.update(tensor.raw_data)
    return proto, digest.hexdigest()


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Every tensor whose values lie in another file, be it a weight, a constant or part of a branch."""
    tensors = list(proto.graph.initializer)
    for attribute in (each for node in all_nodes(proto.graph, *proto.functions) for each in node.attribute):
        tensors += [attribute.t, *attribute.tensors]
        tensors += [tensor for graph in (attribute.g, *attribute.graphs) for tensor in graph.initializer]
    return [tensor for tensor in tensors if tensor.external_data]


def all_nodes(*bodies: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """The nodes of graphs, with those inside their branches and loops."""
    for node in (node for body in bodies for node in body.node):
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g, *attribute.graphs)


def declared_sizes(value: onnx.ValueInfoProto) -> list[int | None]:
    """None where a size is open. Empty if not even the number of axes is declared."""
    return [max(dim.dim_value, 0) or None for dim in value.type.tensor_type.shape.dim]


def _is_training(node: onnx.NodeProto, graph: onnx.GraphProto) -> bool:
    if node.op_type != "Dropout" or not (switch := "".join(node.input[2:])):
        return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
    constants = [tensor for tensor in graph.initializer if tensor.name == switch]
    constants += [
        each.attribute[0].t
        for each in all_nodes(graph)
        if each.op_type == "Constant" and switch in each.output
    ]
    return not constants or bool(onnx.numpy_helper.to_array(constants[0]))


def _unzip_maps(proto: onnx.ModelProto) -> None:
    """scikit-learn's exporter wraps its scores in a dictionary a row. Give the scores themselves."""
    outputs = {output.name: output for output in proto.graph.output}
    for node in proto.graph.node:
        if node.op_type == "ZipMap" and (name := node.output[0]) in outputs:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
            outputs[name].CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


def _last_operator(graph: onnx.GraphProto, name: str) -> str:
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in _MOVING:
                return node.op_type
            name = node.input[0]
    return ""


def _labels(graph: onnx.GraphProto) -> tuple[str, ...]:
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name in ("classlabels_strings", "classlabels_ints", "classlabels_int64s"):
            return tuple(name.decode(errors="replace") for name in attribute.strings) or tuple(
                map(str, attribute.ints)
            )
    for tensor in graph.initializer:
        if tensor.name == "classes" and len(tensor.dims) == 1:
            return tuple(map(str, onnx.numpy_helper.to_array(tensor)))
    return ()


def _free_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]
