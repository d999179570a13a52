"""The addends of sums, as lists that share their tails, so that a layer handles only its own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import gcd

from sensecert_reasoning.timing import checking

# (an undecided formula's number, its weight)
Addend = tuple[int, int]


@dataclass(frozen=True, slots=True, eq=False)
class Addends:
    """A list by earliest atom. Any part of it adds up to a multiple of `step`, from `low` to `high`."""

    head: Addend = (0, 0)
    rest: "Addends | None" = None
    low: int = 0
    high: int = 0
    step: int = 0


NO_ADDENDS = Addends()


class AddendLists:
    """Makes equal lists one object. `first` has the position of each formula's earliest atom."""

    def __init__(self, first: Mapping[int, int]) -> None:
        self._first = first
        self._lists: dict[tuple[Addend, int], Addends] = {}

    def cut(self, addends: Addends, end: int) -> tuple[list[Addend], Addends]:
        """The addends that have an atom before position `end`, and the rest."""
        before = []
        while addends.rest is not None and self._first[addends.head[0]] < end:
            before.append(addends.head)
            addends = addends.rest
        return before, addends

    def joined(self, front: Iterable[Addend], rest: Addends) -> Addends:
        """`front` has to come before all of `rest`."""
        for head in checking(
            sorted(front, key=lambda addend: (self._first[addend[0]], addend), reverse=True)
        ):
            if (key := (head, id(rest))) not in self._lists:
                weight = head[1]
                low, high = rest.low + min(weight, 0), rest.high + max(weight, 0)
                self._lists[key] = Addends(head, rest, low, high, gcd(rest.step, weight))
            rest = self._lists[key]
        return rest
