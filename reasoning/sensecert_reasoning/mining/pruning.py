"""Which mined rules say something that the hard ones among the others do not."""

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.mining.observations import Observations


def needed(table: Observations, first: Ints, second: Ints, hard: Bools) -> Bools:
    """Of rules that each forbid a pair of literals. Those from a class, which read best, stay if hard."""
    literals = np.arange(2 * len(table.atoms))
    classes = literals[table.is_class(literals)]
    # One case for each class, in which it is true and the others are false.
    cases = np.zeros((max(table.classes, 1), len(literals)), dtype=np.bool_)
    cases[:, classes] = np.eye(len(cases), table.classes, dtype=np.bool_)
    cases[:, classes - 1] = ~cases[:, classes]

    implies = np.eye(len(literals))
    implies[first[hard], second[hard] ^ 1] = implies[second[hard], first[hard] ^ 1] = 1
    kept = hard & table.is_class(first)
    # Hard rules go first, so that the soft ones are judged against those that remain.
    for rule in sorted(np.flatnonzero(~kept), key=lambda rule: not hard[rule]):
        pair = np.array([first[rule], second[rule]])
        implies[pair, pair[::-1] ^ 1] = 0
        open_cases = cases
        if table.classes and not hard[rule]:
            # Where a class itself breaks a soft rule, the rule would only count against that class.
            known = _consequences(cases, implies)
            open_cases = known[~known[:, pair].all(axis=1)]
        kept[rule] = len(_consequences(open_cases | np.isin(literals, pair), implies)) > 0
        implies[pair, pair[::-1] ^ 1] = kept[rule] and hard[rule]
    return kept


def _consequences(cases: Bools, implies: Floats) -> Bools:
    """The cases [cases, literals] with all that they imply, less those that come to a contradiction."""
    while True:
        before = cases[~(cases[:, ::2] & cases[:, 1::2]).any(axis=1)]
        if ((cases := before @ implies > 0) == before).all():
            return before
