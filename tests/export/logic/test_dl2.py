import operator
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from sensecert_export.logic.constraint_training import ConstraintLoss
from sensecert_export.logic.dl2 import losses
from sensecert_reasoning import RulesError
from sensecert_reasoning.language.constraints import hard_constraints, parse_constraints

ATOMS = ("a", "50 km/h", "Sign(X)")
SPELLINGS = ("a", '"50 km/h"', "Sign(X)")
RELATIONS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
CONNECTIVES = {"^": operator.and_, "v": operator.or_, "=>": operator.le, "<=>": operator.eq}
# Quarters are exact in floating point, and make ties common.
POINTS = torch.cartesian_prod(*[torch.arange(5, dtype=torch.float64) / 4] * 3)
COLUMNS = [[Fraction(value) for value in column] for column in POINTS.T.tolist()]


# Each strategy gives a text, and its value at every point by exact arithmetic.
def infix(table, operands):
    def join(sign, left, right):
        return f"({left[0]} {sign} {right[0]})", list(map(table[sign], left[1], right[1]))

    return st.builds(join, st.sampled_from(list(table)), operands, operands)


def call(name, function, operands, most=1):
    def join(found):
        texts, values = zip(*found, strict=True)
        return f"{name}({', '.join(texts)})", list(map(function, *values))

    return st.lists(operands, min_size=1, max_size=most).map(join)


outputs = st.sampled_from(list(zip(SPELLINGS, COLUMNS, strict=True)))
numbers = st.sampled_from(["0", "0.25", "0.5", "1"]).map(lambda text: (text, [Fraction(text)] * len(POINTS)))
terms = st.recursive(
    outputs | numbers,
    lambda inner: infix(ARITHMETIC, inner) | call("abs", abs, inner) | call("-", operator.neg, inner),
    max_leaves=3,
)
formulas = st.recursive(
    outputs.map(lambda atom: (atom[0], [value > 0.5 for value in atom[1]]))
    | infix({sign: getattr(operator, name) for sign, name in RELATIONS.items()}, terms),
    lambda inner: (
        infix(CONNECTIVES, inner)
        | call("!", operator.not_, inner)
        | call("exactly_one", lambda *values: sum(values) == 1, inner, 4)
        | call("at_most_one", lambda *values: sum(values) <= 1, inner, 4)
    ),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(formulas)
def test_a_loss_is_zero_exactly_where_its_formula_holds(formula):
    text, holds = formula
    [constraint] = parse_constraints(f"{text}.", ATOMS)
    found = losses(constraint.sentence, ATOMS, POINTS)
    assert (found.to_satisfy == 0).tolist() == holds
    assert (found.to_violate > 0).tolist() == holds
    assert torch.stack(found).min() >= 0


def test_many_near_misses_do_not_underflow_to_zero():
    [constraint] = parse_constraints(" v ".join(["a / 2 > 0.25"] * 40) + ".", ATOMS)
    assert losses(constraint.sentence, ATOMS, torch.full((3,), 0.499)).to_satisfy > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.\nb < 1.", ":2:1: found the unknown atom 'b'"),
        ("a => Sign(Y).", "unknown atom 'Sign\\(Y\\)'"),
        ("a < 1", "either a leading weight or a final period"),
        ("a / a < 1.", "multiply instead"),
        ("a / 0 < 1.", "other than 0"),
        ("1e999 a", "found the weight"),
    ],
)
def test_bad_constraints_are_named(text, message):
    with pytest.raises(RulesError, match=message):
        parse_constraints(text, ATOMS)


def test_only_hard_rules_over_outputs_become_constraints():
    found = hard_constraints("a => b.\n2 b => a\na => hidden.", ["a", "b"])
    assert [constraint.text for constraint in found] == ["a => b."]


@pytest.mark.parametrize(("radius", "violated"), [(0.99, False), (1.01, True)])
def test_the_search_finds_a_violation_just_when_the_ball_holds_one(radius, violated):
    network = nn.Linear(2, 2, bias=False)
    network.weight.data = torch.tensor([[3.0, 4.0], [0.0, 0.0]])
    start = torch.tensor([[0.6, 0.8]])  # at a distance of 1 from the boundary
    loss = ConstraintLoss(parse_constraints("a > b.", ["a", "b"]), ("a", "b"), 2, radius, search_steps=5)
    found = loss.search(network, start)
    assert (found - start).norm() <= radius + 1e-6
    assert (loss.violation(network, found) > 0).item() == violated
