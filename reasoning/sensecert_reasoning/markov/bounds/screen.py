"""Rules out most of a partial attack's choices, so that only a few need a sweep of their own.

The atoms that are left alone have narrow intervals, so Lemma 4.1 loses little on them. That leaves only the
corners of the few attacked atoms, and all choices share the products of the layers on which they agree.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, Ints
from sensecert_reasoning.markov.bounds.search import relaxed_literals
from sensecert_reasoning.markov.bounds.tables import BATCH_CELLS, MAX_HELD, Tables, tiny
from sensecert_reasoning.markov.oracle import literals_at
from sensecert_reasoning.timing import checking

# There are at most 2 to this power points.
_POINT_BITS = 20


@dataclass(frozen=True, eq=False)
class Screen:
    """The points are the corners of each choice's free atoms, one choice after another."""

    tables: Tables
    cut: int
    settings: list[Ints]  # [settings, atoms] of each layer: 0 left alone, 1 attacked and low, 2 and high
    kept: list[Ints]  # after each layer, the products that some point needs
    halves: Ints  # [2, points]: each point's product before the cut, and after it
    starts: Ints  # [choices]: their first points

    @classmethod
    def of(cls, tables: Tables, choices: Bools, free: Bools) -> Self | None:
        """For the attacked atoms [choices, n], which are fixed unless `free`. None if that is too much."""
        choices = np.pad(choices, [(0, 0), (0, 1)])
        moving = choices & np.append(free, False)
        if (counts := 2.0 ** moving.sum(axis=1)).sum() > 1 << _POINT_BITS:
            return None
        starts = (counts.cumsum() - counts).astype(np.intp)
        choice = np.arange(len(choices)).repeat(counts.astype(np.intp))
        number, used = np.arange(len(choice)) - starts[choice], np.zeros(len(choices), dtype=np.intp)
        layers, cut = (
            range(len(tables.atoms)),
            int(((tables.members @ free).cumsum() <= free.sum() / 2 + 1).sum()),
        )
        settings, kept, halves = {}, {}, np.zeros((2, len(choice)), dtype=np.intp)
        for half, run in zip(halves, (layers[:cut], layers[cut:][::-1]), strict=True):
            for layer in checking(run):
                attacked, own = choices[:, tables.atoms[layer]], moving[:, tables.atoms[layer]]
                kind = np.unique(np.packbits(attacked, axis=1), axis=0, return_inverse=True)[1]
                corner = number >> used[choice] & (1 << own.sum(axis=1))[choice] - 1
                _, one, setting = np.unique(kind[choice] << _POINT_BITS | corner, True, True)
                digit = (own.cumsum(axis=1) - own)[choice[one]]
                settings[layer] = attacked[choice[one]] + (corner[one, None] >> digit & own[choice[one]])
                if (half.max() + 1) * len(one) * tables.factors[layer].size > 8 * MAX_HELD:
                    return None
                kept[layer], half[:] = np.unique(half * len(one) + setting, return_inverse=True)
                used += own.sum(axis=1)
        return cls(tables, cut, [settings[at] for at in layers], [kept[at] for at in layers], halves, starts)

    def floors(self, own: int, benign: Floats, attacked: Floats) -> Floats:
        """Lower bounds [choices] on one event's lead over the others, from two finite boxes [2, n]."""
        tables, (low, high) = self.tables, benign
        literals = np.zeros((2, 3, len(low) + 1, 2))  # for `own` and for the others, in each setting
        literals[:, 0, :-1], literals[:, 1:, :-1] = (
            relaxed_literals(low, high, low + high > 0),
            literals_at(attacked),
        )
        is_other, odds = (np.arange(tables.events) != own).astype(np.intp), []
        for atoms, settings in zip(tables.atoms, self.settings, strict=True):
            if_false, if_true = literals[:, settings, atoms].transpose(3, 0, 1, 2)
            none = if_false.sum(axis=2, keepdims=True)
            scores = np.concatenate([none + (if_true - if_false), none], axis=2)
            odds.append(
                np.exp(scores - scores.max(axis=(0, 2), keepdims=True)).reshape(1, 2, -1)[:, is_other]
            )
        (front,), (back,) = tables.halves(self.cut, odds, self.kept)
        front, back, ratios = front.swapaxes(1, 2), back.swapaxes(1, 2), np.empty(self.halves.shape[1])
        step, least = 1 + BATCH_CELLS // front[..., 0].size, tiny(np.float64)
        for start in checking(range(0, len(ratios), step)):
            before, after = self.halves[:, start : start + step]
            weights = np.einsum("esp,esp->ep", front.take(before, axis=2), back.take(after, axis=2))
            ours, weights[own] = np.where(weights[own] < least, 0.0, weights[own]), least
            ratios[start : start + step] = ours / weights.max(axis=0)
        error = tables.error(np.float64) - 2 * EPSILON * (len(low) + 4) * literals.min(axis=(0, 1, 3)).sum()
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.minimum.reduceat(ratios, self.starts)) - error)
