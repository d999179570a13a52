import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import logsumexp, softmax

from sensecert_reasoning import MarkovNetwork, Rules, RulesError, parse_rules
from sensecert_reasoning.learning import fit_rule_weights, reweighted
from sensecert_reasoning.learning.rule_weights import Likelihood

TRUE = np.array([1.5, -0.8, 0.6])
WORLDS = np.array([w for w in itertools.product([0, 1], repeat=4) if w[0] or w[3]])
A, B, C, D = WORLDS.T
COUNTS = np.stack([(A <= B).astype(int) + (B <= C), A & C, D], axis=1)


@pytest.fixture(scope="module")
def network():
    """The first two rules are groundings of one source rule."""
    first, second, *rest = parse_rules("0 a => b\n0 b => c\n0 a ^ c\n0 d\na v d.")
    return MarkovNetwork(Rules((first, replace(second, place=first.place), *rest)), list("abcd"))


def sample(sensors, rng):
    chances = softmax(COUNTS @ TRUE + sensors @ WORLDS.T, axis=1)
    return WORLDS[(chances.cumsum(axis=1) > rng.random((len(sensors), 1))).argmax(axis=1)].astype(float)


@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize("unseen", [0, 0.3])
def test_recovers_tied_weights_from_sampled_worlds(network, conditional, unseen):
    rng = np.random.default_rng(0)
    sensors = rng.normal(1, 1, (12_000, 4)) * conditional
    observed = np.where(rng.random(sensors.shape) < unseen, np.nan, sample(sensors, rng))
    found = fit_rule_weights(network, observed, sensors if conditional else None)
    assert list(found.values()) == pytest.approx(TRUE, abs=0.15)
    weights = [rule.weight for rule in reweighted(network.rules, found)]
    assert weights == [weights[0], *found.values(), None]


def test_value_matches_enumeration_and_gradient_matches_finite_differences(network):
    rng = np.random.default_rng(1)
    sensors = rng.normal(size=(30, 4))
    observed = np.where(rng.random(sensors.shape) < 0.4, np.nan, sample(sensors, rng))
    likelihood = Likelihood(network, observed, sensors)
    scores = COUNTS @ TRUE + sensors @ WORLDS.T
    agrees = (observed[:, None] != 1 - WORLDS).all(axis=2)
    value, gradient = likelihood(TRUE)
    assert value == pytest.approx((logsumexp(scores, 1, agrees) - logsumexp(scores, 1)).sum(), abs=1e-9)
    assert gradient == pytest.approx(approx_fprime(TRUE, lambda w: likelihood(w)[0], 1e-7), abs=1e-4)


def test_the_prior_keeps_an_unbroken_rule_finite():
    network = MarkovNetwork(parse_rules("0 a"), ["a"])
    (weight,) = fit_rule_weights(network, np.ones((100, 1))).values()
    assert weight / 25 == pytest.approx(100 / (1 + np.exp(weight)), rel=1e-3)


def test_names_a_row_that_the_hard_rules_forbid(network):
    with pytest.raises(RulesError, match="row 1"):
        fit_rule_weights(network, [[1, 1, 1, 1], [0, np.nan, 1, 0]])
