"""The least movement of the input that could make a rival the best world.

A pass backwards bounds what the rest of any path must cost, since gap^2 / spread >= 2 u gap - u^2 spread for
every u >= 0. A beam of partial rivals then goes forwards with exact sums. A rival that leaves the beam leaves
its bound behind, so the result always holds, and it is exact if those bounds do not matter.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.errors import TooLargeError
from sensecert_reasoning.timing import checking
from sensecert_reasoning.worlds.contest import Contest, Piece
from sensecert_reasoning.worlds.graph import runs
from sensecert_reasoning.worlds.trellis import NO_PART

WIDTHS = (48, 768)  # of the beam; the wider is used only if the narrower is not `CLOSE` to exact
CLOSE = 0.97  # in squared distance
FAR = 8.0  # sigmas; no effort goes into distances past this
MULTIPLIERS = 16
MAX_CELLS = 1 << 24
# Covers the relative rounding of sums of squares, and of what is added to them.
SLACK = 1e-9

# A partial rival is a row of these, then a rate and a mark of replacement for each open part.
_GAP, _NODE, _SPENT, _SPREAD, _PARTS, _STAGES, _OPEN = range(7)


class Nearest(NamedTuple):
    """No rival is within `distance` sigmas. `path` has the rows of the nearest found, if there is any."""

    distance: float
    path: Ints | None
    replaced: tuple[int, ...]  # the parts that were replaced for it


class Search:
    """Any `replaced` parts may be wholly replaced, at no cost."""

    def __init__(self, contest: Contest, pieces: Sequence[Piece], replaced: int) -> None:
        self._contest, self._pieces = contest, pieces
        stages = sorted(Counter(piece.part for piece in pieces if piece.part != NO_PART).values())
        self._replaced = min(replaced, len(stages))
        # The bounds count replaced stages, since they cannot remember which parts are replaced.
        self._allowance = sum(stages[len(stages) - self._replaced :])
        self._slots = 1 + max(piece.slot for piece in pieces)
        rates = contest.rate[contest.rate > SLACK * contest.rate.max()]
        least, most = (rates.min(), max(rates.max(), contest.reach.max())) if len(rates) else (1.0, 1.0)
        # The best u moves part p by u c_p sigmas.
        u = np.append(0.0, np.geomspace(0.05 / most, FAR / least, MULTIPLIERS - 1))
        self._prices = np.stack([2 * u, -(1 + SLACK) * u**2])  # of gap and of spread
        self._onward = self._bounds()

    def nearest(self) -> Nearest:
        for width in WIDTHS:
            cost, dropped, path, replaced = self._beam(width)
            if dropped >= CLOSE * min(cost, FAR**2):
                break
        bound = max(min(cost, dropped), self._onward[0, -1].max(), 0.0)
        return Nearest(float(np.sqrt(bound)) * (1 - SLACK), path, replaced)

    def _bounds(self) -> Floats:
        """[nodes, stages that may be replaced, u]: at most the cost onward, pricing the open detour at u."""
        contest, prices = self._contest, self._prices
        graph, target, _, differs = contest.rivals
        shape = (graph.size, self._allowance + 1, MULTIPLIERS)
        if self._allowance and len(target) * shape[1] * shape[2] > MAX_CELLS:
            raise TooLargeError(f"worst: these rules are too large to try every {self._replaced} parts")
        onward, barred = np.empty(shape), np.where(contest.needed, 0.0, np.inf)[:, None]
        onward[graph.ends] = np.where(differs, 0.0, np.inf)[:, None, None]
        # The square of a split part's rate is at most its reach times the sum of its stages' rates.
        reach = contest.reach.repeat([stage.arcs.stop - stage.arcs.start for stage in graph.stages])
        terms = np.stack([contest.gap, contest.rate * np.maximum(contest.rate, reach)], axis=1)
        for depth, (nodes, arcs, firsts) in graph.backwards():
            later = onward[target[arcs]]
            through = later + (terms[arcs] @ prices + barred[arcs])[:, None]
            if self._allowance:
                replacing = contest.replaced_gap[arcs, None] * prices[0] + barred[arcs]
                np.minimum(through[:, 1:], later[:, :-1] + replacing[:, None], out=through[:, 1:])
            onward[nodes] = np.minimum.reduceat(through, firsts)
            if not depth or self._pieces[depth - 1].settled:
                (homes,) = contest.home[nodes].nonzero()
                onward[nodes][homes] = onward[nodes][homes].max(axis=2, keepdims=True)
        return onward

    def _beam(self, width: int) -> tuple[float, float, Ints | None, tuple[int, ...]]:
        """The least squared distance found, a bound for all rivals dropped, and the nearest's details."""
        rivals, slots = self._contest.rivals, self._slots
        beam, reach, dropped = np.zeros((1, _OPEN + 2 * slots)), np.zeros(slots), np.inf
        steps = []
        for piece, its_reach in checking(zip(self._pieces, self._contest.reach.tolist(), strict=True)):
            beam, arc, parent, replaced = self._extend(beam, piece)
            reach[piece.slot] = its_reach
            bound = self._bound(beam, reach)
            kept, dropped = _best_distinct(beam, bound, width, dropped)
            if not len(kept):
                return np.inf, dropped, None, ()
            beam = beam[kept]
            steps.append((arc[kept], parent[kept], replaced[kept]))
        best = int(beam[:, _SPENT].argmin())
        cost, path, parts = float(beam[best, _SPENT]), [], set()
        for piece, (arc, parent, replaced) in zip(reversed(self._pieces), reversed(steps), strict=True):
            path.append(rivals.row[arc[best]])
            parts |= {piece.part} if replaced[best] else set()
            best = parent[best]
        return cost, dropped, np.array(path[::-1]), tuple(sorted(parts))

    def _extend(self, beam: Floats, piece: Piece) -> tuple[Floats, Ints, Ints, Floats]:
        """The partial rivals one stage on, and each one's arc, its parent, and 1 if its part is replaced."""
        contest, first = self._contest, self._contest.rivals.graph.first
        rate, mark = _OPEN + piece.slot, _OPEN + self._slots + piece.slot
        origin = np.arange(len(beam))
        if self._replaced and piece.opens and piece.part != NO_PART:
            origin = np.append(origin, np.flatnonzero(beam[:, _PARTS] < self._replaced))
            count, beam = len(beam), beam[origin]
            beam[count:, [_PARTS, mark]] += 1
        node = beam[:, _NODE].astype(np.intp)
        arc, parent = runs(first[node], first[node + 1])
        arc, parent = arc[needed := contest.needed[arc]], parent[needed]
        beam, node = beam[parent], contest.rivals.target[arc]
        replaced = beam[:, mark].copy()
        beam[:, _NODE] = node
        beam[:, _STAGES] += replaced
        beam[:, _GAP] += np.where(replaced, contest.replaced_gap[arc], contest.gap[arc])
        beam[:, rate] += np.where(replaced, 0.0, contest.rate[arc])
        if piece.closes:
            beam[:, _SPREAD] += beam[:, rate] ** 2
            beam[:, rate] = beam[:, mark] = 0.0
        if piece.settled:
            (back,) = contest.home[node].nonzero()
            gap, spread = beam[back, _GAP], beam[back, _SPREAD]
            with np.errstate(divide="ignore", over="ignore"):
                beam[back, _SPENT] += np.divide(gap**2, spread, out=np.zeros(len(back)), where=gap > 0)
            beam[back, _GAP] = beam[back, _SPREAD] = 0.0
        return beam, arc, origin[parent], replaced

    def _bound(self, beam: Floats, reach: Floats) -> Floats:
        """At most the squared distance of any rival that starts like each of these."""
        terms = beam[:, [_GAP, _SPREAD]]
        terms[:, 1] += beam[:, _OPEN : _OPEN + self._slots] @ reach
        node, stages = beam[:, [_NODE, _STAGES]].astype(np.intp).T
        priced = terms @ self._prices + self._onward[node, self._allowance - stages]
        bound: Floats = beam[:, _SPENT] + priced.max(axis=1)
        return bound


def _best_distinct(beam: Floats, bound: Floats, width: int, dropped: float) -> tuple[Ints, float]:
    """The `width` most threatening partial rivals, and `dropped` lowered to the bounds of the others.

    Of those that are equal but for their gap, the least stands for all.
    """
    order = bound.argsort()[: np.count_nonzero(bound < np.inf)]
    if len(order) > 3 * width:
        order, dropped = order[: 3 * width], min(dropped, bound[order[3 * width]])
    if len(order) > width:
        ranks = np.lexsort(beam[order].T)
        rest = beam[order[ranks], _GAP + 1 :]
        order = order[np.sort(ranks[np.append(True, (rest[1:] != rest[:-1]).any(axis=1))])]
    if len(order) > width:
        order, dropped = order[:width], min(dropped, bound[order[width]])
    return order, float(dropped)
