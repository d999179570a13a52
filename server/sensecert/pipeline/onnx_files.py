"""ONNX files as they lie in a pipeline folder, and what can be told of them without running them."""

import contextlib
import copy
import hashlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper

from sensecert.errors import PipelineError, suggest
from sensecert.pipeline.reading.constants import fix_inputs
from sensecert.pipeline.reading.flow import KEEPING_ORDER, Flow
from sensecert.pipeline.reading.labels import Label, column_names, read_labels
from sensecert.pipeline.reading.ranges import Range, Ranges

ML = "ai.onnx.ml"
DEFAULT_OPSET = 13  # for standard operators added to a model that uses none

_RANDOM = "draws random numbers of its own; export the model in evaluation mode, without random layers"
_TRAINING = "is in training mode, so draws affect each other; export the model in evaluation mode"
_COARSE = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
_RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")  # and their Like forms


@dataclass(frozen=True, eq=False)
class Model:
    """One ONNX file, without its weights, which only a process that runs it needs to hold."""

    path: Path
    folder: Path  # which its external weights may not leave
    digest: str
    input: onnx.ValueInfoProto
    constants: Mapping[str, Any]  # the values of its other inputs
    outputs: tuple[str, ...]
    ranges: dict[str, Range]  # of each output's values
    labels: dict[str, Label]  # the outputs in which it gives its own decision
    column_names: dict[str, tuple[str, ...]]  # for each output, the class names that the graph gives it
    sources: dict[str, str]  # the same value for outputs that are one head's, as logits and probabilities
    ranked: frozenset[str]  # the outputs whose columns are sorted by size
    metadata: dict[str, str]
    detects: bool  # whether it picks out boxes
    low_precision: bool  # whether it computes in 16 bits or fewer, where rounding is coarse
    weights: int  # how many numbers it stores, as a rough measure of its cost

    def load(self) -> onnx.ModelProto:
        """The whole model, provided that it is still what was hashed.

        Its outputs are rewritten to be columns of numbers: a dictionary's scores, or a label as one-hot.
        """
        proto, digest = _read(self.path, self.folder)
        if digest != self.digest:
            raise PipelineError(f"{self.path} changed while the pipeline was being loaded")
        fix_inputs(proto, self.constants)
        _unzip_maps(proto)
        for name, label in self.labels.items():
            if label.values:
                _encode_label(proto, name, label)
        return proto

    def output_named(self, name: str | None) -> str:
        """`name` if the model has that output; with no name, its only output."""
        names = self.outputs
        if name is None and len(names) > 1:
            raise PipelineError(f"{self.path.name} has the outputs {', '.join(names)}; name one")
        if name is not None and name not in (*names, *self.labels):
            raise PipelineError(f"{self.path.name} has no output {name!r}; {suggest(name, names)}")
        return name or names[0]


def read_model(path: Path, folder: Path | None = None, constants: Mapping[str, Any] | None = None) -> Model:
    """External weights may be linked from anywhere in the model's own folder, or in `folder`."""
    folder, constants = folder or path.parent, constants or {}
    proto, digest = _read(path, folder)
    graph = proto.graph
    try:
        fed = fix_inputs(proto, constants)
    except PipelineError as error:
        raise PipelineError(f"{path.name} {error}") from None
    for node in all_nodes(graph, *proto.functions):
        if node.op_type.startswith(_RANDOM_OPERATORS) or _is_training(node, graph):
            reason = _RANDOM if node.op_type.startswith(_RANDOM_OPERATORS) else _TRAINING
            raise PipelineError(f"{path.name} would void the certificate: {node.op_type} {reason}")
    plain = inlined(proto)
    flow, outputs = Flow(plain.graph), tuple(output.name for output in graph.output)
    ranges, labels = Ranges(flow), read_labels(plain)
    sources = {name: flow.source(name, KEEPING_ORDER) for name in outputs}
    tops = {node.output[0] for node in plain.graph.node if node.op_type == "TopK" and node.output}
    return Model(
        path,
        folder,
        digest,
        input=copy.deepcopy(fed),  # a part of a message keeps the whole alive
        constants=constants,
        outputs=outputs,
        ranges={name: ranges.of(name) for name in outputs} | dict.fromkeys(labels, Range(0, 1)),
        labels=labels,
        column_names={name: column_names(flow, name) for name in outputs},
        sources=sources,
        ranked=frozenset(name for name in outputs if sources[name] in tops),
        metadata={entry.key: entry.value for entry in (*graph.metadata_props, *proto.metadata_props)},
        detects=any("NonMaxSuppression" in node.op_type for node in all_nodes(plain.graph)),
        low_precision=is_coarse(graph),
        weights=sum(math.prod(tensor.dims) for tensor in graph.initializer),
    )


