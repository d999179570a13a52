"""Bounds on what the rest of a rival's path must cost, from one pass backwards.

For every u >= 0, gap^2 / spread >= 2 u gap - u^2 spread, which is a sum along the path. Only the square of a
split part's rate is no such sum. It lies below the highest of a few chords, each of which is one.
"""

from collections.abc import Sequence

import numpy as np

from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.errors import TooLargeError
from sensecert_reasoning.worlds.contest import Contest, Piece, most_visits

FAR = 8.0  # sigmas; no effort goes into distances past this
MULTIPLIERS = 16
CHORDS = 8  # for a split part that has one visit; with more, the pass cannot remember which it took
MAX_CELLS = 1 << 24  # with parts replaced
# Covers the relative rounding of sums of squares, and of what is added to them.
SLACK = 1e-9


class Onward:
    """Any `replaced` parts may be wholly replaced. The pass counts their visits, and not which they are.

    `aim` is a value of u to try beside the usual ones.
    """

    def __init__(self, contest: Contest, pieces: Sequence[Piece], replaced: int, aim: float) -> None:
        self._allowance = most_visits(pieces, replaced)
        rates = contest.rate[contest.rate > SLACK * contest.rate.max()]
        least, most = (rates.min(), max(rates.max(), contest.reach.max())) if len(rates) else (1.0, 1.0)
        # The best u moves a part with the rate c by u c sigmas.
        u = np.append([0.0, min(aim, FAR / least)], np.geomspace(0.05 / most, FAR / least, MULTIPLIERS - 2))
        self._of_gap, self._of_spread = 2 * u, -(1 + SLACK) * u**2
        self.slopes, offsets = _chords(contest.reach, pieces)
        """[stages, chords]: what a unit of rate adds to the spread in a split part."""
        self._table = self._fill(contest, pieces, offsets)

    @property
    def least(self) -> float:
        """At most the squared distance of every rival."""
        return float(self._table[0, 0, -1].max())

    def cost(self, node: Ints, gap: Floats, spread: Floats, visits: Ints, is_replaced: Floats) -> Floats:
        """At most the cost [n] from these nodes on, with an open detour's gap [n] and spread [n, chords].

        `visits` have been replaced so far, and `is_replaced` says whether the present one is.
        """
        later = self._table[node, :, self._allowance - visits]
        if self._allowance:
            later = np.where(is_replaced[:, None, None], later[:, -1:], later[:, :-1])
        priced = (later + spread[..., None] * self._of_spread).min(axis=1) + gap[:, None] * self._of_gap
        cost: Floats = priced.max(axis=1)
        return cost

    def _fill(self, contest: Contest, pieces: Sequence[Piece], offsets: Floats) -> Floats:
        """[nodes, ways, visits to replace, u]. The ways through a visit are the chords, and replacing it."""
        graph, target, _, differs = contest.rivals
        chords = offsets.shape[1]
        shape = (chords + bool(self._allowance), self._allowance + 1, MULTIPLIERS)
        sizes = [each.arcs.stop - each.arcs.start for each in graph.stages]
        if self._allowance and max(graph.size, *sizes) * np.prod(shape) > MAX_CELLS:
            raise TooLargeError("worst: these rules are too large to try that many parts; give fewer")
        stage = np.arange(len(pieces)).repeat(sizes)
        gap, spread = np.zeros((2, len(target), shape[0], 1))
        gap[:, :chords, 0], gap[:, chords:, 0] = contest.gap[:, None], contest.replaced_gap[:, None]
        rate = contest.rate[:, None]
        spread[:, :chords, 0] = (
            rate * np.where(contest.reach[stage, None], self.slopes[stage], rate) - offsets[stage]
        )
        barred = np.where(contest.needed, 0.0, np.inf)[:, None, None]

        table = np.empty((graph.size, *shape))
        table[graph.ends] = np.where(differs, 0.0, np.inf)[:, None, None, None]
        for depth, (nodes, arcs, firsts) in graph.backwards():
            own = gap[arcs] * self._of_gap + spread[arcs] * self._of_spread + barred[arcs]
            best = np.minimum.reduceat(table[target[arcs]] + own[:, :, None], firsts)
            if pieces[depth].enters and shape[0] > 1:
                best[:, chords:, 1:], best[:, chords:, 0] = best[:, chords:, :-1], np.inf
                best = best.min(axis=1, keepdims=True)
            if not depth or pieces[depth - 1].settled:
                (homes,) = contest.home[nodes].nonzero()
                best[homes] = best[homes].max(axis=3, keepdims=True)
            table[nodes] = best
        return table


def _chords(reach: Floats, pieces: Sequence[Piece]) -> tuple[Floats, Floats]:
    """Slopes and offsets [stages, chords]. For each c up to `reach`, some chord has c^2 <= slope c - offset.

    A part's offset is charged at its last stage.
    """
    has_many = np.array([[piece.visits == 1] for piece in pieces]) & (reach[:, None] > 0)
    knots = reach[:, None] * np.linspace(0, 1, 1 + (CHORDS if has_many.any() else 1)) ** 1.5
    low, high = np.where(has_many, knots[:, :-1], 0.0), np.where(has_many, knots[:, 1:], reach[:, None])
    return low + high, low * high * [[piece.closes] for piece in pieces]
