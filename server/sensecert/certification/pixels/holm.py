"""Holm's test over the pixels, which also pays for their groups."""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc

METHOD = "holm"
_ROUNDING = 1 + 1e-6  # far more than a tail's relative error


def votes_needed(class_votes: NDArray[Any], draws: int, rate: float, alpha: float) -> int:
    """The fewest votes that show a label's probability to exceed `rate`, given each pixel's for its class.

    Alpha is shared among the pixels whose class is not yet shown, and the best are taken first. Where that
    stalls, a pixel's share serves its groups too: if a group is unstable, so is every label within it.
    """
    values, pixels = np.unique(class_votes, return_counts=True)
    left = pixels.cumsum()  # the pixels that have at most each of these values
    stalled = left[_tail(values, draws, rate) > alpha / left].max(initial=1)
    return bisect_left(range(draws + 1), True, key=lambda k: bool(_tail(k, draws, rate) <= alpha / stalled))


def _tail(votes: ArrayLike, draws: int, rate: float) -> NDArray[np.float64]:
    """The probability of at least so many votes."""
    k = np.asarray(votes, np.float64)
    return _ROUNDING * np.where(k > 0, betainc(np.maximum(k, 1), draws - k + 1, rate), 1.0)
