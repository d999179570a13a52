"""Which inputs draw in each round, so that a deadline finds as many settled as can be, and all answered.

The clock and the forecasts only decide which look each input reaches. Every look has its own share of alpha,
so every choice is valid.
"""

import math
import time
from collections.abc import Iterator, Sequence

from sensecert.certification.rounds.inquiry import Inquiry
from sensecert.deadline import Stop
from sensecert.errors import StoppedError
from sensecert.sampling.votes import Sampler, Votes
from sensecert_reasoning.timing import attempt

# Under a deadline, sampling ends early by this many times the duration of `Proof.rehearse` for each input.
RESERVE = 20
# The part of the time left that a round may plan to take. One that the deadline cuts short is lost whole.
ROUND_SHARE = 0.6

Round = dict[Inquiry, int]  # the draws for each


class Pacer:
    def __init__(self, sampler: Sampler, inquiries: Sequence[Inquiry], stop: Stop) -> None:
        self._sampler, self._stop = sampler, stop
        self._open = [each for each in inquiries if each.draws.x is not None]
        self._undecoded = [each for each in inquiries if each.draws.x is None]
        self._drawn, self._seconds = 0, 0.0
        self._to_answer: float | None = None  # the seconds to keep back for each open input
        self._most_kept = 0.0

    def rounds(self) -> Iterator[list[Inquiry]]:
        """The inputs that each round settles, and lastly those that the deadline leaves unsettled."""
        while self._open and (chosen := self._next_round()) and (votes := self._draw(chosen)):
            with self._stop.reasoning():
                for each, more in zip(chosen, votes, strict=True):
                    with each.draws.clock:
                        each.add(more)
            self._open = [each for each in self._open if each.needed is not None]
            yield [each for each in chosen if each.needed is None]
        yield self._open + self._undecoded

    def _next_round(self) -> Round:
        """As many as there is time for, and at least one. Those that need the fewest draws go first."""
        if self._stop.remaining is None:
            return {each: each.step(math.inf) for each in self._open}
        self._open.sort(key=lambda each: each.needed or 0)
        spare = self._draws_in(self._stop.remaining / 4) / len(self._open)
        steps = {each: each.step(spare) for each in self._open}
        if self._to_answer is None and sum(steps.values()) > spare * len(steps):
            self._rehearse()
        chosen, room = {}, self._draws_in(ROUND_SHARE * self._time_to_draw())
        for each, count in steps.items():
            if (room := room - count) < 0 and chosen:
                break
            chosen[each] = count
        return chosen

    def _draw(self, chosen: Round) -> list[Votes]:
        """Empty if time runs out, since a partial count may be biased."""
        inputs, counts = [each.draws.x for each in chosen if each.draws.x is not None], list(chosen.values())
        stop = self._stop if self._stop.remaining is None else self._stop.within(self._time_to_draw())
        started, votes = time.perf_counter(), []
        try:
            if len(inputs) > 1:
                votes = self._sampler.count_votes_at(inputs, counts, stop)
            else:
                votes = [self._sampler.count_votes(inputs[0], counts[0], stop)]
        except StoppedError:
            if stop.cancelled:
                raise
        seconds, total = time.perf_counter() - started, sum(counts)
        for each, count in chosen.items():
            each.draws.credit(count if votes else 0, seconds * count / total)
        self._drawn, self._seconds = self._drawn + total, self._seconds + seconds
        return votes

    def _draws_in(self, seconds: float) -> float:
        """At the pace so far. Before the first round there is none, and it has a single input."""
        return self._drawn and seconds * self._drawn / max(self._seconds, 1e-9)

    def _time_to_draw(self) -> float:
        kept = min((self._to_answer or 0.0) * len(self._open), self._most_kept)
        return max((self._stop.remaining or 0.0) - kept, 0.0)

    def _rehearse(self) -> None:
        """Judge the time that an answer takes by a short trial, but keep back at most half the rest."""
        if each := next((each for each in self._open if each.votes.draws), None):
            started = time.perf_counter()
            with self._stop.reasoning(), attempt(1 / RESERVE), each.draws.clock:
                proof, started = each.outcome().proof, time.perf_counter()
                proof.rehearse()
            self._to_answer = RESERVE * (time.perf_counter() - started)
            self._most_kept = (self._stop.remaining or 0.0) / 2
