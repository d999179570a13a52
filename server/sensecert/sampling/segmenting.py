"""From a segmenter's output, in any of its usual forms, to each draw's class at each pixel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensecert.errors import PipelineError, SensorError
from sensecert.inputs import Tensor
from sensecert.pipeline.pixels import Labels
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.enlarging import Patches
from sensecert.sampling.outputs import CROPS
from sensecert.sampling.runner import Network
from sensecert.sampling.tally import check_scores


@dataclass(frozen=True)
class Layout:
    grid: tuple[int, ...]  # its rows and columns, which may be fewer than the image's
    depth: int  # the scores for each cell; 0 if a cell holds its class's number
    depth_last: bool = False


def layout_of(sensor: Sensor, output: NDArray[Any], size: tuple[int, ...]) -> Layout:
    """How one image's `output` gives the sensor's classes. `size` is the image's height and width."""
    shape, classes = output.squeeze().shape, len(sensor.names)
    if len(shape) == 2 and _stride(shape, size):
        if output.dtype.kind in "biu":
            return Layout(shape, 0)
        if classes == 2 and sensor.scores_declared:
            return Layout(shape, 1)
        raise PipelineError(
            f"{sensor.output!r} has one score for each pixel, which needs two classes, and scores set to "
            '"logits" or "probabilities"; class numbers must be integers'
        )
    readings = [Layout(shape[1:], shape[0]), Layout(shape[:-1], shape[-1], True)] if len(shape) == 3 else []
    fitting = [each for each in readings if each.depth == classes and _stride(each.grid, size)]
    if len(fitting) > 1:
        raise PipelineError(f"{sensor.output!r} is {list(shape)}, so either end may hold the classes")
    if not fitting:
        raise PipelineError(
            f"{sensor.output!r} has the shape {list(output.shape)} for one input, which is no mask of "
            f"{classes} classes for an image of {size[0]} x {size[1]}. {CROPS}"
        )
    return fitting[0]


def _stride(grid: tuple[int, ...], size: tuple[int, ...]) -> int:
    """The pixels along a cell's side. 0 if no whole number fits, as for an output that is cropped."""

    def misfit(stride: int) -> float:
        return max(abs(cells - side / stride) for cells, side in zip(grid, size, strict=True))

    best = min(range(1, min(size) + 1), key=misfit)
    return best if misfit(best) < 1 else 0


class PixelReader:
    """Scores are enlarged bilinearly, as segmenters' own code does, and class numbers are repeated."""

    def __init__(self, network: Network, size: tuple[int, int]) -> None:
        self._sensor, self._device, self._size = network.sensors[0], network.device, size
        (output,) = (network.plain or network).outputs_for(network.tiling.probe()[0], [self._sensor.output])
        try:
            self._layout = layout_of(self._sensor, output, size)
            self._stride = _stride(self._layout.grid, size)
            enlarges = self._stride > 1 and self._layout.depth
            self._patches = Patches(self._layout.grid, self._stride, size, self._device) if enlarges else None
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
            rows, columns = (
                (xp.arange(side) // self._stride).clip(0, cells - 1)
                for cells, side in zip(grid, self._size, strict=True)
            )
            return output.reshape(-1, *grid).astype(np.uint8).take(rows, 1).take(columns, 2)
        check_scores(sensor, output)
        scores = output.reshape(-1, *grid, depth).transpose(0, 3, 1, 2) if depth_last else output
        scores = scores.reshape(-1, depth, *grid)
        if not self._patches:
            return self._winners(xp.ascontiguousarray(scores))
        return self._patches.joined(self._winners(self._patches.scores(scores)))

    def _winners(self, scores: Any) -> Any:
        """The class with the largest score, along the second axis."""
        if (depth := scores.shape[1]) == 1:
            return (scores[:, 0] > (0.5 if self._sensor.probabilities else 0)).view(np.uint8)
        # This is eight times as fast as argmax, which NumPy does well only along the last axis.
        ranks = self._device.xp.arange(depth, 0, -1, dtype=np.uint8).reshape(-1, *[1] * (scores.ndim - 2))
        return depth - ((scores == scores.max(axis=1, keepdims=True)).view(np.uint8) * ranks).max(axis=1)
