"""Sentences with variables to ground sentences, with what the evidence settles folded away."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from sensecert_reasoning.errors import Place, RulesError, TooLargeError, suggestion
from sensecert_reasoning.language import tallies, terms
from sensecert_reasoning.language.canonical import is_number, join_atom
from sensecert_reasoning.language.database import Database, Row, capped_product
from sensecert_reasoning.language.settling import Ground, connect
from sensecert_reasoning.language.syntax import (
    Aggregate,
    Application,
    Arithmetic,
    Comparison,
    Connective,
    Constant,
    Lookup,
    Op,
    Proposition,
    Quantifier,
    Sentence,
    Statement,
    Tally,
    Term,
    Variable,
    Variables,
    aggregates,
)
from sensecert_reasoning.language.terms import Binding
from sensecert_reasoning.timing import checking, checkpoint

MAX_GROUNDINGS = 500_000
# A step is one connective, atom or argument of one instance, or one row of evidence read.
MAX_STEPS = 5_000_000
# In the names of all ground atoms. A step can add a hundred.
MAX_NAME_CHARACTERS = 50_000_000
# Joins nest, and a rule with more closed conditions than this has the rest tested instead.
_MAX_JOINS = 8

_Instance = Callable[[Binding], Ground]


@dataclass(frozen=True)
class _Join:
    """The values of `fresh` variables that a closed relation allows, by the values of `known` ones."""

    known: list[str]
    fresh: list[str]
    rows: dict[Row, list[Row]]


class Work:
    """The count of a grounding's instances and steps."""

    def __init__(self) -> None:
        self._groundings = self._steps = 0

    def charge(self, groundings: int, steps: int, place: Place) -> None:
        self._groundings += groundings
        self._steps += steps
        if self._groundings > MAX_GROUNDINGS or self._steps > MAX_STEPS:
            raise TooLargeError(
                f"{place}: grounding would pass the limit of {MAX_GROUNDINGS:,} rules or {MAX_STEPS:,} steps "
                "here; use fewer variables, smaller domains, or a premise that evidence closes"
            )


