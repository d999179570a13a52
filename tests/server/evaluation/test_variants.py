from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtri

from sensecert.certification.certify import certify
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError
from sensecert.evaluation import ALONE
from sensecert.evaluation.ablations import by_attacked_share, by_rule_group
from sensecert.evaluation.baseline import baseline
from sensecert.evaluation.rule_groups import ablations
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.sampling.votes import Votes
from sensecert.threat import Threat
from tests.pipelines import SIGMA, SimulatedSampler, at, save_linear, save_manifest, signs

GROUPED = "exactly_one(stop, yield).\n// Shape:\nstop <=> octagon.\n// Colour: mostly\n1.5 stop <=> red\n"


class ExpectedVotes:
    """The same votes on an atom whichever pipeline asks."""

    def __init__(self, *shares):
        self.shares = np.array(shares)

    def count_votes(self, x, draws, stop):
        return Votes(self.shares * draws, draws)


def certificate(pipeline, sampler, **options):
    return certify(pipeline, sampler, at(0), Request(**{"samples": 3200} | options), Stop())


def class_sensor_alone(pipeline, found):
    return baseline(pipeline.info)[ALONE](found)


def three_classes(folder, **sensor):
    save_linear(folder / "model.onnx", np.eye(4)[:, :3])
    sensor = {"model": "model.onnx", "kind": "categorical", "atoms": ["a", "b", "c"]} | sensor
    return load_pipeline(save_manifest(folder, [sensor], ["a", "b", "c"]))


@pytest.mark.parametrize("shares", [(1, 0, 0), (0.1, 0.8, 0.1), (0, 0.3, 0.7), (0.5, 0.5, 0)])
@pytest.mark.parametrize("sensor", [{}, {"smoothing": "soft"}])
def test_the_baseline_equals_a_pipeline_without_rules(tmp_path, shares, sensor):
    pipeline = three_classes(tmp_path, **sensor)
    found = certificate(pipeline, ExpectedVotes(*shares))
    alone = class_sensor_alone(pipeline, found)
    assert (alone.label, alone.radius) == (found.label, pytest.approx(found.radius, abs=3e-4))
    assert alone.radius <= found.radius


def test_variants_of_a_stored_certificate_follow_its_method(tmp_path):
    pipeline = three_classes(tmp_path)
    found = certificate(pipeline, ExpectedVotes(0.8, 0.1, 0.1))
    stored = replace(found, method="clopper-pearson")
    expected = SIGMA * (ndtri(found.readings[0].low) - ndtri(max(r.high for r in found.readings[1:]))) / 2
    (attacked,) = by_attacked_share(pipeline, [1]).values()
    for verdict in (class_sensor_alone(pipeline, stored), attacked(stored)):
        assert verdict.radius == pytest.approx(expected, abs=3e-4)
    assert attacked(stored).radius > found.radius
    assert class_sensor_alone(pipeline, stored).radius > class_sensor_alone(pipeline, found).radius


def test_binary_class_sensors_do_not_bound_each_other(tmp_path):
    binary, categorical = three_classes(tmp_path / "b", kind="binary"), three_classes(tmp_path / "c")

    def radius(pipeline, *shares):
        found = certificate(pipeline, ExpectedVotes(*shares))
        return class_sensor_alone(pipeline, found).radius

    assert 0 < radius(binary, 1, 0, 0) < radius(categorical, 1, 0, 0)
    assert radius(binary, 0.99, 0.9, 0) < SIGMA * (ndtri(0.99) - ndtri(0.9)) / 2


def test_the_baseline_gets_the_alpha_that_the_attributes_had(tmp_path):
    pipeline = load_pipeline(signs(tmp_path, one_file=True))
    found = certificate(pipeline, ExpectedVotes(1, 0, 1, 1))
    limit = SIGMA * ndtri(found.alpha ** (1 / found.draws))
    assert 0.99 * limit < class_sensor_alone(pipeline, found).radius <= limit


def test_the_baseline_overstates_no_more_often_than_alpha(tmp_path):
    pipeline = load_pipeline(signs(tmp_path, one_file=True))
    sampler, runs = SimulatedSampler(pipeline, [0.9, 0.1, 0.9, 0.9]), 200
    found = [certificate(pipeline, sampler, samples=640, alpha=0.2) for _ in range(runs)]
    radii = np.array([class_sensor_alone(pipeline, each).radius for each in found])
    assert 0.05 < (radii > SIGMA * ndtri(0.9)).mean() < 0.2 + 2 * (0.16 / runs) ** 0.5


def test_an_ablation_equals_a_pipeline_written_without_the_group(tmp_path):
    sampler = ExpectedVotes(0.8, 0.2, 0.99, 0.95)
    whole = load_pipeline(signs(tmp_path / "whole", one_file=True, rules=GROUPED))
    found = by_rule_group(whole)
    assert list(found) == ["no rule group", "only Shape", "only Colour"]
    lines = GROUPED.splitlines()
    for name, kept in zip(found, ([0], [0, 2], [0, 4]), strict=True):
        rules = "\n".join(lines[line] for line in kept)
        written = load_pipeline(signs(tmp_path / name, one_file=True, rules=rules))
        assert found[name](certificate(whole, sampler)).radius == pytest.approx(
            certificate(written, sampler).radius, abs=3e-4
        )


def test_an_attacked_share_equals_a_certificate_under_that_threat(tmp_path):
    pipeline, sampler = load_pipeline(signs(tmp_path, one_file=True)), ExpectedVotes(0.8, 0.2, 0.99, 0.95)
    found = by_attacked_share(pipeline, [0.1, 1])
    assert list(found) == ["1 of 3 sensors attacked", "3 of 3 sensors attacked"]
    one, every = (variant(certificate(pipeline, sampler)).radius for variant in found.values())
    assert one == certificate(pipeline, sampler, threat=Threat(worst=1)).radius > every


def test_the_bundled_rules_have_groups_and_plain_ones_are_refused(tmp_path):
    assert {"only Indication", "only Exclusion"} <= set(ablations(load_pipeline("roadsign")))
    with pytest.raises(InvalidRequestError, match="no rule groups"):
        ablations(load_pipeline(signs(tmp_path, one_file=True)))
