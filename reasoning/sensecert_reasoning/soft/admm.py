"""The most probable state, by consensus ADMM."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.soft.duality import Duality
from sensecert_reasoning.soft.hinges import Hinges
from sensecert_reasoning.soft.polytope import Polytope
from sensecert_reasoning.timing import checkpoint

_PENALTIES = (0.1, 1000.0)
_PENALTY_STEP = 1.3
# The rows' part of the gap is linear in the error and the atoms' part quadratic, so the first is kept larger.
_BALANCE = (1.0, 30_000.0)
_RELAXATION = 1.7
# Bounding the error costs as much as several steps.
_STEPS_PER_CHECK = 25
_CELLS_PER_BATCH = 1 << 18


@dataclass(frozen=True, slots=True)
class Effort:
    """The solver stops once its error is provably within `tolerance`, or after `iterations`."""

    tolerance: float = 1e-4
    iterations: int = 5000


@dataclass(frozen=True, eq=False)
class Solution:
    """`states` [..., atoms] are provably within `errors` [...], in L2, of the most probable ones."""

    states: Floats
    errors: Floats


class Solver:
    """Each row has a copy of its atoms, and the copies are driven to agree.

    A copy differs from the consensus only along its row's coefficients, so one multiplier stands for the copy
    and its duals, and a step is two sparse products.
    """

    def __init__(self, hinges: Hinges, polytope: Polytope, effort: Effort) -> None:
        self.hinges, self.polytope, self.effort = hinges, polytope, effort
        self._duality = Duality(hinges, polytope.rounding)
        matrix = hinges.matrix
        self._transpose = csr_array(matrix.T)
        self._copies = np.diff(self._transpose.indptr)[:, None]
        squares: Floats = matrix.multiply(matrix).sum(axis=1)[:, None]
        self._lengths: Floats = np.where(squares > 0, squares, 1)

    def solve(self, targets: Floats) -> Solution:
        """The states nearest to `targets` [..., atoms], under the rules. Each row stops on its own."""
        rows = targets.reshape(-1, targets.shape[-1])
        states, errors = np.empty_like(rows), np.empty(len(rows))
        width = max(1, _CELLS_PER_BATCH // sum(self.hinges.matrix.shape))
        for start in range(0, len(rows), width):
            batch = slice(start, start + width)
            states[batch], errors[batch] = self._solve(rows[batch].T.copy())
        return Solution(states.reshape(targets.shape), errors.reshape(targets.shape[:-1]))

    def _solve(self, targets: Floats) -> tuple[Floats, Floats]:
        found, errors = np.empty_like(targets), np.empty(targets.shape[1])
        states, multipliers = targets.copy(), np.zeros((len(self._lengths), len(errors)))
        running, penalty, left = np.arange(len(errors)), np.ones(len(errors)), self.effort.iterations
        while len(running):
            steps = min(left, _STEPS_PER_CHECK)
            left -= steps
            consensus, prices = self._advance(states, multipliers, targets, penalty, steps)
            found[:, running] = allowed = self.polytope.repair(consensus)
            checkpoint()
            gap = self._duality.gap(allowed, prices, targets)
            errors[running] = gap.distance
            go_on = (
                (gap.distance > self.effort.tolerance) & (gap.rows + gap.atoms > gap.rounding) & (left > 0)
            )
            if self.hinges.hard.any():
                gap = self._duality.gap(consensus, prices, targets)  # the repair hides which part lags
            # A higher penalty closes the rows' part of the gap sooner, and the atoms' part later.
            change = (gap.rows > _BALANCE[1] * gap.atoms) * 1.0 - (gap.rows < _BALANCE[0] * gap.atoms)
            penalty = (penalty * _PENALTY_STEP**change).clip(*_PENALTIES)[go_on]
            running = running[go_on]
            states, multipliers, targets = (x.compress(go_on, axis=1) for x in (states, multipliers, targets))
        return found.T, errors

    def _advance(
        self, states: Floats, multipliers: Floats, targets: Floats, penalty: Floats, steps: int
    ) -> tuple[Floats, Floats]:
        """Moves the over-relaxed iterates in place, and returns the last plain ones, which are in range."""
        freedom = 1 / (1 + penalty * self._copies)
        step = penalty / (self._lengths + penalty * self._duality.give)
        memory = step * self._lengths / penalty
        consensus, prices = states, multipliers
        for _ in range(steps):
            checkpoint()
            consensus = states + freedom * (targets - states - self._transpose @ multipliers)
            np.minimum(np.maximum(consensus, 0, out=consensus), 1, out=consensus)
            moved = consensus - states
            prices = self.hinges.matrix @ (consensus + moved)
            prices += self.hinges.offsets
            prices *= step
            prices += memory * multipliers
            np.minimum(np.maximum(prices, 0, out=prices), self._duality.caps, out=prices)
            states += _RELAXATION * moved
            multipliers *= 1 - _RELAXATION
            multipliers += _RELAXATION * prices
        return consensus, prices
