"""Builds a decision diagram's layers, in several orders of the atoms at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import fsum, inf

from sensecert_reasoning.language.rules import Atom, Count, Rule
from sensecert_reasoning.markov.compile.ordering import (
    RulesOf,
    candidate_orders,
    order_of_groups,
    rules_of_atoms,
)
from sensecert_reasoning.markov.compile.residuals import FALSE, TRUE, Residuals, WorkLimitError
from sensecert_reasoning.timing import checking, checkpoint

# Steps of well under a microsecond, for each order that is tried. It bounds memory too.
MAX_WORK = 2_000_000
_OPERANDS_A_STEP = 8
# A layer this cheap is no reason to try another order.
_CHEAP_LAYER = 100
# A layer's work can be square in its atoms, so most orders cut a long exclusive run.
MAX_LAYER_ATOMS = 64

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
class Outcome:
    """How far the best order got. `layers` is None if every order passed the limit on work.

    Otherwise they assign all of `order`, or stop at the `last` atoms, which the hard rules allow no values.
    """

    order: tuple[str, ...]
    layers: list[Layer] | None
    has_a_world: bool
    last: slice
    work: int


def race(
    rules: Sequence[Rule], atoms: Sequence[str], total_work: float = inf, only: Sequence[tuple[str, ...]] = ()
) -> Outcome:
    """Compiles in several orders in turn, always advancing the cheapest so far, until one finishes.

    `only` gives the orders, in place of the usual ones.
    """
    rules_of, groups = rules_of_atoms(rules), _exclusive_groups(rules)
    orders = only or candidate_orders(rules, rules_of, atoms, groups)
    plans = [(order, _layer_sizes(groups, order, MAX_LAYER_ATOMS)) for order in orders]
    if groups and not only:
        order = order_of_groups(rules, rules_of, atoms, groups)
        plans.append((order, _layer_sizes(groups, order, len(order))))
    racing = [_Builder(rules, rules_of, order, iter(sizes)) for order, sizes in dict.fromkeys(plans)]
    work, failures = 0, []
    while racing:
        builder = min(racing, key=lambda b: b.excess)
        before = builder.work
        is_within_limit = builder.advance(min(MAX_WORK, before + total_work - work))
        work += builder.work - before
        if not is_within_limit:
            racing.remove(builder)
            failures.append((builder.order, builder.last))
        elif not builder.states or builder.last.stop == len(atoms):
            return Outcome(builder.order, builder.layers, bool(builder.states), builder.last, work)
    order, last = max(failures, key=lambda failure: failure[1].stop)
    return Outcome(order, None, False, last, work)


class _Builder:
    """The diagram for one order, as far as it has got."""

    def __init__(
        self, rules: Sequence[Rule], rules_of: RulesOf, order: tuple[str, ...], sizes: Iterator[int]
    ) -> None:
        self.order = order
        self.layers: list[Layer] = []
        self.states: list[frozenset[_Open]] = [frozenset()]
        self.last = slice(0, 0)
        self.work = self.excess = 0
        self._rules, self._rules_of, self._sizes = rules, rules_of, sizes
        self._limit = inf
        self._residuals = Residuals({name: position for position, name in enumerate(order)})
        self._numbered = bytearray(len(rules))
        self._starting: defaultdict[int, list[_Open]] = defaultdict(list)

    def advance(self, limit: float) -> bool:
        """Adds the next layer, unless that would take the work past `limit`."""
        self.last = slice(self.last.stop, self.last.stop + next(self._sizes, 0))
        span, residuals = range(self.last.start, self.last.stop), self._residuals
        for name in self.order[self.last] if self.layers else (None, *self.order[self.last]):
            self._number_rules(self._rules_of.get(name, ()))
        work_before, residuals.work, self._limit = self.work, 0, limit
        residuals.limit = _OPERANDS_A_STEP * (limit - self.work + 1)
        try:
            self._add_layer(span)
        except WorkLimitError:
            return False
        finally:
            self.work += residuals.work // _OPERANDS_A_STEP
        self.excess += max(0, self.work - work_before - _CHEAP_LAYER * len(span))
        return self.work <= limit

    def _add_layer(self, span: range) -> None:
        first = self._residuals.first
        started = self._choices([entry for at in span for entry in self._starting.pop(at, ())], span)
        choices: dict[frozenset[_Open], dict[int, tuple[list[_Open], float]]] = {}
        targets: dict[frozenset[_Open], int] = {}
        edges: list[Edge] = []
        edge_work = 4 + min(len(span), MAX_LAYER_ATOMS) // 2
        for source, state in enumerate(self.states):
            checkpoint()
            touched = frozenset(entry for entry in state if first[entry[1]] < span.stop)
            if touched not in choices:
                choices[touched] = self._choices(touched, span)
            kept = state - touched
            reached: dict[tuple[_Open, ...], int] = {}  # many choices leave the same rules open
            for choice, (left, penalty) in choices[touched].items():
                if choice in started:
                    opened, opening_penalty = started[choice]
                    if (added := (*left, *opened)) not in reached:
                        target = kept.union(added)
                        self.work += len(target) // 4
                        reached[added] = targets.setdefault(target, len(targets))
                    else:
                        self.work += len(added) // 4
                    self._spend(edge_work)
                    edges.append((source, choice, reached[added], penalty + opening_penalty))
        self.layers.append(Layer(len(span), edges))
        self.states = list(targets)

    def _spend(self, work: int) -> None:
        checkpoint()
        self.work += work
        if self.work + self._residuals.work // _OPERANDS_A_STEP > self._limit:
            raise WorkLimitError

    def _number_rules(self, indices: Iterable[int]) -> None:
        """Rules are numbered once an order reaches them, so one that fails early never reads the rest."""
        self._residuals.limit = inf
        for index in indices:
            if self._numbered[index]:
                continue
            checkpoint()
            self._numbered[index], rule = True, self._rules[index]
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
            self._spend(1)
            if abs(default) != TRUE or self._penalty(entry[0], default):
                if_none[entry] = default
            for position, residual in changed.items():
                changes[position - span.start][entry] = residual
        choices = {}
        for choice, change in enumerate(changes):
            left = [(owner, residual) for (owner, _), residual in (if_none | change).items()]
            self._spend(2 + len(left) // 2)
            if (_HARD, FALSE) not in left:
                penalty = fsum(self._penalty(*entry) for entry in left if abs(entry[1]) == TRUE)
                choices[choice] = [entry for entry in left if abs(entry[1]) != TRUE], penalty
        return choices

    def _penalty(self, owner: int, decided: int) -> float:
        if owner == _HARD:
            return 0.0 if decided == TRUE else -inf
        return self._rules[owner].penalty(decided == TRUE)


def _exclusive_groups(rules: Sequence[Rule]) -> dict[str, int]:
    """For each atom that has one, a hard rule that allows at most one of its atoms to hold."""
    group_of: dict[str, int] = {}
    for index, rule in enumerate(checking(rules)):
        if rule.weight is None and isinstance(rule.formula, Count) and rule.formula.most <= 1:
            group_of |= {atom.name: index for atom in rule.formula.operands if isinstance(atom, Atom)}
    return group_of


def _layer_sizes(group_of: Mapping[str, int], order: Sequence[str], most: int) -> tuple[int, ...]:
    """The lengths of the runs of atoms in `order` that one hard rule makes mutually exclusive."""
    runs = (len(list(run)) for _, run in groupby(order, key=lambda name: group_of.get(name, name)))
    return tuple(min(most, left) for length in runs for left in range(length, 0, -most))
