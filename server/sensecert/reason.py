"""Bounds on a formula from intervals that were certified elsewhere: `sensecert reason` and its RPC."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from sensecert.errors import InvalidRequestError, as_invalid_request, suggest
from sensecert.request import EVERY_SENSOR, Threat
from sensecert.results import Marginal
from sensecert_reasoning import (
    Box,
    MarkovNetwork,
    Method,
    Reasoner,
    Region,
    canonical_atom,
    parse_bayes,
    parse_program,
)
from sensecert_reasoning.threat import attack_region
from sensecert_reasoning.trust import Trust

if TYPE_CHECKING:
    from sensecert.pipeline import Pipeline

Intervals = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Knowledge:
    """Rules as text, with the constants and the evidence that ground them. A `tie` chooses soft logic."""

    text: str
    source: str = "<rules>"
    bayes: bool = False
    constants: tuple[tuple[str, tuple[str, ...]], ...] = ()
    evidence: tuple[tuple[str, bool], ...] = ()
    tie: float | None = None


@dataclass(frozen=True)
class Question:
    query: str
    sigmas: float = 0.0
    threat: Threat = EVERY_SENSOR
    method: Method = "exact"

    def __post_init__(self) -> None:
        if not 0 <= self.sigmas <= 1000:
            raise InvalidRequestError(f"sigmas is {self.sigmas}; it must be from 0 to 1000")


def checked(intervals: Intervals) -> dict[str, Sequence[float]]:
    """The intervals under the atoms' canonical names."""
    named: dict[str, Sequence[float]] = {}
    for name, (low, high) in intervals.items():
        if not 0 <= low <= high <= 1:
            raise InvalidRequestError(f"{name!r} has [{low}, {high}]; expected 0 <= low <= high <= 1")
        if (atom := _canonical(name)) in named:
            raise InvalidRequestError(f"{atom!r} has two intervals")
        named[atom] = (low, high)
    return named


def reason(source: "Knowledge | Pipeline", rows: Sequence[Intervals], question: Question) -> list[Marginal]:
    """One answer a row. The rows are `checked`, and all name the same atoms."""
    with as_invalid_request():
        if isinstance(source, Knowledge):
            (reasoner, idle), trust = _compile(source, tuple(sorted(rows[0]))), None
            _refuse_misspellings(idle, reasoner, question.query)
            units: Sequence[Sequence[int]] = [[atom] for atom in range(len(reasoner.sensed))]
        else:
            reasoner, trust, units = source.reasoner, source.trust, source.units
            _require_exactly(reasoner.sensed, rows[0])
        atoms, threat = reasoner.sensed, question.threat
        ends = np.array([[row[atom] for atom in atoms] for row in rows]).reshape(len(rows), len(atoms), 2)
        low, high = ends.transpose(2, 0, 1)
        if trust is None and not question.sigmas and threat == EVERY_SENSOR:
            region: Region = Box.from_probabilities(low, high)
        else:
            region = attack_region(
                ndtri([low, high]),
                trust or Trust(np.ones(len(atoms)), np.zeros(len(atoms)), np.ones(len(atoms))),
                sigmas=question.sigmas,
                shift=threat.shift,
                reached=threat.reached(atoms, units),
                worst=threat.worst,
                units=units,
            )
        if question.method == "exact":
            bounds = reasoner.bounds(question.query, region)
        elif isinstance(reasoner, MarkovNetwork):
            bounds = reasoner.bounds(question.query, region, question.method)
        else:
            raise InvalidRequestError(f"the method {question.method} is for Markov logic rules only")
    return list(map(Marginal, bounds.lower.tolist(), bounds.upper.tolist(), bounds.exact.tolist()))


_canonical = lru_cache(4096)(canonical_atom)


@lru_cache(8)
def _compile(knowledge: Knowledge, sensed: tuple[str, ...]) -> tuple[Reasoner, list[str]]:
    """The reasoner, and the sensed atoms that no rule mentions."""
    if knowledge.bayes:
        return parse_bayes(knowledge.text, sensed, knowledge.source), []
    program = parse_program(knowledge.text, knowledge.source)
    rules = program.ground(dict(knowledge.constants), dict(knowledge.evidence), sensed)
    if knowledge.tie is None:
        network: Reasoner = MarkovNetwork(rules, sensed)
    else:
        from sensecert_reasoning.soft import SoftLogic

        network = SoftLogic(rules, sensed, tie=knowledge.tie)
    return network, sorted(set(sensed).difference(rules.atoms))


def _refuse_misspellings(idle: Sequence[str], reasoner: Reasoner, query: str) -> None:
    """A misspelt name would silently leave the atom that it meant interior."""
    interior = reasoner.atoms[len(reasoner.sensed) :][:1000]
    for name in (name for name in idle[:100] if "(" not in name and name not in query):
        for close in difflib.get_close_matches(name, interior, 1, 0.75):
            if re.sub(r"\d", "", name) != re.sub(r"\d", "", close):
                raise InvalidRequestError(
                    f"{name!r} has an interval but is in no rule, and {close!r} has none; did you mean that?"
                )


def _require_exactly(atoms: Sequence[str], row: Intervals) -> None:
    for name in row.keys() - set(atoms):
        raise InvalidRequestError(f"{name!r} is no sensed atom of the pipeline; {suggest(name, atoms)}")
    if missing := [atom for atom in atoms if atom not in row]:
        raise InvalidRequestError(f"the pipeline needs an interval for {', '.join(missing[:12])}")
