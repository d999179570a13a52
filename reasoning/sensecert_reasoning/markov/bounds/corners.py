"""The exact least lead over a box, from a sweep of the corners that can matter."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.markov.bounds.directions import Directions
from sensecert_reasoning.markov.bounds.sweep import Least, Sweep, free_in
from sensecert_reasoning.markov.bounds.tables import MAX_ATOMS, MAX_CELLS, Tables, edges_within
from sensecert_reasoning.markov.compile.diagram import Edges, Packed
from sensecert_reasoning.markov.oracle import Event

# Fewer atoms than this are swept faster with the others than apart.
_FEWEST_APART = 6


class Lead(NamedTuple):
    """The least lead of one of some events over the others."""

    events: tuple[Event, ...]
    own: int
    directions: Directions


class _Outskirt:
    """The layers beyond a cut of two states. They act through the ratio of the two states' sums alone."""

    def __init__(self, tables: Tables) -> None:
        self.sweep, self._directions = Sweep(tables), tables.forced()

    def cost(self, free: Bools) -> float:
        return 2 * self.sweep.cost(free & ~self._directions.rising & ~self._directions.falling)

    def ends(self, low: Floats, high: Floats) -> tuple[Floats, float]:
        """The points [2, rows, n] where that ratio is least and greatest, or NaN; and their error."""
        points, error = [], 0.0
        for own, directions in enumerate((self._directions, self._directions.reversed())):
            start, end = directions.narrowed(low, high)
            least = self.sweep.least(own, start, end)
            points.append(np.where(np.isnan(least.lead)[:, None], np.nan, np.where(least.corner, end, start)))
            error += least.error
        return np.array(points), 2 * error


class Corners:
    """Sweeps a whole diagram. An outskirt with many free atoms is first reduced to its two extremes."""

    def __init__(self, tables: Tables, outskirts: Sequence[_Outskirt]) -> None:
        self.tables, self._sweep, self._outskirts = tables, Sweep(tables), outskirts

    @staticmethod
    def of(diagram: Packed, atoms: Sequence[str], sensed: int, events: Sequence[Event]) -> "Corners | None":
        """None if the diagram is too large, or every event is impossible."""
        if len(atoms) > MAX_ATOMS or len(events) * sum(len(e) for _, e in diagram.layers) > 4 * MAX_CELLS:
            return None
        layers = list(diagram.edges({name: at for at, name in enumerate(atoms)}))
        if (tables := Tables.of(layers, [edges_within(layer, events) for layer in layers], sensed)) is None:
            return None
        asked = np.flatnonzero([np.isin(layer.atoms, [e.atom for e in events]).any() for layer in layers])
        cuts = [cut for cut, layer in enumerate(layers) if layer.source.max() == 1]
        found = []
        if first := max((cut for cut in cuts if cut <= asked[0]), default=0):
            found.append(_by_state(layers[:first], -1, layers[first - 1].target, sensed))
        if last := min((cut for cut in cuts if cut > asked[-1]), default=0):
            found.append(_by_state(layers[last:], 0, layers[last].source, sensed))
        return Corners(tables, [_Outskirt(each) for each in found if each])

    def cost(self, free: Bools) -> float:
        """As `Sweep.cost`."""
        apart, cost = self._apart(free), 0.0
        for outskirt in apart:
            cost, free = cost + outskirt.cost(free), free & ~outskirt.sweep.covers
        return cost + (1 << len(apart)) * self._sweep.cost(free)

    def least(self, own: int, low: Floats, high: Floats) -> Least:
        """As `Sweep.least`."""
        starts, ends, error = low[None], high[None], 0.0
        for outskirt in self._apart(free_in(low, high)):
            points, off = outskirt.ends(low, high)
            starts, ends = (np.where(outskirt.sweep.covers, points[:, None], end) for end in (starts, ends))
            starts, ends, error = np.concatenate(starts), np.concatenate(ends), error + off
        starts, ends = np.concatenate(starts), np.concatenate(ends)
        least = self._sweep.least(own, np.nan_to_num(starts), np.nan_to_num(ends))
        leads = np.where(np.isnan(starts).any(axis=1), np.nan, least.lead)
        worst = leads.reshape(-1, len(low)).argmin(axis=0) * len(low) + np.arange(len(low))
        corner = np.where(least.corner, ends, starts)[worst] > low
        return Least(leads[worst], least.error + error, least.rival[worst], corner)

    def _apart(self, free: Bools) -> list[_Outskirt]:
        return [each for each in self._outskirts if (free & each.sweep.covers).sum() >= _FEWEST_APART]


CornersOf = Callable[[tuple[Event, ...]], Corners | None]


def _by_state(layers: list[Edges], at: int, state: Ints, sensed: int) -> Tables | None:
    """The paths in which the edges of one layer touch the state 0, and those in which they touch 1."""
    allowed = [np.ones((2, len(layer.choice)), dtype=np.bool_) for layer in layers]
    allowed[at] = state == np.arange(2)[:, None]
    return Tables.of(layers, allowed, sensed)
