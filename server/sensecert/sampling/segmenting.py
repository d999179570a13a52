"""From a segmenter's output, in any of its usual forms, to each draw's class at each pixel."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray

from sensecert.errors import PipelineError, SensorError
from sensecert.inputs import Tensor
from sensecert.pipeline.pixels import Labels
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.outputs import CROPS
from sensecert.sampling.runner import Network
from sensecert.sampling.tally import check_scores

_ENLARGE = """<ir_version: 9, opset_import: ["" : 18]>
enlarge (float[N, C, h, w] x) => (float[N, C, H, W] y) <int64[2] size = {{{}, {}}}>
{{ y = Resize <mode = "linear", axes = [2, 3]> (x, , , size) }}"""


@dataclass(frozen=True)
class Layout:
    grid: tuple[int, ...]  # its rows and columns, which may be fewer than the image's
    depth: int  # the scores for each cell; 0 if a cell holds its class's number
    depth_last: bool = False


def layout_of(sensor: Sensor, output: NDArray[Any], size: tuple[int, ...]) -> Layout:
    """How one image's `output` gives the sensor's classes. `size` is the image's height and width."""
    shape, classes = output.squeeze().shape, len(sensor.names)
    if len(shape) == 2 and _covers(shape, size):
        if output.dtype.kind in "biu":
            return Layout(shape, 0)
        if classes == 2 and sensor.scores_declared:
            return Layout(shape, 1)
        raise PipelineError(
            f"{sensor.output!r} has one score for each pixel, which needs two classes, and scores set to "
            '"logits" or "probabilities"; class numbers must be integers'
        )
    readings = [Layout(shape[1:], shape[0]), Layout(shape[:-1], shape[-1], True)] if len(shape) == 3 else []
    fitting = [each for each in readings if each.depth == classes and _covers(each.grid, size)]
    if len(fitting) > 1:
        raise PipelineError(f"{sensor.output!r} is {list(shape)}, so either end may hold the classes")
    if not fitting:
        raise PipelineError(
            f"{sensor.output!r} has the shape {list(output.shape)} for one input, which is no mask of "
            f"{classes} classes for an image of {size[0]} x {size[1]}. {CROPS}"
        )
    return fitting[0]


def _covers(grid: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Whether it is the image at one whole stride. A cropped output would be put in the wrong place."""
    strides = range(1, min(size) + 1)
    return any(all(abs(n - side / s) < 1 for n, side in zip(grid, size, strict=True)) for s in strides)


class PixelReader:
    """Scores are enlarged bilinearly, as segmenters' own code does, and class numbers are repeated."""

    def __init__(self, network: Network, size: tuple[int, int]) -> None:
        self._sensor, self._device, self._size = network.sensors[0], network.device, size
        (output,) = (network.plain or network).outputs_for(network.tiling.probe()[0], [self._sensor.output])
        try:
            self._layout = layout_of(self._sensor, output, size)
            self._classes(self._device.xp.asarray(output[None]))
        except (PipelineError, SensorError) as error:
            raise PipelineError(f"{self._sensor.place}.output: {error}") from None

    def read(self, network: Network, noisy: Tensor, rows: int) -> Labels:
        """[rows, pixels], for the first `rows` of a batch."""
        (scores,) = network.scores(noisy.reshape(-1, *network.shape))
        classes: Labels = self._device.to_host(self._classes(scores[:rows]))
        return classes.reshape(rows, -1)

    def _classes(self, output: Any) -> Any:
        sensor, xp, (grid, depth, depth_last) = self._sensor, self._device.xp, vars(self._layout).values()
        if not depth:
            if output.min() < 0 or output.max() >= len(sensor.names):
                raise SensorError(f"output {sensor.output!r} holds a number that is none of its classes'")
            rows, columns = (xp.arange(side) * n // side for n, side in zip(grid, self._size, strict=True))
            return output.reshape(-1, *grid).astype(np.uint8).take(rows, 1).take(columns, 2)
        check_scores(sensor, output)
        scores = output.reshape(-1, *grid, depth).transpose(0, 3, 1, 2) if depth_last else output
        scores = xp.ascontiguousarray(scores, np.float32).reshape(-1, depth, *grid)
        if grid != self._size:
            (scores,) = self._device.run(self._enlarger, "x", scores, ["y"])
        best = scores.max(axis=1, keepdims=True)
        if math.isnan(best.max()):
            raise SensorError(f"output {sensor.output!r} is infinite, so it cannot be enlarged to the image")
        if depth == 1:
            return (best > (0.5 if sensor.probabilities else 0)).view(np.uint8)
        # This is argmax, at eight times the speed that NumPy has along any axis but the last.
        ranks = xp.arange(depth, 0, -1, dtype=np.uint8)[:, None, None]
        return depth - ((scores == best).view(np.uint8) * ranks).max(axis=1)

    @cached_property
    def _enlarger(self) -> Any:
        return self._device.open_session(onnx.parser.parse_model(_ENLARGE.format(*self._size)))
