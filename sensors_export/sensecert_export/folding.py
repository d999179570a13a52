"""The reasoner inside the graph: one categorical sensor, so that the whole pipeline is smoothed at once.

For each draw, every sensor's probability passes through its trust, and the graph sums over the worlds to
give the log marginal of each class. The result is another classifier, and its certificates are about it.
"""

from pathlib import Path

import numpy as np
import onnx
import tomlkit
from numpy.typing import ArrayLike
from onnx import compose, helper, numpy_helper, version_converter

from sensecert.certifier import Certifier
from sensecert.errors import PipelineError
from sensecert.models import all_nodes, declared_sizes
from sensecert.pipeline import MANIFEST, Pipeline, Sensor, load_pipeline
from sensecert.sampling.adapting import adapt
from sensecert.writing import staged_folder
from sensecert_reasoning import MarkovNetwork
from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.model import Model
from sensecert_reasoning.trust import Trust

FILE, INPUT, OUTPUT = "folded.onnx", "inputs", "log_marginals"
STANDARD = ("", "ai.onnx")
MIN_OPSET, MIN_IR_VERSION = 18, 8  # from here on, reductions take their axes as an input
NEVER = -1e30  # the log of 0, kept finite so that no difference is NaN
TINY = 1e-30  # what a sensor's probability of exactly 0 counts as


def fold_pipeline(location: str | Path, out: Path, trust: Trust | None = None) -> None:
    """Write the folded form of a pipeline, under its own trust unless another is given."""
    pipeline = load_pipeline(location)
    spec = pipeline.input
    manifest = {
        "format": 1,
        "name": pipeline.name,
        "sigma": pipeline.sigma,
        "classes": pipeline.classes,
        "input": {"shape": spec.shape} | ({"range": spec.range} if spec.range else {}),
        "sensors": [{"model": FILE, "kind": "categorical", "atoms": pipeline.classes}],
    }
    with staged_folder(out) as folder:
        onnx.save(folded_model(pipeline, trust or pipeline.trust), folder / FILE)
        (folder / MANIFEST).write_text(tomlkit.dumps(manifest), "utf-8")
        Certifier(folder, provider="cpu", workers=1).close()  # it runs, and passes a server's checks


def folded_model(pipeline: Pipeline, trust: Trust) -> onnx.ModelProto:
    network = pipeline.reasoner
    if not isinstance(network, MarkovNetwork):
        raise PipelineError(f"{pipeline.name}: only a pipeline with Markov logic rules can be folded")
    worlds = Model(network.rules, network.atoms, len(network.sensed), {}).oracle.worlds
    if worlds is None:
        raise PipelineError(
            f"{pipeline.name}: the rules allow too many worlds to list in a graph; folding takes 256, "
            "or four for each atom"
        )
    runs = [(sensor.model, sensor.mean, sensor.std) for sensor in pipeline.sensors]
    proto = _side_by_side(
        {runs.index(run): pipeline.sensors[runs.index(run)] for run in runs}, pipeline.input.shape
    )
    graph = _Graph(proto.graph)
    logs = [
        _log_probabilities(graph, sensor, f"{runs.index(run)}/{sensor.output}")
        for sensor, run in zip(pipeline.sensors, runs, strict=True)
    ]
    true, false = (graph.add("Concat", *side, axis=1) for side in zip(*logs, strict=True))

    span = _log(trust.ceiling - trust.floor)
    held_true = graph.log_add(_log(trust.floor), graph.add("Add", true, span))
    held_false = graph.log_add(_log(1 - trust.ceiling), graph.add("Add", false, span))
    # Where floor and ceiling meet at 0 or 1 the weight is infinite, and would swamp the sums.
    logits = graph.add("Clip", graph.add("Sub", held_true, held_false), -1e4, 1e4)
    holds = worlds.values[:, : len(network.sensed)] * trust.scale
    scores = graph.add("LogSoftmax", graph.add("Gemm", logits, holds.T, worlds.penalty), axis=1)
    classes = [network.atoms.index(name) for name in pipeline.classes]
    marginals = graph.log_sums(scores, worlds.values[:, classes].T)

    proto.graph.node.append(helper.make_node("Identity", [marginals], [OUTPUT]))
    proto.graph.output.append(
        helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, ["batch", len(classes)])
    )
    return proto


