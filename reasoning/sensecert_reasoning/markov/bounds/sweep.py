"""Some events' weights at every corner of a box at once, and so the exact least lead of one over the rest.

A weight is a product of matrices, one a layer. The products over the first layers, at all corners of their
atoms, and those over the last layers, meet in a single matrix product. A corner then costs nanoseconds.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.markov.bounds.tables import BATCH_CELLS, MAX_HELD, Kind, Tables, tiny
from sensecert_reasoning.timing import checking

# A unit of the search's budget pays for this many multiplications. Storing a result costs some more.
_PRODUCTS_A_UNIT = 2048
_JOINED_COST, _HELD_COST = 24, 256
# Long doubles have the range for infinite ends, but are so much slower that only this cost is worth paying.
_MAX_LONG_COST = 100_000


class Least(NamedTuple):
    """The least `lead` [rows] within `error`, over a `rival` at a `corner`. NaN if a sum underflowed."""

    lead: Floats
    error: float
    rival: Ints
    corner: Bools


def free_in(low: Floats, high: Floats) -> Bools:
    """The atoms [n] that have two ends in any of some boxes [rows, n]."""
    return np.asarray((low < high).any(axis=0))


@dataclass(frozen=True, eq=False)
class _Plan:
    """How to visit the corners of some atoms. The first `cut` layers are multiplied from the front."""

    cut: int
    cost: float
    held: float  # the most numbers that one box needs at a time
    free: Bools


@dataclass(frozen=True, eq=False)
class _Picks:
    """Where to find the score of each choice, at each corner of each layer's free atoms."""

    bits: Ints  # the free atoms, in the order of the binary digits of a corner's number
    picks: Ints  # into [low, 0, high, 0]
    sizes: Ints  # the number of choices, for each corner of each layer
    spans: list[slice]  # of each layer's picks


class Sweep:
    """Sweeps one run of layers. Boxes are finite [rows, n], and only atoms with low < high cost time."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.covers: Bools = tables.members.sum(axis=0) > 0
        self._plan, self._picks = lru_cache(8)(self._find_plan), lru_cache(2)(self._find_picks)

    def cost(self, free: Bools) -> float:
        """The work for one box in which these atoms [n] are free, in the units of the search's budget."""
        return self._plan((free & self.covers).tobytes()).cost

    def least(self, own: int, low: Floats, high: Floats) -> Least:
        """The least log ratio of one event's weight to any other's."""
        plan = self._plan((free_in(low, high) & self.covers).tobytes())
        lead, (rival, number) = np.full(len(low), np.nan), np.zeros((2, len(low)), dtype=np.intp)
        step = max(1, int(MAX_HELD // plan.held))
        for kind in (np.float64, np.longdouble)[: 1 + (plan.cost <= _MAX_LONG_COST)]:
            rows, error = np.flatnonzero(np.isnan(lead)), self.tables.error(kind)
            for start in checking(range(0, len(rows), step)):
                some = rows[start : start + step]
                for row, *halves in zip(some, *self._halves(plan, low[some], high[some], kind), strict=True):
                    lead[row], rival[row], number[row] = _least(own, *halves)
            if not np.isnan(lead).any():
                break
        corner, bits = np.zeros(low.shape, dtype=np.bool_), self._picks(plan).bits
        corner[:, bits] = number[:, None] >> np.arange(len(bits))[::-1] & 1
        return Least(lead, error, rival, corner)

    def _halves(self, plan: _Plan, low: Floats, high: Floats, kind: Kind) -> tuple[Floats, Floats]:
        zero, at = np.zeros((len(low), 1)), self._picks(plan)
        scores = np.concatenate([low, zero, high, zero], axis=1)[:, at.picks]
        # All events share a layer's scale, so it cancels.
        peaks = np.maximum.reduceat(scores, at.sizes.cumsum() - at.sizes, axis=1)
        odds = np.exp(scores - peaks.repeat(at.sizes, axis=1), dtype=kind)
        return self.tables.halves(plan.cut, [odds[:, None, span] for span in at.spans])

    def _find_plan(self, key: bytes) -> _Plan:
        free, tables = np.frombuffer(key, dtype=np.bool_), self.tables
        doubling, widths = 2.0 ** (tables.members @ free), tables.widths
        cells = widths[:-1] * (widths[1:] + tables.members.sum(axis=1) + 1)
        each = cells + _HELD_COST * (widths[1:] + tables.members.sum(axis=1))
        costs, held = doubling.prod() * (widths + _JOINED_COST), np.zeros(len(widths))
        for way in (slice(None), slice(None, None, -1)):
            corners = doubling[way].cumprod()
            costs[way][1:] += (corners * each[way]).cumsum()
            held[way][1:] += np.maximum.accumulate(corners * cells[way]) * tables.events
        costs = np.where(held > MAX_HELD, np.inf, costs * tables.events / _PRODUCTS_A_UNIT)
        cut = int(costs.argmin())
        return _Plan(cut, costs[cut], held[cut], free)

    def _find_picks(self, plan: _Plan) -> _Picks:
        free, layers, picks = np.append(plan.free, False), self.tables.atoms, []
        for atoms in layers:
            choices = np.append(atoms, len(free) - 1)
            digits = np.arange(count := free[atoms].sum())[::-1]
            picks.append(np.tile(choices, (1 << count, 1)))
            picks[-1][:, free[choices]] += len(free) * (np.arange(1 << count)[:, None] >> digits & 1)
        bits = np.concatenate(layers[: plan.cut] + layers[plan.cut :][::-1])
        ends = np.cumsum([0, *(each.size for each in picks)]).tolist()
        sizes = np.concatenate([np.full(*each.shape) for each in picks])
        spans = list(map(slice, ends[:-1], ends[1:]))
        return _Picks(bits[free[bits]], np.concatenate(picks, axis=None), sizes, spans)


def _least(own: int, front: Floats, back: Floats) -> tuple[float, int, int]:
    """The least lead at the corners of one box, its rival, and the number of its corner."""
    back = np.ascontiguousarray(back.swapaxes(1, 2))
    events, _, width = back.shape
    least, step = (np.inf, 0, 0), max(1, BATCH_CELLS // (events * width))
    for start in checking(range(0, front.shape[1], step)):
        weights = (front[:, start : start + step] @ back).reshape(events, -1)
        ours, weights[own] = weights[own].copy(), 0.0
        theirs = weights.max(axis=0)
        if min(ours.min(), theirs.min()) < tiny(ours.dtype.type):
            return np.nan, 0, 0
        at = int(np.divide(ours, theirs, out=ours).argmin())
        least = min(least, (float(np.log(ours[at])), int(weights[:, at].argmax()), start * width + at))
    return least
