"""What the forecasts of every kind of claim share. They steer work and explain; they claim nothing."""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from itertools import count, takewhile

import numpy as np

from sensecert.certification.claim import Budget
from sensecert.certification.confidence import Intervals, Levels, clopper_pearson, share_out
from sensecert.certification.proof import Proof
from sensecert.request import MAX_SAMPLES
from sensecert.results import Abstention, Reason
from sensecert.sampling.votes import Votes
from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.timing import attempt

# The significance level of the bounds on the probabilities that a forecast still considers plausible.
HOPE = 0.001


def plausible(seen: Votes, groups: Sequence[slice]) -> Intervals:
    hope = np.full(len(seen.counts), HOPE)
    return share_out(clopper_pearson(seen, Levels(hope, hope)), groups)


def abstention(
    proof: Proof,
    budget: Budget,
    *,
    suppose: Callable[[Floats, int, Levels], Proof],
    too_close: str | None,
    unanimous: Iterable[Floats],
    is_starved: Callable[[], bool],
    would_hold: Callable[[int, Levels], bool] | None = None,
) -> Abstention:
    """Why a proof fails, and what would help. A time limit may cut the forecasts short.

    `suppose` gives the proof from other frequencies, draws and levels. `too_close` says what stands in the
    way, or is None if that was the deadline. `unanimous` are frequencies that favour the answer. If none of
    them is enough, `is_starved` tells whether the budget is to blame. `would_hold` may tell more quickly than
    `suppose` whether the same frequencies would prove a label from more draws.
    """
    votes, (draws, levels) = proof.evidence.votes, budget
    reason = Reason.TOO_CLOSE if too_close else Reason.DEADLINE
    message = too_close or f"the deadline allowed only {votes.draws:,} draws"
    best = needed = None
    with attempt():
        for frequencies in unanimous:
            if (radius := suppose(frequencies, draws, levels).radius()) is not None:
                best = max(best or 0.0, radius)
        if best is None and too_close and is_starved():
            reason = Reason.TOO_FEW_SAMPLES
            message = f"even unanimous votes would prove nothing with {draws:,} draws at this alpha"

        larger = (max(votes.draws, 4) * 4**k for k in count(1)) if votes.draws else ()
        budgets = list(takewhile(lambda n: n <= MAX_SAMPLES, larger))
        seen = votes.counts / max(votes.draws, 1)
        holds = would_hold or (lambda n, levels: suppose(seen, n, levels).holds(0.0))
        if enough := budgets[bisect(budgets, False, key=lambda n: holds(n, levels)) :]:
            needed = enough[0]
            message += f"; about {needed:,} samples may be enough"
    return Abstention(reason, message, best or 0.0, needed)
