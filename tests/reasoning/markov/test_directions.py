"""Networks too large to search, whose bounds are exact only because directions are proved."""

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.suite.reasoning import chain, hierarchy, lexicon, random_box, signs
from sensecert_reasoning import Box, MarkovNetwork, parse_rules
from tests.reasoning.brute_force import Problem


@pytest.mark.parametrize(
    ("case", "query"),
    [
        (chain(300), "x150"),
        (chain(300), "x5 ^ (x100 v x200)"),
        (hierarchy(10, 3), "n_1"),
        (hierarchy(10, 3), "n_1_2_3"),
        (lexicon(50, ""), "word7"),
        (lexicon(50, ""), "q0"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_bounds_at_scale_are_attained(case, query):
    network = case.network()
    box = random_box(len(network.sensed))
    bounds = network.bounds(query, box)
    assert bounds.exact
    for sign, bound in ((1, bounds.lower), (-1, bounds.upper)):
        # Moving every atom to the end that suits it best, again and again, settles on the extreme corner.
        point = box.low
        for _ in range(4):
            alone = np.eye(len(point), dtype=bool)
            at_low, at_high = (
                network.marginal(query, np.where(alone, end, point)) for end in (box.low, box.high)
            )
            point = np.where(sign * at_low <= sign * at_high, box.low, box.high)
        assert network.marginal(query, point) == pytest.approx(bound, abs=1e-9)


def test_margins_with_soft_attributes_need_no_search():
    case = signs(np.random.default_rng(0).random((6, 40)) < 0.4, 2.0)
    rules = parse_rules("\n".join(case.lines))
    decision = MarkovNetwork(rules, rules.atoms, budget=0).decision(case.classes)
    assert decision.margin(0, random_box(8, 46)).exact.all()


def test_unconnected_atoms_are_not_searched():
    rules = parse_rules("\n".join(["1 q", *(f"1 x{i} ^ x{i + 1} => x{i + 2}" for i in range(50))]))
    bounds = MarkovNetwork(rules, rules.atoms, budget=0).bounds("q", Box(-np.ones(53), np.ones(53)))
    assert (bounds.lower, bounds.upper) == pytest.approx((0.5, expit(2)))


def test_compound_queries_on_signed_chains_match_brute_force():
    for seed in range(150):
        problem = Problem(np.random.default_rng(seed), 6, 6)
        for atom in range(5):
            problem.add(
                problem.join(problem.literal(atom), problem.literal(atom + 1)), 2.0 if seed % 5 else None
            )
        (query, truth), box = problem.formula(1), problem.box("plain")
        corners = expit(problem.log_ratios(truth, ~truth, box))
        bounds = problem.network().bounds(query, box)
        assert (bounds.lower, bounds.upper) == pytest.approx((corners.min(), corners.max()), abs=1e-9), seed
