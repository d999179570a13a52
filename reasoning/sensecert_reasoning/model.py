"""Rules compiled for inference, and the bounds on any one of their atoms."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sensecert_reasoning.arrays import HUGE, Bools, Floats, is_possible, restore_infinities
from sensecert_reasoning.box import Bounds, Box
from sensecert_reasoning.conflict import contradiction
from sensecert_reasoning.diagram import compile_diagram
from sensecert_reasoning.directions import Structure
from sensecert_reasoning.errors import RulesError
from sensecert_reasoning.oracle import Event, Oracle, literals_at
from sensecert_reasoning.rules import Rules
from sensecert_reasoning.search import Ratio
from sensecert_reasoning.single_world import SingleWorld


def evidence(low: Floats, high: Floats) -> Bools:
    """Which intervals [rows, n] are a point at infinity."""
    return (low == HUGE) | (high == -HUGE)


def cache_size(cells: int) -> int:
    """How many tables of `cells` numbers a cache may hold: some 16 MB of them."""
    return max(1, min(1024, (1 << 21) // max(cells, 1)))


class Model:
    """An oracle with what is known of its structure. The first `sensed` of `atoms` carry weights."""

    def __init__(self, rules: Rules, atoms: Sequence[str], sensed: int) -> None:
        diagram = compile_diagram(rules.rules, atoms, rules.source)
        if diagram is None:
            raise contradiction(rules)
        self.atoms, self.sensed = atoms, sensed
        self.oracle = Oracle(diagram, atoms)
        self._structure = Structure(rules.rules, atoms, sensed, self.oracle)
        self._soft_total = sum(abs(rule.weight or 0.0) for rule in rules)
        worlds = self.oracle.worlds
        self._odds = lru_cache(cache_size(len(atoms)))(self._find_odds)
        self._single_world = lru_cache(cache_size(worlds.values.size if worlds else 0))(
            self._find_single_world
        )

    def ratio(self, top: Event, bottom: Event) -> Ratio:
        return Ratio(self.oracle, top, bottom, self._structure.directions(top, bottom))

    def marginals(self, atoms: Sequence[int], point: Box) -> Floats:
        """The probabilities [..., atoms] at a box that is a point."""
        weights, _ = point.rows(self.sensed)
        log_sum, probabilities = self.oracle.marginals(literals_at(weights))
        self._require_a_world(log_sum, weights, weights)
        return np.minimum(probabilities[:, atoms, 1], 1.0).reshape(*point.low.shape[:-1], len(atoms))

    def bounds(self, atom: int, box: Box, budget: int) -> Bounds:
        """Bounds on the probability of one atom."""
        low, high = box.rows(self.sensed)
        world = self._single_world(atom)
        if world is not None and not evidence(low, high).any():
            lower, upper = world.log_odds(low, high)
            exact = np.ones(len(low), dtype=np.bool_)
        else:
            low, high, horizon = self.truncate(low, high)
            never = np.full(len(low), np.inf)
            least, most = (r.minimum(low, high, budget, never, sign_only=False) for r in self._odds(atom))
            lower, upper = restore_infinities(least.bound, horizon), -restore_infinities(most.bound, horizon)
            exact = least.exact & most.exact
        shape = box.low.shape[:-1]
        return Bounds.from_log_odds(lower.reshape(shape), upper.reshape(shape), exact.reshape(shape))

    def truncate(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        """Finite boxes with the same extremes, and the `horizon` [rows] past which a log ratio is infinite.

        No finite log ratio reaches the horizon, and a weight of twice the horizon outweighs all else by
        more than float64 can tell from infinity. Evidence stays as it is.
        """
        observed = evidence(low, high)
        if observed.any():
            self._require_a_world(self.oracle.log_sum(literals_at(np.where(observed, low, 0.0))), low, high)
        sizes = np.abs(np.stack([low, high]))
        finite = np.where(sizes < HUGE, sizes, 0.0).max(axis=0).sum(axis=1)
        horizon = (finite + self._soft_total + self.oracle.entropy) * 1.001 + 50
        limit = np.where(observed, HUGE, 2 * horizon[:, None])
        return low.clip(-limit, limit), high.clip(-limit, limit), horizon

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
        odds = self.ratio(Event(atom, True), Event(atom, False))
        return odds, odds.inverse()

    def _find_single_world(self, atom: int) -> SingleWorld | None:
        worlds = self.oracle.worlds
        if worlds is None or len(worlds.values) == 1 or np.count_nonzero(worlds.values[:, atom]) != 1:
            return None
        holds = worlds.values[:, atom]
        return SingleWorld(worlds, int(holds.argmax()), np.flatnonzero(~holds), self.sensed)
