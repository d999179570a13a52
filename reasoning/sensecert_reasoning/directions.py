"""Proves, from the rules alone, which way a sensor's weight moves log P(A) - log P(B).

The slope in the weight of atom x is P(x | A) - P(x | B). Each test here settles its sign for every box.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import fsum, inf

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.oracle import Event, Oracle
from sensecert_reasoning.rules import Atom, Count, Formula, Not, Rule

# Wider rules are not looked into: they are taken to pull an atom either way with their whole weight.
_MAX_INSPECTED_ATOMS = 32


@dataclass(frozen=True, eq=False)
class Directions:
    """Sensed atoms [n] in whose weight the ratio never falls, and never rises. Both: it has no effect."""

    rising: Bools
    falling: Bools

    def __or__(self, other: "Directions") -> "Directions":
        return Directions(self.rising | other.rising, self.falling | other.falling)

    def reversed(self) -> "Directions":
        """The directions of the inverse ratio."""
        return Directions(self.falling, self.rising)


class Structure:
    """What the rules of one network say about directions."""

    def __init__(self, rules: Sequence[Rule], atoms: Sequence[str], sensed: int, oracle: Oracle) -> None:
        self._rules, self._atoms, self._sensed, self._oracle = rules, atoms, sensed, oracle
        self._index = {name: index for index, name in enumerate(atoms)}
        self._rules_of: defaultdict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            for name in rule.atoms:
                self._rules_of[name].append(rule)
        self._pulls = lru_cache(maxsize=max(2, (1 << 21) // max(sensed, 1)))(self._find_pulls)

    def directions(self, top: Event, bottom: Event) -> Directions:
        """The directions of log P(top) - log P(bottom)."""
        (least_top, most_top), (least_bottom, most_bottom) = self._pulls(top), self._pulls(bottom)
        found = Directions(least_top >= most_bottom, most_top <= least_bottom)
        component = self._components
        apart = (component != component[top.atom]) & (component != component[bottom.atom])
        found |= Directions(apart[: self._sensed], apart[: self._sensed])
        if top.atom == bottom.atom and not (found.rising | found.falling).all():
            sign = self._gauge(top)[: self._sensed]
            found |= Directions(sign > 0, sign < 0)
        return found

    @cached_property
    def _components(self) -> Ints:
        """A number [atoms] shared by just those atoms that rules connect."""
        parent = list(range(len(self._atoms)))

        def root(atom: int) -> int:
            while parent[atom] != atom:
                parent[atom] = atom = parent[parent[atom]]
            return atom

        for rule in self._rules:
            for name in rule.atoms[1:]:
                parent[root(self._index[name])] = root(self._index[rule.atoms[0]])
        return np.array([root(atom) for atom in range(len(parent))])

    def _find_pulls(self, given: Event) -> tuple[Floats, Floats]:
        """The range [n] of what the rules add to each atom's log-odds, over the worlds of `given`.

        An atom that `given` forces is pulled infinitely.
        """
        can_fail, can_hold = self._oracle.support(given).T
        least = np.where(can_fail, -inf, inf)[: self._sensed]
        most = np.where(can_hold, inf, -inf)[: self._sensed]
        known = {self._atoms[atom]: bool(can_hold[atom]) for atom in np.flatnonzero(can_fail != can_hold)}
        for atom in np.flatnonzero(least < most):
            name = self._atoms[atom]
            pulls = [_pull(rule, name, known) for rule in self._rules_of.get(name, ())]
            least[atom], most[atom] = fsum(low for low, _ in pulls), fsum(high for _, high in pulls)
        return least, most

    def _gauge(self, start: Event) -> Floats:
        """Signs [atoms] under which every rule connected to `start` is attractive; all 0 if there are none.

        By the FKG inequality, `start` is then positively correlated with each atom taken with its sign.
        """
        signs = np.zeros(len(self._atoms))
        signs[start.atom] = 1 if start.value else -1
        waiting = [self._atoms[start.atom]]
        while waiting:
            name = waiting.pop()
            for rule in self._rules_of.get(name, ()):
                if len(rule.atoms) > 2:
                    return np.zeros_like(signs)
                for other in set(rule.atoms) - {name}:
                    wanted = signs[self._index[name]] * _coupling(rule)
                    if wanted * signs[self._index[other]] < 0:
                        return np.zeros_like(signs)
                    if wanted and not signs[self._index[other]]:
                        signs[self._index[other]] = wanted
                        waiting.append(other)
        return signs


def _pull(rule: Rule, name: str, known: dict[str, bool]) -> tuple[float, float]:
    """The range of the rule's penalty with the atom true, less that with it false."""
    if len(rule.atoms) > _MAX_INSPECTED_ATOMS:
        size = abs(rule.penalty(True) - rule.penalty(False))
        return -size, size
    nearby = {other: known[other] for other in rule.atoms if other in known}
    if_false, if_true = (_outcomes(rule.formula, nearby | {name: value}) for value in (False, True))
    changes = [0.0 if a == b else rule.penalty(a) - rule.penalty(b) for a in if_true for b in if_false]
    return min(changes), max(changes)


def _coupling(rule: Rule) -> float:
    """1 if a rule over two atoms favours their agreeing, -1 if their differing, and 0 if neither."""
    first, second = rule.atoms
    agree, differ = (
        sum(rule.penalty(*_outcomes(rule.formula, {first: a, second: a ^ flip})) for a in (False, True))
        for flip in (False, True)
    )
    return (agree > differ) - (agree < differ)


def _outcomes(formula: Formula, known: Mapping[str, bool]) -> set[bool]:
    """The values that a formula may take given the known atoms. A superset, unless all are known."""
    match formula:
        case Atom(name):
            return {known[name]} if name in known else {False, True}
        case Not(operand):
            return {not value for value in _outcomes(operand, known)}
        case Count(operands, least, most):
            each = [_outcomes(operand, known) for operand in operands]
            return {least <= held <= most for held in range(sum(map(min, each)), sum(map(max, each)) + 1)}
