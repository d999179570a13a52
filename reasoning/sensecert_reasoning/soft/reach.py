"""Where the most probable state can be while the sensors stay in a box. docs/soft-logic.md derives it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, Ints
from sensecert_reasoning.soft.admm import Solver
from sensecert_reasoning.soft.hinges import Hinges


@dataclass(frozen=True, eq=False)
class Structure:
    """Each atom's `component` of linked atoms, and its `sign`.

    Where signs are ±1, every row of the component pulls at most two signed atoms together. Elsewhere it is 0.
    """

    component: Ints
    sign: Ints

    @cached_property
    def members(self) -> "csr_array[np.float64]":
        """[atoms, components]: 1 where the atom belongs."""
        return csr_array((np.ones(len(self.sign)), (np.arange(len(self.sign)), self.component)))

    @cached_property
    def signed(self) -> "csr_array[np.float64]":
        return csr_array(self.members.multiply(self.sign[:, None]))


def find_structure(hinges: Hinges) -> Structure:
    """Searches a graph with a node for each atom and one for its negation."""
    entries, atoms = hinges.matrix.tocoo(), hinges.matrix.shape[1]
    linked = np.flatnonzero(entries.row[1:] == entries.row[:-1])
    left, right = entries.col[linked], entries.col[linked + 1]
    opposed = entries.data[linked] * entries.data[linked + 1] > 0
    # Joining an atom to its own negation marks a component with a longer row as having no signs.
    crowded = left[np.diff(hinges.matrix.indptr)[entries.row[linked]] > 2]
    tails = np.concatenate([left, left + atoms, crowded])
    heads = np.concatenate([right + atoms * opposed, right + atoms * ~opposed, crowded + atoms])
    graph = coo_array((np.ones(len(tails)), (tails, heads)), shape=(2 * atoms, 2 * atoms))
    plain, negated = connected_components(graph, directed=False)[1].astype(np.intp).reshape(2, atoms)
    return Structure(np.unique(np.minimum(plain, negated), return_inverse=True)[1], np.sign(negated - plain))


def least_values(
    solver: Solver, structure: Structure, forms: "csr_array[np.float64]", low: Floats, high: Floats
) -> tuple[Floats, Bools]:
    """Lower bounds [rows, forms] on `forms @ state`, for targets between `low` and `high` [rows, atoms].

    Also says which are the least value itself, but for the solver's tolerance. Coefficients are integers.
    """
    members, sign = structure.members, structure.sign
    atoms, sizes = len(sign), abs(forms)
    spread = (forms.multiply(forms) @ members).sqrt()  # [forms, components]: the length of each part
    # The allowance covers the rounding of expit, and of the centre.
    half = (high - low) / 2 + 8 * EPSILON
    targets = [(low + high) / 2]
    if sign[forms.indices].any():
        targets += [np.where(sign > 0, low, high), np.where(sign > 0, high, low)]
    found = solver.solve(np.stack(targets))
    drift = found.errors + 8 * EPSILON * np.sqrt(atoms)

    width = np.sqrt(np.square(half) @ members) @ spread.T
    swing = (half @ sizes.T + width) / 2
    ball = found.states[0] @ forms.T - swing - drift[0, :, None] * spread.sum(axis=1)

    least, most = np.zeros_like(low), np.ones_like(low)
    if len(targets) > 1:
        ends, error = found.states[1:], drift[1:].max(axis=0)[:, None]
        least = np.where(sign != 0, np.maximum(ends.min(axis=0) - error, 0), 0)
        most = np.where(sign != 0, np.minimum(ends.max(axis=0) + error, 1), 1)
    corners = least @ ((forms + sizes) / 2).T + most @ ((forms - sizes) / 2).T

    # Within each component, one corner is the worst for all the form's atoms if their signs agree with it.
    agreed = abs(forms @ structure.signed).sum(axis=1) == sizes.sum(axis=1)
    tolerance = solver.effort.tolerance
    exact = (agreed | (swing <= tolerance)) & (found.errors.max(axis=0) <= tolerance)[:, None]
    rounding = EPSILON * (atoms + 16) * (sizes.sum(axis=1) + swing)
    return np.maximum(ball, np.asarray(corners)) - rounding, exact
