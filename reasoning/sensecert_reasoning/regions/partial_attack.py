"""An attacker who can reach only some of the sensors, and chooses which."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from math import comb

import numpy as np

from sensecert_reasoning.arrays import HUGE, Bools, Floats, Ints
from sensecert_reasoning.regions.box import Bounds, Box
from sensecert_reasoning.timing import OutOfTimeError, attempt, checkpoint

# Each choice of units is a box of its own to bound, which costs about this much of the budget a sensor.
_CHOICE_COST = 32
_MAX_CHOICES = 4096

# From the benign and the attacked box [2, 2, n], and choices [choices, n]: those that may be the worst.
Shortlist = Callable[[Floats, Bools], Bools | None]


@dataclass(frozen=True, eq=False)
class PartialAttack:
    """The weights possible when an attacker chooses at most `count` units. It can stand in for a `Box`.

    The chosen units' weights lie anywhere in `attacked`, and the others in `benign`. A unit is a list of
    atom indices, such as the outputs of one sensor. By default each atom is a unit.
    """

    benign: Box
    attacked: Box
    count: int
    units: Sequence[Sequence[int]] | None = None
    unit_of: Ints = field(init=False, repr=False)
    """The unit [n] of each atom, or -1 for one that cannot be attacked."""

    def __post_init__(self) -> None:
        inner, outer = self.benign, self.attacked
        if inner.low.shape != outer.low.shape:
            raise ValueError(f"found boxes of shapes {inner.low.shape} and {outer.low.shape}, expected one")
        if (outside := (inner.low < outer.low) | (inner.high > outer.high)).any():
            at = np.argwhere(outside)[0].tolist()
            raise ValueError(f"the benign interval at {at} reaches outside the attacked one, expected inside")
        if self.count < 0:
            raise ValueError(f"found the count {self.count}, expected 0 or more")
        n = inner.low.shape[-1]
        unit_of = np.arange(n) if self.units is None else np.full(n, -1)
        for unit, atoms in enumerate(atoms for atoms in self.units or () if len(atoms)):
            for atom in atoms:
                if not 0 <= atom < n or unit_of[atom] >= 0:
                    raise ValueError(f"found the atom {atom} in a unit, expected 0 to {n - 1}, each once")
                unit_of[atom] = unit
        object.__setattr__(self, "unit_of", unit_of)

    @property
    def size(self) -> int:
        """The number of units."""
        return int(self.unit_of.max(initial=-1)) + 1

    def box(self, chosen: Bools, row: tuple[int, ...] = ()) -> Box:
        """The boxes [..., n] of one row of the batch, with the `chosen` atoms [..., n] attacked."""
        return Box(
            np.where(chosen, self.attacked.low[row], self.benign.low[row]),
            np.where(chosen, self.attacked.high[row], self.benign.high[row]),
        )

    def rows(self) -> Iterator[tuple[int, ...]]:
        return np.ndindex(self.benign.low.shape[:-1])

    def cover(self, budget: int) -> tuple[Bools, bool]:
        """Sets of atoms [choices, n] such that every attack is within one, and whether each is an attack.

        Where the choices are too many, units are merged into blocks: any k units lie within some k blocks.
        """
        limit = min(_MAX_CHOICES, budget // (_CHOICE_COST * max(len(self.unit_of), 1)))
        blocks = count = min(self.count, self.size)
        while blocks < self.size and comb(blocks + 1, count) <= max(limit, 1):
            blocks += 1
        block_of = np.where(self.unit_of < 0, -1, self.unit_of % max(blocks, 1))
        return _subsets(blocks, count)[:, block_of], blocks == self.size

    def contenders(
        self, row: tuple[int, ...], budget: int, shortlist: Shortlist | None, effort: int = 1
    ) -> tuple[Bools, bool]:
        """A `cover` of the worst attack on one row, for boxes that each cost `effort` times the usual."""
        ends = np.clip([[box.low[row], box.high[row]] for box in (self.benign, self.attacked)], -HUGE, HUGE)
        if (ends[0] == ends[1]).all():
            return np.zeros((1, len(self.unit_of)), dtype=np.bool_), True
        choices, complete = self.cover(budget // effort)
        if shortlist and len(choices) > 1:
            every, whole = (choices, True) if complete else self.cover(budget)
            few = shortlist(ends, every)
            if few is not None and len(few) <= len(choices):
                return few, whole
        return choices, complete


@lru_cache(8)
def _subsets(size: int, count: int) -> Bools:
    """[subsets, size + 1], of which the last column is false."""
    subsets = np.zeros((comb(size, count), size + 1), dtype=np.bool_)
    for subset, members in zip(subsets, combinations(range(size), count), strict=True):
        subset[list(members)] = True
    return subsets


Region = Box | PartialAttack


def unknown(region: Region) -> Bounds:
    """The bounds that take no time to prove."""
    shape = (region if isinstance(region, Box) else region.benign).low.shape[:-1]
    return Bounds(np.zeros(shape), np.ones(shape), np.zeros(shape, dtype=np.bool_))


def bounds_over(
    region: Region,
    bound: Callable[[Box, int], Bounds],
    budget: int,
    effort: int = 1,
    shortlist: Shortlist | None = None,
) -> Bounds:
    """Extends `bound`, which takes a box and a budget, to partial attacks and time limits.

    `effort` is the least that a box costs, in units of one that needs no search.
    """
    try:
        if isinstance(region, Box):
            return bound(region, budget)
        whole = bound(region.box(region.unit_of >= 0), budget)
    except OutOfTimeError:
        return unknown(region)
    lower, upper, exact = np.array(whole.lower), np.array(whole.upper), np.zeros_like(whole.exact)
    with attempt():
        checkpoint()
        for row in region.rows():
            choices, complete = region.contenders(row, budget, shortlist, effort)
            each = bound(region.box(choices, row), budget // len(choices))
            lower[row], upper[row] = max(lower[row], each.lower.min()), min(upper[row], each.upper.max())
            exact[row] = complete and each.exact.all()
    return Bounds(lower, upper, exact)
