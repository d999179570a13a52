"""The table of a layer with very many exclusive atoms, in memory that is linear in their number."""

from dataclasses import dataclass, replace

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class ChoiceTable:
    """Multiplies like the matrix [rows, 2 * atoms] that has 1 for the literals that each row makes true."""

    choices: Ints  # [rows]: the one true atom, or `atoms` for none
    atoms: int
    is_transposed: bool = False

    def transpose(self) -> "ChoiceTable":
        return replace(self, is_transposed=not self.is_transposed)

    def __matmul__(self, values: Floats | Bools) -> Floats:
        batch = values.shape[1]
        by_choice = np.zeros((self.atoms + 1, 2, batch))
        if_false, if_true = by_choice.swapaxes(0, 1)
        if self.is_transposed:
            np.add.at(if_true, self.choices, values)
            if_false += _others(if_true)
            return by_choice[:-1].reshape(2 * self.atoms, batch)
        by_choice[:-1] = values.reshape(self.atoms, 2, batch)
        sums: Floats = (if_true + _others(if_false))[self.choices]
        return sums


def _others(values: Floats) -> Floats:
    """For each row, the sum of all the others. Nothing is subtracted, so nothing cancels."""
    sums = np.zeros_like(values)
    sums[1:] += values[:-1].cumsum(axis=0)
    sums[:-1] += values[:0:-1].cumsum(axis=0)[::-1]
    return sums
