"""Bounds on a formula from intervals that were certified elsewhere: `sensecert reason` and its RPC."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from sensecert.errors import InvalidRequestError, as_invalid_request, suggest
from sensecert.results import Marginal
from sensecert.threat import EVERY_SENSOR, Threat
from sensecert_reasoning import (
    BayesianTree,
    Box,
    MarkovNetwork,
    Method,
    Reasoner,
    Region,
    RuleSource,
    Trust,
    canonical_atom,
    predicates_in,
    widened,
)
from sensecert_reasoning.cache import CACHE
from sensecert_reasoning.errors import closest

if TYPE_CHECKING:
    from sensecert.pipeline.load import Pipeline

AtomIntervals = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Question:
    query: str
    sigmas: float = 0.0
    threat: Threat = EVERY_SENSOR
    method: Method = "exact"

    def __post_init__(self) -> None:
        if not 0 <= self.sigmas <= 1000:
            raise InvalidRequestError(f"sigmas is {self.sigmas}; it must be from 0 to 1000")
        if self.threat.edit:
            raise InvalidRequestError(
                f"{self.threat.edit} edits an image, and intervals have none; use certify"
            )


def checked(intervals: AtomIntervals) -> dict[str, Sequence[float]]:
    """The intervals under the atoms' canonical names."""
    named: dict[str, Sequence[float]] = {}
    with as_invalid_request():
        atoms = list(map(canonical_atom, intervals))
    for atom, (name, (low, high)) in zip(atoms, intervals.items(), strict=True):
        if not 0 <= low <= high <= 1:
            raise InvalidRequestError(f"{name!r} has [{low}, {high}]; expected 0 <= low <= high <= 1")
        if atom in named:
            raise InvalidRequestError(f"{atom!r} has two intervals")
        named[atom] = (low, high)
    return named


def reason(
    source: "RuleSource | Pipeline", rows: Sequence[AtomIntervals], question: Question
) -> list[Marginal]:
    """Bounds on the query's probability for each row. Rows come from `checked`, and name the same atoms."""
    with as_invalid_request():
        if not isinstance(source, RuleSource):
            _require_exactly(source.reasoner.sensed, rows[0])
            return _bounds(source.reasoner, source.trust, source.units, rows, question)
        sensed, query = tuple(sorted(rows[0])), question.query
        key, build = (source, sensed, predicates_in(query)), partial(_compile, source, sensed, query)
        with CACHE.use(key, build, (query, question.method)) as (reasoner, misspelt):
            for name, close in misspelt.items():
                if name not in query:
                    raise InvalidRequestError(
                        f"{name!r} has an interval but is in no rule, and {close!r} has none; "
                        "did you mean that?"
                    )
            return _bounds(reasoner, None, [[atom] for atom in range(len(sensed))], rows, question)


def _bounds(
    reasoner: Reasoner,
    trust: Trust | None,
    units: Sequence[Sequence[int]],
    rows: Sequence[AtomIntervals],
    question: Question,
) -> list[Marginal]:
    atoms, threat = reasoner.sensed, question.threat
    ends = np.array([[row[atom] for atom in atoms] for row in rows]).reshape(len(rows), len(atoms), 2)
    low, high = ends.transpose(2, 0, 1)
    if trust is None and not question.sigmas and threat == EVERY_SENSOR:
        region: Region = Box.from_probabilities(low, high)
    else:
        probits = ndtri([low, high])
        trust = trust or Trust.scaled(np.ones(len(atoms)))
        region = threat.region(probits, widened(probits, question.sigmas), trust, atoms, units)
    if question.method == "exact":
        bounds = reasoner.bounds(question.query, region)
    elif isinstance(reasoner, MarkovNetwork):
        bounds = reasoner.bounds(question.query, region, question.method)
    else:
        raise InvalidRequestError(f"the method {question.method} is for Markov logic rules only")
    return list(map(Marginal, bounds.lower.tolist(), bounds.upper.tolist(), bounds.exact.tolist()))


def _compile(source: RuleSource, sensed: tuple[str, ...], query: str) -> tuple[Reasoner, dict[str, str]]:
    """A reasoner for any query on the same predicates, and the name that each misspelt atom may have meant.

    A misspelt atom is in no rule, and would silently leave the atom that was meant without its interval.
    """
    reasoner = source.build(sensed, query)
    if isinstance(reasoner, BayesianTree):
        return reasoner, {}
    idle, interior = sorted(set(sensed).difference(reasoner.rules.atoms)), reasoner.atoms[len(sensed) :]
    names = [name for name in idle[:100] if "(" not in name]
    return reasoner, {
        name: close
        for name in names
        if (close := closest(name, interior[:1000], 0.75, min(1, 4 / len(names))))
        and re.sub(r"\d", "", name) != re.sub(r"\d", "", close)
    }


def _require_exactly(atoms: Sequence[str], row: AtomIntervals) -> None:
    for name in row.keys() - set(atoms):
        raise InvalidRequestError(f"{name!r} is no sensed atom of the pipeline; {suggest(name, atoms)}")
    if missing := [atom for atom in atoms if atom not in row]:
        raise InvalidRequestError(f"the pipeline needs an interval for {', '.join(missing[:12])}")
