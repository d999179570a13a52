"""How far the input may move before the intervals stop proving the label."""

import math
from collections.abc import Callable

MAX_SIGMAS = 8  # lopsided rules can prove a label at any distance; no allowed budget gets this far by votes


def largest_radius(margin: Callable[[float], float], sigma: float, proved: float = 0.0) -> float | None:
    """The largest radius, on a decimal grid, whose `margin` is positive; None if that of `proved` is not.

    Only a radius whose own margin was computed is returned, so the search cannot make a claim unsound.
    """
    if (above := margin(proved)) <= 0:
        return None
    steps = 10 ** (5 - min(0, math.floor(math.log10(sigma))))  # a unit of radius
    good, bad = math.floor(proved * steps), math.floor(MAX_SIGMAS * sigma * steps)
    if (below := margin(bad / steps)) > 0:
        return max(proved, bad / steps)
    moved = 0
    while bad - good > 1:
        # False position, halving the stale end's value (the Illinois rule); bisection past an infinity.
        fraction = above / (above - below) if math.isfinite(above - below) and below < 0 else 0.5
        trial = min(max(good + round(fraction * (bad - good)), good + 1), bad - 1)
        if (value := margin(trial / steps)) > 0:
            good, above, below, moved = trial, value, below / (2 if moved > 0 else 1), 1
        else:
            bad, below, above, moved = trial, value, above / (2 if moved < 0 else 1), -1
    return max(proved, good / steps)