class Grounder:
    """Grounds sentences against one database. All the work is counted before any instance is built."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._work, self._characters = Work(), 0
        self._names: dict[str, str] = {}

    def query(self, sentence: Sentence) -> Ground:
        self._work.charge(0, self._size(sentence), sentence.place)
        return self._compile(sentence)({})

    def instances(self, statement: Statement) -> Iterator[Sentence]:
        """Counts now, and builds when iterated. Instances that hold or fail in every world are left out."""
        joins = self._joins(statement)
        joined = {name for join in joins for name in join.fresh}
        free = {
            name: self._database.domains[domain] for name, domain in statement.variables if name not in joined
        }
        widths = [max(map(len, join.rows.values()), default=0) for join in joins]
        count = capped_product([*widths, *map(len, free.values())])
        self._work.charge(count, count * self._size(statement.sentence), statement.place)
        instance = self._compile(statement.sentence)

        def build() -> Iterator[Sentence]:
            for binding in _joined(joins, {}) if count else ():
                for values in product(*free.values()):
                    checkpoint()
                    binding.update(zip(free, values, strict=True))
                    ground = instance(binding)
                    if not isinstance(ground, bool):
                        yield ground
                    elif not ground and statement.weight is None:
                        raise _broken(statement, binding)

        return build()

    def _size(self, sentence: Sentence) -> int:
        checkpoint()
        match sentence:
            case Proposition():
                return 1
            case Application(_, operands) | Comparison(_, operands):
                steps = 1 + sum(map(terms.size, operands))
                # The arithmetic around a sum applies to each of its addends.
                return steps + sum(self._sum_size(term, steps) for term in aggregates(*operands))
            case Connective(operands=children) | Tally(operands=children):
                return 1 + sum(map(self._size, children))
            case Quantifier(_, variables, body):
                return self._repeated(variables, self._size(body))

    def _sum_size(self, term: Aggregate, around: int) -> int:
        each = around + terms.size(term.value)
        return self._repeated(term.variables, sum(each + self._size(c) for c in term.conditions))

    def _repeated(self, variables: Variables, steps: int) -> int:
        # An empty domain costs nothing to range over, but its neighbours are still listed.
        sizes = [len(self._database.domains[domain]) or 1 for _, domain in variables]
        return len(sizes) + capped_product([*sizes, steps])

    def _joins(self, statement: Statement) -> list[_Join]:
        joins: list[_Join] = []
        bound: set[str] = set()
        for guard in _guards(statement.sentence, False):
            rows = self._database.closed.get(guard.predicate)
            columns = {term.name: i for i, term in enumerate(guard.arguments) if isinstance(term, Variable)}
            known, fresh = (
                [name for name in columns if name in bound],
                [name for name in columns if name not in bound],
            )
            if rows is None or not fresh or len(joins) == _MAX_JOINS:
                continue
            self._work.charge(0, len(rows) * len(guard.arguments), guard.place)
            # This may allow too much, since each instance still tests the guard in full.
            fixed = [(i, term.name) for i, term in enumerate(guard.arguments) if isinstance(term, Constant)]
            index: defaultdict[Row, dict[Row, None]] = defaultdict(dict)
            for row in checking(rows):
                if all(row[i] == name for i, name in fixed):
                    index[tuple(row[columns[n]] for n in known)][tuple(row[columns[n]] for n in fresh)] = None
            joins.append(_Join(known, fresh, {key: list(values) for key, values in index.items()}))
            bound.update(fresh)
        return joins

    def _compile(self, sentence: Sentence) -> _Instance:
        checkpoint()
        match sentence:
            case Proposition(name):
                fact = self._database.facts.get(name)
                return lambda _: sentence if fact is None else bool(fact.holds)
            case Application():
                return self._application(sentence)
            case Comparison(_, sides) if any(aggregates(*sides)):
                return tallies.comparison(sentence, self._aggregate)
            case Comparison():
                return terms.comparison(sentence)
            case Connective(op, operands, place):
                children = [self._compile(operand) for operand in operands]
                return lambda binding: connect(op, (child(binding) for child in children), place)
            case Quantifier():
                body, each = self._compile(sentence.body), self._assignments(sentence.variables)
                return lambda binding: connect(sentence.op, map(body, each(binding)), sentence.place)
            case Tally():
                return lambda _: sentence

    def _aggregate(self, node: Aggregate) -> Callable[[Binding], tallies.Addends]:
        conditions, value = (
            [self._compile(condition) for condition in node.conditions],
            terms.number(node.value),
        )
        each = self._assignments(node.variables)
        return lambda binding: [
            (value(inner), ground)
            for inner in each(binding)
            for condition in conditions
            if (ground := condition(inner)) is not False
        ]

    def _assignments(self, variables: Variables) -> Callable[[Binding], Iterator[Binding]]:
        """Each way to give these variables values too, in one copy of a binding that is updated in place."""
        names = [name for name, _ in variables]
        domains = [self._database.domains[domain] for _, domain in variables]

        def each(binding: Binding) -> Iterator[Binding]:
            inner = binding.copy()
            for values in product(*domains):
                checkpoint()
                inner.update(zip(names, values, strict=True))
                yield inner

        return each

    def _application(self, node: Application) -> _Instance:
        domains = self._database.predicates[node.predicate].domains
        arguments = [self._argument(*pair) for pair in zip(node.arguments, domains, strict=True)]
        facts, unknown = self._database.facts, self._database.unknown
        is_closed = node.predicate in self._database.closed

        built: dict[str, Proposition] = {}

        def instance(binding: Binding) -> Ground:
            name = join_atom(node.predicate, [argument(binding) for argument in arguments])
            if name in built:
                return built[name]
            if name in facts:
                return bool(facts[name].holds)
            if is_closed and name not in unknown:
                return False
            atom = Proposition(self._kept(name, node), node.place)
            return built.setdefault(atom.name, atom)

        return instance

    def _kept(self, name: str, node: Application) -> str:
        """The one copy of an atom's name."""
        if name not in self._names:
            self._characters += len(name)
            if self._characters > MAX_NAME_CHARACTERS:
                raise TooLargeError(
                    f"{node.place}: the names of the ground atoms pass the limit of "
                    f"{MAX_NAME_CHARACTERS:,} characters here; use shorter constants, or fewer arguments"
                )
        return self._names.setdefault(name, name)

    def _argument(self, term: Term, domain: str) -> Callable[[Binding], str]:
        constants = self._database.domains[domain]
        if isinstance(term, Constant) and term.name not in constants:
            advice = suggestion(term.name, constants, "add it to the domain")
            raise RulesError(f"{term.place}: found {term.name}, which is not in {domain!r}; {advice}")
        if isinstance(term, Lookup):
            return _within(terms.symbol(term), constants, domain, term.place)
        if not isinstance(term, Arithmetic):
            return terms.symbol(term)
        self._work.charge(0, 8 * len(constants), term.place)
        value, names = terms.number(term), {terms.value_of(c): c for c in checking(constants) if is_number(c)}

        def constant(binding: Binding) -> str:
            if (number := value(binding)) not in names:
                raise RulesError(
                    f"{term.place}: found the value {number}, which is not in {domain!r}; "
                    "test the range first, as in n < 5 => P(n + 1)"
                )
            return names[number]

        return constant


def _within(
    symbol: Callable[[Binding], str], constants: Mapping[str, None], domain: str, place: Place
) -> Callable[[Binding], str]:
    def constant(binding: Binding) -> str:
        if (name := symbol(binding)) not in constants:
            at = ", ".join(f"{variable} = {value}" for variable, value in binding.items())
            raise RulesError(
                f"{place}: found the entry {name}{at and ' at '}{at}, which is not in {domain!r}; "
                "correct it, or add it to the domain"
            )
        return name

    return constant


def _guards(sentence: Sentence, value: bool) -> Iterator[Application]:
    """Atoms that must be true for the sentence to have this value."""
    match sentence, value:
        case Application() as atom, True:
            yield atom
        case Connective(Op.NOT, (operand,)), _:
            yield from _guards(operand, not value)
        case Connective(Op.IMPLIES, (premise, conclusion)), False:
            yield from _guards(premise, True)
            yield from _guards(conclusion, False)
        case (Connective(Op.AND, operands), True) | (Connective(Op.OR, operands), False):
            for operand in operands:
                yield from _guards(operand, value)


def _joined(joins: Sequence[_Join], binding: Binding) -> Iterator[Binding]:
    """Each way to satisfy the joins, in one binding that is updated in place."""
    if not joins:
        yield binding
        return
    join = joins[0]
    for row in join.rows.get(tuple(binding[name] for name in join.known), ()):
        checkpoint()
        binding.update(zip(join.fresh, row, strict=True))
        yield from _joined(joins[1:], binding)


def _broken(statement: Statement, binding: Binding) -> RulesError:
    values = ", ".join(f"{name} = {binding[name]}" for name, _ in statement.variables)
    return RulesError(
        f"{statement.place}: found a hard rule that no world satisfies with this evidence and these domains"
        f"{values and ', at '}{values}; correct them or give the rule a weight"
    )
