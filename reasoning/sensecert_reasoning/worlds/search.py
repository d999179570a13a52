"""The least movement of the input that could make a rival the best world.

A beam of partial rivals goes forwards with exact sums. A rival that leaves the beam leaves its bound behind,
so the result always holds, and it is exact if those bounds do not matter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.timing import checking
from sensecert_reasoning.worlds.contest import Contest, Piece
from sensecert_reasoning.worlds.graph import runs
from sensecert_reasoning.worlds.onward import FAR, SLACK, Onward
from sensecert_reasoning.worlds.trellis import NO_PART

WIDTHS = (48, 768)  # of the beam; the wider is used only if the narrower is not `CLOSE` to exact
CLOSE = 0.97  # in squared distance
EXACT = 1 - 1e-7  # a bound this near to some rival's squared distance leaves nothing to search for

# A partial rival is a row: its open detour's gap, its node, the cost of its closed detours, the open one's
# spread, the parts and the visits replaced, and then a rate and a mark of replacement for each open part.
_GAP, _NODE, _SPENT, _SPREAD, _PARTS, _VISITS, _OPEN = range(7)


class Nearest(NamedTuple):
    """No rival is within `distance` sigmas. `path` has the rows of the nearest found, if there is any."""

    distance: float
    path: Ints | None
    replaced: tuple[int, ...]  # the parts that were replaced for it


def nearest_rival(contest: Contest, pieces: Sequence[Piece], replaced: int) -> Nearest:
    """The nearest rival, if any `replaced` parts may be wholly replaced at no cost."""
    likeliest, its_cost, aim = _likeliest(contest, pieces)
    if not its_cost:
        return Nearest(0.0, likeliest, ())
    onward = Onward(contest, pieces, replaced, aim)
    distance = _distance(onward.least)
    if its_cost * EXACT <= onward.least < np.inf:
        return Nearest(distance, likeliest, ())
    search = _Search(contest, pieces, replaced, onward)
    for width in WIDTHS:
        cost, dropped, path, parts = search.run(width)
        if dropped >= CLOSE * min(cost, FAR**2):
            break
    return Nearest(max(distance, _distance(min(cost, dropped))), path, parts)


def _likeliest(contest: Contest, pieces: Sequence[Piece]) -> tuple[Ints, float, float]:
    """The rows of the rival with the least gap, its squared distance, and the u that is exact for it."""
    graph, target, row, differs = contest.rivals
    gaps = np.where(contest.needed, contest.gap, np.inf)
    arcs, least_gap = graph.cheapest(target, gaps, np.where(differs, 0.0, np.inf))
    if least_gap == np.inf:
        return row[arcs], np.inf, 0.0
    rejoins = contest.home[target[arcs]] & [piece.settled for piece in pieces]
    detour, part = rejoins.cumsum() - rejoins, np.array([piece.part for piece in pieces]) - NO_PART
    gap, rate = np.bincount(detour, gaps[arcs]).clip(0), contest.rate[arcs]
    spread = np.bincount(detour, rate * np.bincount(part, rate)[part])
    with np.errstate(divide="ignore", over="ignore"):
        u = np.divide(gap, spread, out=np.zeros(len(gap)), where=gap > 0)
        return row[arcs], float(u @ gap), float(u[(u * gap).argmax()])


def _distance(squared: float) -> float:
    return float(np.sqrt(max(squared, 0.0))) * (1 - SLACK)


class _Search:
    def __init__(self, contest: Contest, pieces: Sequence[Piece], replaced: int, onward: Onward) -> None:
        self._contest, self._pieces, self._replaced, self._onward = contest, pieces, replaced, onward
        self._slots = 1 + max(piece.slot for piece in pieces)

    def run(self, width: int) -> tuple[float, float, Ints | None, tuple[int, ...]]:
        """The least squared distance found, a bound for all rivals dropped, and the nearest's details."""
        rivals, slots = self._contest.rivals, self._slots
        beam, slopes = np.zeros((1, _OPEN + 2 * slots)), np.zeros((slots, self._onward.slopes.shape[1]))
        steps, dropped = [], np.inf
        for piece, its_slopes in checking(zip(self._pieces, self._onward.slopes, strict=True)):
            beam, arc, parent, replaced = self._extend(beam, piece)
            slopes[piece.slot] = its_slopes
            bound = self._bound(beam, slopes, replaced)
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
        beam[:, _VISITS] += replaced * piece.enters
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

    def _bound(self, beam: Floats, slopes: Floats, replaced: Floats) -> Floats:
        """At most the squared distance of any rival that starts like each of these."""
        spread = beam[:, _SPREAD, None] + beam[:, _OPEN : _OPEN + self._slots] @ slopes
        node, visits = beam[:, [_NODE, _VISITS]].astype(np.intp).T
        return beam[:, _SPENT] + self._onward.cost(node, beam[:, _GAP], spread, visits, replaced)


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
