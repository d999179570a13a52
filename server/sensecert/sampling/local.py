"""Monte Carlo sampling in this process, in memory that does not depend on the number of draws."""

import math
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_EXCEPTION, wait

import numpy as np

from sensecert.budget import Stop
from sensecert.inputs import Tensor
from sensecert.pipeline import Pipeline
from sensecert.sampling.network import Network
from sensecert.sampling.noise import fill_normal, fresh_generator
from sensecert.sampling.providers import Provider
from sensecert.sampling.workers import Workers
from sensecert.votes import Votes
from sensecert_reasoning.arrays import Floats

MAX_BATCH_VALUES = 1 << 20
# A step this long hides the interpreter's share, and still lets another request in promptly.
STEP_SECONDS = 0.001


class LocalSampler:
    def __init__(self, pipeline: Pipeline, workers: Workers, provider: Provider = "auto") -> None:
        self._pipeline = pipeline
        self._workers = workers
        self._buffers = threading.local()
        shape = pipeline.input.shape
        models = dict.fromkeys(sensor.model for sensor in pipeline.sensors)
        self._networks = [
            Network([sensor for sensor in pipeline.sensors if sensor.model is model], shape, provider)
            for model in models
        ]
        low, high = pipeline.input.range or (-1.0, 1.0)
        probe = np.random.default_rng(0).uniform(low, high, (3, *shape)).astype(np.float32)
        for network in self._networks:
            network.check(probe)
        self.batch = self._measure_batch(probe[0])

    def count_votes(self, x: Tensor, draws: int, stop: Stop) -> Votes:
        batch = min(self.batch, math.ceil(draws / self._workers.count))
        starts = range(0, draws, batch)
        unclaimed = iter(starts)  # shared by the lanes; taking from a range's iterator is atomic
        lanes = [
            self._workers.start(self._lane(x, (min(batch, draws - start) for start in unclaimed), stop))
            for _ in starts[: self._workers.count]
        ]
        try:
            while True:
                done, running = wait(lanes, stop.remaining, FIRST_EXCEPTION)
                counts = [lane.result() for lane in done]
                if not running:
                    return Votes(np.sum(counts, axis=0), draws)
                stop.check()
        finally:
            for lane in lanes:
                lane.cancel()

    def _lane(self, x: Tensor, batches: Iterator[int], stop: Stop) -> Generator[None, None, Floats]:
        generator = fresh_generator()
        counts = np.zeros(len(self._pipeline.atoms))
        for rows in batches:
            stop.check()
            noisy = self._perturb(x, rows, generator)
            for network in self._networks:
                network.add_votes(noisy, counts)
            yield
        return counts

    def _perturb(self, x: Tensor, rows: int, generator: np.random.Generator) -> Tensor:
        size = rows * x.size
        even = size + size % 2
        if len(getattr(self._buffers, "noise", ())) < even:
            self._buffers.noise = np.empty(even, np.float32)
        buffer: Tensor = self._buffers.noise
        fill_normal(buffer[:even], self._pipeline.sigma, generator)
        noisy = buffer[:size].reshape(rows, *x.shape)
        noisy += x
        return noisy

    def _measure_batch(self, x: Tensor) -> int:
        """Double the batch until a step is long enough and a larger one is no faster a draw."""
        generator = fresh_generator()

        def seconds(rows: int) -> float:
            start = time.thread_time()
            noisy = self._perturb(x, rows, generator)
            for network in self._networks:
                network.scores(noisy)
            return time.thread_time() - start

        rows = max(network.fixed_batch or 1 for network in self._networks)
        step = min(seconds(rows) for _ in range(2))
        while 2 * rows * x.size <= MAX_BATCH_VALUES and step < 50 * STEP_SECONDS:
            doubled = min(seconds(2 * rows) for _ in range(3))
            if step >= STEP_SECONDS and doubled > 2 * step * 0.97:
                break
            rows, step = 2 * rows, doubled
        return rows
