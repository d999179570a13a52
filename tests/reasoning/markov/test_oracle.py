from decimal import Decimal

import numpy as np
import pytest

from benchmarks.suite.reasoning import chain, hierarchy, pyagrum_marginal, random_box, signs
from sensecert_reasoning import Box

ATTRIBUTES = np.random.default_rng(0).random((8, 9)) < 0.3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "case",
    [signs(ATTRIBUTES), signs(ATTRIBUTES, 2.0), chain(60), hierarchy(4, 3)],
    ids=lambda case: case.name,
)
def test_marginals_agree_with_pyagrum(case):
    network = case.network()
    weights = random_box(5, len(network.sensed)).low
    expected = list(map(pyagrum_marginal(network.rules, case.query), weights))
    assert network.marginal(case.query, weights) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("scale", [1, 30])
def test_rounding_never_carries_a_bound_past_the_truth(scale):
    network = chain(300).network()
    link = Decimal("1.5").exp()
    for weights in scale * random_box(10, 300).low:
        weights[-1] = 0
        odds = Decimal(weights[0]).exp()
        for weight in weights[1:]:
            odds = Decimal(weight).exp() * (1 + link * odds) / (link + odds)
        bounds = network.bounds("x299", Box(weights, weights))
        assert Decimal(float(bounds.lower)) < odds / (1 + odds) < Decimal(float(bounds.upper))
        assert bounds.upper - bounds.lower < 1e-9
