"""ONNX files as they lie in a pipeline folder, and what can be told of them without running them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from sensecert.errors import PipelineError, suggest

_RANDOM = "draws random numbers of its own; export the model in evaluation mode, without random layers"
_BATCH = "takes its scale from the whole batch, so draws affect each other; quantise statically instead"
_VOIDING_OPERATORS = {
    **dict.fromkeys(("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"), _RANDOM),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), _RANDOM),
    **dict.fromkeys(("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"), _BATCH),
}


@dataclass(frozen=True, eq=False)
class Model:
    """One ONNX file, read whole, so that what runs is what was hashed."""

    path: Path
    proto: onnx.ModelProto
    digest: str

    @property
    def input(self) -> onnx.ValueInfoProto:
        return _free_inputs(self.proto.graph)[0]

    @property
    def low_precision(self) -> bool:
        """Whether it computes in 16 bits or fewer, where rounding is coarse."""
        coarse = (
            onnx.TensorProto.FLOAT16,
            onnx.TensorProto.BFLOAT16,
            onnx.TensorProto.INT8,
            onnx.TensorProto.UINT8,
        )
        return any(tensor.data_type in coarse for tensor in self.proto.graph.initializer)

    def output_named(self, name: str | None) -> str:
        """`name` if the model has that output; with no name, its only output."""
        names = [output.name for output in self.proto.graph.output]
        if name is None and len(names) > 1:
            raise PipelineError(f"{self.path.name} has the outputs {', '.join(names)}; name one")
        if name is not None and name not in names:
            raise PipelineError(f"{self.path.name} has no output {name!r}; {suggest(name, names)}")
        return name or names[0]


def read_model(path: Path) -> Model:
    try:
        content = path.read_bytes()
        proto = onnx.load_model_from_string(content)
        external = [tensor for tensor in proto.graph.initializer if tensor.external_data]
        onnx.load_external_data_for_model(proto, str(path.parent))
    except OSError as error:
        raise PipelineError(f"cannot read {error.filename}: {error.strerror}") from None
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise PipelineError(f"{path.name} is not a whole ONNX model: {error}") from None
    if len(inputs := _free_inputs(proto.graph)) != 1 or not proto.graph.output:
        raise PipelineError(f"{path.name} has {len(inputs)} inputs; a sensor has one input and an output")
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    for body in bodies:
        for node in all_nodes(body):
            if reason := _VOIDING_OPERATORS.get(node.op_type):
                raise PipelineError(f"{path.name} would void the certificate: {node.op_type} {reason}")
    digest = hashlib.sha256(content)
    for tensor in external:
        digest.update(tensor.raw_data)
    return Model(path, proto, digest.hexdigest())


def all_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """The nodes of a graph, with those inside its branches and loops."""
    for node in body.node:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph)


def _free_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]
