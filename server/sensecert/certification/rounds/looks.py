"""The stopping rule's looks: the numbers of draws at which sampling may end, each with a share of alpha."""

import math
from typing import NamedTuple

from sensecert.request import Request
from sensecert.smoothing.gaussian import Gaussian

MAX_FIRST_LOOK = 256
# The draws grow by this factor from one look to the next. At the radius sigma, the second look can then
# succeed with one dissenting vote.
GROWTH = 1.7
# The share of alpha kept for the last look. A deadline seldom cuts sampling short, so its early looks get
# little. A requested radius is nearly always settled early, and mostly as soon as unanimous votes prove it.
LAST_WITH_DEADLINE = 0.95
LAST_WITH_RADIUS = 0.2
SOONEST = 0.5


class Look(NamedTuple):
    draws: int  # in all
    share: float  # of alpha; the shares of a request's looks add up to 1


def plan_looks(request: Request, smoothing: Gaussian, level: float, *, has_deadline: bool) -> list[Look]:
    """All these looks' intervals hold at once, so any may end sampling.

    `level` is the least that a sensor would get if there were only one look.
    """
    if request.radius is None and not has_deadline:
        return [Look(request.samples, 1.0)]
    kept = LAST_WITH_DEADLINE if request.radius is None else LAST_WITH_RADIUS
    main = (1 - kept) / 10 if request.radius is None else SOONEST
    soonest = math.ceil(smoothing.draws_to_prove(request.radius or 0.0, level * main)) + 1
    # Looks before the soonest that could prove the radius serve to give it up, or to meet a deadline.
    step = -max(0, math.ceil(math.log(soonest / MAX_FIRST_LOOK, GROWTH)))
    weights = {}
    while (draws := math.ceil(soonest * GROWTH**step)) < request.samples:
        weights[draws] = 1 if request.radius is None else 1 / (abs(step) + 1)
        step += 1
    shares = {soonest: main} if weights.pop(soonest, None) else {}
    rest = (1 - kept - sum(shares.values())) / (sum(weights.values()) or 1)
    shares |= {draws: rest * weight for draws, weight in weights.items()}
    shares[request.samples] = 1 - math.fsum(shares.values())
    return sorted(map(Look._make, shares.items()))
