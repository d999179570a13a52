"""The states that the hard rules allow, and a way to get from a state that is nearly one to one that is."""

from bisect import bisect_left
from fractions import Fraction

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack

from sensecert_reasoning.arrays import EPSILON, Bools, Floats
from sensecert_reasoning.errors import Place, RulesError, require_at_most
from sensecert_reasoning.soft.elimination import ONE, eliminate
from sensecert_reasoning.soft.hinges import Hinges, sizes_of

MAX_HARD_ROWS = 20_000


class Polytope:
    """`basis @ y + origin` satisfies the equalities, and `walls @ y + offsets <= 0` are the inequalities.

    Linear programs only suggest which rows are equalities and where the inside is. The equalities are then
    solved exactly, and `anchor` is checked to be strictly within the walls, so nothing rests on a tolerance.
    Only the atoms of hard rules have walls at 0 and 1 here.
    """

    def __init__(self, hinges: Hinges, place: Place) -> None:
        hard, atoms = np.flatnonzero(hinges.hard), hinges.matrix.shape[1]
        require_at_most(MAX_HARD_ROWS, len(hard), "hard clauses", place)
        bound = np.unique(hinges.matrix[hard].indices)
        unit = eye_array(atoms, format="csr")[bound]
        rows = csr_array(vstack([hinges.matrix[hard], -unit, unit]))
        offsets = np.concatenate([hinges.offsets[hard, 0], np.zeros(len(bound)), -np.ones(len(bound))])
        loose, inside = np.ones(0, dtype=np.bool_), np.full((atoms, 1), 0.5)
        if len(hard):
            _require_feasible(hinges)
            loose, inside[bound, 0] = _interior(rows[:, bound], offsets, place)
        self.walls, self.offsets = rows[np.flatnonzero(loose)], offsets[loose, None]
        self.basis, self.origin = _affine_hull(rows[np.flatnonzero(~loose)], offsets[~loose], place)
        # For any y in the unit cube, these bound the rounding of one coordinate on the hull and of one wall.
        lengths = np.diff(self.basis.indptr) + 3
        reach: Floats = abs(self.basis).sum(axis=1) + np.abs(self.origin[:, 0])
        self.rounding = EPSILON * (float((lengths * reach).max(initial=0)) + 4 * float(reach.max(initial=1)))
        size = sizes_of(self.walls).sum(axis=1)[:, None] + np.abs(self.offsets)
        self._doubt = size * (self.rounding + EPSILON * (size + 2) * reach.max(initial=1))
        self.anchor: Floats = self.basis @ inside.clip(0, 1) + self.origin
        self._room = -(self.walls @ self.anchor + self.offsets) - self._doubt
        if not (self._room > 0).all():
            raise _too_thin(place)

    def repair(self, states: Floats) -> Floats:
        """For states in the unit cube: points within `rounding`, atom by atom, of ones that are allowed."""
        flat = self.basis @ states + self.origin
        excess = np.maximum(self.walls @ flat + self.offsets + self._doubt, 0)
        share = np.minimum((excess / (excess + self._room)).max(axis=0, initial=0) * (1 + 8 * EPSILON), 1)
        return np.asarray((flat + share * (self.anchor - flat)).clip(0, 1))


def _require_feasible(hinges: Hinges) -> None:
    hard = np.flatnonzero(hinges.hard)

    def conflicts(last: int) -> bool:
        rows = hard[: last + 1]
        return _maximise(0, hinges.matrix[rows], -hinges.offsets[rows, 0], Bounds(0, 1)) is None

    if conflicts(len(hard) - 1):
        rule = hinges.sources[hinges.source[hard[bisect_left(range(len(hard)), True, key=conflicts)]]]
        raise RulesError(
            f"{rule.place}: no truth values satisfy `{rule.text}` and the hard rules before it; "
            "remove one, or give it a weight"
        )


def _interior(rows: "csr_array[np.float64]", offsets: Floats, place: Place) -> tuple[Bools, Floats]:
    """Which rows can be strict, and the point that leaves the most room at all of those."""
    count, atoms = rows.shape
    # With the polytope scaled by a free factor, every row that can have any room can have a room of 1.
    sizes = [atoms, 1, count]
    limits = Bounds(np.repeat([0, 1, 0], sizes), np.repeat([np.inf, np.inf, 1], sizes))
    cone = csr_array(hstack([rows, csr_array(offsets[:, None]), eye_array(count)]))
    if (scaled := _maximise(count, cone, np.zeros(count), limits)) is None:
        raise _too_thin(place)
    loose = scaled[-count:] > 0.5
    padded = csr_array(hstack([rows, csr_array(loose[:, None] * 1.0)]))
    if (centre := _maximise(1, padded, -offsets, Bounds(0, 1))) is None:
        raise _too_thin(place)
    return loose, centre[:atoms]


def _maximise(last: int, rows: "csr_array[np.float64]", most: Floats, limits: Bounds) -> Floats | None:
    """The x with `rows @ x <= most` whose `last` entries have the largest sum, if there is one."""
    costs = np.repeat([0.0, -1.0], [rows.shape[1] - last, last])
    return milp(costs, constraints=LinearConstraint(rows, ub=most), bounds=limits).x


def _affine_hull(
    rows: "csr_array[np.float64]", offsets: Floats, place: Place
) -> "tuple[csr_array[np.float64], Floats]":
    atoms = rows.shape[1]
    equations = (
        {ONE: Fraction(offset)}
        | dict(zip(rows.indices[a:b].tolist(), map(Fraction, rows.data[a:b]), strict=True))
        for a, b, offset in zip(rows.indptr[:-1], rows.indptr[1:], offsets, strict=True)
    )
    free, origin = np.ones(atoms), np.zeros((atoms, 1))
    basis = diags_array(free).tolil()
    for pivot, terms in eliminate(equations, place).items():
        basis[pivot, pivot], origin[pivot] = 0, float(terms.pop(ONE, 0))
        for atom, value in terms.items():
            basis[pivot, atom] = float(value)
    return csr_array(basis), origin


def _too_thin(place: Place) -> RulesError:
    return RulesError(
        f"{place}: the hard rules leave too little room to prove that they can hold; soften some"
    )
