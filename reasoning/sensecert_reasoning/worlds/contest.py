"""One world with the answer, the *witness*, against all worlds with another. docs/proofs/worlds.md has why.

A rival's path leaves the witness's in *detours*. Undoing one gives another world, so the rival can be the
best world only if none of its detours loses score. A detour that is `gap` behind, and whose atoms in part p
can gain at the rate c_p, needs a squared movement of gap^2 / sum(c_p^2). That sum is its `spread`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, Ints
from sensecert_reasoning.worlds.questions import Question, Rivals
from sensecert_reasoning.worlds.trellis import NO_PART, Trellis

# Rates are raised to this, so that their squares never round to 0.
TINY = 1e-100


class Exposure(NamedTuple):
    """How each atom's weight [atoms] can turn against the witness: down where it is true there, else up."""

    weight: Floats  # the worst that it may be at the input itself
    rate: Floats  # the most that it changes for each sigma that its part moves
    extreme: Floats  # the worst that it can be anywhere

    def against(self, trellis: Trellis, witness: Ints, penalty: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's gap [rows] to the witness's row, the same with its part replaced, and its rate.

        `penalty` [rows] is what soft rules add to a row. Gaps are rounded down, and rates up.
        """
        own, signed = witness[trellis.stage_of], np.where(trellis.world(witness), self.rate, -self.rate)
        terms = np.stack([self.weight, self.extreme, signed], axis=1)
        sums, soft = trellis.true @ np.hstack([terms, np.abs(terms)]), penalty[:, None] * [1, 1, 0]
        scores, sizes = sums[:, :3] + soft, sums[:, 3:] - soft
        errors = _rounding(trellis, own)[:, None] * (sizes[own] + sizes)
        gap, replaced_gap, rate = (scores[own] - scores + errors * [-1, -1, 1]).T
        return gap, replaced_gap, np.where(rate > 0, np.maximum(rate, TINY), 0.0)


class Piece(NamedTuple):
    """A stage, as one of those that read its part. A *visit* is a run of such stages."""

    part: int
    opens: bool  # whether it is its part's first
    closes: bool
    enters: bool  # whether it is its visit's first
    visits: int  # of its part
    slot: int  # parts that are open at the same time have different slots
    settled: bool  # whether no part is open after it, so that earlier and later detours share no part


def pieces_of(trellis: Trellis) -> list[Piece]:
    parts = trellis.part.tolist()
    left, visits, pieces = Counter(parts), Counter(part for part, _ in groupby(parts)), []
    slots: dict[int, int] = {}
    for before, part in pairwise([NO_PART, *parts]):
        opens, alone = part not in slots, part == NO_PART
        slot = slots.setdefault(part, min(set(range(len(slots) + 1)).difference(slots.values())))
        left[part] -= 1
        if closes := alone or not left[part]:
            del slots[part]
        pieces.append(Piece(part, opens, closes, alone or part != before, visits[part], slot, not slots))
    return pieces


def most_visits(pieces: Sequence[Piece], parts: int) -> int:
    """The most visits that so many parts have between them."""
    visits = {piece.part: piece.visits for piece in pieces if piece.part != NO_PART}
    return sum(sorted(visits.values(), reverse=True)[:parts])


@dataclass(frozen=True, eq=False)
class Contest:
    """What each arc [arcs] of the rivals' graph does to a detour. Gaps are rounded down, and rates up."""

    rivals: Rivals
    gap: Floats
    replaced_gap: Floats  # if its part is wholly replaced
    rate: Floats
    reach: Floats  # [stages]; no rival's rate in the stage's part is larger
    needed: Bools  # false where some other rival has only a few of the same detours
    home: Bools  # [nodes], on the witness's path in the trellis

    @staticmethod
    def of(trellis: Trellis, question: Question, witness: Ints, exposure: Exposure) -> "Contest":
        rivals, own = question.rivals(trellis, witness), witness[trellis.stage_of]
        gap, replaced_gap, rate = exposure.against(trellis, witness, trellis.penalty)
        agreeing = _agreeing_gap(trellis, own)
        rate[agreeing > gap] = 0.0
        gap, replaced_gap, row = np.maximum(gap, agreeing), np.maximum(replaced_gap, agreeing), rivals.row
        home, needed = _detours(rivals, own[row] == row)
        return Contest(rivals, gap[row], replaced_gap[row], rate[row], _reach(trellis, rate), needed, home)


def _rounding(trellis: Trellis, own: Ints) -> Floats:
    """The relative error [rows] of the sums within a row and along a path. The witness's `own` have none."""
    error: Floats = 8 * EPSILON * (len(trellis.part_of) + 16) * (own != np.arange(len(own)))
    return error


def _agreeing_gap(trellis: Trellis, own: Ints) -> Floats:
    """Each row's gap if the witness adopts its sensed atoms, or -inf where that would change its states.

    Only soft rules then part the two, so no movement changes it. `own` is the witness's row beside each.
    """
    source, target, penalty = trellis.graph.source, trellis.target, trellis.penalty
    beside = (source == source[own]) & (target == target[own])
    best, rounding = np.full(len(own), -np.inf), _rounding(trellis, own)
    np.maximum.at(best, trellis.reading[beside], penalty[beside])
    # Penalties are at most 0, so this rounds down.
    gap: Floats = best[trellis.reading] * (1 + rounding) - penalty * (1 - rounding)
    gap[own] = -np.inf  # rounding may leave the witness just short of the best, yet it is never behind itself
    return gap


def _reach(trellis: Trellis, rate: Floats) -> Floats:
    """For each stage of a split part, the largest rate that any world has in that part. Elsewhere it is 0."""
    parts, stages = np.unique(trellis.part[trellis.part != NO_PART], return_counts=True)
    reach = np.zeros(len(trellis.part))
    for batch in np.array_split(parts[stages > 1], len(parts) * len(rate) // (1 << 22) + 1):
        if len(batch):
            within = trellis.part[:, None] == batch
            reach -= (
                within @ trellis.graph.least(trellis.target, within[trellis.stage_of] * -rate[:, None])[0]
            )
    return reach


def _detours(rivals: Rivals, follows: Bools) -> tuple[Bools, Bools]:
    """Which nodes are home, and which arcs are needed, given those that `follows` the witness.

    A rival need not be tried if it still is one with a detour undone, since that one is no harder to reach.
    """
    graph, target = rivals.graph, rivals.target
    onward = np.full(graph.size, -1)
    onward[graph.source[follows]] = target[follows]
    onward[graph.ends] = np.arange(graph.ends.start, graph.size)
    home = onward >= 0
    # The witness's own nodes, and the homes from which following the witness already changes the answer.
    own, changed = np.zeros(graph.size, dtype=np.bool_), np.zeros(graph.size, dtype=np.bool_)
    own[0], changed[graph.ends] = True, rivals.differs
    steps = list(zip(graph.source[follows].tolist(), target[follows].tolist(), strict=True))
    for source, reached in steps:
        own[reached] |= own[source]
    for source, reached in reversed(steps):
        changed[source] = changed[reached]
    idle = own[target] | changed[graph.source] | (target == onward[graph.source])
    return home, follows | ~idle
