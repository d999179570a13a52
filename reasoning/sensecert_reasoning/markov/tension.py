"""The rules that some sensor weights strain most."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from heapq import nlargest
from itertools import product

import numpy as np
from scipy.special import expit, softmax

from sensecert_reasoning.arrays import HUGE, Floats
from sensecert_reasoning.explanation import Tension, strongest
from sensecert_reasoning.language.rules import Atom, Count, Formula, Not, Rule, Total
from sensecert_reasoning.markov.compiled import CompiledRules
from sensecert_reasoning.markov.oracle import literals_at
from sensecert_reasoning.timing import checkpoint

_FAINT = 0.01
# A soft rule's exact chance of being broken takes a pass for each assignment of its atoms.
_INSPECTED_RULES = 16
_INSPECTED_ATOMS = 6
# A sum can take exponentially many values, so only its likeliest are followed.
_FOLLOWED_TOTALS = 64


def tensions(model: CompiledRules, weights: Floats) -> tuple[Tension, ...]:
    """The source rules likeliest to be broken at weights [n], by the sensors alone or after reasoning."""
    marginals = model.marginals(range(len(model.atoms)), weights)
    beliefs = dict(zip(model.atoms, marginals.tolist(), strict=True))
    readings = beliefs | dict(zip(model.atoms, expit(weights).tolist(), strict=False))
    rules = [rule for rule in model.rules if rule.weight != 0 and rule.atoms]
    rules = [rule for rule in rules if rule.atoms[-1] not in model.definitions]
    soft = [rule for rule in rules if rule.weight and len(rule.atoms) <= _INSPECTED_ATOMS]
    soft.sort(key=lambda rule: -_broken(rule, beliefs))
    strains = [(_broken(rule, readings), rule) for rule in rules]
    strains += [(_broken_in(model, rule, weights), rule) for rule in soft[:_INSPECTED_RULES]]
    return strongest(strains, _FAINT)


def _broken_in(model: CompiledRules, rule: Rule, weights: Floats) -> float:
    """The network's own probability that the rule is broken."""
    values = np.array(list(product([0, 1], repeat=len(rule.atoms))))
    literals = np.zeros((len(values), len(model.atoms), 2))
    literals[:, : len(weights)] = literals_at(weights)
    literals[np.arange(len(values))[:, None], list(map(model.atoms.index, rule.atoms)), 1 - values] = -HUGE
    broken = [_broken(rule, dict(zip(rule.atoms, row, strict=True))) for row in values.tolist()]
    return float(softmax(model.oracle.log_sum(literals)) @ broken)


def _broken(rule: Rule, chances: Mapping[str, float]) -> float:
    holds = _chance(rule.formula, chances)
    return holds if rule.penalty(True) < 0 else 1 - holds


def _chance(formula: Formula, chances: Mapping[str, float]) -> float:
    """The probability of a formula, were every mention of an atom independent."""
    checkpoint()
    match formula:
        case Atom(name):
            return chances[name]
        case Not(operand):
            return 1 - _chance(operand, chances)
        case Count(operands, least, most):
            each = (_chance(operand, chances) for operand in operands)
            held = reduce(lambda counts, p: np.convolve(counts, [1 - p, p]), each, np.ones(1))
            return float(held[max(least, 0) : max(most + 1, 0)].sum())
        case Total():
            return _chance_of_total(formula, chances)


def _chance_of_total(formula: Total, chances: Mapping[str, float]) -> float:
    likeliest = [(0, 1.0)]
    for operand, weight in zip(formula.operands, formula.weights, strict=True):
        chance, grown = _chance(operand, chances), defaultdict[int, float](float)
        for total, share in likeliest:
            moved = total + weight
            grown[total] += share * (1 - chance)
            grown[moved % formula.modulus if formula.modulus else moved] += share * chance
        kept = nlargest(_FOLLOWED_TOTALS, grown, key=grown.__getitem__)
        mass = sum(grown[total] for total in kept)
        likeliest = [(total, grown[total] / mass) for total in kept]
    return sum(share for total, share in likeliest if formula.allows(total))
