"""Several sensors' models as one ONNX graph, to which nodes and outputs can be added."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import compose, helper, numpy_helper, version_converter

from sensecert.certifier import Certifier
from sensecert.errors import PipelineError
from sensecert.models import all_nodes, declared_sizes
from sensecert.pipeline import Pipeline, Sensor
from sensecert.sampling.adapting import adapt
from sensecert.writing import staged_folder, write_manifest

INPUT = "inputs"
ADDED = "reasoner/"  # in the name of every value that a `Graph` adds
STANDARD = ("", "ai.onnx")
MIN_OPSET, MIN_IR_VERSION = 18, 8  # from here on, reductions take their axes as an input


class Graph:
    """Runs the sensors' models on one input. An operand is the name of a value, or a float constant."""

    def __init__(self, sensors: Sequence[Sensor], shape: tuple[int, ...]) -> None:
        runs = [(sensor.model, sensor.mean, sensor.std) for sensor in sensors]
        keys = [runs.index(run) for run in runs]
        self._outputs = {each.place: f"{key}/{each.output}" for key, each in zip(keys, sensors, strict=True)}
        self.model = _side_by_side({key: sensors[key] for key in keys}, shape)
        self._proto = self.model.graph

    def scores(self, sensor: Sensor) -> str:
        """The sensor's output, as float32 [batch, its atoms]."""
        return self.add("Flatten", self.add("Cast", self._outputs[sensor.place], to=onnx.TensorProto.FLOAT))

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

    def expose(self, value: str, name: str, width: int) -> None:
        self._proto.node.append(helper.make_node("Identity", [value], [name]))
        self._proto.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
        )


def write_derived(
    source: Pipeline, out: Path, graph: Graph, file: str, tables: dict[str, Any], rules: str | None = None
) -> None:
    """A pipeline with the input, noise and classes of `source`. `tables` gives the rest of its manifest."""
    with staged_folder(out) as folder:
        onnx.save(graph.model, folder / file)
        write_manifest(folder, source.name, source.sigma, source.classes, source.input, rules, **tables)
        Certifier(folder, provider="cpu", workers=1).close()  # it runs, and passes a server's checks


def _side_by_side(sensors: dict[int, Sensor], shape: tuple[int, ...]) -> onnx.ModelProto:
    """One graph with no outputs, in which all their models read INPUT. Names start with the key and "/"."""
    protos = {key: sensor.model.load() for key, sensor in sensors.items()}
    opset = max(MIN_OPSET, *(_opset(proto) for proto in protos.values()))
    graph, domains = onnx.GraphProto(name="folded"), {"": opset}
    for key, proto in protos.items():
        model = sensors[key].model
        if proto.functions or any(declared_sizes(model.input)[:1]):
            raise PipelineError(
                f"{model.path}: this needs a model with a dynamic batch size and no local functions"
            )
        try:
            source = adapt(proto, sensors[key], shape)
            if 0 < _opset(proto) < opset:
                proto = version_converter.convert_version(proto, opset)
        except (PipelineError, RuntimeError, version_converter.ConvertError) as error:
            raise PipelineError(f"{model.path} cannot be rewritten: {error}") from None
        part = compose.add_prefix_graph(proto.graph, f"{key}/")
        # Renamed in place, with no Identity between, so that the noise can still be narrowed.
        for node in all_nodes(part):
            node.input[:] = [INPUT if name == f"{key}/{source}" else name for name in node.input]
        graph.node.extend(part.node)
        graph.initializer.extend(part.initializer)
        domains |= {
            entry.domain: entry.version for entry in proto.opset_import if entry.domain not in STANDARD
        }
    graph.input.append(helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["batch", *shape]))
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*item) for item in domains.items()],
        ir_version=max(MIN_IR_VERSION, *(proto.ir_version for proto in protos.values())),
    )


def _opset(proto: onnx.ModelProto) -> int:
    """0 for a model that uses no standard operator."""
    return max((entry.version for entry in proto.opset_import if entry.domain in STANDARD), default=0)
