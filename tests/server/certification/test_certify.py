"""Soundness and tightness of the whole routine, against classifiers whose true radius is known."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import beta, binom

from sensecert import Certifier
from sensecert.certification.certify import certify
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, StoppedError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.results import Reason
from tests.pipelines import (
    SIGMA,
    SimulatedSampler,
    at,
    halfspace,
    save_linear,
    save_manifest,
    signs,
)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with Certifier(halfspace(tmp_path_factory.mktemp("plane"))) as certifier:
        yield certifier


def simulate(pipeline, probabilities, budget, repeats=1, seed=0):
    sampler = SimulatedSampler(pipeline, probabilities, seed)
    return [certify(pipeline, sampler, at(0), budget, Stop()) for _ in range(repeats)]


def assert_within_alpha(false_claims, repeats, alpha):
    assert false_claims <= binom.isf(1e-6, repeats, alpha)


@pytest.mark.parametrize("sigmas", [0.5, 1.0, 1.5, 2.0, 2.5])
def test_a_half_space_gets_nearly_its_true_radius_and_no_more(tmp_path, sigmas):
    direction = np.random.default_rng(0).normal(size=33)
    x = direction / np.linalg.norm(direction) * sigmas * SIGMA
    with Certifier(halfspace(tmp_path, direction)) as certifier:
        certificate = certifier.certify(x, alpha=1e-6, samples=200_000)
    assert certificate.label == "right"
    assert 0.92 * sigmas * SIGMA <= certificate.radius <= sigmas * SIGMA


def test_false_claims_stay_within_alpha_under_real_noise(plane):
    radii = [plane.certify(at(0.4), samples=400, alpha=0.2).radius for _ in range(600)]
    false_claims = sum(radius > 0.4 for radius in radii)
    assert false_claims > 30, "so loose a bound would hide an error"
    assert_within_alpha(false_claims, 600, 0.2)


@pytest.mark.parametrize("samples", [20, 2000])
def test_on_the_boundary_either_label_is_a_false_claim(plane, samples):
    certificates = simulate(plane.pipeline, [0.5, 0.5], Request(samples, alpha=0.2), 800)
    assert_within_alpha(sum(c.label is not None for c in certificates), 800, 0.2)


def test_false_claims_stay_within_alpha_with_rules(tmp_path):
    pipeline = load_pipeline(signs(tmp_path, one_file=True))
    stop, octagon, red = 0.7, 0.8, 0.6

    def lead(radius):
        worst = [ndtr(ndtri(p) - radius / SIGMA) for p in (stop, octagon, red)]
        odds = [p / (1 - p) for p in worst]
        return odds[0] ** 2 * odds[1] * (worst[2] + (1 - worst[2]) * np.exp(-1.5)) - 1

    certificates = simulate(pipeline, [stop, 1 - stop, octagon, red], Request(3000, alpha=0.5), 300)
    assert_within_alpha(sum(lead(c.radius) <= 0 for c in certificates), 300, 0.5)
    assert np.median([lead(c.radius * 1.25) for c in certificates]) < 0


def test_early_stopping_keeps_the_guarantee_just_past_the_true_radius(plane):
    p = ndtr(1.0)
    certificates = simulate(plane.pipeline, [1 - p, p], Request(20_000, 0.3, radius=SIGMA * 1.00001), 700)
    false_claims = sum(c.certified for c in certificates)
    assert false_claims > 30
    assert_within_alpha(false_claims, 700, 0.3)


def test_a_deadline_that_strikes_at_the_worst_moment_keeps_the_guarantee(plane):
    """Time runs out just when the votes so far look luckiest."""
    p = ndtr(1.0)

    class Adversary(SimulatedSampler):
        def count_votes(self, x, draws, stop):
            if self.seen and lucky(sum(self.seen[1:], self.seen[0])):
                raise StoppedError("the deadline passed")
            self.seen.append(super().count_votes(x, draws, stop))
            return self.seen[-1]

    class Imminent(Stop):
        remaining = 1e-12

    def lucky(votes):
        return binom.sf(votes.counts[1] - 1, votes.draws, p) < 0.2

    sampler, false_claims, cut_short = Adversary(plane.pipeline, [1 - p, p]), 0, 0
    for _ in range(700):
        sampler.seen = []
        certificate = certify(plane.pipeline, sampler, at(0), Request(20_000, 0.2), Imminent())
        false_claims += certificate.radius > SIGMA
        cut_short += certificate.samples < 20_000
    assert cut_short > 300
    assert_within_alpha(false_claims, 700, 0.2)


@pytest.mark.parametrize(("samples", "p"), [(100_000, 0.7), (100_000, 0.99), (100_000, 1.0), (2000, 1.0)])
def test_one_categorical_sensor_comes_within_a_percent_of_cohens_certify(tmp_path, samples, p):
    classes = [f"c{i}" for i in range(100)]
    save_linear(tmp_path / "m.onnx", np.ones((4, 100)))
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": classes}
    pipeline = load_pipeline(save_manifest(tmp_path, [sensor], classes))
    (certificate,) = simulate(pipeline, [p, 1 - p] + [0] * 98, Request(samples))
    votes = certificate.readings[0].votes / certificate.draws * samples
    assert certificate.radius >= 0.99 * SIGMA * ndtri(beta.ppf(0.001, votes, samples - votes + 1))


def test_atoms_that_the_proof_never_uses_cost_next_to_nothing(tmp_path, plane):
    bystanders = [f"a{i}" for i in range(300)]
    halfspace(tmp_path)
    save_linear(tmp_path / "more.onnx", np.ones((4, 300)))
    sensors = [
        {"model": "model.onnx", "kind": "categorical", "atoms": ["left", "right"]},
        {"model": "more.onnx", "kind": "binary", "atoms": bystanders},
    ]
    crowded = load_pipeline(save_manifest(tmp_path, sensors, ["left", "right"]))
    (among,) = simulate(crowded, [0, 1] + [0.5] * 300, Request())
    (alone,) = simulate(plane.pipeline, [0, 1], Request())
    assert among.radius == pytest.approx(alone.radius, rel=1e-3)
    assert sum(r.alpha_low + r.alpha_high for r in among.readings) <= among.alpha


def test_one_graph_and_a_file_a_sensor_give_the_same_answer(tmp_path):
    for one_file in (True, False):
        with Certifier(signs(tmp_path / str(one_file), one_file=one_file)) as certifier:
            certificate = certifier.certify(at(0.5, 0.25, -0.5))
        assert certificate.label == "stop"
        frequencies = [reading.votes / certificate.draws for reading in certificate.readings]
        assert frequencies == pytest.approx(ndtr([1, -1, 0.5, -1]), abs=0.01)


def test_rules_can_overrule_the_class_sensor(tmp_path):
    with Certifier(signs(tmp_path, one_file=True)) as certifier:
        assert certifier.certify(at(0.1, -1.5), samples=5000).label == "yield"


def test_lopsided_rules_give_a_finite_radius(tmp_path):
    with Certifier(halfspace(tmp_path, rules="exactly_one(left, right).\nright.")) as certifier:
        assert certifier.certify(at(0), samples=100).radius == 8 * SIGMA


def test_a_requested_radius_is_settled_early_either_way(plane):
    easy, hopeless = plane.certify(at(2), radius=SIGMA), plane.certify(at(0.1), radius=SIGMA)
    assert (easy.certified, hopeless.certified) == (True, False)
    assert easy.radius >= SIGMA > hopeless.radius
    assert max(easy.samples, hopeless.samples) <= 500
    assert plane.certify(at(9), radius=5 * SIGMA).samples <= 500, "beyond what the budget could ever prove"


def test_an_abstention_says_why_and_what_would_help(plane):
    (tie,) = simulate(plane.pipeline, [0.5, 0.5], Request(1000))
    assert (tie.label, tie.radius, tie.abstention.reason) == (None, 0, Reason.TOO_CLOSE)
    assert tie.abstention.ceiling == pytest.approx(2.45 * SIGMA, rel=0.01)

    starved = plane.certify(at(9), samples=5)
    assert starved.abstention.reason == Reason.TOO_FEW_SAMPLES
    assert plane.certify(at(9), samples=starved.abstention.samples_needed).label == "right"

    late = plane.certify(at(9), timeout=0)
    assert (late.abstention.reason, late.samples) == (Reason.DEADLINE, 0)


@pytest.mark.parametrize("samples", [1, 31, 32, 33, 1001])
def test_exactly_the_budget_is_drawn(plane, samples):
    certificate = plane.certify(at(1), samples=samples)
    assert certificate.samples == samples
    assert sum(reading.votes for reading in certificate.readings) == certificate.draws


@pytest.mark.parametrize(
    "setting",
    [
        {"samples": 0},
        {"samples": 10**9},
        {"samples": 1.5},
        {"alpha": 0},
        {"alpha": 1},
        {"alpha": np.nan},
        {"radius": -1},
        {"radius": np.inf},
        {"timeout": -1},
    ],
)
def test_a_nonsensical_setting_is_named(plane, setting):
    with pytest.raises(InvalidRequestError, match=next(iter(setting))):
        plane.certify(at(1), **setting)


def test_classes_above_a_categorical_sensors_atoms_stop_early_and_abstain(tmp_path):
    save_linear(tmp_path / "m.onnx", np.eye(4))
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": ["cat", "dog", "car", "bus"]}
    rules = "exactly_one(cat, dog, car, bus).\nanimal <=> cat v dog.\nvehicle <=> car v bus."
    classes = ["animal", "vehicle"]
    with Certifier(save_manifest(tmp_path, [sensor], classes, rules=rules, interior=classes)) as certifier:
        assert certifier.certify(at(1, 1), radius=0.2).certified
        assert certifier.certify(at(0), samples=500, alpha=1e-6).abstention.ceiling > SIGMA
