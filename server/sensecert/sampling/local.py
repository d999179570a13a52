"""Monte Carlo sampling in this process, in memory that does not depend on the number of draws."""

import math
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate
from operator import length_hint
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, SensorError
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.masking import Masks, Pairs
from sensecert.pipeline.pixels import Labels
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.masked import MaskedReader
from sensecert.sampling.runner import Network, load_network
from sensecert.sampling.segmenting import PixelReader
from sensecert.sampling.tiling import Tiling
from sensecert.sampling.votes import Ballots, Votes
from sensecert.smoothing.gaussian import Gaussian
from sensecert.smoothing.noise import WORDS_A_VALUE, Noise, Words
from sensecert_reasoning.arrays import Floats

T = TypeVar("T")
Centres = list[tuple[NDArray[Any], list[Network]]]  # points [inputs, tiles, ...], and their readers
Runs = list[tuple[int, slice]]  # the inputs in a batch, each with its rows

LANE_SECONDS = 0.0007  # the work that repays waking another worker and starting its noise
REMEMBERED_VALUES = 1 << 20  # of the latest inputs and their centres


class LocalSampler:
    def __init__(self, pipeline: Pipeline, device: Device) -> None:
        self._pipeline, self.device = pipeline, device
        self._spare: list[Words] = []
        loaded = [load_network(pipeline, tiling, device) for tiling in Tiling.of(pipeline.sensors)]
        self._masked = MaskedReader(pipeline, device, loaded)
        self._pixels = pipeline.pixels and PixelReader(loaded[0], pipeline.pixels.shape)
        first_tiles = [replace(each, tiling=Tiling(each.tiling.tiles[:1])) for each in loaded]
        step, seconds = device.workers.start(self._measure_step(first_tiles), pipeline.name).result()
        # A draw with more tiles than suit one step takes several, so that other requests get their turn.
        self.networks = [replace(each, tiling=share) for each in loaded for share in each.tiling.split(step)]
        self._readers = _by_what_they_read(self.networks)
        self.batch = step // max(len(network.tiling) for network in self.networks)
        self._draw_seconds = seconds / step * sum(len(network.tiling) for network in loaded)
        # A request returns for each round of draws. The key is the content, as callers reuse arrays.
        values = math.prod(pipeline.input.shape) + sum(each[0].tiling.places.size for each in self._readers)
        remember = lru_cache(max(1, REMEMBERED_VALUES // values))
        self._snapped = remember(partial(_snapped, pipeline.smoothing, self._readers))

    def count_votes(self, x: Tensor, draws: int, stop: Stop) -> Votes:
        return self.count_votes_at([x], [draws], stop)[0]

    def count_votes_at(self, inputs: Sequence[Tensor], draws: Sequence[int], stop: Stop) -> list[Votes]:
        """The inputs share batches, so few draws for each cost no more than as many for one."""
        self._pipeline.require_one_label("counting votes")

        def add(network: Network, noisy: Tensor, runs: Runs, counts: Floats) -> None:
            network.add_votes_by_run(noisy, [(rows, counts[index]) for index, rows in runs])

        zeros = partial(self.device.xp.zeros, (len(inputs), len(self._pipeline.atoms)))
        counts = self.device.to_host(sum(self._spread(inputs, draws, stop, zeros, add)))
        return list(map(Votes, counts, draws))

    def sample(
        self,
        x: Tensor,
        draws: int,
        stop: Stop,
        start: Callable[[], T],
        add: Callable[[Network, Tensor, int, T], None],
    ) -> list[T]:
        """Spread `draws` noisy copies of `x` over the workers, and return each worker's total.

        `start` makes an empty total. `add` gets a network, a batch [draws, tiles, ...], its draws before
        padding and the total. The tiles of one draw have the same noise.
        """

        def add_run(network: Network, noisy: Tensor, runs: Runs, total: T) -> None:
            add(network, noisy, runs[0][1].stop, total)

        return self._spread([x], [draws], stop, start, add_run)

    def _spread(
        self,
        inputs: Sequence[Tensor],
        counts: Sequence[int],
        stop: Stop,
        start: Callable[[], T],
        add: Callable[[Network, Tensor, Runs, T], None],
    ) -> list[T]:
        """The draws of all the inputs stand in one line, which is cut into batches."""
        workers, centres = self.device.workers, self._centres(inputs, stop)
        edges, draws = list(accumulate(counts, initial=0)), sum(counts)
        # Equal batches, as many for each worker, so that all finish together.
        lanes = int(min(workers.count, 1 + draws * self._draw_seconds / LANE_SECONDS))
        rounds = math.ceil(draws / (self.batch * lanes))
        batch = self.batch if self.device.one_shape else math.ceil(draws / (rounds * lanes))
        firsts = range(0, draws, batch)
        unclaimed = iter(firsts)  # shared by the lanes; taking from a range's iterator is atomic

        def lane() -> Generator[None, None, T]:
            noise, total = self._noise(), start()
            for first in unclaimed:
                rows = min(batch, draws - first)
                runs = _runs(edges, first, first + rows)
                batches = self._perturb(centres, runs, batch if self.device.one_shape else rows, noise)
                for later, (network, noisy) in enumerate(batches):
                    if later:
                        yield
                    stop.check()
                    add(network, noisy, runs, total)
                if length_hint(unclaimed):  # a lane that is done does not queue for another turn to say so
                    yield  # with the memory given back, so that the next lane finds it in the cache
            return total

        brief = draws * self._draw_seconds < self.device.brief_seconds
        return workers.finish([lane() for _ in firsts[:lanes]], stop, self._pipeline.name, brief=brief)

    def pixel_votes(self, x: Tensor, draws: int, stop: Stop) -> Labels:
        if not (reader := self._pixels):
            raise InvalidRequestError(f"{self._pipeline.name} gives no masks")

        def add(network: Network, noisy: Tensor, rows: int, maps: list[Labels]) -> None:
            maps.append(reader.read(network, noisy, rows))

        return np.concatenate([maps for lane in self.sample(x, draws, stop, list, add) for maps in lane])

    def masked_votes(self, x: Tensor, masks: Masks, pairs: Pairs, stop: Stop) -> Ballots:
        self._pipeline.require_one_label("sticker")
        return self._masked.votes(x, masks, pairs, stop)

    def clean_votes(self, x: Tensor, stop: Stop | None = None) -> Votes:
        self._pipeline.require_one_label("a pass without noise")
        counts, stop = self.device.xp.zeros(len(self._pipeline.atoms)), stop or Stop()
        for network in self.networks:
            stop.check()
            network.add_votes(self.device.xp.asarray(network.project(x)[None], np.float32), 1, counts)
        return Votes(self.device.to_host(counts), 1)

    def _centres(self, inputs: Sequence[Tensor], stop: Stop) -> Centres:
        found = []
        for x in inputs:
            stop.check()
            found.append(self._snapped(x.tobytes(), x.dtype))
        points = (self.device.xp.asarray(np.array(each)) for each in zip(*found, strict=True))
        return list(zip(points, self._readers, strict=True))

    def _noise(self) -> Noise:
        return Noise(self._pipeline.smoothing, self.device.entropy(), self.device.xp)

    def _perturb(
        self, centres: Centres, runs: Runs, rows: int, noise: Noise
    ) -> Iterator[tuple[Network, Tensor]]:
        """A noisy batch for each network. They may share noise, as the union bound needs no independence."""
        memory = self._memory(WORDS_A_VALUE * rows * max(points[0].size for points, _ in centres))
        chosen: Any = slice(runs[0][0], runs[0][0] + 1)
        if len(runs) > 1:  # the input of each row, and the first for the padding
            chosen = self.device.xp.zeros(rows, np.intp)
            for index, run in runs:
                chosen[run] = index
        for points, networks in centres:
            noisy = noise.around(points[chosen], rows, memory, tiles=points.shape[1])
            for network in networks:
                yield network, noisy
        self._spare.append(memory)

    def _memory(self, size: int) -> Words:
        """A buffer that no other lane holds. The one used last is taken first, as it is still in cache."""
        with suppress(IndexError):
            if len(memory := self._spare.pop()) >= size:
                return memory
        fresh: Words = self.device.xp.zeros(size, np.uint32)
        return fresh

    def _measure_step(self, networks: list[Network]) -> Generator[None, None, tuple[int, float]]:
        """Double the batch until a step is long enough. Returns its rows and its seconds.

        Neighbouring sizes differ in speed by less than a short timing's error, so they are not compared.
        """
        x = np.zeros(self._pipeline.input.shape, np.float32)
        for network in networks:
            x.put(network.tiling.places, network.tiling.probe()[0] / network.sensors[0].gain)
        readers, noise = _by_what_they_read(networks), self._noise()
        points = _snapped(self._pipeline.smoothing, readers, x.tobytes(), x.dtype)
        centres = [(self.device.xp.asarray(a[None]), b) for a, b in zip(points, readers, strict=True)]

        def seconds(rows: int) -> float:
            start = time.perf_counter()
            counts = self.device.xp.zeros(len(self._pipeline.atoms))
            for network, noisy in self._perturb(centres, [(0, slice(rows))], rows, noise):
                try:
                    if self._pixels:
                        self._pixels.read(network, noisy, rows)
                    else:
                        network.add_votes(noisy, rows, counts)
                except SensorError as error:
                    if error.__cause__:  # the run itself failed, perhaps for memory; a NaN here is harmless
                        return math.inf
            return (time.perf_counter() - start) / len(networks)

        width = max(points.size for points, _ in centres)
        weights = fmean(network.sensors[0].model.weights for network in networks)
        enough = self.device.step_seconds + weights * self.device.step_seconds_a_weight
        rows = max(self.device.min_batch, *(network.rows_a_run or 1 for network in networks))
        step = min(seconds(rows) for _ in range(2))
        while 2 * rows * width <= self.device.max_batch_values and step < enough:
            yield
            if (doubled := min(seconds(2 * rows) for _ in range(2))) == math.inf:
                break
            rows, step = 2 * rows, doubled
        return rows, step


def _snapped(
    smoothing: Gaussian, readers: list[list[Network]], content: bytes, dtype: np.dtype[Any]
) -> list[NDArray[Any]]:
    """The centre of the noise for each set of readers, for the input with this `content`."""
    return [smoothing.snap(each[0].project(np.frombuffer(content, dtype))) for each in readers]


def _runs(edges: list[int], first: int, end: int) -> Runs:
    """The inputs among the draws from `first` to `end`, if each one's draws lie between two `edges`."""
    return [
        (index, slice(max(edges[index], first) - first, min(edges[index + 1], end) - first))
        for index in range(bisect_right(edges, first) - 1, bisect_left(edges, end))
    ]


def _by_what_they_read(networks: list[Network]) -> list[list[Network]]:
    """The sets of networks that take the very same batches."""
    readers = defaultdict(list)
    for network in networks:
        readers[network.narrowed, network.tiling.windows].append(network)
    return list(readers.values())
