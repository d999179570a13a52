"""Branch and bound for the least value of log P(top) - log P(bottom) over a box."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, Ints, is_possible
from sensecert_reasoning.markov.bounds.corners import CornersOf, Lead
from sensecert_reasoning.markov.bounds.directions import Directions
from sensecert_reasoning.markov.bounds.sweep import free_in
from sensecert_reasoning.markov.oracle import Event, Oracle, literals_at

# The work allowed for one box, in units of Oracle.cost: about a quarter of a second.
DEFAULT_BUDGET = 4_000_000
# A sweep that costs no more than this is quicker than a search, unless that ends in its first rounds.
QUICK_SWEEP = 20_000
# What the NumPy calls of one stage cost in the same units, however small the batch.
_STAGE_COST = 200
# A branch that cannot lower the best value by more than this is closed, and its bound kept.
_TOLERANCE = 1e-10
# Probabilities below this may have underflowed.
UNDERFLOW = 1e-290


@dataclass(frozen=True, eq=False)
class Minimum:
    """For each row, a proven `bound` on the minimum, and the least value `found` with its `corner`."""

    bound: Floats
    found: Floats
    corner: Bools
    exact: Bools


def relaxed_literals(low: Floats, high: Floats, pivot: Bools) -> tuple[Floats, Floats]:
    """The least and the greatest literals over a box, after each atom's `pivot` value is scaled to 1.

    This is Lemma 4.1 of the paper, with the multiplier -1 where `pivot` is true and 0 elsewhere.
    """
    least, most = np.where(pivot, -high, low), np.where(pivot, -low, high)
    shift = np.maximum(most, 0.0)[..., None]
    at_pivot = np.stack([~pivot, pivot], axis=-1)
    return np.where(at_pivot, 0.0, least[..., None]) - shift, np.where(at_pivot, 0.0, most[..., None]) - shift


@dataclass(frozen=True, eq=False)
class Ratio:
    """log P(top) - log P(bottom), as a function of the sensors' weights."""

    oracle: Oracle
    top: Event
    bottom: Event
    directions: Directions
    slack: float  # how far the ratio may move against its directions
    corners: CornersOf

    def inverse(self) -> "Ratio":
        return replace(self, top=self.bottom, bottom=self.top, directions=self.directions.reversed())

    @property
    def lead(self) -> Lead:
        """This ratio as a sweep takes it. A ratio and its inverse share their tables."""
        events = tuple(sorted((self.top, self.bottom)))
        return Lead(events, events.index(self.top), self.directions)

    def minimum(
        self,
        low: Floats,
        high: Floats,
        budget: int,
        enough: Floats | None = None,
        sign_only: bool = False,
        horizon: Floats | float = inf,
    ) -> Minimum:
        """The minimum over finite boxes [rows, n]. It is -inf wherever evidence rules `top` out.

        A row's search stops once its bound reaches `enough` [rows]; with `sign_only`, also once the sign of
        its minimum is settled. A value below minus the `horizon` [rows] stands for -inf, and ends it too.
        """
        start, end = self.directions.narrowed(low, high)
        found, error = self.at(start)
        found[found + error < -horizon] = -inf
        bound = found - error
        point, enough = start.copy(), np.full(len(low), inf) if enough is None else enough
        rows = np.flatnonzero((start < end).any(axis=1) & np.isfinite(found))

        def is_exact() -> Bools:
            return bound >= found - 2 * (error + _TOLERANCE)

        def search(rows: Ints, budget: float) -> None:
            for row in rows:
                bound[row], found[row], error[row], point[row] = self._search(
                    start[row], end[row], budget, enough[row], sign_only
                )

        events, own, _ = self.lead
        corners = self.corners(events) if budget and len(rows) else None
        if corners and (cost := corners.cost(free_in(start[rows], end[rows]))) <= budget:
            if cost > QUICK_SWEEP:  # a short search often settles the matter for less
                search(rows, cost / 8)
                settled = is_exact() | (bound >= enough) | (sign_only & ((bound > 0) | (found <= 0)))
                rows = rows[~settled[rows]]
            if len(rows):
                least = corners.least(own, start[rows], end[rows])
                found[rows], error[rows], bound[rows] = least.lead, least.error, least.lead - least.error
                point[rows] = np.where(least.corner, end[rows], start[rows])
                rows = rows[np.isnan(least.lead)]
        search(rows, budget)  # what was not swept, or underflowed
        return Minimum(bound - self.slack, found, point > low, is_exact())

    def at(self, weights: Floats) -> tuple[Floats, Floats]:
        """The ratio at points [rows, n], and a bound on its rounding error."""
        literals = literals_at(weights)
        top, bottom = self.oracle.log_sum(literals, self.top), self.oracle.log_sum(literals, self.bottom)
        value = np.where(is_possible(top), np.where(is_possible(bottom), top - bottom, np.inf), -np.inf)
        return value, self.oracle.rounding_error(top) + self.oracle.rounding_error(bottom)

    def _search(
        self, start: Floats, end: Floats, budget: float, enough: float, sign_only: bool
    ) -> tuple[float, float, float, Floats]:
        """For one box: a proven bound, the least value found, the rounding error, and that value's point.

        Each round bounds all open branches together, closes those that cannot matter, and halves the rest.
        """
        low, high, pivot = start[None], end[None], (start + end > 0)[None]
        proven, point_error = np.inf, 0.0
        found, found_error, point = np.inf, 0.0, start
        while len(low):
            budget -= self.oracle.cost * len(low) + _STAGE_COST * (self.oracle.stages + 4)
            top, bottom = (_Side.over(self.oracle, e, low, high, pivot) for e in (self.top, self.bottom))
            high = np.where(top.least_pull > bottom.most_pull, low, high)
            low = np.where(top.most_pull < bottom.least_pull, high, low)

            trial = np.where(top.share < bottom.share, high, low)
            value, error = self.at(trial)
            if value.min() < found:
                best = value.argmin()
                found, found_error, point = value[best], error[best], trial[best]
            is_point = (low == high).all(axis=1)
            bound = np.where(is_point, value - error, top.least - bottom.most)

            closed = is_point | (bound >= min(found - 2 * found_error - _TOLERANCE, enough))
            if sign_only:
                closed |= (bound > 0) | (found <= 0)
            if budget < 2 * self.oracle.cost * np.count_nonzero(~closed):
                closed[:] = True
            proven = min(proven, bound.min(where=closed, initial=np.inf))
            point_error = max(point_error, error.max(where=is_point, initial=0.0))
            low, high, pivot = _branch(low[~closed], high[~closed], (top.share + bottom.share)[~closed] / 2)
        return proven, found, max(found_error, point_error), point


