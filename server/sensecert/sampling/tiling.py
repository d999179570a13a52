"""Which sensors can run in one batch: those that read a model alike, on windows of one shape."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensecert.inputs import Tensor
from sensecert.pipeline.sensors import Sensor
from sensecert.pipeline.windows import Window
from sensecert_reasoning.arrays import Floats


@dataclass(frozen=True, eq=False)
class Tiling:
    """The sensors of one model on each of several tiles. They differ only in their windows and atoms."""

    tiles: Sequence[Sequence[Sensor]]

    @staticmethod
    def of(sensors: Sequence[Sensor]) -> list["Tiling"]:
        runs, alike = defaultdict(list), defaultdict(list)
        for s in sensors:
            runs[s.model, s.mean, s.std, s.gain, s.window].append(s)
        for (*run, window), tile in runs.items():
            heads = ((s.output, s.categorical, s.probabilities, s.soft, len(s.names)) for s in tile)
            alike[*run, window.shape, window.channel_axis, window.source.range, *heads].append(tile)
        return [Tiling(tiles) for tiles in alike.values()]

    def __len__(self) -> int:
        return len(self.tiles)

    @property
    def windows(self) -> tuple[Window, ...]:
        return tuple(tile[0].window for tile in self.tiles)

    @cached_property
    def atoms(self) -> list[NDArray[np.intp]]:
        """For each sensor of a tile, the atoms [tiles, columns] of it and its like."""
        return [np.array([np.r_[s.atoms] for s in alike]) for alike in zip(*self.tiles, strict=True)]

    @cached_property
    def places(self) -> NDArray[np.intp]:
        return np.stack([window.places for window in self.windows])

    def gather(self, x: NDArray[np.floating]) -> Floats:
        """The tiles [tiles, ...] of the pipeline's input, as they are when the noise is added."""
        return x.take(self.places).astype(np.float64) * self.tiles[0][0].gain

    def scatter(self, tiles: Floats, shape: tuple[int, ...]) -> Floats:
        """The transpose of `gather`, to an input of `shape`."""
        x = np.zeros(shape)
        np.add.at(x.reshape(-1), self.places, tiles * self.tiles[0][0].gain)
        return x

    def probe(self) -> Tensor:
        """A few made-up tiles."""
        sensor = self.tiles[0][0]
        low, high = sensor.window.source.range or (-1.0, 1.0)
        tiles = np.random.default_rng(0).uniform(low, high, (3, *sensor.window.shape))
        return (tiles * sensor.gain).astype(np.float32)

    def split(self, most: int) -> list["Tiling"]:
        """Nearly equal shares of at `most` so many tiles."""
        count = -(-len(self) // most)
        return [Tiling(self.tiles[first::count]) for first in range(count)]
