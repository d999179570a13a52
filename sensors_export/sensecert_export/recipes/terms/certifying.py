"""Well-formed tags from the sensors' readings, and which of them no shift of the readings can change.

An atom is taken as true if its probability under the rules is above one half. Every rule is an implication
between two literals, whose conclusion is at least as probable as its premise, so these tags obey the rules.

With the opinion atoms negated, each such implication joins two unnegated atoms, and the allowed worlds are
closed under `and` and `or`. All atoms are then positively correlated (Fortuin, Kasteleyn and Ginibre, 1971),
so every probability rises with every weight. Two corners of a box therefore give its exact bounds. The
reasoner's general search for bounds does not see this, and takes far longer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import product
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtri

from sensecert_export.recipes.terms.reviews import ASPECT, KINDS
from sensecert_export.recipes.terms.sentences import PREDICATES, TAG
from sensecert_reasoning import (
    Box,
    MarkovNetwork,
    Trust,
    attack_region,
    canonical_atom,
    parse_program,
    widened,
)
from sensecert_reasoning.arrays import Bools, Floats

SHIFTS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4)
# No sensor is believed outright. Otherwise a shift to probability 0 or 1 could contradict the hard rules.
DOUBT = 0.001
ROUNDING = 1e-9  # far more than the error of a computed probability

WITH_RULES = parse_program((files(__package__) / "rules.mln").read_text("utf-8"), "rules.mln")
WITHOUT_RULES = replace(WITH_RULES, statements=())


class Tagging(NamedTuple):
    tags: Bools  # [words, predicates, kinds]
    certified: Bools  # [words, shifts]: whether the word keeps its tag when every reading moves that far


def certify(readings: Sequence[Floats], shifts: Sequence[float], *, rules: bool = True) -> list[Tagging]:
    """Tags each sentence from its sensors' probabilities [words, predicates, kinds]."""
    by_length = defaultdict(list)
    for row, reading in enumerate(readings):
        by_length[len(reading)].append(row)
    found: dict[int, Tagging] = {}
    for words, rows in by_length.items():
        batch = _certify(np.array([readings[row] for row in rows]), network_for(words, rules=rules), shifts)
        found.update(zip(rows, map(Tagging, *batch), strict=True))
    return [found[row] for row in range(len(readings))]


def network_for(words: int, *, rules: bool = True) -> MarkovNetwork:
    """Its atoms are in the order of an array [words, predicates, kinds]."""
    atoms = [
        canonical_atom(f"{predicate}({place}, {kind})")
        for place, predicate, kind in product(range(words), PREDICATES, KINDS)
    ]
    return MarkovNetwork((WITH_RULES if rules else WITHOUT_RULES).ground(sensed=atoms), atoms)


def _certify(readings: Floats, network: MarkovNetwork, shifts: Sequence[float]) -> tuple[Bools, Bools]:
    """As `Tagging`, for a batch of sentences of one length."""
    count = len(network.sensed)
    trust = Trust(*(np.full(count, value) for value in (1.0, DOUBT, 1 - DOUBT)))
    probits = ndtri(np.stack([readings.reshape(-1, count)] * 2))
    tags = network.marginals(trust.weights(probits[0])) > 0.5
    of_aspects = np.resize([kind == ASPECT for kind in KINDS], count)

    certified = []
    for shift in shifts:
        box = cast(Box, attack_region(probits, widened(probits, 0), trust, shift=shift))
        corners = [np.where(raised, box.high, box.low) for raised in (of_aspects, ~of_aspects)]
        leads = np.where(tags, 1, -1) * (network.marginals(corners) - 0.5)
        certified.append((leads > ROUNDING).reshape(2, len(readings), -1, *TAG).all(axis=(0, 3, 4)))
    return tags.reshape(readings.shape), np.stack(certified, axis=-1)
