import numpy as np
import pytest

from benchmarks.suite.reasoning import chain
from sensecert_reasoning import Box, MarkovNetwork, RulesError, exactly_one, parse_rules
from tests.reasoning.brute_force import random_problem

SEEDS = range(100)


def classes_of(problem, seed):
    return [0, 1, 2] if seed % 8 < 7 else [problem.size - 1, 0, 3, 1]


def least_margin(problem, atoms, label, box):
    """By brute force. A label that is never possible has the margin -inf."""
    own = problem.worlds[:, atoms[label]]
    each = [problem.log_ratios(own, problem.worlds[:, atom], box) for atom in atoms if atom != atoms[label]]
    return min(ratios.min() if len(ratios) else -np.inf for ratios in each)


def decision_of(problem, atoms, **options):
    return problem.network(**options).decision([problem.names[atom] for atom in atoms])


@pytest.mark.usefixtures("each_oracle")
@pytest.mark.parametrize("kind", ["plain", "huge", "open", "evidence"])
def test_margins_match_brute_force(kind):
    for seed in SEEDS:
        problem, label = random_problem(seed), seed % 3
        atoms, boxes = classes_of(problem, seed), [problem.box(kind) for _ in range(3)]
        expected = np.array([least_margin(problem, atoms, label, box) for box in boxes])
        decision = decision_of(problem, atoms)
        box = Box([box.low for box in boxes], [box.high for box in boxes])

        margin = decision.margin(label, box)
        assert margin.exact.all(), seed
        assert (margin.value <= expected).all(), seed
        assert margin.value == pytest.approx(expected, abs=1e-9), seed
        rough = decision.margin(label, box, sign_only=True).value
        assert (rough <= expected).all(), seed
        assert ((rough > 0) == (expected > 1e-9)).all(), seed


def test_rival_and_corner_attain_the_margin():
    for seed in SEEDS:
        problem = random_problem(seed)
        atoms, box = classes_of(problem, seed), problem.box("plain")
        margin = decision_of(problem, atoms).margin(1, box)
        if np.isfinite(margin.value):
            point = np.where(margin.corner, box.high, box.low)
            attained = least_margin(problem, [atoms[1], atoms[margin.rival]], 0, Box(point, point))
            assert attained == pytest.approx(margin.value, abs=1e-9), seed


@pytest.mark.usefixtures("each_oracle")
def test_sides_that_are_not_needed_do_not_matter():
    spared = 0
    for seed in SEEDS:
        problem = random_problem(seed)
        atoms, box = classes_of(problem, seed), problem.box("plain")
        decision = decision_of(problem, atoms)
        needs_low, needs_high = decision.sides(0)
        opened = Box(np.where(needs_low, box.low, -np.inf), np.where(needs_high, box.high, np.inf))
        expected = least_margin(problem, atoms, 0, box)
        assert decision.margin(0, opened).value == pytest.approx(expected, abs=1e-9), seed
        spared += np.count_nonzero(~needs_low) + np.count_nonzero(~needs_high)
    assert spared > 2 * len(SEEDS)


def test_margins_stay_sound_when_the_budget_runs_out():
    loose = 0
    for seed in SEEDS:
        problem = random_problem(seed)
        atoms, box = classes_of(problem, seed), problem.box("plain")
        margin, expected = (
            decision_of(problem, atoms, budget=0).margin(0, box),
            least_margin(problem, atoms, 0, box),
        )
        assert margin.value <= expected, seed
        if margin.value < expected - 1e-9:
            loose += 1
            assert not margin.exact, seed
    assert loose > 3


def test_marginals_and_bounds_are_those_of_the_network():
    problem = random_problem(3)
    network, box = problem.network(), problem.box("plain")
    decision = network.decision(["x2", "x0"])
    assert decision.marginals(box.low) == pytest.approx(
        np.array([network.marginal(x, box.low) for x in ("x2", "x0")])
    )
    assert decision.bounds(0, box).lower == network.bounds("x2", box).lower


def test_distant_classes_on_a_chain_are_told_apart():
    network = chain(200).network()
    centre = np.linspace(2, -2, 200)
    margin = network.decision(["x10", "x190"]).margin(0, Box(centre - 0.5, centre + 0.5), sign_only=True)
    at_centre = np.log(network.marginal("x10", centre) / network.marginal("x190", centre))
    assert 0 < margin.value < at_centre


def test_a_tie_is_never_certified():
    decision = MarkovNetwork(exactly_one("ab"), "ab").decision("ab")
    assert decision.margin(0, Box([0.1, 0.0], [1.0, 0.1])).value <= 0


@pytest.mark.parametrize("count", [1000, 10_000])
def test_many_classes(count):
    names = [f"c{i}" for i in range(count)]
    decision = MarkovNetwork(exactly_one(names), names).decision(names)
    low = np.random.default_rng(0).normal(size=(4, count))
    low[:, 7] = 9
    margin = decision.margin(7, Box(low, low + 1))
    rivals = np.where(np.arange(count) == 7, -np.inf, low + 1)
    assert margin.value == pytest.approx(9 - rivals.max(axis=1), abs=1e-7)
    assert (margin.rival == rivals.argmax(axis=1)).all()


def test_bad_classes_and_labels_are_refused():
    network = MarkovNetwork(parse_rules("stop v yield."), [])
    for classes, message in [
        (["stop"], "at least two"),
        (["stop"] * 2, "2 times"),
        (["stop", "yeild"], "yield"),
    ]:
        with pytest.raises(RulesError, match=message):
            network.decision(classes)
    with pytest.raises(ValueError, match="label -1, expected 0 to 1"):
        network.decision(["stop", "yield"]).sides(-1)
