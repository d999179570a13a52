"""A diagram's layers as small dense matrices, one set for each of some events."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, Ints
from sensecert_reasoning.markov.bounds.directions import Directions
from sensecert_reasoning.markov.compile.diagram import Edges
from sensecert_reasoning.markov.oracle import Event
from sensecert_reasoning.timing import checking

# The most numbers in one set of tables, in the products for one box, and in a step of a long loop.
MAX_CELLS, MAX_HELD, BATCH_CELLS = 1 << 17, 1 << 21, 1 << 17
# No sum is past 2 to this power, so no later layer can magnify an underflow by more.
MAX_ATOMS = 256
# A soft rule's factor must not underflow.
_HEAVIEST = 700

Kind = type[np.floating[Any]]


def tiny(kind: Kind) -> Any:
    """With at most MAX_ATOMS atoms, underflow cannot harm a sum above this.

    A smaller sum is computed again in long doubles, or left to the search.
    """
    return np.finfo(kind).tiny * 1e108


def edges_within(layer: Edges, events: Sequence[Event]) -> Bools:
    """Which edges [events, edges] do not contradict each event."""
    atoms, values = np.transpose(events)[..., None]
    made_true = np.append(layer.atoms, -1)[layer.choice]
    return np.asarray(~np.isin(atoms, layer.atoms) | ((made_true == atoms) == values))


@dataclass(frozen=True, eq=False)
class Tables:
    """Each event keeps only the states that its own worlds pass through, so its matrices are narrow."""

    sensed: int
    atoms: list[Ints]  # of each layer, with `sensed` for any that has no sensor
    factors: list[Floats]  # [events, states, choices, next states], from the soft rules

    @classmethod
    def of(cls, layers: Sequence[Edges], allowed: Sequence[Bools], sensed: int) -> Self | None:
        """For the paths along each event's `allowed` edges [events, edges]. None if they are too wide."""
        reached = [np.ones((len(allowed[0]), layers[0].source.max() + 1), dtype=np.bool_)]
        for layer, own in checking(zip(layers, allowed, strict=True)):
            reached.append(_marked(own & reached[-1][:, layer.source], layer.target))
        factors, cells, after = [], 0, reached.pop()
        for layer, own in checking(zip(layers[::-1], allowed[::-1], strict=True)):
            live = own & reached.pop()[:, layer.source] & after[:, layer.target]
            before = _marked(live, layer.source)
            shape = (len(live), before.sum(axis=1).max(), len(layer.atoms) + 1, after.sum(axis=1).max())
            if not 0 < np.prod(shape) <= MAX_CELLS - cells or layer.penalty.min() < -_HEAVIEST:
                return None
            event, edge = np.nonzero(live)
            source = before.cumsum(axis=1)[event, layer.source[edge]] - 1
            target = after.cumsum(axis=1)[event, layer.target[edge]] - 1
            factors.append(table := np.zeros(shape))
            table[event, source, layer.choice[edge], target] = np.exp(layer.penalty[edge])
            cells, after = cells + table.size, before
        return cls(sensed, [np.minimum(layer.atoms, sensed) for layer in layers], factors[::-1])

    @property
    def events(self) -> int:
        return len(self.factors[0])

    @cached_property
    def widths(self) -> Ints:
        """The states [layers + 1] at each cut."""
        return np.array([1, *(table.shape[3] for table in self.factors)])

    @cached_property
    def members(self) -> Ints:
        """[layers, n]: 1 for each layer's sensed atoms."""
        members = np.zeros((len(self.atoms), self.sensed + 1), dtype=np.intp)
        for row, atoms in zip(members, self.atoms, strict=True):
            row[atoms] = 1
        return members[:, :-1]

    def error(self, kind: Kind) -> float:
        """The most that the log ratio of two sums can be off.

        A sweep adds and multiplies positive numbers with no logs, so each rounding on a path costs a factor
        of 1 + eps. On a path that does not underflow, the arguments of `exp` add up to at most log(1 / m) in
        size, where m is the least normal number. That costs as many roundings more.
        """
        roundings = self.widths.sum() + sum(map(len, self.atoms)) + 5 * len(self.atoms) + self.widths.max()
        return 2 * EPSILON * float(roundings - 2 * np.log(np.finfo(kind).tiny))

    def halves(self, cut: int, odds: Sequence[Floats], kept: Sequence[Ints] = ()) -> tuple[Floats, Floats]:
        """The sums [rows, events, products, states] over the layers before a cut, and over those after it.

        Each layer's `odds` [rows, events or 1, settings * choices] are at most 1. Each product so far is
        extended by each setting, and then only those in the layer's `kept` remain, if that is given.
        """

        def product(layers: range, way: tuple[int, ...]) -> Floats:
            sums = np.ones((rows := len(odds[0]), self.events, 1, 1))
            for layer in layers:
                events, states, choices, onward = (table := self.factors[layer].transpose(way)).shape
                matrices = odds[layer].reshape(*odds[layer].shape[:2], 1, -1, choices) @ table
                sums = (sums @ matrices.reshape(rows, events, states, -1)).reshape(rows, events, -1, onward)
                sums = sums.take(kept[layer], axis=2) if kept else sums
            return sums

        layers = range(len(self.atoms))
        return product(layers[:cut], (0, 1, 2, 3)), product(layers[cut:][::-1], (0, 3, 2, 1))

    def forced(self) -> Directions:
        """The directions of the first event over the second, for the atoms that either one forces."""
        rising, falling = np.zeros((2, self.sensed + 1), dtype=np.bool_)
        for atoms, table in zip(self.atoms, self.factors, strict=True):
            taken = np.asarray(table.any(axis=(1, 3)))
            never, always = ~taken[:, :-1], taken[:, :-1] & (taken.sum(axis=1, keepdims=True) == 1)
            rising[atoms], falling[atoms] = always[0] | never[1], never[0] | always[1]
        return Directions(rising[:-1], falling[:-1])


def _marked(edges: Bools, state: Ints) -> Bools:
    """The states [events, states] at one end of some edges [events, edges]."""
    marked = np.zeros((len(edges), state.max() + 1), dtype=np.bool_)
    event, edge = np.nonzero(edges)
    marked[event, state[edge]] = True
    return marked
