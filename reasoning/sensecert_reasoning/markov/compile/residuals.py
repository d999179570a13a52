"""What is left of a formula as its atoms are assigned in a fixed order."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from math import inf

from sensecert_reasoning.language.rules import Atom, Count, Formula, Not, Total
from sensecert_reasoning.markov.compile.addends import NO_ADDENDS, Addend, AddendLists, Addends
from sensecert_reasoning.timing import checkpoint

TRUE, FALSE = 1, -1
# In operands of a count: to look up a sum or list an addend, and to keep a new sum, which is a new state.
_SUM_WORK, _NEW_SUM_WORK = 16, 256

# At most one atom of a layer is true. This is what is left when none is, and by the true atom's position
# where that leaves something else.
Outcomes = tuple[int, dict[int, int]]
# (addends, least, most, modulus), as in `Total`
_Sum = tuple[Addends, int, int, int | None]
# The weight of the addends that have come true, and those that are undecided.
_Progress = tuple[int, Addends]


class WorkLimitError(Exception):
    """Compiling in one order of the atoms has passed its limit on work."""


class Residuals:
    """Numbers formulas so that equal ones share a number and a negation is the negative number."""

    def __init__(self, position: Mapping[str, int]) -> None:
        self._position = position
        # Number 2 + p is the atom at position p; counts and sums come after the atoms.
        self.first = {sign * (2 + p): p for p in position.values() for sign in (1, -1)}
        """The position of a formula's earliest atom."""
        self.work, self.limit = 0, inf
        """The operands handled so far, and their limit, which one formula alone can pass many times over."""
        self._counts: dict[int, tuple[tuple[int, ...], int, int]] = {}
        self._sums: dict[int, _Sum] = {}
        self._numbers: dict[tuple[tuple[int, ...], int, int] | _Sum, int] = {}
        self._lists = AddendLists(self.first)
        self._progress: dict[Addends, dict[int, _Progress]] = {}
        self._branches: dict[int, Outcomes] = {}

    def number(self, formula: Formula) -> int:
        match formula:
            case Atom(name):
                return 2 + self._position[name]
            case Not(operand):
                return -self.number(operand)
            case Count(operands, least, most):
                return self._count(map(self.number, operands), (), least, most)
            case Total(operands, weights, least, most, modulus):
                addends = zip(map(self.number, operands), weights, strict=True)
                return self._sum(self._added(addends, NO_ADDENDS), least, most, modulus)

    def branches(self, number: int, end: int) -> Outcomes:
        """What is left of a formula after the layer that holds its earliest atom and stops before `end`."""
        if number not in self._branches:
            if number < 0:
                default, changed = self.branches(-number, end)
                self._branches[number] = -default, {position: -left for position, left in changed.items()}
            else:
                self._branches[number] = self._split(number, end)
        return self._branches[number]

    def _split(self, number: int, end: int) -> Outcomes:
        if number in self._sums:
            addends, least, most, modulus = self._sums[number]
            steps = self._split_addends(addends, end)
            changed = {at: self._sum(step, least, most, modulus) for at, step in steps.items()}
            return changed.pop(end), changed
        if number not in self._counts:
            return FALSE, {self.first[number]: TRUE}
        operands, least, most = self._counts[number]
        touched = bisect_left(operands, end, key=self.first.__getitem__)
        rest = operands[touched:]

        @cache
        def left(*fresh: int) -> int:
            return self._count(fresh, rest, least, most)

        changed = {at: left(*alive.values()) for at, alive in self._survivors(operands[:touched], end)}
        return changed.pop(end), changed

    def _survivors(self, operands: Sequence[int], end: int) -> Iterator[tuple[int, dict[int, int]]]:
        """By the true atom's position, with `end` for none: what is left of the operands, unless false."""
        defaults: dict[int, int] = {}
        changes: dict[int, dict[int, int]] = {end: {}}
        for index, operand in enumerate(operands):
            default, changed = self.branches(operand, end)
            if default != FALSE:
                defaults[index] = default
            for at, left in changed.items():
                changes.setdefault(at, {})[index] = left
        for at, change in changes.items():
            each = sorted((defaults | change).items())
            self._spend(len(each) if at != end else 0)
            yield at, {index: left for index, left in each if left != FALSE}

    def _count(self, fresh: Iterable[int], rest: tuple[int, ...], least: int, most: int) -> int:
        """The count over `fresh` and `rest`; `rest` holds no constant and is sorted by earliest atom."""
        self._spend(0)
        fresh = list(fresh)
        undecided = [operand for operand in fresh if abs(operand) != TRUE]
        operands = tuple(sorted((*undecided, *rest), key=self.first.__getitem__)) if undecided else rest
        self.work += len(operands)
        held = fresh.count(TRUE)
        least, most = max(least - held, 0), min(most - held, len(operands))
        if least > most:
            return FALSE
        if (least, most) == (0, len(operands)):
            return TRUE
        if len(operands) == 1:
            return operands[0] if least else -operands[0]
        key = (operands, least, most)
        number = self._numbered(key, operands[0])
        self._counts[number] = key
        return number

    def _split_addends(self, addends: Addends, end: int) -> dict[int, _Progress]:
        """By the true atom's position, with `end` for none. Sums that differ only in bounds share this."""
        if addends not in self._progress:
            touched, rest = self._lists.cut(addends, end)
            self._progress[addends] = {
                at: self._added(((left, touched[index][1]) for index, left in alive.items()), rest)
                for at, alive in self._survivors([operand for operand, _ in touched], end)
            }
        return self._progress[addends]

    def _added(self, fresh: Iterable[Addend], rest: Addends) -> _Progress:
        fresh = list(fresh)
        undecided = [(operand, weight) for operand, weight in fresh if abs(operand) != TRUE]
        last = max((self.first[operand] for operand, _ in undecided), default=-1)
        passed, rest = self._lists.cut(rest, last + 1)
        self._spend(len(fresh) + _SUM_WORK * (len(undecided) + len(passed)))
        held = sum(weight for operand, weight in fresh if operand == TRUE)
        return held, self._lists.joined(undecided + passed, rest)

    def _sum(self, progress: _Progress, least: int, most: int, modulus: int | None) -> int:
        """Bounds move to sums that can still occur, which leaves only a carry or a remainder to recall."""
        self._spend(_SUM_WORK)
        held, addends = progress
        least, most, step = least - held, most - held, addends.step or 1
        if modulus is None:
            least, most = max(least + -least % step, addends.low), min(most - most % step, addends.high)
            if least > most or (least, most) == (addends.low, addends.high):
                return TRUE if least <= most else FALSE
        elif addends is NO_ADDENDS:
            return TRUE if -least % modulus <= most - least else FALSE
        else:
            least, most = least % modulus, least % modulus + most - least
        key = (addends, least, most, modulus)
        number = self._numbered(key, addends.head[0])
        self.work += 0 if number in self._sums else _NEW_SUM_WORK
        self._sums[number] = key
        return number

    def _numbered(self, key: tuple[tuple[int, ...], int, int] | _Sum, earliest: int) -> int:
        number = self._numbers.setdefault(key, 2 + len(self._position) + len(self._numbers))
        self.first[number] = self.first[-number] = self.first[earliest]
        return number

    def _spend(self, work: int) -> None:
        checkpoint()
        self.work += work
        if self.work > self.limit:
            raise WorkLimitError
