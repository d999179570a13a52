"""The classes' weights as linear functions of one categorical sensor's odds.

If no world makes two of the sensor's atoms true, each world's weight holds at most one of their odds. The
rest of it, from the other sensors and the soft rules, is bounded over the box.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from sensecert_reasoning.arrays import (
    EPSILON,
    HUGE,
    Bools,
    Floats,
    cache_size,
    is_possible,
    restore_infinities,
)
from sensecert_reasoning.markov.bounds.directions import Directions
from sensecert_reasoning.markov.bounds.search import UNDERFLOW, Ratio, relaxed_literals
from sensecert_reasoning.markov.oracle import Event, Oracle, literals_at
from sensecert_reasoning.regions.pools import Pooling, log_excess

# An atom favours a class that it makes more likely than not, and likelier than any other, by this much.
_CLEARLY = 1e-6


@dataclass(frozen=True, eq=False)
class Factors:
    """What multiplies each of one sensor's odds, in the weight of each class."""

    oracle: Oracle
    sensor: slice
    classes: Sequence[int]  # atoms
    lead: Callable[[int, int], Ratio]  # of one class's atom over another's

    def pooling(self, soft_total: float) -> Pooling | None:
        """None if the sensor's atoms are not exclusive, or if no class has two of them and fewer than all."""
        given = self._within(np.zeros((len(self.classes), 0, 2)), self.classes)
        _, joint = self._by_atom(given, self._possible)
        _, alone = self._by_atom(np.zeros((1, 0, 2)), True)
        chances = np.exp(joint - alone)
        second, first = np.sort(chances, axis=0)[-2:]
        owner_of = np.where(first > np.maximum(second, 0.5) + _CLEARLY, chances.argmax(axis=0), -1)
        owners, sizes = np.unique(owner_of, return_counts=True)
        if len(owners) < 2 or not (sizes[owners >= 0] > 1).any() or not self._is_exclusive(soft_total):
            return None
        pools = (tuple((self.sensor.start + np.flatnonzero(owner_of == each)).tolist()) for each in owners)
        return Pooling(self.sensor, tuple(pools), owners, self)

    def __call__(self, label: int, low: Floats, high: Floats) -> Floats:
        """`Pooling.factors`. Where there is no other sensor, they are the same for every box."""
        return self._alone(label) if low[self.sensor].size == low.size else self._over(low, high, label)

    @cached_property
    def _alone(self) -> Callable[[int], Floats]:
        zero = np.zeros(self.sensor.stop)
        return lru_cache(cache_size(2 * len(self.classes) * len(zero)))(partial(self._over, zero, zero))

    def _over(self, low: Floats, high: Floats, label: int) -> Floats:
        """Another sensor's atom is fixed at its worst end where that is known, and else relaxed."""
        rivals = np.delete(np.arange(len(self.classes)), label)
        ratios = [self.lead(self.classes[label], self.classes[rival]) for rival in rivals.tolist()]
        ends = low.clip(-HUGE, HUGE), high.clip(-HUGE, HUGE)
        rising, falling = np.swapaxes([(r.directions.rising, r.directions.falling) for r in ratios], 0, 1)
        start, end = Directions(rising, falling).narrowed(*ends)
        start[:, self.sensor] = end[:, self.sensor] = 0
        rows = np.concatenate([np.full_like(rivals, label), rivals])
        literals = np.concatenate(relaxed_literals(start, end, start + end > 0))
        literals = self._within(literals, np.take(self.classes, rows).tolist())

        least, most = self._by_atom(literals, self._possible[rows])
        literals[:, self.sensor, 1] = -HUGE
        none = self.oracle.log_sum(literals)
        error = self.oracle.rounding_error(none)
        ours = np.column_stack([least, none - error])[: len(rivals)] - ratios[0].slack
        theirs = np.column_stack([most, none + error])[len(rivals) :]
        ours, theirs = restore_infinities(ours), restore_infinities(theirs)
        return np.stack([log_excess(ours, theirs), log_excess(theirs, ours)])

    @cached_property
    def _possible(self) -> Bools:
        """Which of the sensor's atoms [classes, atoms] can be true in each class."""
        return np.array([self.oracle.support(Event(atom, True))[self.sensor, 1] for atom in self.classes])

    def _within(self, literals: Floats, atoms: Sequence[int]) -> Floats:
        """The literals, extended so that each row counts only the worlds in which its own atom holds."""
        extended = np.zeros((len(atoms), max(literals.shape[1], max(self.classes) + 1, self.sensor.stop), 2))
        extended[:, : literals.shape[1]] = literals
        extended[np.arange(len(atoms)), atoms, 0] = -HUGE
        return extended

    def _by_atom(self, literals: Floats, possible: Bools | bool) -> tuple[Floats, Floats]:
        """Lower and upper bounds [rows, atoms] on the log weight of the worlds with each of the atoms."""
        total, shares = self.oracle.marginals(literals)
        shares = shares[:, self.sensor, 1]
        logs = total[:, None] + np.log(shares + UNDERFLOW)
        error, possible = self.oracle.share_error(logs + total[:, None]), possible & is_possible(logs)
        least = np.where(possible & (shares > UNDERFLOW / EPSILON), logs - error, -np.inf)
        return least, np.where(possible, logs + error, -np.inf)

    def _is_exclusive(self, soft_total: float) -> bool:
        """At a weight that outweighs all else, the total shows the most atoms that are true together."""
        weights = np.zeros((1, self.sensor.stop))
        weights[:, self.sensor] = heavy = 4 * (soft_total + self.oracle.entropy + 1)
        fewest_false = round(-self.oracle.log_sum(literals_at(weights))[0] / heavy)
        return bool(self.sensor.stop - self.sensor.start - fewest_false <= 1)
