"""Which inputs draw in each round, so that a deadline finds as many settled as can be, and all answered.

The clock and the forecasts only decide which look each input reaches. Every look has its own share of alpha,
so every choice is valid.
"""

import math
import time
from collections.abc import Iterator, Sequence

from sensecert.certification.draws import Draws
from sensecert.certification.rounds.inquiry import Inquiry
from sensecert.certification.rounds.plan import Plan
from sensecert.errors import StoppedError
from sensecert.sampling.votes import Votes
from sensecert_reasoning.timing import attempt

# Under a deadline, sampling ends early by this many times the duration of `Proof.rehearse` for each input.
RESERVE = 20
# The part of the time left that a round may plan to take. One that the deadline cuts short is lost whole.
ROUND_SHARE = 0.8

Round = dict[Inquiry, int]  # the draws for each


class Pacer:
    def __init__(self, plan: Plan, batch: Sequence[Draws]) -> None:
        self._plan, self._sampler, self._stop = plan, batch[0].sampler, batch[0].stop
        inquiries = [Inquiry(plan, draws) for draws in batch]
        self._open = [each for each in inquiries if each.draws.x is not None]
        self._undecoded = [each for each in inquiries if each.draws.x is None]
        self._to_answer: float | None = None  # the seconds to keep back for each open input that has votes
        self._half = (self._stop.remaining or 0.0) / 2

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
        """As many inputs as there is time for. Those that need the fewest draws go first."""
        if (left := self._stop.remaining) is None:
            return {each: each.step(math.inf) for each in self._open}
        self._open.sort(key=lambda each: each.needed or 0)
        pace = self._plan.drawing
        spare = pace.count_in(left / 4) / len(self._open)
        steps = {each: each.step(spare if each.votes.draws else 0) for each in self._open}
        if self._to_answer is None and pace.seconds_for(sum(steps.values())) > left / 4:
            self._rehearse()
        chosen, room = Round(), pace.count_in(self._time_to_draw())
        for each, count in steps.items():
            if sum(chosen.values()) + count > (room * ROUND_SHARE if chosen else room):
                # The pace may be unknown or stale, so it ends nothing in the first half of the time.
                return chosen or ({each: count} if left > self._half else {})
            chosen[each] = count
        return chosen

    def _draw(self, chosen: Round) -> list[Votes]:
        """The round's votes. There are none if time runs out, since a partial count may be biased."""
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
        self._plan.drawing.note(total if votes else 0, seconds)
        return votes

    def _time_to_draw(self) -> float:
        """The time left for drawing, after keeping up to half of the whole time for the answers."""
        kept = self._plan.answering.seconds_for(len(self._open))
        kept += (self._to_answer or 0.0) * sum(each.votes.draws > 0 for each in self._open)
        return max((self._stop.remaining or 0.0) - min(kept, self._half), 0.0)

    def _rehearse(self) -> None:
        """Judge the time that an answer takes by a short trial."""
        if each := next((each for each in self._open if each.votes.draws), None):
            started = time.perf_counter()
            with self._stop.reasoning(), attempt(1 / RESERVE), each.draws.clock:
                proof, started = each.outcome().proof, time.perf_counter()
                proof.rehearse()
            self._to_answer = RESERVE * (time.perf_counter() - started)
