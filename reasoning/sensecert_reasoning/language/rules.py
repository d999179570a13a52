"""Ground formulas over named atoms, and the rules made of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import compress

from sensecert_reasoning.errors import Place, RulesError, require_distinct
from sensecert_reasoning.language.canonical import canonical_atom, split_atom
from sensecert_reasoning.language.database import Database
from sensecert_reasoning.language.sentences import predicates_in
from sensecert_reasoning.language.syntax import Connective, Op, Proposition, Sentence, Tally
from sensecert_reasoning.timing import checking, checkpoint

# Far past certainty (e^1e6), yet small enough that sums of weights keep nine decimals.
MAX_RULE_WEIGHT = 1e6


@dataclass(frozen=True, slots=True)
class Atom:
    """A Boolean variable. Its name is any string."""

    name: str
    place: Place | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Not:
    operand: "Formula"


@dataclass(frozen=True, slots=True)
class Count:
    """True when between `least` and `most` operands are. With `Not`, it spells every connective."""

    operands: tuple["Formula", ...]
    least: int
    most: int


@dataclass(frozen=True, slots=True)
class Total:
    """True when the weights of the true operands add up to between `least` and `most`.

    With a `modulus`, the sum may also differ from such a number by any multiple of it. With a `scale`, it is
    a rule of PSL: its operands are atoms with truth values, and all its numbers are divided by the scale.
    """

    operands: tuple["Formula", ...]
    weights: tuple[int, ...]
    least: int
    most: int
    modulus: int | None = None
    scale: int | None = None

    def allows(self, total: int) -> bool:
        if self.modulus is None:
            return self.least <= total <= self.most
        return (total - self.least) % self.modulus <= self.most - self.least

    def holds(self, values: Iterable[bool]) -> bool:
        """Its value when the operands have these."""
        return self.allows(sum(compress(self.weights, values)))


Formula = Atom | Not | Count | Total


def all_of(*operands: Formula) -> Formula:
    return Count(operands, len(operands), len(operands))


def any_of(*operands: Formula) -> Formula:
    return Count(operands, 1, len(operands))


def implies(premise: Formula, conclusion: Formula) -> Formula:
    return any_of(Not(premise), conclusion)


def equivalent(left: Formula, right: Formula) -> Formula:
    return Not(Count((left, right), 1, 1))


_CONNECTIVES: dict[Op, Callable[..., Formula]] = {
    Op.NOT: Not,
    Op.AND: all_of,
    Op.OR: any_of,
    Op.IMPLIES: implies,
    Op.IFF: equivalent,
    Op.EXACTLY_ONE: lambda *operands: Count(operands, 1, 1),
    Op.AT_MOST_ONE: lambda *operands: Count(operands, 0, 1),
}


def lower(ground: Sentence | bool, atoms: dict[tuple[str, int], Atom]) -> Formula:
    """A ground sentence, or a truth value, as a formula. Instances share their `atoms`."""
    if isinstance(ground, Proposition):
        if (key := (ground.name, id(ground.place))) not in atoms:
            atoms[key] = Atom(ground.name, ground.place)
        return atoms[key]
    if isinstance(ground, Connective):
        checkpoint()
        return _CONNECTIVES[ground.op](*[lower(operand, atoms) for operand in ground.operands])
    if isinstance(ground, Tally):
        checkpoint()
        operands = tuple([lower(operand, atoms) for operand in ground.operands])
        return Total(operands, ground.weights, ground.least, ground.most, ground.modulus, ground.scale)
    if isinstance(ground, bool):
        return all_of() if ground else Not(all_of())
    raise TypeError(f"{ground.place}: found a sentence that is not ground")


def mentions(formula: Formula) -> Iterator[Atom]:
    """Every occurrence of an atom, from left to right."""
    waiting = [formula]
    while waiting:
        formula = waiting.pop()
        if isinstance(formula, Atom):
            yield formula
        elif isinstance(formula, Not):
            waiting.append(formula.operand)
        else:
            checkpoint()
            waiting += formula.operands[::-1]


def totals(formula: Formula) -> Iterator[Total]:
    """Its outermost sums."""
    if isinstance(formula, Total):
        yield formula
    elif not isinstance(formula, Atom):
        for operand in (formula.operand,) if isinstance(formula, Not) else formula.operands:
            if not isinstance(operand, Atom):
                yield from totals(operand)


@dataclass(frozen=True, slots=True)
class Rule:
    """A ground rule, hard when `weight` is None. `place` and `text` are those of its source rule."""

    formula: Formula
    weight: float | None
    place: Place
    text: str
    squared: bool = False
    atoms: tuple[str, ...] = field(init=False, repr=False)
    size: int = field(init=False, repr=False)
    """How often it mentions an atom."""

    def __post_init__(self) -> None:
        if self.weight is not None and not abs(self.weight) <= MAX_RULE_WEIGHT:
            raise RulesError(
                f"{self.place}: found the weight {self.weight:g}, expected one within "
                f"±{MAX_RULE_WEIGHT:g}; a rule that always holds ends with a period and has no weight"
            )
        names = [atom.name for atom in mentions(self.formula)]
        object.__setattr__(self, "atoms", tuple(dict.fromkeys(names)))
        object.__setattr__(self, "size", len(names))

    def penalty(self, holds: bool) -> float:
        """The log of the rule's factor, shifted to be at most 0. A shift changes no probability."""
        if self.weight is None:
            return 0.0 if holds else float("-inf")
        return min(0.0, self.weight if holds else -self.weight)


