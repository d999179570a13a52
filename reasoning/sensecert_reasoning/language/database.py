"""The constants of each domain, and what the evidence settles."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from sensecert_reasoning.errors import Place, RulesError, TooLargeError
from sensecert_reasoning.language.syntax import Fact, Predicate, Table
from sensecert_reasoning.timing import checkpoint

MAX_CONSTANTS = 100_000
# Names are copied into every ground atom, so their length multiplies the memory used.
MAX_NAME_LENGTH = 100

Row = tuple[str, ...]


@dataclass(frozen=True)
class Database:
    """A domain is an ordered set. `facts` has the atoms that evidence settles.

    `closed` has the true or `unknown` rows of predicates that are false elsewhere. A query that names one
    of those opens it, unless the database `stays_closed`.
    """

    predicates: Mapping[str, Predicate]
    domains: Mapping[str, Mapping[str, None]]
    facts: Mapping[str, Fact] = field(default_factory=dict)
    closed: Mapping[str, list[Row]] = field(default_factory=dict)
    unknown: Mapping[str, Fact] = field(default_factory=dict)
    stays_closed: bool = False
    tables: Mapping[str, Table] = field(default_factory=dict)

    def opened(self, predicates: Set[str]) -> "Database":
        return replace(self, closed={name: self.closed[name] for name in self.closed.keys() - predicates})


def check_name(name: str, place: Place | str) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise TooLargeError(
            f"{place}: found a name of {len(name):,} characters, the limit is {MAX_NAME_LENGTH}"
        )


def check_atoms(database: Database, limit: int) -> None:
    """Refuses predicates that are sure to leave more than `limit` atoms unsettled."""
    atoms = -len(database.facts)
    for name, predicate in database.predicates.items():
        if name not in database.closed:
            atoms += capped_product(len(database.domains[domain]) for domain in predicate.domains)
            if atoms > limit:
                raise TooLargeError(
                    f"{predicate.place}: found that {name!r}, which is not closed, takes the number of atoms "
                    f"past the limit of {limit:,}; use smaller domains, or give evidence that closes a "
                    "predicate which the query does not name"
                )


def capped_product(factors: Iterable[int]) -> int:
    """The product, or a number past every limit."""
    total = 1
    for factor in factors:
        total = min(total * factor, 1 << 60)
    return total


def merge_facts(facts: Iterable[Fact]) -> dict[str, Fact]:
    """The facts by atom, provided that they agree."""
    merged: dict[str, Fact] = {}
    for fact in facts:
        checkpoint()
        first = merged.setdefault(fact.atom, fact)
        if first.holds != fact.holds:
            values = "known and unknown" if None in (first.holds, fact.holds) else "true and false"
            raise RulesError(f"{fact.place}: found {fact.atom!r} both {values}; see also {first.place}")
    return merged


def closed_relations(
    database: Database, rows: Iterable[tuple[str, Row, bool | None]], sensed: set[str]
) -> dict[str, list[Row]]:
    """The rows that may be true in the predicates that evidence closes. `sensed` names predicates."""
    possible: defaultdict[str, list[Row]] = defaultdict(list)
    for name, row, holds in rows:
        possible[name] += [] if holds is False else [row]
    return {
        name: rows
        for name, rows in possible.items()
        if name not in sensed and _can_close(database, database.predicates[name], rows)
    }


def _can_close(database: Database, predicate: Predicate, rows: list[Row]) -> bool:
    if predicate.is_open or not predicate.exclusive:
        return not predicate.is_open
    # Closing would leave a block with no atom that can be true, so the evidence must fill them all.
    keys = sorted(set(range(len(predicate.domains))).difference(predicate.exclusive))
    blocks = capped_product(len(database.domains[predicate.domains[i]]) for i in keys)
    return len({tuple(row[i] for i in keys) for row in rows}) == blocks
