"""Drawing the noise in a smaller space, where a model's first layer is linear and narrows its input.

Write that layer as W = L Q, with Q's rows orthonormal. Then W (x + e) = L (Q x + Q e), and for isotropic
Gaussian e, Q e is isotropic Gaussian with the same sigma. So the model with L for its first layer, given
Q x under noise, votes with exactly the same distribution, and needs fewer random numbers. Patches of a
convolution that do not overlap have independent noise, so the same holds patch by patch.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from sensecert.pipeline.onnx_files import all_nodes
from sensecert.pipeline.reading.flow import attributes
from sensecert_reasoning.arrays import Floats

MAX_SHARE = 0.8  # of the input's size; past it, the saving is not worth a layer
MAX_FACTORING = 1 << 33  # multiply-adds for the QR decomposition: about a second at load
_ARITHMETIC: dict[str, np.ufunc] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@dataclass(frozen=True, eq=False)
class Narrowed:
    proto: onnx.ModelProto  # takes batches of `shape`
    shape: tuple[int, ...]
    replaced: tuple[str, ...]  # the names of the nodes that it stands in for
    rotation: Floats  # Q: [outputs, inputs] for a dense layer, [outputs, channels, height, width] for patches

    def project(self, x: NDArray[np.floating]) -> Floats:
        """From a batch of the model's inputs to a batch of `shape`."""
        # Without BLAS, whose idle threads would spin on the samplers' cores.
        if self.rotation.ndim == 2:
            return np.asarray(np.einsum("oi,ni->no", self.rotation, x.reshape(len(x), -1).astype(np.float64)))
        _, channels, height, width = self.rotation.shape
        _, rows, columns = self.shape
        patches = x[..., : rows * height, : columns * width].reshape(
            -1, channels, rows, height, columns, width
        )
        flat = patches.transpose(0, 1, 3, 5, 2, 4).reshape(len(x), -1, rows * columns).astype(np.float64)
        projected = np.einsum("oi,nip->nop", self.rotation.reshape(len(self.rotation), -1), flat)
        return np.asarray(projected.reshape(-1, *self.shape))

    def lift(self, vectors: Floats, shape: tuple[int, ...]) -> Floats:
        """The transpose of `project`, to a batch of `shape`, which includes the batch axis."""
        if self.rotation.ndim == 2:
            return np.asarray(np.einsum("oi,no->ni", self.rotation, vectors)).reshape(shape)
        patches = np.einsum("ochw,noyx->ncyhxw", self.rotation, vectors.reshape(-1, *self.shape))
        count, channels, rows, height, columns, width = patches.shape
        lifted = np.zeros(shape)
        lifted[..., : rows * height, : columns * width] = patches.reshape(count, channels, rows * height, -1)
        return lifted


