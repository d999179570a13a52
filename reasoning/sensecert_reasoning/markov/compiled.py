"""Rules compiled for inference, and the bounds on any one of their atoms."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, logsumexp

from sensecert_reasoning.arrays import (
    EPSILON,
    HUGE,
    Bools,
    Floats,
    Ints,
    cache_size,
    is_possible,
    restore_infinities,
)
from sensecert_reasoning.errors import Place, RulesError
from sensecert_reasoning.language.rules import Atom, Count, Formula, Rule, Rules, equivalent
from sensecert_reasoning.markov.bounds.corners import Corners, Lead
from sensecert_reasoning.markov.bounds.cubes import Cube, Partition
from sensecert_reasoning.markov.bounds.directions import Structure
from sensecert_reasoning.markov.bounds.multipliers import Method, relaxed_minimum
from sensecert_reasoning.markov.bounds.search import Ratio
from sensecert_reasoning.markov.bounds.shortlists import Shortlists
from sensecert_reasoning.markov.bounds.tables import MAX_CELLS
from sensecert_reasoning.markov.compile.diagram import compile_diagram
from sensecert_reasoning.markov.oracle import Event, Oracle, literals_at
from sensecert_reasoning.regions.box import Bounds, Box, weight_rows
from sensecert_reasoning.regions.partial_attack import Region, bounds_over, unknown
from sensecert_reasoning.timing import OutOfTimeError, attempt

# Past this many exclusive classes, bounding one against each of the others takes too long.
_MAX_EXCLUSIVE = 128
# A box that is searched on its own costs at least this many that are bounded as a batch.
_SEARCH_EFFORT = 16
# The part of a time limit that the search may take. The rest is kept for looser and quicker bounds.
_SEARCH_SHARE = 0.7


def evidence(low: Floats, high: Floats) -> Bools:
    """Which intervals [rows, n] are a point at infinity."""
    return (low >= HUGE) | (high <= -HUGE)


class CompiledRules:
    """Exact sums over worlds, and bounds on them. The first `sensed` of `atoms` have weights.

    `definitions` adds atoms, after the others, that no rule names and that each stand for a formula.
    """

    def __init__(
        self, rules: Rules, atoms: Sequence[str], sensed: int, definitions: Mapping[str, Formula]
    ) -> None:
        defining = (
            Rule(equivalent(f, Atom(name)), None, Place(rules.source), name)
            for name, f in definitions.items()
        )
        rules, atoms = Rules((*rules, *defining), rules.source), (*atoms, *definitions)
        diagram = compile_diagram(rules.rules, atoms, rules.source)
        self.rules, self.atoms, self.sensed, self.definitions = rules, atoms, sensed, definitions
        self.oracle, self.diagram = Oracle(diagram, atoms), diagram.packed()
        self._structure = Structure(rules.rules, definitions, atoms, sensed, self.oracle)
        self.soft_total = sum(abs(rule.weight or 0.0) for rule in rules)
        self._worlds = self.oracle.worlds and Partition.of_worlds(self.oracle.worlds)
        self.lead = lru_cache(cache_size(sensed))(self._find_lead)
        """log P(atom) - log P(rival), for two atoms."""
        self.corners = lru_cache(cache_size(MAX_CELLS // 2))(partial(Corners.of, self.diagram, atoms, sensed))
        """What sweeps the corners of a box for a tuple of events, if the diagram is narrow enough."""
        self._shortlists = Shortlists(self.corners, self._structure.slack)
        self._odds = lru_cache(cache_size(len(atoms)))(self._find_odds)
        self._class_cubes = lru_cache(cache_size(_MAX_EXCLUSIVE * len(atoms)))(self._find_class_cubes)
        cells = self._worlds.true.size if self._worlds else _MAX_EXCLUSIVE * len(atoms)
        self._cube = lru_cache(cache_size(cells))(self._find_cube)

    def ratio(self, top: Event, bottom: Event) -> Ratio:
        directions = self._structure.directions(top, bottom)
        return Ratio(self.oracle, top, bottom, directions, self._structure.slack, self.corners)

    def marginal(self, atom: int, weights: ArrayLike) -> Floats:
        """The probability [...] of one atom at weights [..., n]."""
        rows, shape = weight_rows(weights, self.sensed)
        if_false, if_true = self.oracle.log_sums_by_value(literals_at(rows), atom)
        self._require_a_world(np.maximum(if_false, if_true), rows, rows)
        probability: Floats = expit(if_true - if_false)
        return probability.reshape(shape)

    def marginals(self, atoms: Sequence[int], weights: ArrayLike) -> Floats:
        """The probabilities [..., atoms] of many, in one pass forward and one back."""
        rows, shape = weight_rows(weights, self.sensed)
        log_sum, probabilities = self.oracle.marginals(literals_at(rows))
        self._require_a_world(log_sum, rows, rows)
        return np.minimum(probabilities[:, atoms, 1], 1.0).reshape(*shape, len(atoms))

    def bounds(self, atom: int, region: Region, budget: int, method: Method = "exact") -> Bounds:
        """Bounds on the probability of one atom."""
        effort = max(_SEARCH_EFFORT, 2**self.sensed // _SEARCH_EFFORT if method == "grid" else 0)
        leads: list[Lead] = []
        if method == "exact" and not isinstance(region, Box):
            try:
                if self._is_closed(atom, budget) or self._is_monotone(atom):
                    effort = 1
                else:
                    leads = [ratio.lead for ratio in self._odds(atom)]
            except OutOfTimeError:
                return unknown(region)
        shortlist = partial(self.shortlist, leads, budget) if leads else None
        return bounds_over(region, partial(self._bounds, atom, method), budget, effort, shortlist)

    def shortlist(self, leads: Sequence[Lead], budget: int, boxes: Floats, choices: Bools) -> Bools | None:
        """A `Shortlist` for the least of each of these leads."""
        if evidence(*boxes[0]).any():
            return None
        horizon = float(self._horizon(np.concatenate(boxes)))
        return self._shortlists.of(leads, budget, boxes.clip(-2 * horizon, 2 * horizon), horizon, choices)

    def cubes_of(self, atoms: Sequence[int]) -> tuple[Partition, Ints] | None:
        """Where each of these atoms is a cube of worlds: all the cubes, and which is each atom's."""
        if self._worlds and (found := self._worlds.cubes_of(atoms)) is not None:
            return self._worlds, found
        cubes = self._class_cubes(self._group_of(atoms[0]))
        if cubes and (found := cubes.cubes_of(atoms)) is not None:
            return cubes, found
        return None

    def _is_closed(self, atom: int, budget: int) -> bool:
        """Whether to take the closed form: it is exact, or there is no budget to improve on it."""
        cube = self._cube(atom)
        return cube is not None and (cube.one_corner or not budget)

    def _is_monotone(self, atom: int) -> bool:
        directions = self._odds(atom)[0].directions
        return bool((directions.rising | directions.falling).all())

    def _bounds(self, atom: int, method: Method, box: Box, budget: int) -> Bounds:
        low, high = box.rows(self.sensed)
        cube = self._cube(atom) if method == "exact" and self._is_closed(atom, budget) else None
        if cube is not None and not evidence(low, high).any():
            lower, upper = cube.log_odds(low, high)
            exact = np.full(len(low), cube.one_corner)
        else:
            low, high, horizon = self.truncate(low, high)
            least, exact = self._least_odds(atom, low, high, horizon, budget, method)
            lower, upper = restore_infinities(least[0], horizon), -restore_infinities(least[1], horizon)
        shape = box.low.shape[:-1]
        return Bounds.from_log_odds(lower.reshape(shape), upper.reshape(shape), exact.reshape(shape))

    def _least_odds(
        self, atom: int, low: Floats, high: Floats, horizon: Floats, budget: int, method: Method
    ) -> tuple[Floats, Bools]:
        """Lower bounds [2, rows] on the log-odds for and against an atom, and where [rows] both are exact.

        Each is the best that any step proves, so a step that runs out of time can only leave it looser.
        """
        odds, searched = self._odds(atom), method == "exact"
        least, exact = np.full((2, len(low)), -np.inf), np.zeros((2, len(low)), dtype=np.bool_)
        if searched:
            with attempt(_SEARCH_SHARE):
                for side, ratio in enumerate(odds):
                    found = ratio.minimum(low, high, budget, horizon=horizon)
                    least[side], exact[side] = found.bound, found.exact
        for side, ratio in enumerate(odds):
            if (loose := ~exact[side]).any():
                with attempt(1 / (2 - side)):
                    bound = relaxed_minimum(
                        ratio, low[loose], high[loose], "gradient" if searched else method
                    )
                    least[side, loose] = np.maximum(least[side, loose], bound)
        if searched and (loose := ~(exact[0] & exact[1])).any():
            with attempt():
                ends = self._odds_from_leads(atom, low[loose], high[loose])
                least[:, loose] = np.maximum(least[:, loose], ends)
        return least, exact[0] & exact[1]

    def decoupled_lead(self, atom: int, rival: int, low: Floats, high: Floats) -> Floats:
        """A lower bound [rows] on log P(atom) - log P(rival), each taken at its own worst corner."""
        least = log_expit(self._odds(atom)[0].minimum(low, high, budget=0).bound)
        most = log_expit(-self._odds(rival)[1].minimum(low, high, budget=0).bound)
        # Both are at most 0, so this rounds the difference down.
        lead: Floats = least * (1 + 8 * EPSILON) - np.maximum(most, -HUGE) * (1 - 8 * EPSILON) - EPSILON
        return lead

    def truncate(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        """Finite boxes with the same extremes, and the `horizon` [rows] past which a log ratio is infinite.

        No finite log ratio reaches the horizon, and a weight of twice the horizon outweighs all else by
        more than float64 can tell from infinity. Evidence stays as it is.
        """
        observed = evidence(low, high)
        if observed.any():
            self._require_a_world(self.oracle.log_sum(literals_at(np.where(observed, low, 0.0))), low, high)
        horizon = self._horizon(np.stack([low, high]))
        limit = np.where(observed, HUGE, 2 * horizon[:, None])
        return low.clip(-limit, limit), high.clip(-limit, limit), horizon

    def _horizon(self, ends: Floats) -> Floats:
        """A size that no finite lead can reach, for the weights [ends, ..., n]."""
        sizes = np.abs(ends)
        finite = np.where(sizes < HUGE, sizes, 0.0).max(axis=0).sum(axis=-1)
        return np.asarray((finite + self.soft_total + self.oracle.entropy) * 1.001 + 50)

    def _odds_from_leads(self, atom: int, low: Floats, high: Floats) -> Floats:
        """Lower bounds [2, rows] on the log-odds for and against an atom of a group in which just one holds.

        The odds against it are the sum of Z_rival / Z_atom, and each term's directions are often provable.
        """
        if not (leads := [self.lead(atom, rival) for rival in self._group_of(atom) if rival != atom]):
            return np.full((2, len(low)), -np.inf)
        most = [-lead.minimum(low, high, budget=0).bound for lead in leads]
        least = [lead.inverse().minimum(low, high, budget=0).bound for lead in leads]
        odds: Floats = logsumexp(np.clip([most, least], -HUGE, HUGE), axis=1) * [[-1], [1]]
        odds -= 4 * EPSILON * (np.abs(odds) + len(leads) + 2)
        return odds

    def _group_of(self, atom: int) -> tuple[int, ...]:
        """The atoms of a hard `exactly_one` that has this one, if there is one that is small enough."""
        for rule in self.rules:
            group = rule.formula
            if (
                rule.weight is None
                and isinstance(group, Count)
                and group.least == group.most == 1 < len(rule.atoms) <= _MAX_EXCLUSIVE
                and group.operands == tuple(map(Atom, rule.atoms))
                and self.atoms[atom] in rule.atoms
            ):
                return tuple(map(self.atoms.index, rule.atoms))
        return ()

    def _find_lead(self, atom: int, rival: int) -> Ratio:
        return self.ratio(Event(atom, True), Event(rival, True))

    def _require_a_world(self, log_sum: Floats, low: Floats, high: Floats) -> None:
        if not (possible := is_possible(log_sum)).all():
            row = int(possible.argmin())
            observed = np.flatnonzero(evidence(low[row], high[row]))
            facts = ", ".join(f"{self.atoms[atom]} = {int(low[row, atom] > 0)}" for atom in observed[:20])
            raise RulesError(
                f"the hard rules allow no world with the evidence {facts}{', ...' * (len(observed) > 20)} "
                f"(row {row}); give one of these atoms an interval that is not exactly 0 or 1"
            )

    def _find_odds(self, atom: int) -> tuple[Ratio, Ratio]:
        """The log-odds for the atom, and against it."""
        odds = self.ratio(Event(atom, True), Event(atom, False))
        return odds, odds.inverse()

    def _find_class_cubes(self, group: tuple[int, ...]) -> Partition | None:
        all_hard = all(rule.weight is None for rule in self.rules)
        return Partition.of_classes(self.oracle, group) if group and all_hard else None

    def _find_cube(self, atom: int) -> Cube | None:
        if self.oracle.count == 1 or (found := self.cubes_of([atom])) is None:
            return None
        cubes, (own,) = found
        return Cube(cubes, own, np.delete(np.arange(len(cubes.true)), own), self.sensed)
