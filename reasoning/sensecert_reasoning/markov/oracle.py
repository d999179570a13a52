"""Exact sums over worlds, in log space, for a batch of sensor weights.

A diagram's layers are fused into stages, each a table of partial worlds, so that a pass is a few array
operations a stage. Where the worlds are few there is a single stage, which enumerates them.

Weights arrive as `literals` [rows, n, 2]: the log factor, at most 0, of each sensed atom being false and
being true. Atoms are numbered with the sensed ones first.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, log
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import EPSILON, HUGE, Bools, Floats, Ints, is_possible
from sensecert_reasoning.markov.choices import ChoiceTable
from sensecert_reasoning.markov.compile.diagram import Diagram
from sensecert_reasoning.markov.compile.layers import MAX_LAYER_ATOMS, Layer
from sensecert_reasoning.timing import checkpoint

# Below this many rows, a stage costs less than the NumPy calls that run it.
_STAGE_ROWS = 64
# Worlds are enumerated when their table is small, or has about a row an atom and still fits in memory.
_FEW_WORLDS = 256
_MAX_TABLE_CELLS = 1 << 22
# Batches are cut so that a pass holds about this many numbers.
_BATCH_CELLS = 1 << 20

_SIGNS = np.array([-1.0, 1.0])


class Event(NamedTuple):
    """The worlds in which an atom has a value."""

    atom: int
    value: bool


def literals_at(weights: Floats) -> Floats:
    """The literals [rows, n, 2] of weights [rows, n]."""
    literals: Floats = np.minimum(weights[..., None] * _SIGNS, 0.0)
    return literals


@dataclass(frozen=True, eq=False)
class _Grouping:
    """Sums a stage's rows by the state at one of their ends."""

    state: Ints  # [rows]
    order: Ints | None  # None when the rows are already sorted by state
    starts: Ints
    sorted_state: Ints

    @staticmethod
    def by(state: Ints) -> "_Grouping":
        order = np.argsort(state, kind="stable")
        sizes = np.bincount(state)
        return _Grouping(
            state, order if (np.diff(state) < 0).any() else None, np.cumsum(sizes) - sizes, state[order]
        )

    def log_sums(self, scores: Floats) -> Floats:
        """[rows, batch] to [states, batch]."""
        if self.order is not None:
            scores = scores.take(self.order, axis=0)
        if len(self.starts) == len(scores):
            return scores
        peak = np.maximum.reduceat(scores, self.starts)
        scores = scores - peak.take(self.sorted_state, axis=0)
        sums: Floats = peak + np.log(np.add.reduceat(np.exp(scores, out=scores), self.starts))
        return sums


@dataclass(frozen=True, eq=False)
class _Stage:
    """Every way through a run of layers."""

    span: slice  # its literals, among all literals in the diagram's order
    holds: Floats | ChoiceTable  # [rows, literals], 1 where the row makes the literal true
    penalty: Floats  # [rows, 1]
    sources: _Grouping
    targets: _Grouping


@dataclass(frozen=True, eq=False)
class Worlds:
    """All the worlds that the hard rules allow."""

    values: Bools  # [worlds, atoms]
    penalty: Floats  # [worlds], from the soft rules


