"""Finds rules that many examples support, checks them on held-out examples, and tests which are hard."""

import math
from dataclasses import dataclass

import numpy as np

from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.learning import assign_folds
from sensecert_reasoning.mining.observations import LabelNoise, Observations, Pairs
from sensecert_reasoning.mining.pruning import needed

VALIDATE_ONE_IN = 3
# Two rare atoms seldom meet even if unrelated, so a rule must be broken this many times less than by chance.
LEAST_LIFT = 2.0


@dataclass(frozen=True)
class Thresholds:
    support: float = 0.005  # the least share of examples that bear out a rule, and its contrapositive
    precision: float = 0.8  # the least share of its premise's validation examples in which it holds
    tolerance: float = 0.01  # a hard rule is shown to be really broken by less than this share of examples
    alpha: float = 0.01  # the probability allowed for that to be untrue of any hard rule

    def __post_init__(self) -> None:
        for name, least in (("support", 0), ("precision", 0.5), ("tolerance", 0), ("alpha", 0)):
            if not least < (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} is {value:g}; it must be above {least:g} and below 1")


@dataclass(frozen=True)
class MinedRule:
    """Its literals are numbered as in `Pairs`, and its figures are corrected for the noise."""

    premise: int
    conclusion: int
    support: float
    precision: float
    weight: float | None  # None if it is hard


def mine(table: Observations, noise: LabelNoise, thresholds: Thresholds) -> list[MinedRule]:
    """Finds implications between two atoms or their negations, leaving out those that hard ones imply.

    Two thirds of the examples propose rules, and the rest check their precision. A soft rule must be broken
    at most half as often as by chance, and the log of that ratio is its weight. A rule is hard if a bet that
    it is broken less often than the tolerance wins the number of candidates divided by alpha. By Markov's
    inequality and the union bound, the chance of any false hard rule is then at most alpha.
    """
    held = assign_folds(table.labels, table.groups, VALIDATE_ONE_IN) == 0
    proposing, validating, everything = (
        Pairs.count(table, rows, noise) for rows in (~held, held, held | ~held)
    )
    premise, breach = _candidates(table, proposing)

    # Alpha is divided among all candidates, so the tests may reuse the examples that proposed a rule.
    enough = math.log(max(len(premise), 1) / thresholds.alpha)
    if (too_clean := everything.evidence(premise, breach, share=0, sign=-1) >= enough).any():
        names = " and ".join(repr(table.atoms[side[too_clean.argmax()] // 2]) for side in (premise, breach))
        raise ValueError(f"{names} have fewer errors than the stated noise would make; state less noise")
    rare = everything.evidence(premise, breach, share=thresholds.tolerance, sign=-1) >= enough
    has_exceptions = everything.evidence(premise, breach, share=0, sign=1) >= enough

    support = np.minimum(proposing.alone[premise], proposing.alone[breach]) - proposing.both(premise, breach)
    hard = rare & ~has_exceptions
    # For the same reason all examples measure a hard rule's precision. Under noise a rare class needs them.
    precision = np.where(
        hard, _precision(everything, premise, breach), _precision(validating, premise, breach)
    )
    lift = _lift(validating, premise, breach)
    # A rule that is all but never broken needs no lift, which rare atoms could not show.
    kept = (
        (support >= thresholds.support) & (precision >= thresholds.precision) & (hard | (lift >= LEAST_LIFT))
    )

    rows = np.flatnonzero(kept)
    rows = rows[np.lexsort((breach[rows], premise[rows]))]
    return [
        MinedRule(
            int(premise[row]),
            int(breach[row] ^ 1),
            float(support[row]),
            float(precision[row]),
            None if hard[row] else math.log(lift[row]),
        )
        for row in rows[needed(table, premise[rows], breach[rows], hard[rows])]
    ]


def _candidates(table: Observations, pairs: Pairs) -> tuple[Ints, Ints]:
    """Each pair of literals that a rule could forbid. The premise is a class, or else the rarer one."""
    first, second = np.triu_indices(2 * len(table.atoms), 1)
    apart = (first // 2 != second // 2) & (second >= 2 * table.classes)
    first, second = first[apart], second[apart]
    in_order = table.is_class(first) | (pairs.alone[first] <= pairs.alone[second])
    return np.where(in_order, first, second), np.where(in_order, second, first)


def _precision(pairs: Pairs, premise: Ints, breach: Ints) -> Floats:
    covered, least = pairs.alone[premise], 0.5 / pairs.examples
    return np.where(covered > least, 1 - pairs.both(premise, breach).clip(min=0) / covered.clip(min=least), 0)


def _lift(pairs: Pairs, premise: Ints, breach: Ints) -> Floats:
    """How many times more examples would break the rule by chance than do, with one added to each count."""
    alone, one = pairs.alone.clip(min=0), 1 / pairs.examples
    lift: Floats = (alone[premise] * alone[breach] + one) / (pairs.both(premise, breach).clip(min=0) + one)
    return lift
