"""Ground rules as sparse arrays. States are columns, [atoms, batch], throughout the solver."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
from scipy.sparse import csr_array

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.errors import Place, TooLargeError, unknown_atom
from sensecert_reasoning.language.rules import Rule, Rules
from sensecert_reasoning.soft.lukasiewicz import Form, forms_of

MAX_LITERALS = 5_000_000


@dataclass(frozen=True, eq=False)
class Hinges:
    """Row r costs `weights[r] * max(0, matrix[r] @ y + offsets[r])`, with the maximum squared if `squared`.

    A `hard` row has weight 0, and forbids any cost. Whatever has one value a row is [rows, 1], except
    `source`, which indexes `sources`: one instance of each written rule.
    """

    matrix: "csr_array[np.float64]"
    offsets: Floats
    weights: Floats
    squared: Bools
    hard: Bools
    source: Ints
    sources: tuple[Rule, ...]

    @cached_property
    def sizes(self) -> "csr_array[np.float64]":
        return sizes_of(self.matrix)

    def forms(self, states: Floats) -> Floats:
        return np.asarray(self.matrix @ states + self.offsets)

    def distances(self, states: Floats) -> Floats:
        """Each row's cost [rows, batch] at a weight of 1."""
        excess = np.maximum(self.forms(states), 0)
        return np.where(self.squared, excess * excess, excess)

    def energy(self, states: Floats, targets: Floats) -> Floats:
        """The objective [batch], in units of the tie, leaving the hard rows aside."""
        costs = (self.weights * self.distances(states)).sum(axis=0)
        return np.asarray(costs + np.square(states - targets).sum(axis=0) / 2)


def sizes_of(matrix: "csr_array[np.float64]") -> "csr_array[np.float64]":
    """The absolute values, raised to at least 1, so that their sum also bounds the number of its terms."""
    sizes = abs(matrix)
    sizes.data = np.maximum(sizes.data, 1)
    return sizes


def compile_hinges(rules: Rules, index: Mapping[str, int], tie: float) -> Hinges:
    """Weights are divided by `tie`, which moves no minimum and makes the objective 1-strongly convex."""
    # Evidence, and the rules of weight 0 that keep an atom in the model, can share another rule's place.
    sources: dict[tuple[Place, float | None], tuple[int, Rule]] = {}
    forms: list[tuple[Form, Place]] = []
    indices: list[int] = []
    literals = 0
    for rule in rules:
        number, _ = sources.setdefault((rule.place, rule.weight), (len(sources), rule))
        for form in forms_of(rule):
            forms.append((form, rule.place))
            indices.append(number)
            literals += len(form.literals)
        if literals > MAX_LITERALS:
            raise TooLargeError(f"{rule.place}: found more than {MAX_LITERALS:,} literals in ground clauses")
    source = np.array(indices, dtype=np.intp)
    written = tuple(rule for _, rule in sources.values())
    return Hinges(
        *as_matrix(forms, index),
        weights=np.array([rule.weight or 0.0 for rule in written])[source, None] / tie,
        squared=np.array([rule.squared for rule in written], dtype=np.bool_)[source, None],
        hard=np.array([rule.weight is None for rule in written], dtype=np.bool_)[source, None],
        source=source,
        sources=written,
    )


def as_matrix(
    forms: Iterable[tuple[Form, Place]], index: Mapping[str, int]
) -> "tuple[csr_array[np.float64], Floats]":
    """The coefficients [forms, atoms] and the offsets [forms, 1]."""
    columns, values, starts, offsets = [], [], [0], []
    for form, place in forms:
        for (name, holds), factor in zip(form.literals, form.factors or repeat(1.0), strict=False):
            columns.append(atom_index(name, index, place))
            values.append(-factor if holds else factor)
        starts.append(len(columns))
        offsets.append(form.least - sum(not holds for _, holds in form.literals))
    parts = np.array(values), np.array(columns, dtype=np.int32), np.array(starts, dtype=np.int32)
    matrix = csr_array(parts, shape=(len(offsets), len(index)))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix, np.array(offsets, dtype=np.float64)[:, None]


def atom_index(name: str, index: Mapping[str, int], place: Place | str) -> int:
    if name not in index:
        raise unknown_atom(name, index, place)
    return index[name]
