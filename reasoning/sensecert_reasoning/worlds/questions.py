"""What can be asked of a world. A question follows each path of a trellis, to tell if its answer differs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sensecert_reasoning.arrays import Bools, Ints
from sensecert_reasoning.errors import Place, TooLargeError
from sensecert_reasoning.language.rules import Formula, mentions
from sensecert_reasoning.markov.compile.residuals import TRUE, Residuals, WorkLimitError
from sensecert_reasoning.timing import checking
from sensecert_reasoning.worlds.graph import Graph, runs
from sensecert_reasoning.worlds.trellis import Trellis

# What a query may add to the trellis's rows, and the operands that following it may handle.
MAX_ARCS = 500_000
MAX_WORK = 4_000_000
# Atoms that exclude each other are taken this many at a time, since a step is square in their number.
_EXCLUSIVE_RUN = 64


class Rivals(NamedTuple):
    """The trellis, with each state repeated for all that a question must remember there.

    The paths that reach a `differs` end are the worlds whose answer is not the witness's.
    """

    graph: Graph
    target: Ints  # [arcs]
    row: Ints  # [arcs], the trellis's
    differs: Bools  # [ends]


class Question(Protocol):
    def answer(self, trellis: Trellis, path: Ints) -> tuple[int, ...]:
        """A world's answer, as numbers."""

    def rivals(self, trellis: Trellis, witness: Ints) -> Rivals: ...


class WhichAtoms:
    """Which of some atoms are true. Its answer lists them."""

    def __init__(self, trellis: Trellis, atoms: Sequence[int]) -> None:
        self._asked = np.zeros(len(trellis.part_of), dtype=np.bool_)
        self._asked[list(atoms)] = True
        # Node 2s is state s with the witness's answer so far, and node 2s + 1 is state s with another.
        graph = trellis.graph
        state = np.arange(graph.size).repeat(2)
        self._row, source = runs(graph.first[state], graph.first[state + 1])
        depths = 2 * np.array([*(stage.nodes.start for stage in graph.stages), graph.ends.start])
        self._graph = Graph(source, depths, len(state))

    def answer(self, trellis: Trellis, path: Ints) -> tuple[int, ...]:
        return tuple(np.flatnonzero(trellis.world(path) & self._asked).tolist())

    def rivals(self, trellis: Trellis, witness: Ints) -> Rivals:
        agreement = trellis.true @ (self._asked * np.where(trellis.world(witness), 1.0, -1.0))
        differs = agreement < agreement[witness][trellis.stage_of]
        target = 2 * trellis.target[self._row] + (differs[self._row] | self._graph.source % 2)
        return Rivals(self._graph, target, self._row, np.array([False, True]))


class Whether:
    """Whether a formula is true. Its answer is (1,) or (0,). A node remembers what is left of the formula."""

    def __init__(self, trellis: Trellis, formula: Formula, index: Mapping[str, int]) -> None:
        named = {index[atom.name]: atom.name for atom in mentions(formula)}
        asked = [[atom for atom in atoms.tolist() if atom in named] for atoms in trellis.atoms]
        residuals = Residuals({named[atom]: i for i, atom in enumerate(a for each in asked for a in each)})
        residuals.limit = MAX_WORK
        try:
            self._follow(trellis, residuals, residuals.number(formula), asked)
        except WorkLimitError:
            raise TooLargeError(
                f"{Place('<query>')}: the query is too entangled with the rules: following it passed the "
                f"limit of {MAX_ARCS:,} arcs or {MAX_WORK:,} steps; link fewer atoms that lie far apart"
            ) from None

    def _follow(self, trellis: Trellis, residuals: Residuals, start: int, asked: list[list[int]]) -> None:
        first, state, left = trellis.graph.first, np.zeros(1, dtype=np.intp), np.array([start])
        depths, arcs, position, spare = [0], [], 0, MAX_ARCS + len(trellis.target)
        for atoms in checking(asked):
            if (spare := spare - (first[state + 1] - first[state]).sum()) < 0:
                raise WorkLimitError
            row, source = runs(first[state], first[state + 1])
            after = left[source]
            if atoms:
                pattern, held = trellis.patterns(row, np.array(atoms))
                cases, case = np.unique(np.stack([after, pattern]), axis=1, return_inverse=True)
                step = _EXCLUSIVE_RUN if max(map(len, held)) <= 1 else 1
                span = range(position, position + len(atoms), step)
                after = np.array([_left(residuals, n, span, held[i]) for n, i in checking(cases.T.tolist())])[
                    case
                ]
            nodes, target = np.unique(np.stack([trellis.target[row], after]), axis=1, return_inverse=True)
            depths.append(depths[-1] + len(state))
            arcs.append(np.stack([source + depths[-2], target + depths[-1], row]))
            (state, left), position = nodes, position + len(atoms)
        source, self._target, self._row = np.concatenate(arcs, axis=1)
        self._graph, self._holds = Graph(source, np.array(depths), depths[-1] + len(state)), left == TRUE

    def answer(self, trellis: Trellis, path: Ints) -> tuple[int, ...]:
        node = 0
        # A node's arcs are its state's rows, in their order.
        for offset in (path - trellis.graph.first[trellis.graph.source[path]]).tolist():
            node = self._target[self._graph.first[node] + offset]
        return (int(self._holds[node - self._graph.ends.start]),)

    def rivals(self, trellis: Trellis, witness: Ints) -> Rivals:
        return Rivals(self._graph, self._target, self._row, self._holds != self.answer(trellis, witness)[0])


def _left(residuals: Residuals, number: int, span: range, true: Sequence[int]) -> int:
    """What is left of a formula after the positions in `span`, of which those at the offsets `true` hold.

    Each step of the span has at most one true atom.
    """
    while abs(number) != TRUE and residuals.first[number] < span.stop:
        step = (residuals.first[number] - span.start) // span.step
        number, changed = residuals.branches(number, min(span[step] + span.step, span.stop))
        for offset in true:
            number = changed.get(span.start + offset, number)
    return number
