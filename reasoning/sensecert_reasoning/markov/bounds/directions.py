"""Proves, from the rules alone, which way a sensor's weight moves log P(A) - log P(B).

The slope in the weight of atom x is P(x | A) - P(x | B). Each test here settles its sign for every box.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import fsum, inf

import numpy as np

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, Ints, cache_size
from sensecert_reasoning.language.rules import Atom, Count, Formula, Not, Rule, Total
from sensecert_reasoning.markov.oracle import Event, Oracle
from sensecert_reasoning.timing import checkpoint

# Wider rules are not looked into: they are taken to pull an atom either way with their whole weight.
_MAX_INSPECTED_ATOMS = 32
# An atom's state within an event is 0 or 1 where the event forces it.
_UNKNOWN = 2
# The memory for single atoms' pulls, each of which is kept under a byte for each of the atom's neighbours.
_PULL_BYTES, _ENTRY_BYTES = 1 << 24, 400


@dataclass(frozen=True, eq=False)
class Directions:
    """Sensed atoms [n] in whose weight the ratio never falls, and never rises. Both: it has no effect."""

    rising: Bools
    falling: Bools

    def __or__(self, other: "Directions") -> "Directions":
        return Directions(self.rising | other.rising, self.falling | other.falling)

    def narrowed(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The face of a box that holds the ratio's minimum."""
        # Any weight will do for an atom with no effect, and the smallest costs the least precision.
        fixed = np.where(
            self.rising & self.falling, np.clip(0.0, low, high), np.where(self.rising, low, high)
        )
        known = self.rising | self.falling
        return np.where(known, fixed, low), np.where(known, fixed, high)

    def reversed(self) -> "Directions":
        """The directions of the inverse ratio."""
        return Directions(self.falling, self.rising)


