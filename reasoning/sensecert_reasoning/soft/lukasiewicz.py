"""Formulas to linear forms. A form is at most 0 where it is satisfied, and otherwise the distance to that."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product

from sensecert_reasoning.errors import Place, RulesError, TooLargeError
from sensecert_reasoning.language.rules import Atom, Count, Formula, Not, Rule, Total, mentions, totals

MAX_RULE_LITERALS = 200_000

Literal = tuple[str, bool]
Clause = tuple[Literal, ...]


@dataclass(frozen=True, slots=True)
class Form:
    """`least` less the summed truth values of `literals`. Only unnegated literals may have `factors`."""

    literals: Clause
    least: float = 1
    factors: tuple[float, ...] = ()


def forms_of(rule: Rule) -> list[Form]:
    """Forms whose positive parts add up to a soft rule's distance, or that a hard rule keeps at most 0."""
    if rule.weight is not None and rule.weight < 0:
        raise RulesError(
            f"{rule.place}: found the weight {rule.weight:g}, expected 0 or more in soft logic; "
            "give a positive weight to the opposite rule, as in `2 !a` for `-2 a`"
        )
    if isinstance(rule.formula, Total) and rule.formula.scale:
        return _linear(rule.formula, rule.formula.scale)
    if any(totals(rule.formula)):
        raise RulesError(
            f"{rule.place}: found SUM or COUNT, which soft logic cannot read; "
            "use exactly_one or at_most_one, or choose the mln reasoner"
        )
    if rule.weight is None:
        return _constraints(rule.formula, rule.place)
    if (clause := as_clause(rule.formula, True)) is not None:
        return [Form(clause)]
    if (forms := _counting(rule.formula)) is not None:
        return forms
    raise RulesError(
        f"{rule.place}: found a soft rule whose distance to satisfaction is not convex; write it as rules "
        "like `a ^ b => c v d`, so that `a => b ^ c` becomes `a => b` and `a => c`, "
        "and `a v b => c` becomes `a => c` and `b => c`"
    )


def as_clause(formula: Formula, holds: bool) -> Clause | None:
    """The formula, or its negation, as a disjunction of literals if it is one."""
    if isinstance(formula, Atom):
        return ((formula.name, holds),)
    if isinstance(formula, Not):
        return as_clause(formula.operand, not holds)
    if isinstance(formula, Total) or not _is_disjunction(formula, holds):
        return None
    literals: list[Literal] = []
    for operand in formula.operands:
        if (part := as_clause(operand, holds)) is None:
            return None
        literals += part
    return tuple(literals)


def _linear(total: Total, scale: int) -> list[Form]:
    """A form for each end of a PSL rule's range that some truth values pass."""
    literals = tuple((atom.name, True) for atom in mentions(total))
    return [
        Form(literals, sign * end / scale, tuple(sign * weight / scale for weight in total.weights))
        for sign, end in ((1, total.least), (-1, total.most))
        if sign * end > sum(min(sign * weight, 0) for weight in total.weights)
    ]


def _is_disjunction(count: Count, holds: bool) -> bool:
    return count.most == len(count.operands) and count.least == (1 if holds else count.most)


def _as_literals(formulas: Sequence[Formula]) -> Clause | None:
    clauses = [clause for formula in formulas if len(clause := as_clause(formula, True) or ()) == 1]
    return tuple(chain(*clauses)) if len(clauses) == len(formulas) else None


def _counting(formula: Formula) -> list[Form] | None:
    """`exactly_one`, `at_most_one` or `<=>` over literals. At most one of the forms is ever positive."""
    match formula:
        case Not(Count((left, right), 1, 1)):
            return _counting(Count((left, Not(right)), 1, 1))
        case Count(operands, least, 1) if literals := _as_literals(operands):
            at_most = Form(tuple((name, not holds) for name, holds in literals), len(literals) - 1)
            return [at_most, Form(literals)] if least else [at_most]
    return None


def _constraints(formula: Formula, place: Place) -> list[Form]:
    if isinstance(formula, Count) and _is_disjunction(formula, False):
        return [form for operand in formula.operands for form in _constraints(operand, place)]
    return _counting(formula) or [Form(clause) for clause in _clauses(formula, True, place)]


def _clauses(formula: Formula, holds: bool, place: Place) -> list[Clause]:
    """The conjunctive normal form of the formula, or of its negation."""
    match formula:
        case Atom(name):
            return [((name, holds),)]
        case Not(operand):
            return _clauses(operand, not holds, place)
        case Count(operands) if _is_disjunction(formula, holds):
            parts, count, literals = [], 1, 0
            for operand in operands:
                parts.append(part := _clauses(operand, holds, place))
                count, literals = count * len(part), literals * len(part) + count * sum(map(len, part))
                _check_size(literals, place)
            return [tuple(chain(*choice)) for choice in product(*parts)]
        case Count(operands) if _is_disjunction(formula, not holds):
            parts, literals = [], 0
            for operand in operands:
                parts.append(part := _clauses(operand, holds, place))
                literals += sum(map(len, part))
                _check_size(literals, place)
            return list(chain(*parts))
        case Count((left, right), 1, 1):
            right = right if holds else Not(right)
            either, not_both = Count((left, right), 1, 2), Not(Count((left, right), 2, 2))
            return _clauses(Count((either, not_both), 2, 2), True, place)
    raise RulesError(
        f"{place}: found exactly_one or at_most_one inside a formula or over formulas; "
        "in soft logic it stands alone, over atoms and negated atoms"
    )


def _check_size(literals: int, place: Place) -> None:
    if literals > MAX_RULE_LITERALS:
        raise TooLargeError(
            f"{place}: found a hard rule whose clauses hold more than {MAX_RULE_LITERALS:,} literals; "
            "name a part of it with an interior atom"
        )
