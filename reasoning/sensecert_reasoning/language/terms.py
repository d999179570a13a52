"""Exact values of terms and comparisons, as functions of the variables."""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache

from sensecert_reasoning.errors import Place, RulesError, TooLargeError, excerpt
from sensecert_reasoning.language.canonical import canonical_constant, is_number, unquote
from sensecert_reasoning.language.syntax import (
    ARITHMETIC,
    Aggregate,
    Arithmetic,
    Comparison,
    Constant,
    Lookup,
    Term,
    Variable,
)

# Keeps one step of arithmetic to microseconds.
MAX_NUMBER_BITS = 1024

Binding = dict[str, str]

_COMPARISONS: dict[str, Callable[..., bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "before": lambda left, right: unquote(left) < unquote(right),
}
_OPERATIONS: dict[str, Callable[..., Fraction]] = {
    **ARITHMETIC,
    "%": operator.mod,
    "floor": lambda x: x - x % 1,
    "min": min,
    "max": max,
}
value_of = lru_cache(4096)(Fraction)


def symbol(term: Term) -> Callable[[Binding], str]:
    """The constant that a term stands for. Arithmetic has to give a whole number."""
    match term:
        case Variable(name):
            return operator.itemgetter(name)
        case Constant(name):
            return lambda _: name
        case Lookup():
            return _lookup(term)
        case Arithmetic():
            value = _arithmetic(term)
            return lambda binding: str(_whole(value(binding), "index", term.place))
        case Aggregate():
            raise TypeError(f"{term.place}: found a sum, whose value depends on the world")


def number(term: Term) -> Callable[[Binding], Fraction]:
    if isinstance(term, Arithmetic):
        return _arithmetic(term)
    constant = symbol(term)

    def value(binding: Binding) -> Fraction:
        name = constant(binding)
        if not is_number(name):
            raise RulesError(f"{term.place}: found the constant {name}, expected a number")
        return value_of(name)

    return value


def comparison(node: Comparison) -> Callable[[Binding], bool]:
    compare, (first, second) = _COMPARISONS[node.operator], node.operands
    left: Callable[[Binding], object]
    right: Callable[[Binding], object]
    computed = isinstance(first, Arithmetic) or isinstance(second, Arithmetic)
    if computed or node.operator not in ("=", "!=", "before"):
        left, right = number(first), number(second)
    else:
        left, right = symbol(first), symbol(second)
    return lambda binding: compare(left(binding), right(binding))


def size(term: Term) -> int:
    """Grounding steps to evaluate a term; one operation on fractions takes as long as several lookups."""
    match term:
        case Arithmetic(operands=operands) | Lookup(indices=operands):
            return 4 + sum(map(size, operands))
    return 1


def check_bits(bits: int, place: Place) -> None:
    if bits > MAX_NUMBER_BITS:
        raise TooLargeError(f"{place}: found a number past the limit of {MAX_NUMBER_BITS:,} bits")


def calculate(name: str, operands: Sequence[Fraction], place: Place) -> Fraction:
    """One operation of arithmetic."""
    try:
        result: Fraction = (
            _power(operands[0], operands[1], place) if name == "**" else _OPERATIONS[name](*operands)
        )
    except ZeroDivisionError:
        raise RulesError(
            f"{place}: found a division by zero; test the divisor first, as in x != 0 ^ y / x > 1"
        ) from None
    check_bits(_bits(result), place)
    return result


def _arithmetic(term: Arithmetic) -> Callable[[Binding], Fraction]:
    operands = [number(operand) for operand in term.operands]
    return lambda binding: calculate(term.operator, [operand(binding) for operand in operands], term.place)


def _power(base: Fraction, exponent: Fraction, place: Place) -> Fraction:
    whole = _whole(exponent, "exponent", place)
    check_bits((_bits(base) - 1) * abs(whole), place)
    return base**whole


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _whole(value: Fraction, role: str, place: Place) -> int:
    if value.denominator != 1:
        raise RulesError(f"{place}: found the {role} {value}, expected a whole number; round it with floor")
    return value.numerator


def _lookup(term: Lookup) -> Callable[[Binding], str]:
    indices, base = [symbol(index) for index in term.indices], term.base

    def constant(binding: Binding) -> str:
        entry = binding[base.name] if isinstance(base, Variable) else base
        path = entry if isinstance(entry, str) else term.name
        for index in indices:
            key = index(binding)
            found = _letter(entry, key) if isinstance(entry, str) else entry.get(key)
            if found is None:
                raise RulesError(f"{term.place}: found the index {key}, which {excerpt(path)} does not have")
            entry, path = found, f"{path}[{key}]"
        if not isinstance(entry, str):
            raise RulesError(
                f"{term.place}: found the row {excerpt(path)}, expected a constant; add an index"
            )
        return entry

    return constant


def _letter(constant: str, index: str) -> str | None:
    """A number has none, since 007 and 7 are one constant."""
    letters = "" if is_number(constant) else unquote(constant)
    return (
        canonical_constant(letters[int(index)]) if index.isdecimal() and int(index) < len(letters) else None
    )
