"""The closed form for an event that is one world: its worst corner is known outright."""

import numpy as np

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, Ints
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

    def worst_attack(
        self, benign: Floats, attacked: Floats, unit_of: Ints, count: int
    ) -> tuple[float, Bools]:
        """A lower bound on the least lead when `count` units move, and the atoms [n] that they hold.

        Both boxes are [2, n]. A lead is a sum over atoms, so the costliest units are the worst.
        """
        before, after = (np.where(self.truth, low, -high) for low, high in (benign, attacked))
        loss = before - after + 2 * self._error * (np.abs(before) + np.abs(after))
        # The extra last row collects the atoms that are in no unit.
        losses = np.zeros((unit_of.max(initial=-1) + 2, len(self._lead)))
        np.add.at(losses, unit_of, loss[:, None] * self._differs)
        chosen = np.argsort(-losses[:-1], axis=0)[:count]
        leads = self.least_leads(benign[0], benign[1]) - np.take_along_axis(losses, chosen, 0).sum(axis=0)
        return float(leads.min()), np.isin(unit_of, chosen[:, leads.argmin()])

    def log_odds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Lower and upper bounds [rows] on the log of this world's weight over the others' total."""
        terms = np.where(self.truth, high, -low)
        most_leads = (terms + self._error * np.abs(terms)) @ self._differs + (self._lead + self._lead_error)
        leads = np.concatenate([self.least_leads(low, high), most_leads])
        closest = leads.min(axis=1)
        odds = closest - np.log(np.exp(closest[:, None] - leads).sum(axis=1))
        error = EPSILON * (np.abs(odds) + 2 * len(self._lead) + 8)
        return (odds - error)[: len(low)], (odds + error)[len(low) :]
