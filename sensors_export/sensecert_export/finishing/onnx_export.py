"""From a PyTorch module to a pipeline folder, whose one ONNX file is checked to agree with the module."""

import copy
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from sensecert.errors import SensecertError
from sensecert.inputs import InputSpec
from sensecert.writing import write_manifest
from sensecert_export.knowledge import Knowledge

# Left alone, both follow the newest onnx release, which onnxruntime may not read yet.
OPSET = 18
IR_VERSION = 9
MODEL = "sensors.onnx"
INPUT = "images"
OUTPUTS = ("class_logits", "attribute_logits")
# Neither is the traced size, so a graph that froze its batch fails the check.
TRACED_BATCH, CHECKED_BATCHES = 2, (1, 37)
TOLERANCE = 1e-3


class ExportError(SensecertError):
    """There is no graph that computes what the module does."""


class ServedNetwork(nn.Module):
    """A copy of a network for inference, with an output for each kind of sensor."""

    def __init__(self, network: nn.Module, classes: int) -> None:
        super().__init__()
        self.network, self.classes = for_inference(network), classes
        self.eval()

    def forward(self, inputs: Tensor) -> list[Tensor]:
        logits = self.network(inputs)
        return [part for part in (logits[:, : self.classes], logits[:, self.classes :]) if part.shape[1]]


def for_inference(network: nn.Module) -> nn.Module:
    """A copy on the CPU, in evaluation mode, with its batch norms folded into the layers before them."""
    network = copy.deepcopy(network).cpu().eval()
    for module in list(network.modules()):
        if type(module) is nn.Sequential:
            _fuse_batch_norms(module)
    return network.eval()


def export_pipeline(
    folder: Path, name: str, network: nn.Module, knowledge: Knowledge, spec: InputSpec, sigma: float
) -> Path:
    """Writes a trained network and its rules to the new `folder`, as a pipeline with the default trust."""
    folder.mkdir()
    kinds = (("categorical", knowledge.classes), ("binary", knowledge.attributes))
    sensors = [
        {"model": MODEL, "output": output, "kind": kind, "scores": "logits", "atoms": list(atoms)}
        for output, (kind, atoms) in zip(OUTPUTS, kinds, strict=True)
        if atoms
    ]
    export(
        ServedNetwork(network, len(knowledge.classes)), spec.shape, OUTPUTS[: len(sensors)], folder / MODEL
    )
    classes, interior = knowledge.classes, knowledge.interior or None
    levels = {key: level.atoms for key, level in knowledge.levels.items()} or None
    write_manifest(
        folder, name, sigma, classes, spec, knowledge.rules, interior=interior, levels=levels, sensors=sensors
    )
    return folder


def export(
    network: nn.Module, input_shape: Sequence[int], outputs: Sequence[str], path: Path, **constants: Tensor
) -> None:
    """Write `network`, which is on the CPU, to `path` with a dynamic batch, unless parity fails.

    `constants` are examples of its further arguments, in order. They become inputs without a batch.
    """
    if any(module.training for module in network.modules()):
        raise ExportError("the network is in training mode, where draws affect each other; call eval() first")
    with _exporting():
        program = torch.onnx.export(
            network,
            (torch.zeros(TRACED_BATCH, *input_shape), *constants.values()),
            input_names=[INPUT, *constants],
            output_names=list(outputs),
            dynamic_shapes=({0: "batch"}, *[None] * len(constants)),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    _drop_metadata(model)
    onnx.checker.check_model(model, full_check=True)
    content = model.SerializeToString()
    check_parity(network, input_shape, content, **constants)
    path.write_bytes(content)


@torch.no_grad()
def check_parity(network: nn.Module, input_shape: Sequence[int], model: bytes, **constants: Tensor) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    generator = torch.Generator().manual_seed(0)
    for batch in CHECKED_BATCHES:
        # Sensors see unclipped noise, so the check also leaves [0, 1].
        inputs = torch.normal(0.5, 0.5, (batch, *input_shape), generator=generator)
        results = session.run(None, {name: x.numpy() for name, x in {INPUT: inputs, **constants}.items()})
        wanted = network(inputs, *constants.values())
        for output, found, expected in zip(session.get_outputs(), results, wanted, strict=True):
            if found.shape != expected.shape or not np.allclose(
                found, expected.numpy(), TOLERANCE, TOLERANCE
            ):
                raise ExportError(f"{output.name} differs from PyTorch's at batch size {batch}")


def _fuse_batch_norms(layers: nn.Sequential) -> None:
    for index in range(1, len(layers)):
        match layers[index - 1], layers[index]:
            case nn.Conv2d() as convolution, nn.BatchNorm2d(track_running_stats=True) as norm:
                layers[index - 1], layers[index] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
            case nn.Linear() as linear, nn.BatchNorm1d(track_running_stats=True, affine=True) as norm:
                layers[index - 1], layers[index] = fuse_linear_bn_eval(linear, norm), nn.Identity()


@contextmanager
def _exporting() -> Iterator[None]:
    """The exporter warns of its own deprecations and of packages that it could use. Parity is the check."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except torch.onnx.OnnxExporterError as error:
        raise ExportError(f"PyTorch cannot export the network: {error.__cause__ or error}") from None
    finally:
        logging.disable(disabled)


def _drop_metadata(model: onnx.ModelProto) -> None:
    """The exporter's notes hold stack traces, and with them paths on the machine that ran it."""
    graph = model.graph
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for part in (model, graph, *graph.node, *values):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