def _side_by_side(sensors: dict[int, Sensor], shape: tuple[int, ...]) -> onnx.ModelProto:
    """One graph with no outputs, in which all their models read INPUT. Names start with the key and "/"."""
    protos = {key: sensor.model.load() for key, sensor in sensors.items()}
    opset = max(MIN_OPSET, *(_opset(proto) for proto in protos.values()))
    graph, domains = onnx.GraphProto(name="folded"), {"": opset}
    for key, proto in protos.items():
        model = sensors[key].model
        if proto.functions or any(declared_sizes(model.input)[:1]):
            raise PipelineError(f"{model.path}: folding needs a dynamic batch size and no local functions")
        try:
            source = adapt(proto, sensors[key], shape)
            if 0 < _opset(proto) < opset:
                proto = version_converter.convert_version(proto, opset)
        except (PipelineError, RuntimeError, version_converter.ConvertError) as error:
            raise PipelineError(f"{model.path} cannot be folded: {error}") from None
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


class _Graph:
    """Appends nodes to a graph. An operand is the name of a value, or a float constant."""

    def __init__(self, proto: onnx.GraphProto) -> None:
        self._proto = proto

    def add(self, operator: str, *operands: str | ArrayLike, **attributes: int) -> str:
        names = [x if isinstance(x, str) else self._constant(x, np.float32) for x in operands]
        result = f"reasoner/{len(self._proto.node)}"
        node = self._proto.node.add(op_type=operator, input=names, output=[result])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return result

    def log_add(self, constant: Floats, value: str) -> str:
        gap = self.add("Neg", self.add("Abs", self.add("Sub", value, constant)))
        return self.add("Add", self.add("Max", value, constant), self.add("Softplus", gap))

    def log_sums(self, values: str, members: ArrayLike) -> str:
        """From [batch, n] to [batch, sets]: the log-sum-exp over each row of the mask `members` [sets, n]."""
        second, last = (self._constant([axis], np.int64) for axis in (1, 2))
        masked = self.add("Add", self.add("Unsqueeze", values, second), np.where(members, 0, NEVER))
        peak = self.add("ReduceMax", masked, last)
        total = self.add("ReduceSum", self.add("Exp", self.add("Sub", masked, peak)), last)
        return self.add("Squeeze", self.add("Add", peak, self.add("Log", total)), last)

    def _constant(self, value: ArrayLike, dtype: type[np.number]) -> str:
        name = f"reasoner/constant{len(self._proto.initializer)}"
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name


def _log_probabilities(graph: _Graph, sensor: Sensor, output: str) -> tuple[str, str]:
    """log g and log (1 - g), each [batch, the sensor's atoms]."""
    scores = graph.add("Flatten", graph.add("Cast", output, to=onnx.TensorProto.FLOAT))
    if sensor.probabilities:
        sides = (scores, graph.add("Sub", 1, scores))
        true, false = (graph.add("Log", graph.add("Clip", side, TINY)) for side in sides)
    elif sensor.categorical:
        true = graph.add("LogSoftmax", scores, axis=1)
        false = graph.log_sums(true, 1 - np.eye(sensor.atoms.stop - sensor.atoms.start))
    else:
        sides = (graph.add("Neg", scores), scores)
        true, false = (graph.add("Neg", graph.add("Softplus", side)) for side in sides)
    return true, false


def _log(x: Floats) -> Floats:
    return np.log(x, out=np.full_like(x, NEVER), where=x > 0)
