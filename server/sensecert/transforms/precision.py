"""Converts a pipeline's models to another precision. Certificates are then about the converted models."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import onnx

from sensecert.certifier import Certifier
from sensecert.errors import InvalidRequestError, PipelineError
from sensecert.files.folders import staged_folder
from sensecert.inputs import Tensor
from sensecert.pipeline.onnx_files import ML, all_nodes, declared_sizes, is_coarse
from sensecert.pipeline.sensors import Sensor
from sensecert.progress import counted
from sensecert.sampling.adapting import adapt
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.narrowing import narrow
from sensecert.sampling.tiling import Tiling
from sensecert.transforms.agreement import require_agreement
from sensecert.transforms.dequantising import dequantised
from sensecert.transforms.graphs import ADDED, MIN_IR_VERSION, rewriting, upgraded
from sensecert.writing import copy_pipeline

Precision = Literal["int8", "float16", "float32"]

MIN_OPSET = 13  # the first with a scale for each channel
CALIBRATION_DRAWS = 8  # of each input
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_INPUTS = (onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8)


def convert(
    location: str | Path,
    out: Path,
    precision: Precision,
    calibration: Sequence[Tensor] = (),
    held_out: Sequence[Tensor] = (),
    **where: Any,
) -> None:
    """Write a copy of a pipeline with every model in `precision`. int8 calibrates on typical inputs.

    The copy must agree with its source on those and on `held_out`. `where` is as for a `Certifier`.
    """
    if precision not in get_args(Precision):
        raise InvalidRequestError(f"precision is {precision!r}; it must be int8, float16 or float32")
    if precision == "int8" and not len(calibration):
        raise InvalidRequestError("int8 needs inputs to calibrate on")
    with staged_folder(Path(out)) as folder, Certifier(location, **where) as source:
        pipeline = source.pipeline
        calibration, held_out = (list(map(pipeline.input.decode, each)) for each in (calibration, held_out))
        runs: dict[object, list[Sensor]] = defaultdict(list)
        for tiles in pipeline.entries:
            # Quantisation depends on mean and std, so a model used with two settings is converted twice.
            runs[tiles[0].model, tiles[0].mean, tiles[0].std] += tiles
        models: dict[str, onnx.ModelProto] = {}
        for sensors in runs.values():
            converted = _converted(sensors, precision, calibration, pipeline.sigma)
            models |= {sensor.place: converted for sensor in sensors}
        copy_pipeline(source, location, folder, pipeline.trust, {}, models)
        require_agreement(source, folder, [*calibration, *held_out], **where)


def _converted(
    sensors: Sequence[Sensor], precision: Precision, calibration: Sequence[Tensor], sigma: float
) -> onnx.ModelProto:
    model = sensors[0].model
    with rewriting(model):
        proto = dequantised(model.load()) if model.low_precision else model.load()
    if is_coarse(proto.graph) or model.input.type.tensor_type.elem_type not in _INPUTS:
        raise PipelineError(f"{model.path} is not a float32 model, nor int8 as `convert` writes it")
    if precision == "float32":
        return proto
    nodes = list(all_nodes(proto.graph, *proto.functions))
    if any(n.domain == ML for n in nodes) and not any(n.op_type in _WEIGHTED for n in nodes):
        return proto  # trees, support vectors and the like exist only in float32
    with rewriting(model):
        proto = onnx.shape_inference.infer_shapes(upgraded(proto, MIN_OPSET))
        for index, node in enumerate(proto.graph.node):
            node.name = f"{node.op_type}_{index}"
        served = deepcopy(proto)
        # These nodes must stay linear for the noise to be narrowed.
        narrowed = narrow(served, adapt(served, sensors[0]), sensors[0].window.shape)
        own = {node.name for node in proto.graph.node}
        first = [node for node in narrowed.replaced if node in own] if narrowed else []
        if precision == "float16":
            return _to_float16(proto, model.input.name, first)
        feeds = (feed for tiling in Tiling.of(sensors) for feed in _feeds(tiling, calibration, sigma))
        return to_int8(proto, feeds, first)


def _feeds(tiling: Tiling, inputs: Sequence[Tensor], sigma: float) -> Iterator[dict[str, Tensor]]:
    """Noisy copies of every tile of the `inputs`, as the model itself gets them."""
    sensor, device, rng = tiling.tiles[0][0], Device(workers=1), np.random.default_rng(0)
    value = sensor.model.input
    graph = onnx.helper.make_graph([], "adapter", [value], [onnx.ValueInfoProto(name=value.name)])
    adapter = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", MIN_OPSET)], ir_version=MIN_IR_VERSION
    )
    name = adapt(adapter, sensor)
    session = device.open_session(adapter)
    rows = next(iter(declared_sizes(value)), None) or 1  # not every model can take a batch
    for x in counted("calibrating", inputs):
        tiles = tiling.gather(x).astype(np.float32)
        for start in range(0, max(CALIBRATION_DRAWS, len(tiles)), rows):
            batch = tiles.take(range(start, start + rows), axis=0, mode="wrap")
            batch += np.float32(sigma) * rng.standard_normal(batch.shape, np.float32)
            yield {value.name: device.run(session, name, batch, [value.name])[0]}


def _to_float16(proto: onnx.ModelProto, value: str, first: list[str]) -> onnx.ModelProto:
    """Half precision, for a GPU. The outputs stay float32, as do the input `value` and the nodes `first`."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    # The converter casts only values of a known type, and ONNX infers none for the scores of these operators.
    typed = {each.name for each in (*proto.graph.value_info, *proto.graph.output)}
    for name in (name for node in proto.graph.node if node.domain == ML for name in node.output):
        if name not in typed:
            proto.graph.value_info.append(
                onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            )
    operands = {node.name: node.input[1:] for node in proto.graph.node}
    kept = first + [node.name for node in _reasoner(proto.graph)]
    converted = OnnxModel(convert_float_to_float16(proto, keep_io_types=True, node_block_list=kept))
    # The converter rounds to half precision and back before each kept node, which is not linear.
    for node in filter(lambda node: node.name in first, converted.nodes()):
        node.input[:], value = [value, *operands[node.name]], node.output[0]
    converted.prune_graph()
    converted.topological_sort()
    result: onnx.ModelProto = converted.model
    return result


def to_int8(proto: onnx.ModelProto, feeds: Iterator[dict[str, Tensor]], first: list[str]) -> onnx.ModelProto:
    """Static int8, for a CPU, with scales calibrated on `feeds`. The nodes `first` stay as they are."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Tensor] | None:
            return next(feeds, None)

    notes = {entry.key: entry.value for entry in proto.metadata_props}
    onnx.helper.set_model_props(proto, notes | {"onnx.quant.pre_process": "onnxruntime.quant"})
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(proto, source)
        quantization.quantize_static(
            source,
            target,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # With 8-bit weights, sums saturate on CPUs without VNNI, and replicas would be different sensors.
            reduce_range=True,
            nodes_to_exclude=[*first, *_last_layers(proto.graph)],
        )
        return onnx.load(target)


def _reasoner(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that folding or pairing added. Their sums would overflow int8 or float16."""
    return [node for node in graph.node if any(ADDED in name for name in node.output)]


def _last_layers(graph: onnx.GraphProto) -> Iterable[str]:
    """The nodes from each output's last weighted layer on. They stay float32, or scores would often tie."""
    exact, added = {output.name for output in graph.output}, {node.name for node in _reasoner(graph)}
    for node in reversed(graph.node):
        if exact.intersection(node.output):
            yield node.name
            if node.op_type not in _WEIGHTED or node.name in added:
                exact.update(node.input)
