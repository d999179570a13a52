"""Alchemy's division of a formula's weight among the clauses of its conjunctive normal form."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from itertools import chain, product

from sensecert_reasoning.errors import RulesError
from sensecert_reasoning.language.syntax import (
    Application,
    Arithmetic,
    Comparison,
    Connective,
    Op,
    Quantifier,
    Sentence,
    Statement,
    Term,
    Variable,
    unplaced,
)

# A literal may also be EXIST over a clause, which Alchemy writes out as more literals.
_Clause = tuple[Sentence, ...]


def divided(statement: Statement, repeated: Set[str], charge: Callable[[int], None]) -> list[Statement]:
    """A statement for each clause, with an equal share of the weight.

    The clauses of one literal together count as one, which is their conjunction. A clause is ground over its
    own variables, and over those that `+` has `repeated` the whole formula for. `charge` counts the work.
    """
    sentence, variables = statement.sentence, statement.variables
    if not statement.weight:
        return [statement]
    while isinstance(sentence, Quantifier) and sentence.op is Op.AND:
        variables = tuple((dict(variables) | dict(sentence.variables)).items())
        sentence = sentence.body
    clauses = _clauses(sentence, True, charge)
    if len(clauses) == 1 or all(map(_is_unit, clauses)):
        return [replace(statement, sentence=sentence, variables=variables)]
    shares = [Connective(Op.OR, clause, statement.place) for clause in clauses if not _is_unit(clause)]
    if units := [clause[0] for clause in clauses if _is_unit(clause)]:
        shares.append(Connective(Op.AND, tuple(units), statement.place))
    statements = []
    for share in shares:
        names = {*repeated, *_free(share)}
        own = tuple(variable for variable in variables if variable[0] in names)
        charge(len(variables))
        statements.append(
            replace(statement, sentence=share, variables=own, weight=statement.weight / len(shares))
        )
    return statements


def _is_unit(clause: _Clause) -> bool:
    return len(clause) == 1 and not isinstance(clause[0], Quantifier)


def _clauses(sentence: Sentence, holds: bool, charge: Callable[[int], None]) -> list[_Clause]:
    """Like Alchemy, it drops a literal that a clause repeats, and keeps clauses that always hold."""
    charge(1)
    place = sentence.place
    match sentence:
        case Connective(Op.NOT, (operand,)):
            return _clauses(operand, not holds, charge)
        case Connective(Op.IMPLIES, (left, right)):
            either = Connective(Op.OR, (Connective(Op.NOT, (left,), place), right), place)
            return _clauses(either, holds, charge)
        case Connective(Op.IFF, sides):
            both = tuple(Connective(Op.IMPLIES, pair, place) for pair in (sides, sides[::-1]))
            return _clauses(Connective(Op.AND, both, place), holds, charge)
        case Connective(op, operands):
            parts = [_clauses(operand, holds, charge) for operand in operands]
            if (op is Op.AND) == holds:
                return list(chain(*parts))
            clauses = []
            for choice in product(*parts):
                charge(sum(map(len, choice)))
                clauses.append(tuple({unplaced(literal): literal for literal in chain(*choice)}.values()))
            return clauses
        case Quantifier(op, variables, body):
            inner = _clauses(body, holds, charge)
            if (op is Op.OR) != holds or len(inner) > 1:
                raise RulesError(
                    f"{place}: found a weight on an inner FORALL, or on EXIST over a conjunction, whose "
                    "division among Alchemy's clauses is not supported; name that part with a hard rule"
                )
            return [(Quantifier(Op.OR, variables, Connective(Op.OR, inner[0], place), place),)]
    return [(sentence if holds else Connective(Op.NOT, (sentence,), place),)]


def _free(node: Sentence | Term) -> Iterator[str]:
    match node:
        case Variable(name):
            yield name
        case Application(_, parts) | Comparison(_, parts) | Arithmetic(_, parts) | Connective(_, parts):
            for part in parts:
                yield from _free(part)
        case Quantifier(_, variables, body):
            yield from set(_free(body)).difference(dict(variables))
