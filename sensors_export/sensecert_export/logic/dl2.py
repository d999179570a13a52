"""Formulas over a network's outputs as losses that are zero exactly where they hold (DL2, Fischer et al.).

As a formula, an atom holds when its output is above one half. In a comparison it stands for the output.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sensecert_reasoning.language.syntax import (
    ARITHMETIC,
    Arithmetic,
    Comparison,
    Connective,
    Constant,
    Op,
    Proposition,
    Sentence,
    Term,
    Variable,
)

THRESHOLD = 0.5
TIE = 1.0  # the loss of two equal sides that must differ; any positive number would do


class Losses(NamedTuple):
    """Of a formula and of its negation. At every point one is zero and the other is positive."""

    to_satisfy: Tensor
    to_violate: Tensor

    def __invert__(self) -> "Losses":
        return Losses(self.to_violate, self.to_satisfy)


def losses(sentence: Sentence, atoms: Sequence[str], outputs: Tensor) -> Losses:
    """Two losses [...] of a ground sentence, at probabilities `outputs` [..., atoms]."""
    by_name = dict(zip(atoms, outputs.unbind(-1), strict=True))

    def of(sentence: Sentence) -> Losses:
        match sentence:
            case Proposition(name):
                return _positive(by_name[name] - THRESHOLD)
            case Comparison(relation, (left, right)):
                return _comparison(relation, value(left) - value(right))
            case Connective(op, operands):
                return _connective(op, [of(operand) for operand in operands])
        raise TypeError(f"{sentence.place}: found a sentence that is not ground")

    def value(term: Term) -> Tensor:
        match term:
            case Variable(name):
                return by_name[name]
            case Constant(name):
                return outputs.new_full(outputs.shape[:-1], float(name))
            case Arithmetic(operation, operands):
                result: Tensor = ARITHMETIC[operation](*map(value, operands))
                return result
        raise TypeError(f"{term.place}: found a term that a constraint cannot have")

    return of(sentence)


def _positive(gap: Tensor) -> Losses:
    return Losses((-gap).relu() + TIE * (gap == 0), gap.relu())


def _comparison(relation: str, gap: Tensor) -> Losses:
    if relation in ("=", "!="):
        found = Losses(gap.abs(), TIE * (gap == 0).to(gap.dtype))
    else:
        found = _positive(gap if relation in (">", "<=") else -gap)
    return ~found if relation in ("!=", "<=", ">=") else found


def _connective(op: Op, operands: list[Losses]) -> Losses:
    match op:
        case Op.NOT:
            return ~operands[0]
        case Op.AND:
            return _at_least(len(operands), operands)
        case Op.OR:
            return _at_least(1, operands)
        case Op.IMPLIES:
            return _at_least(1, [~operands[0], operands[1]])
        case Op.IFF:
            return ~_connective(Op.EXACTLY_ONE, operands)
        case Op.AT_MOST_ONE:
            return ~_at_least(2, operands)
        case Op.EXACTLY_ONE:
            return _at_least(2, [_at_least(1, operands), ~_at_least(2, operands)])


def _at_least(count: int, operands: list[Losses]) -> Losses:
    """The sum over the cheapest operands that settle it.

    For "or" this is the least loss. DL2 takes the product, which can underflow to a false zero.
    """
    to_satisfy, to_violate = (torch.stack(side, -1).sort().values for side in zip(*operands, strict=True))
    impossible = TIE * (count > len(operands))
    return Losses(
        to_satisfy[..., :count].sum(-1) + impossible, to_violate[..., : len(operands) - count + 1].sum(-1)
    )
