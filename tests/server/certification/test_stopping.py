"""The rule that gives up on a requested radius, against runs that spend the whole budget."""

import numpy as np
import pytest

from sensecert.certification.certify import certify
from sensecert.certification.claim import Budget
from sensecert.certification.confidence import Levels, clopper_pearson
from sensecert.certification.forecasting import HOPE
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.forecast import within_reach
from sensecert.certification.label.proof import LabelProof
from sensecert.deadline import Stop
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.results import Reason
from sensecert.sampling.votes import Votes
from tests.pipelines import SIGMA, SimulatedSampler, at, halfspace, save_linear, save_manifest
from tests.server.random_pipelines import random_pipeline

BUDGET = 100_000


def runner(pipeline, truth, **fixed):
    sampler = SimulatedSampler(pipeline, truth)
    return lambda **options: certify(pipeline, sampler, at(0), Request(**fixed | options), Stop())


def classes_and_attributes(folder, classes, attributes, rules, **top):
    sensors = []
    for kind, atoms in [("categorical", classes), ("binary", attributes)]:
        save_linear(folder / f"{kind}.onnx", np.ones((4, len(atoms))))
        sensors.append({"model": f"{kind}.onnx", "kind": kind, "atoms": list(atoms), "scores": "logits"})
    rules = f"exactly_one({', '.join(classes)}).\n{rules}"
    return load_pipeline(save_manifest(folder, sensors, list(classes), rules=rules, **top))


@pytest.mark.parametrize("seed", range(20))
def test_random_rules_grant_what_a_full_run_proves_and_refuse_far_more_early(tmp_path, seed):
    pipeline, truth, threat = random_pipeline(tmp_path, seed)
    run = runner(pipeline, truth, threat=threat)
    full = run().radius
    if full > 0.1 * SIGMA:
        assert run(radius=0.8 * full).certified
    hopeless = run(radius=full + SIGMA)
    assert not hopeless.certified
    assert hopeless.samples < BUDGET / 10


@pytest.mark.parametrize("seed", range(20, 40))
def test_no_plausible_truth_proves_a_radius_that_is_out_of_reach(tmp_path, seed):
    pipeline, truth, threat = random_pipeline(tmp_path, seed)
    sampler, rng = SimulatedSampler(pipeline, truth, seed), np.random.default_rng(seed)
    levels = (Choice.of(pipeline).split() * 0.001).most
    votes = sampler.count_votes(None, int(rng.choice([30, 300])), None)
    hope = np.full(len(truth), HOPE)
    plausible, (group,) = clopper_pearson(votes, Levels(hope, hope)), pipeline.groups
    radii = []
    for ends in rng.random((8, len(truth))) < 0.5:
        # Every atom is at an end of its interval, as far as the categorical sensor's total allows.
        other = np.where(ends, plausible.high, plausible.low)
        step = plausible.low if other[group].sum() > 1 else plausible.high
        other[group] += (step - other)[group] * (1 - other[group].sum()) / (step - other)[group].sum()
        radii.append(
            LabelProof.of(Choice.of(pipeline), Votes(other * BUDGET, BUDGET), levels, threat).radius()
        )
    proof, best = (
        LabelProof.of(Choice.of(pipeline), votes, levels, threat),
        max(radius or 0 for radius in radii),
    )
    assert not any(radii) or within_reach(proof, best, Budget(BUDGET, levels))
    assert not within_reach(proof, best + 4 * SIGMA, Budget(BUDGET, levels))


def test_a_class_that_wins_by_its_rivals_missing_attributes_is_not_given_up(tmp_path):
    pipeline = classes_and_attributes(tmp_path, "abc", "uv", "b => u.\nc => v.")
    even, rare = (runner(pipeline, [a, (1 - a) / 2, (1 - a) / 2, 0, 0]) for a in (1 / 3, 0.005))
    assert all(even(radius=0.95 * SIGMA).certified for _ in range(10))
    assert all(rare(radius=0.3 * SIGMA).label == "a" for _ in range(10)), "the first votes favour b or c"


def test_a_radius_that_only_loose_bounds_deny_is_refused_early(tmp_path):
    classes, attributes = [f"c{i}" for i in range(8)], [f"a{i}" for i in range(8)]
    rules = "\n".join(f"{c} => {a}." for c, a in zip(classes, attributes, strict=True))
    pipeline = classes_and_attributes(tmp_path, classes, attributes, rules, reasoner="psl")
    run = runner(pipeline, np.tile(np.arange(8) == 0, 2) * 1.0)
    assert run().radius < 3.4 * SIGMA
    assert run(radius=3.4 * SIGMA).samples < BUDGET / 10


def test_many_tied_classes_are_refused_together(tmp_path):
    pipeline = classes_and_attributes(tmp_path, [f"c{i}" for i in range(100)], "u", "")
    assert runner(pipeline, [1 / 100] * 100 + [0.5])(radius=2 * SIGMA).samples < 1000


def test_a_narrow_lead_is_proved_whichever_class_the_first_votes_favour(tmp_path):
    pipeline = load_pipeline(halfspace(tmp_path))
    predict = runner(pipeline, [0.445, 0.555], samples=2000, radius=0.0)
    assert sum(predict().label is None for _ in range(100)) <= 20


def test_an_abstention_that_came_early_forecasts_for_the_whole_budget(tmp_path):
    early = runner(load_pipeline(halfspace(tmp_path)), [0.5, 0.5])(radius=SIGMA)
    assert (early.abstention.reason, early.samples < 500) == (Reason.TOO_CLOSE, True)
    assert early.abstention.ceiling > 3.5 * SIGMA


def test_samples_are_not_called_too_few_where_another_class_could_be_proved(tmp_path):
    pipeline = classes_and_attributes(tmp_path, "ab", "u", "3 a")
    assert runner(pipeline, [1, 0, 1])(samples=8).label == "a"
    assert runner(pipeline, [0, 1, 1])(samples=8).abstention.reason == Reason.TOO_CLOSE
