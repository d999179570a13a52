"""One request's draws, with their count and their time."""

import time

from sensecert.deadline import Stop
from sensecert.errors import StoppedError
from sensecert.inputs import Given, digest_of
from sensecert.pipeline.load import Pipeline
from sensecert.results import Timings
from sensecert.sampling.votes import Sampler, Votes


class Draws:
    """A deadline ends the draws and sets `out_of_time`. Only cancellation raises `StoppedError`."""

    def __init__(self, pipeline: Pipeline, sampler: Sampler, given: Given, stop: Stop) -> None:
        self._started = time.perf_counter()
        self.pipeline, self._sampler, self.stop = pipeline, sampler, stop
        self.count, self.seconds, self.out_of_time = 0, 0.0, False
        self.input_digest = ""  # stays empty if the deadline passes before an image is decoded
        try:
            self._x = pipeline.input.decode(given, stop)
            self.input_digest = digest_of(self._x)
        except StoppedError as error:
            self._stopped(error)
        self._decoding = time.perf_counter() - self._started

    def take(self, count: int) -> Votes:
        """Votes on `count` fresh draws, or on none if time runs out, since a partial count may be biased."""
        votes = Votes.none(len(self.pipeline.atoms))
        started = time.perf_counter()
        try:
            if count and not self.out_of_time:
                votes = self._sampler.count_votes(self._x, count, self.stop)
        except StoppedError as error:
            self._stopped(error)
        self.count += votes.draws
        self.seconds += time.perf_counter() - started
        return votes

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

    def _stopped(self, error: StoppedError) -> None:
        if self.stop.cancelled:
            raise error
        self.out_of_time = True
