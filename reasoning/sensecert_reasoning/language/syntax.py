"""The syntax tree of the rules language, before and after grounding."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from sensecert_reasoning.errors import Place

# Variables, each with the name of its domain.
Variables = tuple[tuple[str, str], ...]
# Constants and rows, by constant. A list has the keys 0, 1, 2 and so on.
Table = Mapping[str, "str | Table"]

# The operations that constraints have too.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "abs": operator.abs,
}


class Op(Enum):
    NOT = "!"
    AND = "^"
    OR = "v"
    IMPLIES = "=>"
    IFF = "<=>"
    EXACTLY_ONE = "exactly_one"
    AT_MOST_ONE = "at_most_one"


class Closure(Enum):
    """When the atoms of a predicate that the evidence does not list are false."""

    BY_EVIDENCE = "once it has evidence, unless it is sensed or queried"
    NEVER = "never"
    ALWAYS = "always"
    DISPUTED = "by evidence or never, according to which tool the file is for"


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    place: Place


@dataclass(frozen=True, slots=True)
class Constant:
    """`name` is the constant's canonical spelling."""

    name: str
    place: Place


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """One of + - * / % ** `min` `max` on two operands, or `neg`, `abs` or `floor` on one.

    PSL also has `size`, which is the number of addends of a sum.
    """

    operator: str
    operands: tuple["Term", ...]
    place: Place


@dataclass(frozen=True, slots=True)
class Lookup:
    """`name[i][j]`: an entry of a table, or a letter of a variable's constant."""

    name: str
    base: Table | Variable = field(hash=False, repr=False)
    indices: tuple["Term", ...]
    place: Place


@dataclass(frozen=True, slots=True)
class Aggregate:
    """The sum of `value` over the instances of `conditions` that hold. COUNT has the value 1."""

    variables: Variables
    value: "Term"
    conditions: tuple["Sentence", ...]
    place: Place


Term = Variable | Constant | Arithmetic | Lookup | Aggregate


@dataclass(frozen=True, slots=True)
class Proposition:
    """A ground atom, by its canonical name."""

    name: str
    place: Place


@dataclass(frozen=True, slots=True)
class Application:
    predicate: str
    arguments: tuple[Term, ...]
    place: Place


@dataclass(frozen=True, slots=True)
class Comparison:
    """One of = != < <= > >= on two operands, or `before`, which compares constants as text."""

    operator: str
    operands: tuple[Term, ...]
    place: Place


@dataclass(frozen=True, slots=True)
class Connective:
    op: Op
    operands: tuple["Sentence", ...]
    place: Place


@dataclass(frozen=True, slots=True)
class Quantifier:
    """`op` over the body's instances: AND for FORALL, OR for EXIST, EXACTLY_ONE for a `!` argument."""

    op: Op
    variables: Variables
    body: "Sentence"
    place: Place


@dataclass(frozen=True, slots=True)
class Tally:
    """A ground comparison of a SUM or a COUNT, or a ground rule of PSL, with the meaning of `rules.Total`."""

    operands: tuple["Sentence", ...]
    weights: tuple[int, ...]
    least: int
    most: int
    modulus: int | None
    place: Place
    scale: int | None = None


# A ground sentence holds only propositions, connectives and tallies.
Sentence = Proposition | Application | Comparison | Connective | Quantifier | Tally


@dataclass(frozen=True, slots=True)
class Statement:
    """A rule as written, hard when `weight` is None. It has one instance for each value of `variables`.

    A soft rule that ends with `^2` is `squared`, which only soft logic can read.
    """

    sentence: Sentence
    variables: Variables
    weight: float | None
    place: Place
    text: str
    squared: bool = False


@dataclass(frozen=True, slots=True)
class Predicate:
    """`exclusive` lists the arguments marked `!`."""

    name: str
    domains: tuple[str, ...]
    exclusive: tuple[int, ...]
    closure: Closure
    place: Place
    text: str


@dataclass(frozen=True, slots=True)
class Fact:
    """A ground literal given as evidence. `holds` is None for an atom that is marked as unknown.

    A float lies strictly between 0 and 1, and is a prior probability in Tuffy or a truth value in PSL.
    """

    atom: str
    holds: bool | float | None
    place: Place


def aggregates(*terms: Term) -> Iterator[Aggregate]:
    """The sums and counts that these terms compute with."""
    for term in terms:
        if isinstance(term, Aggregate):
            yield term
        elif isinstance(term, Arithmetic):
            yield from aggregates(*term.operands)


def leaves(sentence: Sentence) -> Iterator[Proposition | Application]:
    """Every occurrence of an atom, from left to right."""
    match sentence:
        case Proposition() | Application():
            yield sentence
        case Connective(operands=operands) | Tally(operands=operands):
            for operand in operands:
                yield from leaves(operand)
        case Comparison():
            for aggregate in aggregates(*sentence.operands):
                for condition in aggregate.conditions:
                    yield from leaves(condition)
        case Quantifier(_, _, body):
            yield from leaves(body)


def unplaced(node: Sentence | Term) -> Hashable:
    """What two literals or sums share if they are the same but for their places."""
    match node:
        case Variable(name) | Constant(name):
            return isinstance(node, Variable), name
        case Application(head, parts) | Comparison(head, parts) | Arithmetic(head, parts):
            return head, *map(unplaced, parts)
        case Connective(op, operands):
            return op, *map(unplaced, operands)
        case Aggregate(variables, value, conditions):
            return variables, unplaced(value), *map(unplaced, conditions)
    return id(node)
