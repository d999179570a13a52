"""The choice among classes, and the margin that certifies it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from sensecert_reasoning.arrays import Bools, Floats, Ints, cache_size, restore_infinities
from sensecert_reasoning.explanation import Tension
from sensecert_reasoning.interfaces import Decider
from sensecert_reasoning.markov.bounds.corners import Lead
from sensecert_reasoning.markov.bounds.cubes import Cube
from sensecert_reasoning.markov.bounds.directions import Directions
from sensecert_reasoning.markov.bounds.pooled import Factors
from sensecert_reasoning.markov.bounds.search import QUICK_SWEEP, UNDERFLOW, Minimum, Ratio, relaxed_literals
from sensecert_reasoning.markov.bounds.sweep import free_in
from sensecert_reasoning.markov.compiled import CompiledRules, evidence
from sensecert_reasoning.markov.oracle import Event, literals_at
from sensecert_reasoning.markov.tension import tensions
from sensecert_reasoning.regions.box import Bounds, Box, Margin
from sensecert_reasoning.regions.partial_attack import PartialAttack, Region
from sensecert_reasoning.regions.pools import Pooling
from sensecert_reasoning.timing import checkpoint

# Past this many classes, finding the directions against every rival costs more time than it is worth.
_MAX_CLASSES_FOR_DIRECTIONS = 128


class Decision(Decider):
    """A choice among atoms of a `MarkovNetwork`. Its margins are differences of log probabilities."""

    def __init__(self, model: CompiledRules, atoms: Sequence[int], budget: int) -> None:
        super().__init__([model.atoms[atom] for atom in atoms], budget)
        self._model, self._atoms = model, list(atoms)
        self._events = tuple(Event(atom, True) for atom in atoms)
        cells = len(atoms) * model.sensed
        self._cube = lru_cache(cache_size(cells))(self._find_cube)
        self._sides = lru_cache(cache_size(model.sensed))(self._find_sides)
        self._poolings: dict[tuple[int, int], Pooling | None] = {}
        self._cubes = model.cubes_of(self._atoms)

    def marginals(self, weights: ArrayLike) -> Floats:
        return self._model.marginals(self._atoms, weights)

    def bounds(self, label: int, box: Region) -> Bounds:
        return self._model.bounds(self._atoms[self._checked(label)], box, self._budget)

    def sides(self, label: int) -> tuple[Bools, Bools]:
        needs_low, needs_high = self._sides(self._checked(label))
        return needs_low.copy(), needs_high.copy()

    def pooling(self, sensor: slice) -> Pooling | None:
        if (span := (sensor.start, sensor.stop)) not in self._poolings:
            model, classes = self._model, self._atoms
            useless = len(classes) > _MAX_CLASSES_FOR_DIRECTIONS or set(range(*span)) <= set(classes)
            factors = Factors(model.oracle, sensor, classes, model.lead)
            self._poolings[span] = None if useless else factors.pooling(model.soft_total)
        return self._poolings[span]

    def owners(self) -> Ints | None:
        if (worlds := self._model.oracle.worlds) is None or worlds.penalty.any():
            return None
        sensed, classes = worlds.values[:, : self._model.sensed], worlds.values[:, self._atoms]
        counts = (sensed.sum(axis=0), sensed.sum(axis=1), classes.sum(axis=1))
        if not (all((each == 1).all() for each in counts) and classes.any(axis=0).all()):
            return None
        return np.asarray(classes.argmax(axis=1)[sensed.argmax(axis=0)])

    def _lead(self, label: int, rival: int, weights: Floats) -> Floats:
        return self._ratio(label, rival).at(weights)[0]

    def _tensions(self, weights: Floats) -> tuple[Tension, ...]:
        return tensions(self._model, weights)

    def _worst(self, label: int, region: Region, sign_only: bool) -> tuple[Margin, Box]:
        if isinstance(region, PartialAttack) and (cube := self._cube(label)) is not None:
            benign, attacked = (
                np.stack(b.rows(self._model.sensed), 1) for b in (region.benign, region.attacked)
            )
            if not evidence(benign[:, 0], benign[:, 1]).any():
                shape = region.benign.low.shape
                value, chosen = np.empty(len(benign)), np.empty(benign[:, 0].shape, dtype=np.bool_)
                for row, boxes in enumerate(zip(benign, attacked, strict=True)):
                    checkpoint()
                    value[row], chosen[row] = cube.worst_attack(*boxes, region.unit_of, region.count)
                box = region.box(chosen.reshape(shape))
                least = restore_infinities(value).reshape(shape[:-1])
                return replace(self._margin(label, sign_only, box, self._budget), value=least), box
        return super()._worst(label, region, sign_only)

    def _margin(self, label: int, sign_only: bool, box: Box, budget: int) -> Margin:
        low, high = box.rows(self._model.sensed)
        if (cube := self._cube(label)) is None or evidence(low, high).any():
            low, high, horizon = self._model.truncate(low, high)
            margin = self._sweep(label, low, high, budget) or self._search(
                label, low, high, budget, sign_only
            )
            return replace(margin, value=restore_infinities(margin.value, horizon)).shaped_as(box)
        leads = cube.least_leads(low, high)
        rival, value = leads.argmin(axis=1), restore_infinities(leads.min(axis=1))
        exact = np.ones(len(low), dtype=np.bool_)
        return Margin(value, rival + (rival >= label), cube.corners[rival], exact).shaped_as(box)

    def _leads(self, label: int, rival: int, box: Box, sign_only: bool) -> Floats:
        low, high = box.rows(self._model.sensed)
        if (cube := self._cube(label)) is not None and not evidence(low, high).any():
            return np.insert(restore_infinities(cube.least_leads(low, high)[0]), label, -np.inf)
        low, high, horizon = self._model.truncate(low, high)
        (leads,) = self._floors(label, low, high)
        if leads[rival] <= 0 or not sign_only:
            least = self._least_lead(
                label, rival, low, high, self._budget // 2, np.full(1, np.inf), sign_only
            )
            leads[rival] = max(leads[rival], least.bound[0])
        leads[label] = -np.inf
        return restore_infinities(leads, horizon)

    def _shortlist(self, label: int, boxes: Floats, choices: Bools) -> Bools | None:
        lead = Lead(self._events, label, self._directions(label))
        return self._model.shortlist([lead], self._budget, boxes, choices)

    def _directions(self, label: int) -> Directions:
        """The directions on which the leads over all rivals agree."""
        needs_low, needs_high = self._sides(label)
        return Directions(~needs_high, ~needs_low)

    def _sweep(self, label: int, low: Floats, high: Floats, budget: int) -> Margin | None:
        """Meets all rivals at once, at every corner of the two-sided atoms, if that is quick."""
        if not len(low) or (corners := self._model.corners(self._events)) is None:
            return None
        start, end = self._directions(label).narrowed(low, high)
        if corners.cost(free_in(start, end)) > min(budget, 4 * QUICK_SWEEP):
            return None
        least = corners.least(label, start, end)
        if np.isnan(least.lead).any():
            return None
        value = least.lead - least.error - self._ratio(label, int(label == 0)).slack
        corner = np.where(least.corner, end, start) > low
        return Margin(value, least.rival, corner, np.ones(len(low), dtype=np.bool_))

    def _search(self, label: int, low: Floats, high: Floats, budget: int, sign_only: bool) -> Margin:
        """Takes the rivals in order of threat, and skips those that cannot lower the answer."""
        floors = self._floors(label, low, high)
        exact = floors == np.inf
        # Over the rivals searched so far: the least bound, and the least value at a corner.
        proven, found = np.full((2, len(low)), np.inf)
        rival = np.full(len(low), int(label == 0))
        corner = np.zeros(low.shape, dtype=np.bool_)
        searched = 0
        for other in np.argsort(floors.min(axis=0, initial=np.inf), kind="stable").tolist():
            matters = floors[:, other] < proven
            if sign_only and searched:
                matters &= (floors[:, other] <= 0) & (proven > 0)
            if not len(rows := np.flatnonzero(matters)):
                continue
            # The k-th rival gets 1/k of half the budget, so all branching grows only as log(classes).
            searched += 1
            share = budget // (2 * searched)
            least = self._least_lead(label, other, low[rows], high[rows], share, found[rows], sign_only)
            floors[rows, other] = np.maximum(floors[rows, other], least.bound)
            exact[rows, other] = least.exact
            proven[rows] = np.minimum(proven[rows], floors[rows, other])
            worse = least.found < found[rows]
            rows = rows[worse]
            found[rows], rival[rows], corner[rows] = least.found[worse], other, least.corner[worse]
        value = floors.min(axis=1)
        attained = np.asarray((exact & (floors == value[:, None])).any(axis=1))
        return Margin(value, rival, corner, attained)

    def _least_lead(
        self, label: int, rival: int, low: Floats, high: Floats, budget: int, enough: Floats, sign_only: bool
    ) -> Minimum:
        least = self._ratio(label, rival).minimum(low, high, budget, enough, sign_only)
        # Where the search left the sign open, the two marginals' own bounds may still lie apart.
        if (open_ := (least.bound <= 0) & (least.found > 0)).any():
            lead = self._model.decoupled_lead(self._atoms[label], self._atoms[rival], low[open_], high[open_])
            least.bound[open_] = np.maximum(least.bound[open_], lead)
        return least

    def _floors(self, label: int, low: Floats, high: Floats) -> Floats:
        """Lower bounds [rows, classes] on the lead over every rival at once; inf for the label itself."""
        oracle = self._model.oracle
        _, shares = oracle.marginals(literals_at((low + high) / 2))
        least, most = relaxed_literals(low, high, shares[:, : low.shape[1], 1] > 0.5)
        own = oracle.log_sum(least, Event(self._atoms[label], True))
        total, shares = oracle.marginals(most)
        rivals = total[:, None] + np.log(shares[:, self._atoms, 1] + UNDERFLOW)
        error = oracle.rounding_error(own)[:, None] + oracle.share_error(rivals + total[:, None])
        floors = restore_infinities(own[:, None] - rivals - error)
        floors[:, label] = np.inf
        return floors

    def _ratio(self, label: int, rival: int) -> Ratio:
        return self._model.lead(self._atoms[label], self._atoms[rival])

    def _find_cube(self, label: int) -> Cube | None:
        if self._cubes is None:
            return None
        partition, cube_of = self._cubes
        return Cube(partition, cube_of[label], np.delete(cube_of, label), self._model.sensed)

    def _find_sides(self, label: int) -> tuple[Bools, Bools]:
        if (cube := self._cube(label)) is not None:
            return cube.sides
        if len(self._atoms) > _MAX_CLASSES_FOR_DIRECTIONS:
            both = np.ones(self._model.sensed, dtype=np.bool_)
            return both, both
        each = [self._ratio(label, rival).directions for rival in range(len(self._atoms)) if rival != label]
        return ~np.all([d.falling for d in each], axis=0), ~np.all([d.rising for d in each], axis=0)
