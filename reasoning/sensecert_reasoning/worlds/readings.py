"""A second bound, for rules that let each part read what it likes, as a majority vote does.

A stage's *reading* is the values of its sensed atoms. Take the reading that scores highest in each stage. If
those together make a world that breaks no rule, then every best world is made of such readings. So the answer
holds until the highest readings either make no such world, or make one with another answer. A reading can be
the highest only once it draws level with the witness's own, and each part must pay for that separately.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.timing import checking
from sensecert_reasoning.worlds.contest import Exposure, Piece, most_visits
from sensecert_reasoning.worlds.graph import Graph
from sensecert_reasoning.worlds.onward import SLACK
from sensecert_reasoning.worlds.questions import Question, Rivals
from sensecert_reasoning.worlds.trellis import Trellis

MAX_WORK = 500_000  # arcs followed while listing the combinations; past it, this bound is not used
LEVELS = 32  # how many sizes of movement are told apart in a part that has several stages


class Readings:
    def __init__(self, trellis: Trellis, pieces: Sequence[Piece]) -> None:
        self._trellis, self._pieces, self._combinations = trellis, pieces, _combinations(trellis)

    def distance(self, question: Question, witness: Ints, exposure: Exposure, replaced: int) -> float:
        """The sigmas within which the witness's answer holds, with any `replaced` parts wholly replaced."""
        if (combinations := self._combinations) is None:
            return 0.0
        gap, _, rate = exposure.against(self._trellis, witness, np.zeros(len(self._trellis.penalty)))
        with np.errstate(divide="ignore", over="ignore"):
            cost = np.divide(gap, rate, out=np.zeros(len(gap)), where=gap > 0) ** 2
        rivals, visits = question.rivals(self._trellis, witness), most_visits(self._pieces, replaced)
        to_no_world = self._least(combinations, cost, np.ones(len(cost), dtype=np.bool_), visits)
        to_a_rival = self._least(rivals, cost, self._trellis.penalty == 0, visits)
        return float(np.sqrt(min(to_no_world, to_a_rival))) * (1 - SLACK)

    def _least(self, paths: Rivals, cost: Floats, usable: Bools, replaced: int) -> float:
        """The least squared movement along a path of `usable` rows, where `replaced` visits cost nothing.

        A part must move as far as its dearest row asks. That `cost` [rows] is shared among its visits.
        """
        graph, target, row, differs = paths
        barred = np.where(usable[row], 0.0, np.inf)[:, None, None]
        # [nodes of one depth, levels that the present part may move by, visits that may yet be replaced]
        onward = np.where(differs, 0.0, np.inf)[:, None, None].repeat(replaced + 1, axis=2)
        starts = [depth for depth, piece in enumerate(self._pieces) if piece.enters]
        for start, stop in checking(reversed(list(pairwise([*starts, len(self._pieces)])))):
            first, *others = graph.stages[start:stop]
            levels = _levels(cost[row[first.arcs.stop : graph.stages[stop - 1].arcs.stop]])
            for nodes, arcs, firsts in checking(reversed(others)):
                too_dear = cost[row[arcs], None] >= np.append(levels[1:], np.nan)
                through = np.where(too_dear[..., None], np.inf, onward[target[arcs] - nodes.stop])
                onward = np.minimum.reduceat(through + barred[arcs], firsts)
            through = onward[target[first.arcs] - first.nodes.stop] + barred[first.arcs]
            price = np.maximum(cost[row[first.arcs], None], levels) / self._pieces[start].visits
            least = (through + price[..., None]).min(axis=1)
            least[:, 1:] = np.minimum(least[:, 1:], through[:, -1, :-1])
            onward = np.minimum.reduceat(least, first.firsts)[:, None]
        return float(onward[0, 0, -1])


def _levels(costs: Floats) -> Floats:
    """Some of the costs, rising from 0. Each stands for all those below the next, so it undercharges."""
    distinct = np.unique(np.append(costs, 0.0))
    return distinct[:: 1 + len(distinct) // LEVELS]


def _combinations(trellis: Trellis) -> Rivals | None:
    """Every combination of readings, as a path. It `differs` if each world with them breaks some rule.

    A node is the set of states that its readings reach without breaking one. None if they are too many.
    """
    ways: defaultdict[int, list[list[int]]] = defaultdict(list)
    table = np.column_stack([trellis.graph.source, trellis.reading, trellis.target])
    if len(table) > MAX_WORK:
        return None
    for state, *way in checking(table[trellis.penalty == 0].tolist()):
        ways[state].append(way)
    nodes, depths, arcs, work = [frozenset({0})], [0], [], 0
    for _, rows, _ in trellis.graph.stages:
        row_of = {reading: row for row, reading in enumerate(trellis.reading[rows].tolist(), rows.start)}
        work += sum(len(row_of) + sum(len(ways[state]) for state in states) for states in nodes)
        if work > MAX_WORK:
            return None
        depths.append(depths[-1] + len(nodes))
        later: dict[frozenset[int], int] = {}
        for node, states in enumerate(checking(nodes), depths[-2]):
            reached: dict[int, list[int]] = {reading: [] for reading in row_of}
            for reading, state in (way for each in states for way in ways[each]):
                reached[reading].append(state)
            for reading, row in row_of.items():
                arcs.append(
                    (node, depths[-1] + later.setdefault(frozenset(reached[reading]), len(later)), row)
                )
        nodes = list(later)
    source, target, example = np.array(arcs).T
    graph = Graph(source, np.array(depths), depths[-1] + len(nodes))
    return Rivals(graph, target, example, np.array([not states for states in nodes]))
