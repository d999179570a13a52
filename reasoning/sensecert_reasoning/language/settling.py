"""Connectives with the operands that the evidence settles taken out."""

from collections.abc import Iterator

from sensecert_reasoning.errors import Place
from sensecert_reasoning.language.syntax import Connective, Op, Sentence

Ground = Sentence | bool


def connect(op: Op, operands: Iterator[Ground], place: Place) -> Ground:
    """A connective with its settled operands removed, by identities that hold in Lukasiewicz logic too.

    Operands are drawn from the left and only while they matter, so that a test can protect a division.
    """
    if op is Op.NOT:
        return _negate(next(operands), place)
    if op is Op.AND or op is Op.OR:
        deciding, kept = op is Op.OR, []
        for operand in operands:
            if not isinstance(operand, bool):
                kept.append(operand)
            elif operand is deciding:
                return deciding
        return Connective(op, tuple(kept), place) if len(kept) > 1 else kept[0] if kept else not deciding
    if op is Op.IMPLIES or op is Op.IFF:
        left = next(operands)
        if left is False and op is Op.IMPLIES:
            return True
        right = next(operands)
        if isinstance(left, bool):
            return right if left else _negate(right, place)
        if isinstance(right, bool):
            return (op is Op.IMPLIES or left) if right else _negate(left, place)
        return Connective(op, (left, right), place)
    return _count(op, list(operands), place)


def _count(op: Op, operands: list[Ground], place: Place) -> Ground:
    unsettled = tuple(operand for operand in operands if not isinstance(operand, bool))
    if held := sum(operand is True for operand in operands):
        return held == 1 and connect(Op.AND, (_negate(operand, place) for operand in unsettled), place)
    return Connective(op, unsettled, place) if unsettled else op is Op.AT_MOST_ONE


def _negate(operand: Ground, place: Place) -> Ground:
    return not operand if isinstance(operand, bool) else Connective(Op.NOT, (operand,), place)
