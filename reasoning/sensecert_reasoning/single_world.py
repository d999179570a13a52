"""The closed form for an event that is one world: its worst corner is known outright."""

import numpy as np

from sensecert_reasoning.arrays import EPSILON, Floats, Ints
from sensecert_reasoning.oracle import Worlds


class SingleWorld:
    """One world, set against some others. No box that it is given may hold evidence."""

    def __init__(self, worlds: Worlds, own: int, others: Ints, sensed: int) -> None:
        values = worlds.values[:, :sensed]
        self.truth = values[own]
        self._differs = (values[others] != self.truth).T.astype(np.float64)  # [n, others]
        self.contested = self._differs.any(axis=1)
        # Shading each term by its share of the rounding error makes the plain sum a bound.
        self._error = EPSILON * (values.shape[1] + worlds.values.shape[1] + 8)
        self._lead = worlds.penalty[own] - worlds.penalty[others]
        self._lead_error = -self._error * (worlds.penalty[own] + worlds.penalty[others])

    def least_leads(self, low: Floats, high: Floats) -> Floats:
        """Lower bounds [rows, others] on the log of this world's weight over each other's."""
        terms = np.where(self.truth, low, -high)
        terms -= self._error * np.abs(terms)
        leads: Floats = terms @ self._differs + (self._lead - self._lead_error)
        return leads

    def log_odds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Lower and upper bounds [rows] on the log of this world's weight over the others' total."""
        terms = np.where(self.truth, high, -low)
        most_leads = (terms + self._error * np.abs(terms)) @ self._differs + (self._lead + self._lead_error)
        leads = np.concatenate([self.least_leads(low, high), most_leads])
        closest = leads.min(axis=1)
        odds = closest - np.log(np.exp(closest[:, None] - leads).sum(axis=1))
        error = EPSILON * (np.abs(odds) + 2 * len(self._lead) + 8)
        return (odds - error)[: len(low)], (odds + error)[len(low) :]