def is_coarse(graph: onnx.GraphProto) -> bool:
    return any(tensor.data_type in _COARSE for tensor in graph.initializer)


def _read(path: Path, folder: Path) -> tuple[onnx.ModelProto, str]:
    """The model with its external weights, and the hash of both."""
    try:
        content = path.read_bytes()
        proto = onnx.load_model_from_string(content)
        external = external_tensors(proto)
        for tensor in filter(external_data_helper.uses_external_data, external):
            _load_weights(tensor, path, folder)
    except OSError as error:
        raise PipelineError(f"cannot read {error.filename}: {error.strerror}") from None
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise PipelineError(f"{path.name} is not a whole ONNX model: {error}") from None
    if all(opset.domain not in ("", "ai.onnx") for opset in proto.opset_import):
        proto.opset_import.add(domain="", version=DEFAULT_OPSET)
    digest = hashlib.sha256(content)
    for tensor in external:
        digest.update(tensor.raw_data)
    return proto, digest.hexdigest()


def _load_weights(tensor: onnx.TensorProto, model: Path, folder: Path) -> None:
    """onnx follows no symbolic link, and a mounted ConfigMap is made of them. These may not lead out."""
    for entry in tensor.external_data:
        if entry.key == "location":
            name = Path(os.path.normpath(entry.value))
            file = Path(os.path.realpath(model.parent / name))
            inside = any(file.is_relative_to(each.resolve()) for each in (model.parent, folder))
            if name.is_absolute() or ".." in name.parts or not inside:
                raise PipelineError(
                    f"{model.name} takes weights from {entry.value!r}, which leads out of its folder; "
                    "copy that file into the folder"
                )
            entry.value = file.name
            return external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
    raise ValueError(f"the weights {tensor.name!r} name no file")


def inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A function that cannot be inlined stays an operator of which nothing is known."""
    with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
        return onnx.inliner.inline_local_functions(proto) if proto.functions else proto
    return proto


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
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
            outputs[name].CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


def _encode_label(proto: onnx.ModelProto, name: str, label: Label) -> None:
    """Make the output `name` a column for each class, with 1 in the label's."""
    graph, raw, whole = proto.graph, f"sensecert/label/{name}", f"sensecert/integer/{name}"
    for node in all_nodes(graph):
        for names in (node.input, node.output):
            names[:] = [raw if each == name else each for each in names]
    if isinstance(label.values[0], bytes):
        encoder = helper.make_node("OneHotEncoder", [raw], [name], domain=ML, cats_strings=label.values)
    else:
        graph.node.append(helper.make_node("Cast", [raw], [whole], to=onnx.TensorProto.INT64))
        encoder = helper.make_node("OneHotEncoder", [whole], [name], domain=ML, cats_int64s=label.values)
    graph.node.append(encoder)
    for values in (graph.output, graph.value_info):
        for value in [value for value in values if value.name == name]:
            values.remove(value)
    graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    if all(opset.domain != ML for opset in proto.opset_import):
        proto.opset_import.add(domain=ML, version=1)
