"""Rules to a layered decision diagram, whose paths are the worlds that the hard rules allow.

A layer assigns one atom, or a run of mutually exclusive ones. Partial worlds that leave the same residue of
the rules share a state, so the diagram is narrow where hard rules leave few worlds and where few rules cross.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import fsum, inf

from sensecert_reasoning.errors import TooLargeError
from sensecert_reasoning.ordering import candidate_orders
from sensecert_reasoning.residuals import FALSE, TRUE, Residuals
from sensecert_reasoning.rules import Atom, Count, Rule

MAX_ATOMS = 50_000
# Steps of well under a microsecond, for each order that is tried. It bounds memory too.
MAX_WORK = 2_000_000
# A layer this cheap is no reason to try another order.
_CHEAP_LAYER = 100
# A layer's table is square in its atoms, so a long exclusive run is cut.
_MAX_LAYER_ATOMS = 64

# (source state, choice, target state, penalty of the soft rules that this decides)
Edge = tuple[int, int, int, float]
# (index of a soft rule or _HARD, its residual)
_Open = tuple[int, int]
_HARD = -1


@dataclass(frozen=True)
class Layer:
    """An edge's choice is the index of the one atom that it makes true, or `atoms` for none."""

    atoms: int
    edges: list[Edge]


@dataclass(frozen=True)
class Diagram:
    """The layers assign `order` from left to right. Every edge is on a path from first state to last."""

    order: tuple[str, ...]
    layers: list[Layer]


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
        if builder.work > MAX_WORK:
            racing = [other for other in racing if other is not builder]
        elif not builder.states:
            return None
        elif builder.assigned == len(atoms):
            return Diagram(builder.order, _without_dead_ends(builder.layers))
    furthest = max(builders, key=lambda b: b.assigned)
    atom = furthest.order[furthest.assigned - 1]
    place = next((rule.place for rule in rules if atom in rule.atoms), f"{source}:1:1")
    raise TooLargeError(
        f"{place}: the rules are too large or entangled for exact inference: compiling passed the limit of "
        f"{MAX_WORK:,} steps at {atom!r}, atom {furthest.assigned:,} of {len(atoms):,}; "
        "use fewer links between atoms, or hard rules that leave fewer worlds"
    )


class _Builder:
    """The diagram for one order, as far as it has got."""

    def __init__(self, rules: Sequence[Rule], order: tuple[str, ...]) -> None:
        self.order = order
        self.layers: list[Layer] = []
        self.states: list[frozenset[_Open]] = [frozenset()]
        self.assigned = self.work = self.excess = 0
        self._rules = rules
        self._sizes = _layer_sizes(rules, order)
        self._residuals = Residuals({name: position for position, name in enumerate(order)})
        self._starting: defaultdict[int, list[_Open]] = defaultdict(list)

    def advance(self) -> None:
        """Adds the next layer, or stops within it once past the limit on work."""
        if not self.layers:
            self._number_rules()
        span = range(self.assigned, self.assigned + next(self._sizes, 0))
        first, work_before, operands_before = self._residuals.first, self.work, self._residuals.work
        started = self._choices([entry for position in span for entry in self._starting[position]], span)
        choices: dict[frozenset[_Open], dict[int, tuple[list[_Open], float]]] = {}
        targets: dict[frozenset[_Open], int] = {}
        edges: list[Edge] = []
        for source, state in enumerate(self.states):
            touched = frozenset(entry for entry in state if first[entry[1]] < span.stop)
            if touched not in choices:
                choices[touched] = self._choices(touched, span)
            kept = state - touched
            for choice, (left, penalty) in choices[touched].items():
                if choice in started:
                    opened, opening_penalty = started[choice]
                    target = kept.union(left, opened)
                    self.work += 4 + len(span) // 2 + len(target) // 4
                    state_number = targets.setdefault(target, len(targets))
                    edges.append((source, choice, state_number, penalty + opening_penalty))
            if self.work + (self._residuals.work - operands_before) // 8 > MAX_WORK:
                break
        self.work += (self._residuals.work - operands_before) // 8
        self.excess += max(0, self.work - work_before - _CHEAP_LAYER * len(span))
        self.layers.append(Layer(len(span), edges))
        self.states, self.assigned = list(targets), span.stop

    def _number_rules(self) -> None:
        for index, rule in enumerate(self._rules):
            number = self._residuals.number(rule.formula)
            if abs(number) != TRUE:
                owner = _HARD if rule.weight is None else index
                self._starting[self._residuals.first[number]].append((owner, number))
            elif rule.penalty(number == TRUE) == -inf:
                self.states = []

    def _choices(self, entries: Iterable[_Open], span: range) -> dict[int, tuple[list[_Open], float]]:
        """For each choice that no hard rule forbids: the entries left open, and the penalty of the rest."""
        # Most rules are idle under most choices, so each choice lists only how it differs from "none".
        if_none: dict[_Open, int] = {}
        changes: list[dict[_Open, int]] = [{} for _ in range(len(span) + 1)]
        for entry in entries:
            default, changed = self._residuals.branches(entry[1], span.stop)
            self.work += 1
            if abs(default) != TRUE or self._penalty(entry[0], default):
                if_none[entry] = default
            for position, residual in changed.items():
                changes[position - span.start][entry] = residual
        choices = {}
        for choice, change in enumerate(changes):
            left = [(owner, residual) for (owner, _), residual in (if_none | change).items()]
            self.work += 2 + len(left) // 2
            if (_HARD, FALSE) not in left:
                penalty = fsum(self._penalty(*entry) for entry in left if abs(entry[1]) == TRUE)
                choices[choice] = [entry for entry in left if abs(entry[1]) != TRUE], penalty
        return choices

    def _penalty(self, owner: int, decided: int) -> float:
        if owner == _HARD:
            return 0.0 if decided == TRUE else -inf
        return self._rules[owner].penalty(decided == TRUE)


def _layer_sizes(rules: Sequence[Rule], order: Sequence[str]) -> Iterator[int]:
    """The lengths of the runs of atoms in `order` that one hard rule makes mutually exclusive."""
    group_of: dict[str, int] = {}
    for index, rule in enumerate(rules):
        if rule.weight is None and isinstance(rule.formula, Count) and rule.formula.most <= 1:
            group_of |= {atom.name: index for atom in rule.formula.operands if isinstance(atom, Atom)}
    for _, run in groupby(order, key=lambda name: group_of.get(name, name)):
        length = len(list(run))
        yield from (min(_MAX_LAYER_ATOMS, left) for left in range(length, 0, -_MAX_LAYER_ATOMS))


def _without_dead_ends(layers: list[Layer]) -> list[Layer]:
    """Drops the states from which no world can be finished, and numbers the rest from 0."""
    kept = []
    targets = {0: 0}
    for layer in reversed(layers):
        sources: dict[int, int] = {}
        edges = [
            (sources.setdefault(source, len(sources)), choice, targets[target], penalty)
            for source, choice, target, penalty in layer.edges
            if target in targets
        ]
        kept.append(Layer(layer.atoms, edges))
        targets = sources
    return kept[::-1]