def narrow(proto: onnx.ModelProto, input_name: str, shape: tuple[int, ...]) -> Narrowed | None:
    """The model in its narrower form, or None if it does not start in a way that this recognises."""
    constants = {tensor.name: tensor for tensor in proto.graph.initializer}
    literals = (n for n in proto.graph.node if n.op_type == "Constant" and n.attribute[0].name == "value")
    constants |= {node.output[0]: node.attribute[0].t for node in literals}
    # The current value is gain * x + offset, element by element.
    gain, offset = np.ones((1, *shape)), np.zeros((1, *shape))
    flattenings = ([-1, gain.size], [0, gain.size], [0, -1])
    taken = []
    for node in _chain(proto.graph, input_name):
        if node.domain not in ("", "ai.onnx") or not set(filter(None, node.input[1:])) <= constants.keys():
            return None
        taken.append(node)
        operands = [
            numpy_helper.to_array(constants[name]).astype(np.float64) for name in node.input[1:] if name
        ]
        settings = attributes(node)
        match node.op_type:
            case "Add" | "Sub" | "Mul" | "Div" if (operands[0] + gain).shape == gain.shape:
                apply = _ARITHMETIC[node.op_type]
                gain = apply(gain, operands[0]) if node.op_type in ("Mul", "Div") else gain
                offset = apply(offset, operands[0])
            case "Flatten" if settings.get("axis", 1) == 1:
                gain, offset = gain.reshape(1, -1), offset.reshape(1, -1)
            case "Reshape" if operands[0].tolist() in flattenings:
                gain, offset = gain.reshape(1, -1), offset.reshape(1, -1)
            case "Gemm" | "MatMul" if gain.ndim == operands[0].ndim == 2 and not settings.get("transA"):
                weight = settings.get("alpha", 1) * (operands[0] if settings.get("transB") else operands[0].T)
                bias = settings.get("beta", 1) * sum(operands[1:], np.zeros((1, len(weight))))
                if len(bias) > 1:
                    return None
                return _rewrite(proto, taken, weight * gain, bias[0] + weight @ offset[0], ())
            case "Conv" if _reads_patches(operands[0], settings, gain, offset):
                weight, bias = operands[0], sum(operands[1:], np.zeros(len(operands[0])))
                grid = tuple(np.floor_divide(gain.shape[2:], weight.shape[2:]).tolist())
                shift = (weight * offset[..., :1, :1]).sum(axis=(1, 2, 3))
                return _rewrite(proto, taken, weight * gain[..., :1, :1], bias + shift, grid)
            case _:
                return None
    return None


def _chain(graph: onnx.GraphProto, name: str) -> Iterator[onnx.NodeProto]:
    """The nodes from value `name` on, for as long as each value has no other use."""
    while all(output.name != name for output in graph.output):
        readers = [node for node in all_nodes(graph) if name in node.input]
        if len(readers) != 1 or readers[0].input[0] != name or readers[0] not in graph.node:
            return
        yield readers[0]
        name = readers[0].output[0]


def _reads_patches(weight: Floats, settings: dict[str, object], *maps: Floats) -> bool:
    """Whether a convolution applies one matrix to disjoint patches, after the same `maps` on each."""
    plain = {"group": 1, "dilations": [1, 1], "pads": [0, 0, 0, 0]}
    return (
        weight.ndim == 4
        and settings.get("strides", [1, 1]) == list(weight.shape[2:])
        and settings.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
        and all(settings.get(name, value) == value for name, value in plain.items())
        and all((each == each[..., :1, :1]).all() for each in maps)
    )


def _rewrite(
    proto: onnx.ModelProto, taken: list[onnx.NodeProto], weight: Floats, bias: Floats, grid: tuple[int, ...]
) -> Narrowed | None:
    matrix = weight.reshape(len(weight), -1)
    outputs, inputs = matrix.shape
    if outputs > MAX_SHARE * inputs or inputs * outputs**2 > MAX_FACTORING or not np.isfinite(matrix).all():
        return None
    q, r = np.linalg.qr(matrix.T)
    name, result = taken[0].input[0], taken[-1].output[0]
    operands = {
        f"{result}/narrowed_weight": r.T.reshape(outputs, outputs, *[1] * len(grid)),
        f"{result}/narrowed_bias": bias,
    }
    layer = (
        helper.make_node("Conv", [name, *operands], [result])
        if grid
        else helper.make_node("Gemm", [name, *operands], [result], transB=1)
    )

    narrowed = deepcopy(proto)
    graph = narrowed.graph
    for node in taken:
        graph.node.remove(node)
    graph.node.insert(0, layer)
    graph.initializer.extend(
        numpy_helper.from_array(v.astype(np.float32), key) for key, v in operands.items()
    )
    declared = next(value for value in graph.input if value.name == name).type.tensor_type.shape
    del declared.dim[1:]
    for size in (outputs, *grid):
        declared.dim.add(dim_value=size)
    del graph.value_info[:]
    replaced = tuple(node.name for node in taken)
    return Narrowed(narrowed, (outputs, *grid), replaced, np.ascontiguousarray(q.T).reshape(weight.shape))
