import numpy as np
import pytest
from scipy.special import expit

from sensecert_reasoning import Box, MarkovNetwork, PartialAttack, parse_rules

RULES = parse_rules("exactly_one(stop, go).\nstop => red.\ngo => !red.\n", "/srv/private/signs.mln")
DECISION = MarkovNetwork(RULES, ["stop", "go", "red", "idle"]).decision(["stop", "go"])


def test_costs_and_hard_rules_in_tension():
    centre, reach = np.array([4.0, -4, 0, 0]), np.array([1, 0.5, 3, 1])
    box = Box(centre - reach, centre + reach)
    found = DECISION.explain(0, box, centre)
    assert (found.rival, found.corner[:3].tolist()) == (1, [False, True, False])
    assert found.costs == pytest.approx([1, 0.5, 3, 0])
    assert (found.tensions[0].place, found.tensions[0].text) == ("signs.mln:2", "stop => red.")
    assert found.tensions[0].strength == pytest.approx(expit(3) ** 2)
    attack = PartialAttack(Box(centre, centre), box, 1)
    assert DECISION.explain(0, attack, centre).costs == pytest.approx([0, 0, 3, 0])


def test_infinite_weights_have_finite_costs():
    costs = DECISION.explain(0, Box([-np.inf] * 4, [np.inf] * 4), [np.inf, -np.inf, 0, 0]).costs
    assert np.isfinite(costs).all()
    assert (costs > 0).tolist() == [True, True, True, False]


def test_a_soft_rule_that_reasoning_breaks():
    network = MarkovNetwork(parse_rules("exactly_one(a, b).\n-1 b"), ["a", "b"])
    (_, soft) = network.decision(["a", "b"]).explain(0, Box([-9, -8], [-9, -8]), [-9, -8]).tensions
    assert soft.strength == pytest.approx(0.5)