class Structure:
    """What the rules of one network say about directions."""

    def __init__(
        self,
        rules: Sequence[Rule],
        definitions: Mapping[str, Formula],
        atoms: Sequence[str],
        sensed: int,
        oracle: Oracle,
    ) -> None:
        self._definitions = definitions
        self._rules, self._atoms, self._sensed, self._oracle = rules, atoms, sensed, oracle
        self._index = {name: index for index, name in enumerate(atoms)}
        self._rules_of: defaultdict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            checkpoint()
            for name in rule.atoms:
                self._rules_of[name].append(rule)
        widest = min(len(atoms), _MAX_INSPECTED_ATOMS * max(map(len, self._rules_of.values()), default=0))
        self._pulls = lru_cache(cache_size(2 * sensed))(self._find_pulls)
        self._pull_on = lru_cache(min(4 * sensed, _PULL_BYTES // (_ENTRY_BYTES + widest)))(self._find_pull_on)
        self.slack = 2 * EPSILON * sum(abs(rule.weight or 0.0) * len(rule.atoms) for rule in rules)
        """The most that a ratio can move against its directions, where unequal pulls round to a tie."""

    def directions(self, top: Event, bottom: Event) -> Directions:
        """The directions of log P(top) - log P(bottom)."""
        (least_top, most_top), (least_bottom, most_bottom) = self._pulls(top), self._pulls(bottom)
        found = Directions(least_top >= most_bottom, most_top <= least_bottom)
        component = self._components
        apart = (component != component[top.atom]) & (component != component[bottom.atom])
        found |= Directions(apart[: self._sensed], apart[: self._sensed])
        if top.atom == bottom.atom and not (found.rising | found.falling).all():
            sign = self._gauge(top.atom)[: self._sensed] * (top.value - bottom.value)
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
            checkpoint()
            for name in rule.atoms[1:]:
                parent[root(self._index[name])] = root(self._index[rule.atoms[0]])
        return np.array([root(atom) for atom in range(len(parent))])

    @cached_property
    def _neighbours(self) -> list[Ints]:
        """For each sensed atom, the atoms that share an inspected rule with it."""
        found = []
        for name in self._atoms[: self._sensed]:
            checkpoint()
            rules = [rule for rule in self._rules_of.get(name, ()) if len(rule.atoms) <= _MAX_INSPECTED_ATOMS]
            near = {self._index[other] for rule in rules for other in rule.atoms}
            found.append(np.array(sorted(near), dtype=np.intp))
        return found

    def _find_pulls(self, given: Event) -> tuple[Floats, Floats]:
        """The range [n] of what the rules add to each atom's log-odds, over the worlds of `given`.

        An atom that `given` forces is pulled infinitely.
        """
        can_fail, can_hold = self._oracle.support(given).T
        least = np.where(can_fail, -inf, inf)[: self._sensed]
        most = np.where(can_hold, inf, -inf)[: self._sensed]
        state = np.where(can_fail & can_hold, _UNKNOWN, can_hold).astype(np.uint8)
        for atom in np.flatnonzero(least < most).tolist():
            checkpoint()
            least[atom], most[atom] = self._pull_on(atom, state[self._neighbours[atom]].tobytes())
        return least, most

    def _find_pull_on(self, atom: int, neighbours: bytes) -> tuple[float, float]:
        states = zip(self._neighbours[atom].tolist(), neighbours, strict=True)
        known = {self._atoms[other]: bool(state) for other, state in states if state != _UNKNOWN}
        name = self._atoms[atom]
        pulls = [_pull(rule, name, known) for rule in self._rules_of.get(name, ())]
        return fsum(least for least, _ in pulls), fsum(most for _, most in pulls)

    def _gauge(self, atom: int) -> Floats:
        """Signs [atoms] under which the atom's formula is increasing and all rules near it are attractive.

        By the FKG inequality the formula is then positively correlated with each atom, taken with its sign.
        All signs are 0 if there are none that work.
        """
        signs = np.zeros(len(self._atoms))
        name = self._atoms[atom]
        waiting = list(_polarities(self._definitions.get(name, Atom(name)), 1))
        while waiting:
            checkpoint()
            name, sign = waiting.pop()
            if sign and signs[self._index[name]] == sign:
                continue
            rules = [rule for rule in self._rules_of.get(name, ()) if rule.atoms[-1] not in self._definitions]
            if not sign or signs[self._index[name]] or any(len(rule.atoms) > 2 for rule in rules):
                return np.zeros_like(signs)
            signs[self._index[name]] = sign
            for rule in rules:
                if len(rule.atoms) == 2 and (coupling := _coupling(rule)):
                    waiting.append((rule.atoms[rule.atoms[0] == name], sign * coupling))
        return signs


def _polarities(formula: Formula, sign: int) -> Iterator[tuple[str, int]]:
    """Each mention of an atom, with 1 where it can only help the formula, -1 where only hurt, else 0."""
    match formula:
        case Atom(name):
            yield name, sign
        case Not(operand):
            yield from _polarities(operand, -sign)
        case Count(operands, least, most):
            slope = 1 if most >= len(operands) else -1 if least <= 0 else 0
            for operand in operands:
                yield from _polarities(operand, sign * slope)
        case Total(operands):
            for operand in operands:
                yield from _polarities(operand, 0)


def _pull(rule: Rule, name: str, known: dict[str, bool]) -> tuple[float, float]:
    """The range of the rule's penalty with the atom true, less that with it false."""
    checkpoint()
    if len(rule.atoms) > _MAX_INSPECTED_ATOMS:
        size = abs(rule.penalty(True) - rule.penalty(False))
        return -size, size
    nearby = {other: known[other] for other in rule.atoms if other in known}
    if_false, if_true = (_outcomes(rule.formula, nearby | {name: value}) for value in (False, True))
    changes = [0.0 if a == b else rule.penalty(a) - rule.penalty(b) for a in if_true for b in if_false]
    return min(changes), max(changes)


def _coupling(rule: Rule) -> int:
    """1 if a rule over two atoms favours their agreeing, -1 if their differing, and 0 if neither."""
    checkpoint()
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
        case Total(operands):
            each = [_outcomes(operand, known) for operand in operands]
            return {False, True} if {False, True} in each else {formula.holds(map(min, each))}