class Oracle:
    """Partition functions and marginals of one compiled network."""

    def __init__(self, diagram: Diagram, atoms: Sequence[str]) -> None:
        position = {name: index for index, name in enumerate(diagram.order)}
        self._position = np.array([position[name] for name in atoms], dtype=np.intp)
        count = _count_paths(diagram.layers)
        few = count <= max(_FEW_WORLDS, 4 * len(atoms)) and count * len(atoms) <= _MAX_TABLE_CELLS
        self._stages = list(
            _fuse(diagram.layers, count if few else _STAGE_ROWS, inf if few else MAX_LAYER_ATOMS)
        )
        self._rows = sum(len(stage.penalty) for stage in self._stages)
        tables = [stage.holds for stage in self._stages if isinstance(stage.holds, np.ndarray)]

        self.cost = self._rows + 2 * len(atoms) + sum(table.size for table in tables) // 64
        """The numbers that a pass handles for each row of a batch."""
        self.stages = len(self._stages)
        self.count, self.entropy = count, log(count)
        """The number of worlds, and its log."""
        self.worlds: Worlds | None = None
        """The worlds, where they are enumerated."""
        if self.stages == len(tables) == 1:
            self.worlds = Worlds(tables[0][:, 2 * self._position + 1] > 0, self._stages[0].penalty[:, 0])
        # The roundings that lie between a literal and the final sum.
        self._depth = (
            max(stage.span.stop - stage.span.start for stage in self._stages) // 2 + 2 * self.stages + 8
        )

    def rounding_error(self, log_sum: Floats) -> Floats:
        """A bound on the floating-point error in a log sum, log Z.

        Factors are scaled so that every log term is at most 0. With W worlds and d roundings on a path, a
        world's score t is off by at most d eps (|t| + log W). The error in log Z is the weighted mean of
        those errors, and the mean of |t| is the entropy less log Z. So it is at most
        d eps (|log Z| + 2 log W + 1), plus eps for each row summed.
        """
        error: Floats = EPSILON * (self._depth * (np.abs(log_sum) + 2 * self.entropy + 1) + self._rows)
        return error

    def share_error(self, log_weight: Floats) -> Floats:
        """The same for the log of a total times a marginal, which takes two passes and the total's error."""
        return 4 * self.rounding_error(log_weight)

    def log_sum(self, literals: Floats, given: Event | None = None) -> Floats:
        """The log of the total weight [rows] of the worlds in `given`, or of all worlds."""
        return np.concatenate([self._forward(part)[1] for part in self._batches(literals, given)])

    def log_sums_by_value(self, literals: Floats, atom: int) -> Floats:
        """`log_sum` [2, rows] with the atom false, and with it true."""
        found = []
        for part in self._batches(literals, None):
            rows, at = part.shape[1], 2 * self._position[atom]
            both = np.concatenate([part, part], axis=1)
            both[at + 1, :rows] = both[at, rows:] = -HUGE
            found.append(self._forward(both)[1].reshape(2, rows))
        return np.concatenate(found, axis=1)

    def marginals(self, literals: Floats, given: Event | None = None) -> tuple[Floats, Floats]:
        """`log_sum`, and the probability [rows, atoms, 2] of each atom's two values within `given`."""
        log_sums, probabilities = [], []
        for part in self._batches(literals, given):
            scores, log_sum = self._forward(part)
            for stage, share in self._backward(scores, log_sum):
                part[stage.span] = stage.holds.transpose() @ np.exp(np.minimum(share, 0.0))
            log_sums.append(log_sum)
            probabilities.append(self._by_atom(part))
        return np.concatenate(log_sums), np.concatenate(probabilities)

    def support(self, given: Event) -> Bools:
        """Which values [atoms, 2] each atom takes in some world of `given`."""
        (part,) = self._batches(np.zeros((1, 0, 2)), given)
        for stage, score in self._backward(self._forward(part)[0], np.zeros(1)):
            part[stage.span] = stage.holds.transpose() @ is_possible(score)
        support: Bools = self._by_atom(part)[0] > 0
        return support

    def _batches(self, literals: Floats, given: Event | None) -> Iterator[Floats]:
        """Slices [2 * atoms, batch] of the literals of all atoms, in the diagram's order."""
        step = max(1, _BATCH_CELLS // self.cost)
        for start in range(0, max(len(literals), 1), step):
            sensed = literals[start : start + step].transpose(1, 2, 0)
            part = np.zeros((len(self._position), 2, sensed.shape[2]))
            part[self._position[: len(sensed)]] = sensed
            if given is not None:
                part[self._position[given.atom], 1 - given.value] = -HUGE
            yield part.reshape(2 * len(part), sensed.shape[2])

    def _by_atom(self, part: Floats) -> Floats:
        return part.reshape(len(self._position), 2, part.shape[1])[self._position].transpose(2, 0, 1)

    def _forward(self, part: Floats) -> tuple[list[tuple[Floats, Floats]], Floats]:
        """For each stage, its rows' own scores and the sums that reach its source states; and the total."""
        scores = []
        reached = np.zeros((1, part.shape[1]))
        for stage in self._stages:
            checkpoint()
            own = stage.holds @ part[stage.span] + stage.penalty
            scores.append((own, reached))
            reached = stage.targets.log_sums(own + reached.take(stage.sources.state, axis=0))
        return scores, reached[0]

    def _backward(
        self, scores: list[tuple[Floats, Floats]], total: Floats
    ) -> Iterator[tuple[_Stage, Floats]]:
        """For each stage, the log weight of the worlds through each of its rows, less `total`."""
        remaining = -total[None]
        for stage, (own, reached) in zip(reversed(self._stages), reversed(scores), strict=True):
            checkpoint()
            onward = own + remaining.take(stage.targets.state, axis=0)
            yield stage, onward + reached.take(stage.sources.state, axis=0)
            if stage is not self._stages[0]:
                remaining = stage.sources.log_sums(onward)


def _count_paths(layers: list[Layer]) -> int:
    paths = {0: 1}
    for layer in layers:
        checkpoint()
        arriving: defaultdict[int, int] = defaultdict(int)
        for source, _, target, _ in layer.edges:
            arriving[target] += paths[source]
        paths = arriving
    return paths[0]


def _fuse(layers: list[Layer], max_rows: int, widest: float) -> Iterator[_Stage]:
    """Cuts the layers into stages of at most `max_rows` rows, or twice their first layer's edges.

    A layer of more than `widest` atoms is a stage of its own.
    """
    waiting, start = deque(layers), 0
    while waiting:
        if (atoms := waiting[0].atoms) > widest:
            sources, choice, targets, penalty = map(np.array, zip(*waiting.popleft().edges, strict=True))
            span, ends = slice(start, start := start + 2 * atoms), map(_Grouping.by, (sources, targets))
            yield _Stage(span, ChoiceTable(choice, atoms), penalty[:, None], *ends)
            continue
        limit = max(max_rows, 2 * len(waiting[0].edges))
        sources = targets = np.unique([edge[0] for edge in waiting[0].edges])
        penalty = np.zeros(len(sources))
        steps = []
        while waiting and waiting[0].atoms <= widest:
            checkpoint()
            follow, cost = _transitions(waiting[0])
            parent, choice = np.nonzero(follow[targets] >= 0)
            if len(parent) > limit:
                break
            taken = (targets[parent], choice)
            sources, targets, penalty = sources[parent], follow[taken], penalty[parent] + cost[taken]
            steps.append((parent, choice, waiting.popleft().atoms))
        # Rows are sorted by target, which spares the forward pass a shuffle.
        ancestor = order = np.argsort(targets, kind="stable")
        columns = []
        for parent, choice, atoms in reversed(steps):
            columns.append(choice[ancestor, None] == np.arange(atoms))
            ancestor = parent[ancestor]
        values = np.concatenate(columns[::-1], axis=1)
        holds = np.stack([~values, values], axis=2).reshape(len(order), -1).astype(np.float64)
        span = slice(start, start := start + holds.shape[1])
        yield _Stage(
            span, holds, penalty[order, None], _Grouping.by(sources[order]), _Grouping.by(targets[order])
        )


def _transitions(layer: Layer) -> tuple[Ints, Floats]:
    """The target (-1 for none) and the penalty of each [state, choice]."""
    source, choice, target, penalty = zip(*layer.edges, strict=True)
    shape = (max(source) + 1, layer.atoms + 1)
    follow, cost = np.full(shape, -1), np.zeros(shape)
    follow[source, choice], cost[source, choice] = target, penalty
    return follow, cost
