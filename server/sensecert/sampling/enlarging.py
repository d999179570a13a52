"""Bilinear enlargement of a segmenter's coarse scores, as one matrix product.

The pixels between four cells' centres make a patch, and every patch mixes its corners in the same way. The
scores stay in patches, and only the winning classes are put in order. A general resize is far slower.
"""

import math
from typing import Any

import numpy as np
import onnx.parser
from onnx import numpy_helper

from sensecert.sampling.devices.cpu import Device

_HUGE = 1e37  # an infinite score would give NaN where its weight is 0
_PRODUCT = """<ir_version: 9, opset_import: ["" : 18]>
mix (float[N, C, 4, P] corners) => (float[N, C, S, P] scores) { scores = MatMul(weights, corners) }"""


class Patches:
    """For a `grid` of cells of `stride` pixels a side. Beyond the outer centres, the scores are repeated."""

    def __init__(self, grid: tuple[int, ...], stride: int, size: tuple[int, int], device: Device) -> None:
        self._stride, self._size, self._device = stride, size, device
        rows, columns = (
            np.arange(-1, math.ceil((stride // 2 + side) / stride)).clip(0, cells - 1)
            for cells, side in zip(grid, size, strict=True)
        )
        self._cells = device.xp.asarray(rows[:, None] * grid[1] + columns)
        along = (np.arange(stride) + (1 + stride % 2) / 2) / stride
        pairs = np.stack([1 - along, along], axis=1)
        model = onnx.parser.parse_model(_PRODUCT)
        model.graph.initializer.append(numpy_helper.from_array(np.kron(pairs, pairs).astype("f"), "weights"))
        self._session = device.open_session(model)

    def scores(self, coarse: Any) -> Any:
        """From [draws, classes, rows, columns] to [draws, classes, pixels of a patch, patches]."""
        draws, classes = coarse.shape[:2]
        flat = coarse.astype(np.float32, copy=False).reshape(draws, classes, -1).clip(-_HUGE, _HUGE)
        cells = flat.take(self._cells, axis=2)
        sides = (slice(-1), slice(1, None))
        corners = self._device.xp.stack(
            [cells[..., row, column] for row in sides for column in sides], axis=2
        )
        return self._device.run(self._session, "corners", corners.reshape(draws, classes, 4, -1), ["scores"])[
            0
        ]

    def joined(self, labels: Any) -> Any:
        """From [draws, pixels of a patch, patches] to [draws, height, width]."""
        stride, (rows, columns), (height, width) = self._stride, self._cells.shape, self._size
        patches = labels.reshape(-1, stride, stride, rows - 1, columns - 1)
        whole = self._device.xp.empty((len(labels), rows - 1, stride, columns - 1, stride), np.uint8)
        for place in range(stride):  # one transposition would copy in runs of only `stride` bytes
            whole[..., place] = patches[:, :, place].transpose(0, 2, 1, 3)
        start = stride // 2
        return whole.reshape(len(labels), (rows - 1) * stride, -1)[
            :, start : start + height, start : start + width
        ]
