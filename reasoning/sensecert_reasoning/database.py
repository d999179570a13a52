"""The constants of each domain, and what the evidence settles."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod

from sensecert_reasoning.errors import Place, RulesError, TooLargeError
from sensecert_reasoning.syntax import Fact, Predicate

MAX_CONSTANTS = 100_000
# Names are copied into every ground atom, so their length multiplies the memory used.
MAX_NAME_LENGTH = 100

Row = tuple[str, ...]


@dataclass(frozen=True)
class Database:
    """A domain is an ordered set. `closed` has the true rows of predicates that are false elsewhere."""

    predicates: Mapping[str, Predicate]
    domains: Mapping[str, Mapping[str, None]]
    facts: Mapping[str, Fact] = field(default_factory=dict)
    closed: Mapping[str, list[Row]] = field(default_factory=dict)


def check_name(name: str, place: Place | str) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise TooLargeError(
            f"{place}: found a name of {len(name):,} characters, the limit is {MAX_NAME_LENGTH}"
        )


def merge_facts(facts: Iterable[Fact]) -> dict[str, Fact]:
    """The facts by atom, provided that they agree."""
    merged: dict[str, Fact] = {}
    for fact in facts:
        first = merged.setdefault(fact.atom, fact)
        if first.holds != fact.holds:
            raise RulesError(f"{fact.place}: found {fact.atom!r} both true and false; see also {first.place}")
    return merged


def closed_relations(
    database: Database, rows: Iterable[tuple[str, Row, bool]], sensed: set[str]
) -> dict[str, list[Row]]:
    """The true rows of the predicates that evidence closes. `sensed` names predicates."""
    true_rows: defaultdict[str, list[Row]] = defaultdict(list)
    for name, row, holds in rows:
        true_rows[name] += [row] if holds else []
    return {
        name: rows
        for name, rows in true_rows.items()
        if name not in sensed and _can_close(database, database.predicates[name], rows)
    }


def _can_close(database: Database, predicate: Predicate, rows: list[Row]) -> bool:
    if predicate.is_open or not predicate.exclusive:
        return not predicate.is_open
    # Closing would leave a block with no true atom, so the evidence must fill them all.
    keys = sorted(set(range(len(predicate.domains))).difference(predicate.exclusive))
    blocks = prod(len(database.domains[predicate.domains[i]]) for i in keys)
    return len({tuple(row[i] for i in keys) for row in rows}) == blocks
