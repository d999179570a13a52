"""From a PyTorch module to one self-contained ONNX file that is checked to agree with it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

# Left alone, both follow the newest onnx release, which onnxruntime may not read yet.
OPSET = 18
IR_VERSION = 9
INPUT = "images"
# Neither is the traced size, so a graph that froze its batch fails the check.
TRACED_BATCH, CHECKED_BATCHES = 2, (1, 37)
TOLERANCE = 1e-3


class ExportError(Exception):
    """The exported graph does not compute what the module does."""


def export(network: nn.Module, input_shape: Sequence[int], outputs: Sequence[str], path: Path) -> None:
    """Write `network`, which is on the CPU, to `path` with a dynamic batch, unless parity fails."""
    if any(module.training for module in network.modules()):
        raise ExportError("the network is in training mode, where draws affect each other; call eval() first")
    program = torch.onnx.export(
        network,
        (torch.zeros(TRACED_BATCH, *input_shape),),
        input_names=[INPUT],
        output_names=list(outputs),
        dynamic_shapes=({0: "batch"},),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    _drop_metadata(model)
    onnx.checker.check_model(model, full_check=True)
    content = model.SerializeToString()
    check_parity(network, input_shape, content)
    path.write_bytes(content)


@torch.no_grad()
def check_parity(network: nn.Module, input_shape: Sequence[int], model: bytes) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    generator = torch.Generator().manual_seed(0)
    for batch in CHECKED_BATCHES:
        # Sensors see unclipped noise, so the check also leaves [0, 1].
        inputs = torch.normal(0.5, 0.5, (batch, *input_shape), generator=generator)
        results = session.run(None, {INPUT: inputs.numpy()})
        for output, found, expected in zip(session.get_outputs(), results, network(inputs), strict=True):
            if found.shape != expected.shape or not np.allclose(
                found, expected.numpy(), TOLERANCE, TOLERANCE
            ):
                raise ExportError(f"{output.name} differs from PyTorch's at batch size {batch}")


def _drop_metadata(model: onnx.ModelProto) -> None:
    """The exporter's notes hold stack traces, and with them paths on the machine that ran it."""
    graph = model.graph
    for part in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
