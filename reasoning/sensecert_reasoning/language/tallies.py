"""Comparisons of sums and counts to ground sentences over whole weights."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor, lcm

from sensecert_reasoning.errors import Place, RulesError
from sensecert_reasoning.language import terms
from sensecert_reasoning.language.syntax import (
    Aggregate,
    Arithmetic,
    Comparison,
    Connective,
    Op,
    Sentence,
    Tally,
    Term,
    aggregates,
)
from sensecert_reasoning.language.terms import Binding
from sensecert_reasoning.timing import checking

# Numbers, each of which counts where its sentence holds. A constant has the sentence True.
Addends = list[tuple[Fraction, Sentence | bool]]
Expansion = Callable[[Aggregate], Callable[[Binding], Addends]]

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def comparison(node: Comparison, expand: Expansion) -> Callable[[Binding], Sentence | bool]:
    """The instances of a comparison that has sums or counts, which `expand` lists the addends of."""
    relation, (left, right) = node.operator, node.operands
    if not _varies(left):
        relation, left, right = _MIRRORED.get(relation, relation), right, left
    if _varies(right):
        difference = _addends(Arithmetic("-", (left, right), node.place), expand)
        return lambda binding: _Sum.of(difference(binding), None, node.place).compared(relation, Fraction(0))
    divisor = None
    if isinstance(left, Arithmetic) and left.operator == "%" and not _varies(left.operands[1]):
        divisor, left = terms.number(left.operands[1]), left.operands[0]
    addends, bound = _addends(left, expand), terms.number(right)

    def instance(binding: Binding) -> Sentence | bool:
        modulus = divisor(binding) if divisor else None
        if modulus is not None and modulus <= 0:
            raise RulesError(
                f"{node.place}: found a sum's remainder by {modulus}, expected a divisor above 0"
            )
        return _Sum.of(addends(binding), modulus, node.place).compared(relation, bound(binding))

    return instance


def _varies(term: Term) -> bool:
    return any(aggregates(term))


def _addends(term: Term, expand: Expansion) -> Callable[[Binding], Addends]:
    match term:
        case Aggregate():
            return expand(term)
        case Arithmetic(name, operands, place) if _varies(term):
            first, last = operands[0], operands[-1]
            if name in ("+", "-"):
                last = last if name == "+" else Arithmetic("neg", (last,), place)
                left, right = _addends(first, expand), _addends(last, expand)
                return lambda binding: left(binding) + right(binding)
            if name == "neg":
                return _scaled(_addends(first, expand), "*", lambda _: Fraction(-1), place)
            if name in ("*", "/") and not _varies(last):
                return _scaled(_addends(first, expand), name, terms.number(last), place)
            if name == "*" and not _varies(first):
                return _scaled(_addends(last, expand), name, terms.number(first), place)
            raise RulesError(
                f"{place}: found {name!r} on a SUM or COUNT; add them, or scale one by a number, "
                "and compare a remainder directly with a number, as in SUM(...) % 10 = n"
            )
    value = terms.number(term)
    return lambda binding: [(value(binding), True)]


def _scaled(
    addends: Callable[[Binding], Addends], name: str, factor: Callable[[Binding], Fraction], place: Place
) -> Callable[[Binding], Addends]:
    def instance(binding: Binding) -> Addends:
        by = terms.calculate(name, (Fraction(1), factor(binding)), place)
        return [
            (terms.calculate("*", (value, by), place), when) for value, when in checking(addends(binding))
        ]

    return instance


@dataclass(frozen=True)
class _Sum:
    """A sum, or its remainder, multiplied by the `scale` that makes all its numbers whole."""

    operands: tuple[Sentence, ...]
    weights: tuple[int, ...]
    constant: int
    modulus: int | None
    scale: int
    place: Place

    @staticmethod
    def of(addends: Addends, modulus: Fraction | None, place: Place) -> "_Sum":
        scale = _common_denominator([modulus or Fraction(1), *(value for value, _ in addends)], place)
        divisor = None if modulus is None else int(modulus * scale)
        operands, weights, constant = [], [], 0
        for value, when in checking(addends):
            weight = value.numerator * (scale // value.denominator)
            weight = weight % divisor if divisor else weight
            if isinstance(when, bool):
                constant += weight * when
            elif weight:
                operands.append(when)
                weights.append(weight)
        return _Sum(tuple(operands), tuple(weights), constant, divisor, scale, place)

    def compared(self, relation: str, bound: Fraction) -> Sentence | bool:
        if relation == "!=":
            equal = self.compared("=", bound)
            return not equal if isinstance(equal, bool) else Connective(Op.NOT, (equal,), self.place)
        low, high = self._range()
        below, above = floor(bound * self.scale), ceil(bound * self.scale)
        least = max(low, {"=": above, ">=": above, ">": below + 1}.get(relation, low))
        most = min(high, {"=": below, "<=": below, "<": above - 1}.get(relation, high))
        if least > most or (least, most) == (low, high):
            return least <= most
        least, most = least - self.constant, most - self.constant
        return Tally(self.operands, self.weights, least, most, self.modulus, self.place)

    def _range(self) -> tuple[int, int]:
        if self.modulus is None:
            negative = sum(weight for weight in self.weights if weight < 0)
            return self.constant + negative, self.constant + sum(self.weights) - negative
        return (0, self.modulus - 1) if self.weights else (self.constant % self.modulus,) * 2


def _common_denominator(values: Iterable[Fraction], place: Place) -> int:
    common = 1
    for value in checking(values):
        common = lcm(common, value.denominator)
        terms.check_bits(common.bit_length(), place)
    return common
