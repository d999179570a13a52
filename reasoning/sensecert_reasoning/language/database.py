"""The constants of each domain, and what the evidence settles."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from sensecert_reasoning.errors import Place, RulesError, TooLargeError
from sensecert_reasoning.language.syntax import Closure, Fact, Predicate, Table
from sensecert_reasoning.timing import checkpoint

MAX_CONSTANTS = 100_000
# Names are copied into every ground atom, so their length multiplies the memory used.
MAX_NAME_LENGTH = 100
NAME_THE_DIALECT = "name the tool with --dialect, or with a first line such as `#dialect alchemy`"

Row = tuple[str, ...]


class Evidence(dict[str, bool | float | None]):
    """The facts of an evidence file by atom, and the `constants` that its domain lines add."""

    def __init__(self) -> None:
        self.constants: dict[str, list[str]] = {}
        self.lower_case: Place | None = None  # of the first constant that some tools would call a variable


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

    @property
    def closed_by_evidence(self) -> set[str]:
        return {name for name in self.closed if self.predicates[name].closure is not Closure.ALWAYS}

    def opened(self, predicates: Set[str]) -> "Database":
        kept = self.closed.keys() - self.closed_by_evidence.intersection(predicates)
        return replace(self, closed={name: self.closed[name] for name in kept})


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


def check_undisputed(database: Database) -> None:
    """Refuses to take atoms as false if some of the tools that the rules may be for would not."""
    disputed = [p for p in database.predicates.values() if p.closure is Closure.DISPUTED and not p.exclusive]
    listed = Counter(atom.partition("(")[0] for atom in [*database.facts, *database.unknown] if disputed)
    for predicate in disputed:
        atoms = capped_product(len(database.domains[domain]) for domain in predicate.domains)
        if predicate.name in database.closed and listed[predicate.name] < atoms:
            raise RulesError(
                f"{predicate.place}: found evidence on only some atoms of {predicate.name!r}, whose others "
                f"are false in Alchemy and unknown in other tools; {NAME_THE_DIALECT}"
            )


def capped_product(factors: Iterable[int]) -> int:
    """The product, or a number past every limit."""
    total = 1
    for factor in factors:
        total = min(total * factor, 1 << 60)
    return total


def truth(value: bool | float | None) -> bool | float | None:
    """A fact's value, which is a float only if it is neither true nor false."""
    return None if value is None else float(value) if 0 < value < 1 else bool(value)


def merge_facts(facts: Iterable[Fact]) -> dict[str, Fact]:
    """The facts by atom, provided that they agree."""
    merged: dict[str, Fact] = {}
    for fact in facts:
        checkpoint()
        first = merged.setdefault(fact.atom, fact)
        if first.holds != fact.holds:
            values = "known and unknown" if None in (first.holds, fact.holds) else "true and false"
            if isinstance(first.holds, float) or isinstance(fact.holds, float):
                values = f"{first.holds} and {fact.holds}"
            raise RulesError(f"{fact.place}: found {fact.atom!r} both {values}; see also {first.place}")
    return merged


def closed_relations(
    database: Database, rows: Iterable[tuple[str, Row, bool | float | None]], sensed: set[str]
) -> dict[str, list[Row]]:
    """The rows that may be true in the predicates that evidence closes. `sensed` names predicates."""
    possible: defaultdict[str, list[Row]] = defaultdict(list)
    for name, row, holds in rows:
        possible[name] += [] if holds is False else [row]
    return {
        name: possible[name]
        for name, predicate in database.predicates.items()
        if predicate.closure is Closure.ALWAYS
        or (name in possible and name not in sensed and _can_close(database, predicate, possible[name]))
    }


def _can_close(database: Database, predicate: Predicate, rows: list[Row]) -> bool:
    if predicate.closure is Closure.NEVER or not predicate.exclusive:
        return predicate.closure is not Closure.NEVER
    # Closing would leave a block with no atom that can be true, so the evidence must fill them all.
    keys = sorted(set(range(len(predicate.domains))).difference(predicate.exclusive))
    blocks = capped_product(len(database.domains[predicate.domains[i]]) for i in keys)
    return len({tuple(row[i] for i in keys) for row in rows}) == blocks
