"""What every kind of reasoner offers. Weights are log-odds [..., n], one for each of the n sensed atoms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from sensecert_reasoning.arrays import Bools, Floats, Ints, past_all
from sensecert_reasoning.errors import RulesError, require_distinct
from sensecert_reasoning.explanation import Explanation, Tension
from sensecert_reasoning.regions.box import Bounds, Box, Margin
from sensecert_reasoning.regions.partial_attack import Region
from sensecert_reasoning.regions.pools import Pooling
from sensecert_reasoning.regions.prospects import could_prove

_BATCH_CELLS = 1 << 18
_NEGLIGIBLE = 1e-9


class Decider(ABC):
    """A choice among classes, made by `Reasoner.decision`. A label is an index into `classes`."""

    def __init__(self, classes: Sequence[str], budget: int) -> None:
        if len(classes) < 2:
            raise RulesError(f"found the classes {list(classes)}, expected at least two")
        require_distinct(classes, "classes")
        self.classes, self._budget = tuple(classes), budget

    @abstractmethod
    def marginals(self, weights: ArrayLike) -> Floats:
        """The probability [..., classes] of each class at weights [..., n]."""

    @abstractmethod
    def bounds(self, label: int, box: Region) -> Bounds:
        """Lower and upper bounds on the probability of one class, over all weights in the box."""

    @abstractmethod
    def sides(self, label: int) -> tuple[Bools, Bools]:
        """Which of a box's low ends [n], and which of its high ends [n], can affect the label's margin."""

    def margin(self, label: int, box: Region, *, sign_only: bool = False) -> Margin:
        """A proven lower bound on the label's lead over every other class, everywhere in the box.

        With `sign_only`, the search stops once the sign is settled. The value is still a lower bound.
        """
        return self._worst(self._checked(label), box, sign_only)[0]

    def pooling(self, sensor: slice) -> Pooling | None:
        """The pools of a sensor that votes for just one of these atoms, if they can tighten a margin."""
        return None

    def owners(self) -> Ints | None:
        """The class [n] of each sensed atom, if there is just one world for each, and no soft rule."""
        return None

    def could_prove(self, lowest: Region, highest: Region, centre: Floats) -> bool:
        """False only if no class has a positive margin in any region [n] between these two.

        Such a region has high ends at least those of `lowest`, and low ends at most those of `highest`. The
        weights `centre` [n] guide the search.
        """
        worst = partial(self._worst, sign_only=True)
        return could_prove(lowest, highest, centre, self.marginals(centre), worst, self._leads)

    def explain(self, label: int, box: Region, centre: ArrayLike) -> Explanation:
        """What limits the margin in one box [n]. Costs are measured from the weights `centre` [n]."""
        margin, worst = self._worst(self._checked(label), box, sign_only=False)
        start = Box(centre, centre).low
        if worst.low.ndim != 1 or start.shape != worst.low.shape:
            raise ValueError(f"found a box {worst.low.shape} and a centre {start.shape}, expected both [n]")
        ends = np.stack([start, np.where(margin.corner, worst.high, worst.low)])
        limit = past_all(ends)
        start, witness = ends.clip(-limit, limit)
        # Each point moves one sensor, but for the first, which moves none.
        n, each = len(start), []
        for first in range(-1, n, step := 1 + _BATCH_CELLS // (n + 1)):
            moved = np.arange(first, min(first + step, n))[:, None] == np.arange(n)
            each.append(self._lead(label, int(margin.rival), np.asarray(np.where(moved, witness, start))))
        leads = np.concatenate(each)
        # A lead that is infinite at finite weights is so at all of them.
        leads = np.where(np.isfinite(leads), leads, 0.0)
        costs = leads[0] - leads[1:]
        costs[costs <= _NEGLIGIBLE] = 0
        return Explanation(int(margin.rival), margin.corner, costs, self._tensions(witness))

    def _worst(self, label: int, region: Region, sign_only: bool) -> tuple[Margin, Box]:
        """The margin, and the box of a partial attack to which its corner belongs."""
        if isinstance(region, Box):
            return self._margin(label, sign_only, region, self._budget), region
        whole = self._margin(label, sign_only, everywhere := region.box(region.unit_of >= 0), self._budget)
        if sign_only and (whole.value > 0).all():
            return replace(whole, exact=np.zeros_like(whole.exact)), everywhere
        value: Floats = np.array(whole.value)
        rival, corner, exact = np.array(whole.rival), np.array(whole.corner), np.array(whole.exact)
        chosen = np.zeros_like(corner)
        for row in region.rows():
            choices, complete = region.contenders(row, self._budget, partial(self._shortlist, label))
            each = self._margin(label, sign_only, region.box(choices, row), self._budget // len(choices))
            worst = each.value.argmin()
            value[row], exact[row] = max(value[row], each.value[worst]), complete and each.exact[worst]
            rival[row], corner[row], chosen[row] = each.rival[worst], each.corner[worst], choices[worst]
        return Margin(value, rival, corner, exact), region.box(chosen)

    @abstractmethod
    def _margin(self, label: int, sign_only: bool, box: Box, budget: int) -> Margin: ...

    @abstractmethod
    def _leads(self, label: int, rival: int, box: Box, sign_only: bool) -> Floats:
        """Lower bounds [classes] on the label's leads in one box. Only `rival` need be searched."""

    @abstractmethod
    def _lead(self, label: int, rival: int, weights: Floats) -> Floats:
        """The label's lead [rows] over one rival at weights [rows, n]."""

    def _shortlist(self, label: int, boxes: Floats, choices: Bools) -> Bools | None:
        """A `Shortlist` for the label's margin."""
        return None

    def _tensions(self, weights: Floats) -> tuple[Tension, ...]:
        return ()

    def _checked(self, label: int) -> int:
        if not 0 <= label < len(self.classes):
            raise ValueError(f"found the label {label}, expected 0 to {len(self.classes) - 1}")
        return int(label)


class Reasoner(Protocol):
    """Combines what the sensors report into beliefs about all atoms. `atoms` starts with the `sensed`."""

    sensed: tuple[str, ...]
    atoms: tuple[str, ...]

    def marginal(self, query: str, weights: ArrayLike) -> Floats:
        """The probability [...] of a query at weights [..., n]."""

    def bounds(self, query: str, box: Region) -> Bounds:
        """Lower and upper bounds on the probability of a query, over all weights in the box."""

    def decision(self, classes: Sequence[str]) -> Decider:
        """The choice among two or more atoms."""

    def verdict(self, query: str) -> Decider:
        """The choice between a query's being true, which comes first, and its being false."""
