"""Rules to a layered decision diagram, whose paths are the worlds that the hard rules allow.

A layer assigns one atom, or a run of mutually exclusive ones. Partial worlds that leave the same residue of
the rules share a state, so the diagram is narrow where hard rules leave few worlds and where few rules cross.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.errors import Place, TooLargeError, excerpt, require_at_most
from sensecert_reasoning.language.rules import Rule
from sensecert_reasoning.markov.compile.conflict import contradiction, forced_conflict
from sensecert_reasoning.markov.compile.layers import MAX_WORK, Layer, race
from sensecert_reasoning.markov.compile.ordering import nearest_first
from sensecert_reasoning.timing import checking

MAX_ATOMS = 50_000


@dataclass(frozen=True)
class Diagram:
    """The layers assign `order` from left to right. Every edge is on a path from first state to last."""

    order: tuple[str, ...]
    layers: list[Layer]

    def packed(self) -> "Packed":
        return Packed(self.order, [(layer.atoms, np.array(layer.edges)) for layer in self.layers])


class Edges(NamedTuple):
    """One layer, as the indices of its `atoms` and as arrays of the shape [edges]."""

    atoms: Ints
    source: Ints
    choice: Ints
    target: Ints
    penalty: Floats

    def by_source(self) -> "Edges":
        order = self.source.argsort(kind="stable")
        return Edges(
            self.atoms, self.source[order], self.choice[order], self.target[order], self.penalty[order]
        )


class Packed(NamedTuple):
    """A diagram that takes less room: each layer is its number of atoms, and its edges [edges, 4]."""

    order: tuple[str, ...]
    layers: list[tuple[int, Floats]]

    def edges(self, index: Mapping[str, int]) -> Iterator[Edges]:
        order = map(index.__getitem__, self.order)
        for atoms, edges in self.layers:
            source, choice, target = edges[:, :3].T.astype(np.intp)
            yield Edges(np.fromiter(order, np.intp, atoms), source, choice, target, edges[:, 3])


def compile_diagram(rules: Sequence[Rule], atoms: Sequence[str], source: str) -> Diagram:
    """The diagram over `atoms`. It is an error if the hard rules allow no world."""
    require_at_most(MAX_ATOMS, len(atoms), "atoms", Place(source))
    hard = [rule for rule in rules if rule.weight is None]
    if linked := forced_conflict(hard):
        raise contradiction(hard, linked)
    outcome = race(rules, atoms)
    last = outcome.order[outcome.last]
    if outcome.layers is None:
        place = next((rule.place for rule in checking(rules) if last[-1] in rule.atoms), Place(source))
        raise TooLargeError(
            f"{place}: the rules are too large or entangled for exact inference: compiling passed the limit "
            f"of {MAX_WORK:,} steps at {excerpt(last[-1])!r}, atom {outcome.last.stop:,} of {len(atoms):,}; "
            "use fewer links between atoms, or hard rules that leave fewer worlds"
        )
    if not outcome.has_a_world:
        raise contradiction(hard, nearest_first(hard, last))
    return Diagram(outcome.order, _without_dead_ends(outcome.layers))


def reordered(rules: Sequence[Rule], orders: Sequence[tuple[str, ...]]) -> Diagram | None:
    """The diagram of rules that have a world, in one of these orders. None if each takes too much work."""
    outcome = race(rules, orders[0], MAX_WORK, orders)
    return None if outcome.layers is None else Diagram(outcome.order, _without_dead_ends(outcome.layers))


def _without_dead_ends(layers: list[Layer]) -> list[Layer]:
    """Drops the states from which no world can be finished, and numbers the rest from 0."""
    kept = []
    targets = {0: 0}
    for layer in checking(reversed(layers)):
        sources: dict[int, int] = {}
        edges = [
            (sources.setdefault(source, len(sources)), choice, targets[target], penalty)
            for source, choice, target, penalty in layer.edges
            if target in targets
        ]
        kept.append(Layer(layer.atoms, edges))
        targets = sources
    return kept[::-1]
