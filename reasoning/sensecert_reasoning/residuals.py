"""What is left of a formula as its atoms are assigned in a fixed order."""

from collections.abc import Iterable, Mapping

from sensecert_reasoning.rules import Atom, Count, Formula, Not

TRUE, FALSE = 1, -1


class Residuals:
    """Numbers formulas so that equal ones share a number and a negation is the negative number."""

    def __init__(self, position: Mapping[str, int]) -> None:
        self._position = position
        # Number 2 + p is the atom at position p; counts come after the atoms.
        self.first = {sign * (2 + p): p for p in position.values() for sign in (1, -1)}
        """The position of a formula's earliest atom."""
        self.work = 0
        """Operands handled so far."""
        self._counts: dict[int, tuple[tuple[int, ...], int, int]] = {}
        self._numbers: dict[tuple[tuple[int, ...], int, int], int] = {}
        self._branches: dict[int, tuple[int, int]] = {}

    def number(self, formula: Formula) -> int:
        match formula:
            case Atom(name):
                return 2 + self._position[name]
            case Not(operand):
                return -self.number(operand)
            case Count(operands, least, most):
                return self._count(map(self.number, operands), (), least, most)

    def branches(self, number: int) -> tuple[int, int]:
        """What is left when the formula's earliest atom is false, and when it is true."""
        if number not in self._branches:
            if_false, if_true = self._split(abs(number))
            self._branches[number] = (if_false, if_true) if number > 0 else (-if_false, -if_true)
        return self._branches[number]

    def _split(self, number: int) -> tuple[int, int]:
        if number not in self._counts:
            return FALSE, TRUE
        operands, least, most = self._counts[number]
        touched = 1
        while touched < len(operands) and self.first[operands[touched]] == self.first[number]:
            touched += 1
        if_false, if_true = zip(*map(self.branches, operands[:touched]), strict=True)
        rest = operands[touched:]
        return self._count(if_false, rest, least, most), self._count(if_true, rest, least, most)

    def _count(self, fresh: Iterable[int], rest: tuple[int, ...], least: int, most: int) -> int:
        """The count over `fresh` and `rest`; `rest` holds no constant and is sorted by earliest atom."""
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
        number = self._numbers.setdefault(key, 2 + len(self._position) + len(self._numbers))
        self._counts[number] = key
        self.first[number] = self.first[-number] = self.first[operands[0]]
        return number
