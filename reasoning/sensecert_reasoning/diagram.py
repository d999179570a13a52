"""Rules to a layered decision diagram, whose paths are the worlds that the hard rules allow.

Atoms are assigned one a layer. Partial worlds that leave the same residue of the rules share a state,
so a layer is narrow where hard rules leave few worlds and where few rules cross it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import fsum, inf

from sensecert_reasoning.errors import TooLargeError
from sensecert_reasoning.ordering import candidate_orders
from sensecert_reasoning.residuals import TRUE, Residuals
from sensecert_reasoning.rules import Rule

MAX_ATOMS = 50_000
MAX_STATES = 20_000
# Steps of about a microsecond, for each order that is tried.
MAX_WORK = 3_000_000
# A layer this cheap is no reason to try another order.
_CHEAP_LAYER = 100

# (source state, the atom's value, target state, penalty of the soft rules that this decides)
Edge = tuple[int, int, int, float]
# (index of a soft rule or _HARD, its residual)
_Open = tuple[int, int]
_HARD = -1


@dataclass(frozen=True)
class Diagram:
    """Layer i assigns `order[i]`. Every edge lies on a path from the one first state to the one last."""

    order: tuple[str, ...]
    layers: list[list[Edge]]


def compile_diagram(rules: Sequence[Rule], atoms: Sequence[str], source: str) -> Diagram | None:
    """The diagram over `atoms`, or None when the hard rules allow no world.

    Several orders race: the one that has cost least so far adds a layer, and the first to finish wins.
    """
    if len(atoms) > MAX_ATOMS:
        raise TooLargeError(f"{source}:1:1: found {len(atoms):,} atoms, the limit is {MAX_ATOMS:,}")
    builders = racing = [_Builder(rules, order) for order in candidate_orders(rules, atoms)]
    while racing:
        builder = min(racing, key=lambda b: b.excess)
        builder.advance()
        if not builder.states:
            return None
        if len(builder.layers) == len(atoms):
            return Diagram(builder.order, _without_dead_ends(builder.layers))
        racing = [b for b in racing if b.work <= MAX_WORK and len(b.states) <= MAX_STATES]
    furthest = max(builders, key=lambda b: len(b.layers))
    atom = furthest.order[len(furthest.layers) - 1]
    place = next((rule.place for rule in rules if atom in rule.atoms), f"{source}:1:1")
    raise TooLargeError(
        f"{place}: the rules are too large or entangled for exact inference: at {atom!r}, atom "
        f"{len(furthest.layers):,} of {len(atoms):,}, they pass the limit of {MAX_STATES:,} states a layer "
        f"or {MAX_WORK:,} steps; use fewer links between atoms, or hard rules that leave fewer worlds"
    )


class _Builder:
    """The diagram for one order, as far as it has got."""

    def __init__(self, rules: Sequence[Rule], order: tuple[str, ...]) -> None:
        self.order = order
        self.layers: list[list[Edge]] = []
        self.states: list[frozenset[_Open]] = [frozenset()]
        self.work = 0
        self.excess = 0
        self._rules = rules
        self._residuals = Residuals({name: position for position, name in enumerate(order)})
        self._starting: defaultdict[int, list[_Open]] = defaultdict(list)

    def advance(self) -> None:
        """Adds the next atom's layer."""
        position = len(self.layers)
        if position == 0:
            self._number_rules()
        if position == len(self.order):
            return
        first, operands_before = self._residuals.first, self._residuals.work
        started = [self._assign(self._starting[position], value) for value in (0, 1)]
        targets: dict[frozenset[_Open], int] = {}
        edges: list[Edge] = []
        work = 0
        for source, state in enumerate(self.states):
            touched = [entry for entry in state if first[entry[1]] == position]
            kept = state.difference(touched)
            for value, (opened, opening_penalty) in enumerate(started):
                left, penalty = self._assign(touched, value)
                penalty += opening_penalty
                work += 2 + len(touched)
                if penalty > -inf:
                    target = kept.union(left, opened)
                    work += len(target) // 8
                    edges.append((source, value, targets.setdefault(target, len(targets)), penalty))
        work += (self._residuals.work - operands_before) // 32
        self.layers.append(edges)
        self.states = list(targets)
        self.work += work
        self.excess += max(0, work - _CHEAP_LAYER)

    def _number_rules(self) -> None:
        for index, rule in enumerate(self._rules):
            number = self._residuals.number(rule.formula)
            if abs(number) != TRUE:
                owner = _HARD if rule.weight is None else index
                self._starting[self._residuals.first[number]].append((owner, number))
            elif rule.penalty(number == TRUE) == -inf:
                self.states = []

    def _assign(self, entries: Iterable[_Open], value: int) -> tuple[list[_Open], float]:
        """The entries still open once their earliest atom has `value`, and the penalty of the others."""
        left, penalties = [], []
        for owner, number in entries:
            residual = self._residuals.branches(number)[value]
            if abs(residual) != TRUE:
                left.append((owner, residual))
            elif owner != _HARD:
                penalties.append(self._rules[owner].penalty(residual == TRUE))
            elif residual != TRUE:
                return [], -inf
        return left, fsum(penalties)


def _without_dead_ends(layers: list[list[Edge]]) -> list[list[Edge]]:
    """Drops the states from which no world can be finished, and numbers the rest from 0."""
    kept = []
    targets = {0: 0}
    for edges in reversed(layers):
        sources: dict[int, int] = {}
        kept.append(
            [
                (sources.setdefault(source, len(sources)), value, targets[target], penalty)
                for source, value, target, penalty in edges
                if target in targets
            ]
        )
        targets = sources
    return kept[::-1]
