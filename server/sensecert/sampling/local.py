"""Monte Carlo sampling in this process, in memory that does not depend on the number of draws."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from sensecert.deadline import Stop
from sensecert.errors import SensorError
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.masking import Masks, Pairs
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.masked import MaskedReader
from sensecert.sampling.runner import Network, load_network
from sensecert.sampling.tiling import Tiling
from sensecert.sampling.votes import Ballots, Votes
from sensecert.smoothing.noise import WORDS_A_VALUE, Noise, Words

T = TypeVar("T")
Centres = list[tuple[NDArray[Any], list[Network]]]


class LocalSampler:
    def __init__(self, pipeline: Pipeline, device: Device) -> None:
        self._pipeline, self.device = pipeline, device
        self._spare: list[Words] = []
        loaded = [load_network(pipeline, tiling, device) for tiling in Tiling.of(pipeline.sensors)]
        self._masked = MaskedReader(pipeline, device, loaded)
        first_tiles = [replace(each, tiling=Tiling(each.tiling.tiles[:1])) for each in loaded]
        step = device.workers.start(self._measure_step(first_tiles)).result()
        # A draw with more tiles than suit one step takes several, so that other requests get their turn.
        self.networks = [replace(each, tiling=share) for each in loaded for share in each.tiling.split(step)]
        self._readers = _by_what_they_read(self.networks)
        self.batch = step // max(len(network.tiling) for network in self.networks)

    def count_votes(self, x: Tensor, draws: int, stop: Stop) -> Votes:
        zeros = partial(self.device.xp.zeros, len(self._pipeline.atoms))
        counts = self.sample(x, draws, stop, zeros, Network.add_votes)
        return Votes(self.device.to_host(sum(counts)), draws)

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
        workers, centres = self.device.workers, self._centres(x, self._readers)
        # Equal batches, as many for each worker, so that all finish together.
        rounds = math.ceil(draws / (self.batch * workers.count))
        batch = self.batch if self.device.one_shape else math.ceil(draws / (rounds * workers.count))
        firsts = range(0, draws, batch)
        unclaimed = iter(firsts)  # shared by the lanes; taking from a range's iterator is atomic

        def lane() -> Generator[None, None, T]:
            noise, total = self._noise(), start()
            for first in unclaimed:
                rows = min(batch, draws - first)
                batches = self._perturb(centres, batch if self.device.one_shape else rows, noise)
                for later, (network, noisy) in enumerate(batches):
                    if later:
                        yield
                    stop.check()
                    add(network, noisy, rows, total)
                yield  # with the memory given back, so that the next lane finds it in the cache
            return total

        return workers.finish([lane() for _ in firsts[: workers.count]], stop)

    def masked_votes(self, x: Tensor, masks: Masks, pairs: Pairs, stop: Stop) -> Ballots:
        return self._masked.votes(x, masks, pairs, stop)

    def clean_votes(self, x: Tensor) -> Votes:
        """The sensors' answers with no noise. They certify nothing."""
        counts = self.device.xp.zeros(len(self._pipeline.atoms))
        for network in self.networks:
            network.add_votes(self.device.xp.asarray(network.project(x)[None], np.float32), 1, counts)
        return Votes(self.device.to_host(counts), 1)

    def _centres(self, x: Tensor, readers: list[list[Network]]) -> Centres:
        snap, xp = self._pipeline.smoothing.snap, self.device.xp
        return [(xp.asarray(snap(each[0].project(x))), each) for each in readers]

    def _noise(self) -> Noise:
        return Noise(self._pipeline.smoothing, self.device.entropy(), self.device.xp)

    def _perturb(self, centres: Centres, rows: int, noise: Noise) -> Iterator[tuple[Network, Tensor]]:
        """A noisy batch for each network. They may share noise, as the union bound needs no independence."""
        memory = self._memory(WORDS_A_VALUE * rows * max(centre.size for centre, _ in centres))
        for centre, networks in centres:
            noisy = noise.around(centre, rows, memory, tiles=len(centre))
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

    def _measure_step(self, networks: list[Network]) -> Generator[None, None, int]:
        """Double the batch until a step is long enough, and doubling no longer saves time for each draw."""
        x = np.zeros(self._pipeline.input.shape, np.float32)
        for network in networks:
            x.put(network.tiling.places, network.tiling.probe()[0] / network.sensors[0].gain)
        centres, noise = self._centres(x, _by_what_they_read(networks)), self._noise()

        def seconds(rows: int) -> float:
            start = time.perf_counter()
            counts = self.device.xp.zeros(len(self._pipeline.atoms))
            for network, noisy in self._perturb(centres, rows, noise):
                try:
                    network.add_votes(noisy, rows, counts)
                except SensorError as error:
                    if error.__cause__:  # the run itself failed, perhaps for memory; a NaN here is harmless
                        return math.inf
            return (time.perf_counter() - start) / len(networks)

        width = max(centre.size for centre, _ in centres)
        shortest, longest = self.device.step_seconds
        rows = max(self.device.min_batch, *(network.rows_a_run or 1 for network in networks))
        step = min(seconds(rows) for _ in range(2))
        while 2 * rows * width <= self.device.max_batch_values and step < longest:
            yield
            doubled = min(seconds(2 * rows) for _ in range(2 if step > shortest else 3))
            must_pay = step >= shortest or 2 * rows * width > self.device.cached_values
            if doubled == math.inf or (must_pay and doubled > 2 * step * 0.97):
                break
            rows, step = 2 * rows, doubled
        return rows


def _by_what_they_read(networks: list[Network]) -> list[list[Network]]:
    """The sets of networks that take the very same batches."""
    readers = defaultdict(list)
    for network in networks:
        readers[network.narrowed, network.tiling.windows].append(network)
    return list(readers.values())
