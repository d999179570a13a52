"""Layered graphs as index arrays, and their cheapest paths."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.timing import checking


class Stage(NamedTuple):
    """The nodes of one depth, and the arcs that leave them."""

    nodes: slice
    arcs: slice
    firsts: Ints  # each node's first arc, counted within `arcs`


class Graph:
    """Nodes are numbered from 0 by depth, and arcs by their source. `depths` has each depth's first node.

    Every node has an arc but the `ends`, which are those of the last depth. The caller gives the arcs'
    targets, so that graphs that differ only there share all this.
    """

    def __init__(self, source: Ints, depths: Ints, size: int) -> None:
        self.source, self.size, self.ends = source, size, slice(int(depths[-1]), size)
        self.first = np.searchsorted(source, np.arange(size + 1))
        """Each node's first arc, and then the number of arcs."""
        nodes, arcs = depths.tolist(), self.first[depths].tolist()
        self.stages = [
            Stage(
                slice(*nodes[i : i + 2]), slice(*arcs[i : i + 2]), self.first[nodes[i] : nodes[i + 1]] - start
            )
            for i, start in enumerate(arcs[:-1])
        ]

    def backwards(self) -> Iterator[tuple[int, Stage]]:
        return checking(reversed(list(enumerate(self.stages))))

    def least(self, target: Ints, costs: Floats, at_ends: Floats | float = 0.0) -> Floats:
        """The least cost [nodes, ...] from each node to an end, given the arcs' `costs` [arcs, ...]."""
        onward = np.empty((self.size, *costs.shape[1:]))
        onward[self.ends] = at_ends
        for _, (nodes, arcs, firsts) in self.backwards():
            onward[nodes] = np.minimum.reduceat(costs[arcs] + onward[target[arcs]], firsts)
        return onward

    def cheapest(self, target: Ints, costs: Floats, at_ends: Floats | float = 0.0) -> tuple[Ints, float]:
        """The arcs [stages] of a cheapest path from node 0, and its cost."""
        onward = self.least(target, costs, at_ends)
        through = costs + onward[target]
        path, node = [], 0
        for _ in self.stages:
            path.append(self.first[node] + through[self.first[node] : self.first[node + 1]].argmin())
            node = target[path[-1]]
        return np.array(path), float(onward[0])


def runs(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every number in the ranges [start, stop), and beside it the index of its range."""
    lengths = stops - starts
    owner = np.arange(len(starts)).repeat(lengths)
    return np.arange(len(owner)) + (stops - lengths.cumsum())[owner], owner
