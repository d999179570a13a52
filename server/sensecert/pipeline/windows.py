"""The values that a sensor reads: slices of an input, their tiles, and which of them overlap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from sensecert.errors import PipelineError
from sensecert.inputs import InputSpec, channel_axis


def parse_slices(text: str) -> tuple[slice, ...]:
    """A range for each leading axis, as in ":, 0:16". Raises `ValueError`."""
    axes = [axis.split(":") for axis in text.split(",")]
    fault = f"found {text!r}; expected a range for each axis, as in ':, 0:16' or ':, 0:16:2'"
    if any(len(ends) not in (2, 3) for ends in axes):
        raise ValueError(fault)
    try:
        slices = tuple(slice(*(int(end) if end.strip() else None for end in ends)) for ends in axes)
    except ValueError:
        raise ValueError(fault) from None
    if any(each.step is not None and each.step < 1 for each in slices):
        raise ValueError(f"found {text!r}; a step must be 1 or more")
    return slices


@dataclass(frozen=True)
class Window:
    """Some positions on each axis of one input."""

    source: InputSpec  # the input that it is cut from
    ranges: tuple[range, ...]
    input: str | None = None  # that input's name, if the pipeline has several
    offset: int = 0  # where that input starts among all the pipeline's values

    @classmethod
    def whole(cls, source: InputSpec, name: str | None = None, offset: int = 0) -> Self:
        return cls(source, tuple(map(range, source.shape)), name, offset)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    @property
    def is_whole(self) -> bool:
        """Whether it is all that the pipeline takes."""
        return self.input is None and self.shape == self.source.shape

    @property
    def channel_axis(self) -> int | None:
        """The input's own, if it has one, since a few rows of an image may be shaped like channels."""
        axis = channel_axis(self.source.shape)
        return channel_axis(self.shape) if axis is None else axis

    @property
    def places(self) -> NDArray[np.intp]:
        """For each of its values, the index among all the pipeline's values."""
        grid = np.ix_(*(np.arange(each.start, each.stop, each.step) for each in self.ranges))
        return self.offset + np.ravel_multi_index(grid, self.source.shape)

    def cut(self, slices: Sequence[slice]) -> Self:
        """A part of it. A slice that is empty, or reaches past an end, is refused."""
        if len(slices) > len(self.shape):
            raise PipelineError(f"has {len(slices)} ranges for the shape {list(self.shape)}")
        ranges = list(self.ranges)
        for axis, each in enumerate(slices):
            if any(abs(end or 0) > len(ranges[axis]) for end in (each.start, each.stop)):
                raise PipelineError(f"the range on axis {axis} lies outside the shape {list(self.shape)}")
            ranges[axis] = ranges[axis][each]
            if not ranges[axis]:
                raise PipelineError(f"the range on axis {axis} is empty")
        return replace(self, ranges=tuple(ranges))

    def tiles(self, counts: Sequence[int]) -> list[Self]:
        """Equal tiles, row by row, with `counts` on the last axes. An image's channels stay together."""
        if len(counts) > len(self.shape):
            raise PipelineError(f"has {len(counts)} numbers for the shape {list(self.shape)}")
        counts = [*counts, 1] if self.channel_axis == 2 and len(counts) < 3 else counts
        counts, axes = [*[1] * (len(self.shape) - len(counts)), *counts], []
        for axis, (positions, count) in enumerate(zip(self.ranges, counts, strict=True)):
            size, rest = divmod(len(positions), count)
            if rest:
                raise PipelineError(
                    f"{count} tiles do not divide axis {axis} of the shape {list(self.shape)}"
                )
            axes.append([positions[size * each : size * (each + 1)] for each in range(count)])
        return [replace(self, ranges=ranges) for ranges in product(*axes)]


def overlapping(windows: Sequence[Window], shape: tuple[int, ...]) -> list[list[int]]:
    """The `windows` of a pipeline's input of `shape`, in the smallest sets of which no two share a value."""
    sets, last_reader = DisjointSet(range(len(windows))), np.full(math.prod(shape), -1, np.int32)
    for index, window in enumerate(windows):
        places = window.places
        for other in np.unique(last_reader[places]).tolist():
            if other >= 0:
                sets.merge(index, other)
        last_reader[places] = index
    return sorted(map(sorted, sets.subsets()))
