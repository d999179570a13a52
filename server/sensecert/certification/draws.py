"""One input's draws, with their count and their time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sensecert.deadline import Stop
from sensecert.errors import StoppedError
from sensecert.inputs import Given, Tensor, digest_of
from sensecert.pipeline.load import Pipeline
from sensecert.results import Timings
from sensecert.sampling.votes import Sampler, Votes


class Clock:
    """The time spent on one input, though others take turns with it. Its blocks may be nested."""

    def __init__(self) -> None:
        self.seconds, self._depth = 0.0, 0

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.perf_counter() - self._started

    def add(self, seconds: float) -> None:
        """Count time that has just passed, unless a block is counting it."""
        self.seconds += 0.0 if self._depth else seconds


class Draws:
    """A deadline ends the draws and sets `out_of_time`. Only cancellation raises `StoppedError`."""

    def __init__(self, pipeline: Pipeline, sampler: Sampler, given: Given, stop: Stop) -> None:
        self.pipeline, self.sampler, self.stop, self.clock = pipeline, sampler, stop, Clock()
        self.count, self.seconds, self.out_of_time = 0, 0.0, False
        self.x: Tensor | None = None  # stays None if the deadline passes before an image is decoded
        with self.clock:
            with self.until_deadline():
                self.x = pipeline.input.decode(given, stop)
            self.input_digest = "" if self.x is None else digest_of(self.x)
        self._decoding = self.clock.seconds

    def credit(self, count: int, seconds: float) -> None:
        """Note its part of the draws and of the time of a round that it may have shared with others."""
        self.count += count
        self.seconds += seconds
        self.clock.add(seconds)

    def take_at(self, inputs: Sequence[Tensor], counts: Sequence[int]) -> list[Votes]:
        """Votes on so many fresh draws around each of some other inputs. Empty if time runs out."""
        votes = []
        with self.sampling():
            votes = self.sampler.count_votes_at(inputs, counts, self.stop)
        self.count += sum(each.draws for each in votes)
        return votes

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Count a block's time as the sensors'. The deadline ends the block."""
        started = time.perf_counter()
        with self.until_deadline():
            yield
        self.seconds += time.perf_counter() - started

    @contextmanager
    def until_deadline(self) -> Iterator[None]:
        """Go on without the rest of a block if the deadline passes in it, and set `out_of_time`."""
        try:
            yield
        except StoppedError:
            if self.stop.cancelled:
                raise
            self.out_of_time = True

    def timings(self) -> Timings:
        """The input's time so far. What went on neither decoding nor drawing counts as reasoning."""
        rest = max(self.clock.seconds - self._decoding - self.seconds, 0.0)
        return Timings(self._decoding, self.seconds, rest)
