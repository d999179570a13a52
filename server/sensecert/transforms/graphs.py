"""Several sensors' models as one ONNX graph, to which nodes and outputs can be added."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import compose, helper, inliner, numpy_helper, version_converter

from sensecert.certifier import Certifier
from sensecert.errors import PipelineError
from sensecert.files.folders import OutputError, staged_folder
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.onnx_files import Model, all_nodes, declared_sizes
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.adapting import adapt
from sensecert.transforms.agreement import require_agreement
from sensecert.writing import write_manifest

INPUT = "inputs"
ADDED = "reasoner/"  # in the name of every value that a `Graph` adds
STANDARD = ("", "ai.onnx")
MIN_OPSET, MIN_IR_VERSION = 18, 8  # from here on, reductions take their axes as an input


class Graph:
    """Runs the sensors' models on one input. An operand is the name of a value, or a float constant."""

    def __init__(self, sensors: Sequence[Sensor], shape: tuple[int, ...]) -> None:
        for sensor in sensors:
            if not sensor.window.is_whole:
                raise PipelineError(
                    f"{sensor.place}: a sensor with reads, tiles or a named input cannot be folded or paired"
                )
        runs = [(sensor.model, sensor.mean, sensor.std) for sensor in sensors]
        keys = [runs.index(run) for run in runs]
        self._outputs = {each.place: f"{key}/{each.output}" for key, each in zip(keys, sensors, strict=True)}
        self.model = _side_by_side({key: sensors[key] for key in keys}, shape)
        self._proto = self.model.graph

    def scores(self, sensor: Sensor) -> str:
        """The sensor's output, as float32 [batch, its atoms]."""
        scores = self.add("Cast", self._outputs[sensor.place], to=onnx.TensorProto.FLOAT)
        return self.add(
            "Reshape", scores, self.constant([-1, sensor.atoms.stop - sensor.atoms.start], np.int64)
        )

    def add(self, operator: str, *operands: str | ArrayLike, **attributes: int) -> str:
        names = [x if isinstance(x, str) else self.constant(x, np.float32) for x in operands]
        result = f"{ADDED}{len(self._proto.node)}"
        node = self._proto.node.add(op_type=operator, input=names, output=[result])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return result

    def constant(self, value: ArrayLike, dtype: type[np.number]) -> str:
        name = f"{ADDED}constant{len(self._proto.initializer)}"
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def prepend(self, front: onnx.ModelProto, prefix: str) -> None:
        """Passes the input through `front`, whose one output has the same shape, before anything reads it."""
        part = compose.add_prefix_graph(upgraded(front, _opset(self.model)).graph, prefix)
        _rename(self._proto, INPUT, part.output[0].name)
        _rename(part, part.input[0].name, INPUT)
        for index, node in enumerate(part.node):
            self._proto.node.insert(index, node)
        self._proto.initializer.extend(part.initializer)

    def expose(self, value: str, name: str, width: int) -> None:
        self._proto.node.append(helper.make_node("Identity", [value], [name]))
        self._proto.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
        )


def write_derived(
    source: Pipeline,
    out: Path,
    graph: Graph,
    file: str,
    tables: dict[str, Any],
    rules: str | None = None,
    *,
    compare: bool,
) -> None:
    """Writes a pipeline with the input, noise and classes of `source`, and `tables` in its manifest.

    Both pipelines must load as they would in a server. With `compare`, their answers must also agree.
    """
    if source.levels:
        raise PipelineError(f"{source.name}: levels would be lost in folding or pairing; remove that table")
    if source.masking.table.model_fields_set:
        raise PipelineError(f"{source.name}: sticker would be lost in folding or pairing; remove that table")
    with staged_folder(Path(out)) as folder, Certifier(source, workers=None if compare else 1) as running:
        (folder / file).write_bytes(graph.model.SerializeToString())
        write_manifest(folder, source.name, source.sigma, source.classes, source.input, rules, **tables)
        if compare:
            require_agreement(running, folder)
        else:
            Certifier(folder, provider="cpu", workers=1).close()


@contextmanager
def rewriting(model: Model) -> Iterator[None]:
    """Reports a failure of ONNX's tools in the block as an error about `model`."""
    try:
        yield
    except (OSError, OutputError):
        raise
    except Exception as error:  # the errors of ONNX's tools share no other base
        raise PipelineError(f"{model.path} cannot be rewritten: {error}") from None


def upgraded(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model in `opset` or a later one, without local functions, and with its weights as constants."""
    proto = inliner.inline_local_functions(proto, convert_version=True) if proto.functions else proto
    proto = version_converter.convert_version(proto, opset) if 0 < _opset(proto) < opset else proto
    proto.ir_version = max(proto.ir_version, MIN_IR_VERSION)
    weights = {tensor.name for tensor in proto.graph.initializer}
    for value in [value for value in proto.graph.input if value.name in weights]:
        proto.graph.input.remove(value)
    return proto


def _side_by_side(sensors: dict[int, Sensor], shape: tuple[int, ...]) -> onnx.ModelProto:
    """One graph with no outputs, in which all their models read INPUT. Names start with the key and "/"."""
    batches = {next(iter(declared_sizes(sensor.model.input)), None) for sensor in sensors.values()}
    if len(batches) > 1 and not batches <= {1, None}:
        raise PipelineError("the models fix different batch sizes; export them with a dynamic one, or with 1")
    # The sampler batches the whole graph only where it can show that rows stay apart.
    batch = max(filter(None, batches), default=None) or "batch"
    protos = {key: sensor.model.load() for key, sensor in sensors.items()}
    opset = max(MIN_OPSET, *(_opset(proto) for proto in protos.values()))
    graph, domains = onnx.GraphProto(name="folded"), {"": opset}
    for key, proto in protos.items():
        with rewriting(sensors[key].model):
            source = adapt(proto, sensors[key])
            proto = upgraded(proto, opset)
        part = compose.add_prefix_graph(proto.graph, f"{key}/")
        # Renamed in place, with no Identity between, so that the noise can still be narrowed.
        _rename(part, f"{key}/{source}", INPUT)
        graph.node.extend(part.node)
        graph.initializer.extend(part.initializer)
        domains |= {
            entry.domain: entry.version for entry in proto.opset_import if entry.domain not in STANDARD
        }
    graph.input.append(helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, [batch, *shape]))
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*item) for item in domains.items()],
        ir_version=max(MIN_IR_VERSION, *(proto.ir_version for proto in protos.values())),
    )


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in all_nodes(graph):
        node.input[:] = [new if name == old else name for name in node.input]


def _opset(proto: onnx.ModelProto) -> int:
    """0 for a model that uses no standard operator."""
    return max((entry.version for entry in proto.opset_import if entry.domain in STANDARD), default=0)