@dataclass(frozen=True, eq=False)
class _Side:
    """What one event's sum does over some boxes, with rounding errors already allowed for."""

    least: Floats  # [boxes], the log sum
    most: Floats
    least_pull: Floats  # [boxes, n], each atom's log-odds within the event, less its own weight
    most_pull: Floats
    share: Floats  # [boxes, n], a guess at each atom's probability within the event

    @staticmethod
    def over(oracle: Oracle, event: Event, low: Floats, high: Floats, pivot: Bools) -> "_Side":
        literals = np.concatenate(relaxed_literals(low, high, pivot))
        log_sum, probabilities = oracle.marginals(literals, event)
        probabilities = probabilities[:, : low.shape[1]]
        lesser, greater = slice(len(low)), slice(len(low), None)

        # The sum over the worlds with each literal, with that literal's own factor taken out.
        logs = np.log(probabilities + UNDERFLOW)
        without_own = logs + log_sum[:, None, None] - literals
        error = oracle.share_error(logs + log_sum[:, None, None] + literals)
        under = np.where(probabilities > UNDERFLOW / EPSILON, without_own - error, -np.inf)[lesser]
        over = (without_own + error)[greater]
        return _Side(
            least=(log_sum - oracle.rounding_error(log_sum))[lesser],
            most=(log_sum + oracle.rounding_error(log_sum))[greater],
            least_pull=under[..., 1] - over[..., 0],
            most_pull=over[..., 1] - under[..., 0],
            share=(probabilities[lesser, :, 1] + probabilities[greater, :, 1]) / 2,
        )


def _branch(low: Floats, high: Floats, share: Floats) -> tuple[Floats, Floats, Bools]:
    """Splits each box into two faces, at the atom that loosens its bound most; also gives their pivots."""
    slack = np.minimum(high - low, 10.0) * (np.minimum(share, 1 - share) + 1e-9)
    chosen = np.arange(low.shape[1]) == np.where(low < high, slack, -1.0).argmax(axis=1)[:, None]
    return (
        np.concatenate([low, np.where(chosen, high, low)]),
        np.concatenate([np.where(chosen, low, high), high]),
        np.tile(share > 0.5, (2, 1)),
    )