@dataclass(frozen=True, slots=True)
class Rules:
    """Rules without variables, in the order written, and the domains and evidence that queries may use."""

    rules: tuple[Rule, ...]
    source: str = "<rules>"
    database: Database | None = field(default=None, compare=False, repr=False)
    # Set by `Program.ground`, and not copied by `replace`, since grounding again would undo that change.
    reground: Callable[[Database], "Rules"] | None = field(
        default=None, init=False, compare=False, repr=False
    )

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    @property
    def atoms(self) -> tuple[str, ...]:
        """The names that the rules mention, in order of first mention."""
        return tuple(dict.fromkeys(name for rule in checking(self.rules) for name in rule.atoms))

    def closed_in(self, query: str) -> frozenset[str]:
        """The predicates that evidence has closed here, and that a query opens by naming them."""
        if self.database is None or self.database.stays_closed or not self.database.closed:
            return frozenset()
        return predicates_in(query).intersection(self.database.closed_by_evidence)

    def opened(self, predicates: Set[str]) -> "Rules":
        """The same program, ground with the unlisted atoms of these predicates unknown."""
        if self.database is None or self.reground is None:
            raise closed_query(predicates)
        return self.reground(self.database.opened(predicates))

    def declared(self, sensed: Sequence[str], interior: Sequence[str] | None) -> dict[str, int]:
        """The index of each atom of a reasoner, the sensed ones first. By default all others are interior."""
        names = self._open_atoms([*sensed, *(interior or ())])
        require_distinct(names, "sensed atoms" if interior is None else "sensed and interior atoms")
        atoms = dict.fromkeys(names + self.atoms) if interior is None else names
        return {name: index for index, name in enumerate(atoms)}

    def _open_atoms(self, sensed: Sequence[str]) -> tuple[str, ...]:
        """The canonical names, provided that grounding did not cut any of them off from the rules."""
        names = tuple(map(canonical_atom, checking(sensed)))
        if self.database is None or not (self.database.facts or self.database.closed):
            return names
        kept = set(self.atoms)
        for name in names:
            predicate, _ = split_atom(name) or (None, ())
            if name not in kept and (name in self.database.facts or predicate in self.database.closed):
                raise RulesError(
                    f"{Place(self.source)}: found {name!r} sensed or interior, but evidence settled it; "
                    "leave it out, or pass it to Program.ground in `sensed`"
                )
        return names


def closed_query(predicates: Set[str]) -> RulesError:
    return RulesError(
        f"{Place('<query>')}: found {min(predicates)!r}, whose unlisted atoms these ground rules take as "
        "false; pass Program.ground the `query` to leave them unknown, or `stay_closed=True` to accept that"
    )


def exactly_one(names: Sequence[str]) -> Rules:
    """The single hard rule that exactly one of the named atoms is true."""
    place = Place("<classes>")
    formula = Count(tuple(Atom(canonical_atom(name)) for name in names), 1, 1)
    return Rules((Rule(formula, None, place, f"exactly_one({', '.join(names)})."),), place.source)
