from functools import partial
from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.suite.soft_rules import softened
from sensecert.pipeline.load import load_pipeline
from sensecert_reasoning import Box, PartialAttack
from sensecert_reasoning.markov.bounds import corners, screen, sweep
from sensecert_reasoning.markov.bounds.search import Ratio
from sensecert_reasoning.markov.oracle import Event
from tests.reasoning.brute_force import Problem, random_problem

EVENTS = tuple(Event(atom, True) for atom in range(3))


def least_lead(problem, label, box):
    rivals = (problem.worlds[:, rival] for rival in range(3) if rival != label)
    return min(problem.log_ratios(problem.worlds[:, label], rival, box).min() for rival in rivals)


def soft_classes(seed):
    """Three classes, each of which softly implies two conjunctions."""
    problem = Problem(rng := np.random.default_rng(seed), 9, 8)
    problem.add(("exactly_one(x0, x1, x2)", problem.worlds[:, :3].sum(axis=1) == 1))
    problem.add(("at_most_one(x3, x4, x5)", problem.worlds[:, 3:6].sum(axis=1) <= 1), [None, 1.5][seed % 2])
    for label in (0, 1, 2) * 2:
        (a, first), (b, second) = map(problem.literal, rng.choice(range(3, 9), 2, replace=False))
        rule = f"x{label} => {a} ^ {b}", problem.worlds[:, label] <= first & second
        problem.add(rule, round(rng.uniform(0.2, 4), 2))
    return problem


def three_blocks(seed):
    """Blocks of three atoms, tangled within and linked in a row by one atom each."""
    problem = Problem(rng := np.random.default_rng(seed), 9, 9)
    for a, b in [*(pair for at in (0, 3, 6) for pair in combinations(range(at, at + 3), 2)), (2, 3), (5, 6)]:
        weight = None if rng.random() < 0.2 else round(rng.normal(0, 2), 2)
        problem.add(problem.join(problem.literal(a), problem.literal(b)), weight)
    return problem


@pytest.mark.parametrize("kind", ["plain", "huge"])
def test_a_sweep_finds_the_worst_corner_within_its_error(kind, monkeypatch):
    monkeypatch.setattr(sweep, "BATCH_CELLS", 50)
    swept = 0
    for seed in range(15):
        problem = soft_classes(seed) if seed % 3 else random_problem(seed)
        boxes, label = [problem.box(kind) for _ in range(2)], seed % 2
        low, high = np.array([(box.low, box.high) for box in boxes]).swapaxes(0, 1)
        if (found := problem.network().compiled.corners(EVENTS)) is None:
            continue
        least = found.least(label, low, high)
        assert least.error < 1e-10
        for row in np.flatnonzero(~np.isnan(least.lead)):
            point, swept = np.where(least.corner[row], high[row], low[row]), swept + 1
            events = problem.worlds[:, label], problem.worlds[:, least.rival[row]]
            assert abs(least.lead[row] - least_lead(problem, label, boxes[row])) <= least.error, seed
            assert abs(least.lead[row] - problem.log_ratios(*events, Box(point, point))[0]) <= least.error
    assert swept >= (20 if kind == "plain" else 5)


def test_atoms_beyond_a_cut_of_two_states_are_swept_apart(monkeypatch):
    monkeypatch.setattr(corners, "_FEWEST_APART", 1)
    sides = set()
    for seed in range(25):
        problem = three_blocks(seed)
        box, atom = problem.box("plain"), [0, 4, 8][seed % 3]
        found = problem.network().compiled.corners((Event(atom, False), Event(atom, True)))
        expected = problem.log_ratios(problem.worlds[:, atom], ~problem.worlds[:, atom], box).min()
        least = found.least(1, box.low[None], box.high[None])
        if np.isfinite(expected):
            sides.add(len(found._outskirts))
            assert abs(least.lead[0] - expected) <= least.error, seed
    assert sides >= {1, 2}


@pytest.mark.parametrize("kind", ["plain", "open", "huge"])
def test_a_screen_keeps_the_worst_choice(kind, monkeypatch):
    monkeypatch.setattr(screen, "BATCH_CELLS", 50)
    units, spared = [[0, 1, 2], [3], [4, 7], [5], [6]], 0
    for seed in range(6):
        problem, count = soft_classes(seed), 1 + seed % 3
        attacked, network = problem.box(kind), problem.network()
        centre = problem.rng.normal(0, 2, 8).clip(attacked.low, attacked.high)
        benign = Box(
            *(centre + np.array([[-1], [1]]) * [0.01, 0.5][seed % 2]).clip(attacked.low, attacked.high)
        )
        attack = PartialAttack(benign, attacked, count, units)
        choices, _ = attack.cover(10**6)
        boxes = [attack.box(choice) for choice in choices]
        expected = np.array([least_lead(problem, 0, box) for box in boxes])

        decision = network.decision(["x0", "x1", "x2"])
        margin, bounds = decision.margin(0, attack), decision.bounds(0, attack)
        assert margin.exact
        assert expected.min() - 1e-9 <= margin.value <= expected.min(), seed
        odds = np.concatenate([problem.log_ratios(x0 := problem.worlds[:, 0], ~x0, box) for box in boxes])
        assert [bounds.lower, bounds.upper] == pytest.approx(expit([odds.min(), odds.max()]), abs=1e-9), seed
        spared += len(choices) - len(attack.contenders((), 10**6, partial(decision._shortlist, 0))[0])

        if kind != "open":
            plan = screen.Screen.of(network.compiled.corners(EVENTS).tables, choices, np.ones(8, bool))
            floors = plan.floors(0, *(np.array([box.low, box.high]) for box in (benign, attacked)))
            assert (floors <= expected).all(), seed
            assert kind == "huge" or (floors > expected - 8 * (benign.high - benign.low).max() - 1e-9).all()
    assert spared > 5


@pytest.mark.parametrize(("weight", "worst"), list(product([0.5, 5], [None, 2])))
def test_road_signs_with_soft_implications_need_no_search(weight, worst, monkeypatch, tmp_path):
    monkeypatch.delattr(Ratio, "_search")
    decision = (pipeline := load_pipeline(softened(tmp_path, weight, ("=>",)))).decision
    centre = np.where(np.isin(pipeline.atoms, ["stop", "octagon", "red"]), 2.0, -2.0)
    region = Box(centre - 1.5, centre + 1.5)
    if worst:
        region = PartialAttack(Box(centre - 0.01, centre + 0.01), region, worst)
    assert decision.margin(0, region).exact
    assert decision.bounds(0, region).exact
