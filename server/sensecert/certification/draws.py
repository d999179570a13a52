"""One request's draws, with their count and their time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sensecert.deadline import Stop
from sensecert.errors import StoppedError
from sensecert.inputs import Given, Tensor, digest_of
from sensecert.pipeline.load import Pipeline
from sensecert.results import Timings
from sensecert.sampling.votes import Sampler, Votes


class Draws:
    """A deadline ends the draws and sets `out_of_time`. Only cancellation raises `StoppedError`."""

    def __init__(self, pipeline: Pipeline, sampler: Sampler, given: Given, stop: Stop) -> None:
        self._started = time.perf_counter()
        self.pipeline, self.sampler, self.stop = pipeline, sampler, stop
        self.count, self.seconds, self.out_of_time = 0, 0.0, False
        self.x: Tensor | None = None  # stays None if the deadline passes before an image is decoded
        with self.until_deadline():
            self.x = pipeline.input.decode(given, stop)
        self.input_digest = "" if self.x is None else digest_of(self.x)
        self._decoding = time.perf_counter() - self._started

    def take(self, count: int) -> Votes:
        """Votes on `count` fresh draws, or on none if time runs out, since a partial count may be biased."""
        votes = Votes.none(len(self.pipeline.atoms))
        with self.sampling():
            if count and self.x is not None and not self.out_of_time:
                votes = self.sampler.count_votes(self.x, count, self.stop)
        self.count += votes.draws
        return votes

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

    def has_time_for(self, count: int) -> bool:
        """Whether `count` more draws would fit before the deadline even at a quarter of the pace so far."""
        return (left := self.stop.remaining) is None or 4 * count * self.seconds / self.count < left

    def leave(self, seconds: float) -> None:
        """Stop drawing this long before the deadline, but give up no more than half of the time left."""
        if left := self.stop.remaining:
            self.stop = self.stop.within(max(left - seconds, left / 2))

    def timings(self) -> Timings:
        """The request's time so far. What went on neither decoding nor drawing counts as reasoning."""
        rest = time.perf_counter() - self._started - self._decoding - self.seconds
        return Timings(self._decoding, self.seconds, rest)
