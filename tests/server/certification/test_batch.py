"""Several inputs under one deadline."""

import math
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image
from scipy.special import ndtr

from sensecert import Certifier, Threat, regions
from sensecert.certification.batch import RESTART, TOGETHER, certify_batch
from sensecert.certification.label.claim import LabelClaim
from sensecert.certification.verify import faults_in
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, SensorError
from sensecert.images import decoding, frames
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.results import Reason
from sensecert.sampling.votes import Votes
from sensecert_reasoning import timing
from tests.pipelines import SIGMA, at, halfspace, save_manifest, save_model, street
from tests.server.certification.test_certify import assert_within_alpha
from tests.server.certification.test_deadlines import clock  # noqa: F401
from tests.server.certification.test_pools import GROUPS, zoo
from tests.server.images.files import saved


class HalfSpace:
    """The votes of `halfspace`, simulated. On the tests' clock, a draw takes `ticks`."""

    def __init__(self, ticks=0):
        self.rng, self.ticks, self.calls = np.random.default_rng(0), ticks, []

    def count_votes(self, x, draws, stop):
        return self.count_votes_at([x], [draws], stop)[0]

    def count_votes_at(self, inputs, draws, stop):
        self.calls.append(list(draws))
        if self.ticks:
            timing.time.now += min(sum(draws) * self.ticks, stop.remaining)
        stop.check()
        right = self.rng.binomial(draws, [ndtr(x[0] / SIGMA) for x in inputs])
        return [Votes(np.float64([n - k, k]), n) for k, n in zip(right, draws, strict=True)]


@pytest.fixture
def plane(tmp_path):
    return load_pipeline(halfspace(tmp_path))


def test_inputs_share_rounds_and_each_gets_its_own_answer(plane):
    sampler, places = HalfSpace(), [3, -3, 0.1, 0.8] * 40
    found = certify_batch(plane, sampler, list(map(at, places)), Request(radius=SIGMA), Stop())
    assert [c.certified and c.label for c in found] == ["right", "left", False, "right"] * 40
    assert max(map(len, sampler.calls)) == TOGETHER
    assert sum(map(sum, sampler.calls)) == sum(c.samples for c in found)
    assert found[0].samples < 50
    assert len({c.input_digest for c in found}) == 4
    assert not [fault for c in found[:8] for fault in faults_in(c, plane)]


def test_a_batch_keeps_the_guarantee_just_past_the_true_radius(plane):
    request = Request(5000, 0.3, radius=SIGMA * 1.00001)
    false_claims = sum(
        c.certified for c in certify_batch(plane, HalfSpace(), [at(SIGMA)] * 300, request, Stop())
    )
    assert false_claims > 15
    assert_within_alpha(false_claims, 300, 0.3)


@pytest.mark.parametrize("options", [{"radius": SIGMA}, {"samples": 500}, {"samples": 5000}])
def test_a_bad_input_and_a_nan_fail_alone(tmp_path, options):
    nodes = [("Sqrt", "x", "root"), ("MatMul", "root w", "y")]
    save_model(tmp_path / "m.onnx", nodes, ["y"], w=np.float32([[0, 1], [1, 0], [0, 0], [0, 0]]))
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": ["a", "b"], "scores": "logits"}
    save_manifest(tmp_path, [sensor], ["a", "b"], input_range=[0, 100])
    inputs = [at(50, 9, 9, 9), np.zeros(3, np.float32), at(0, 9, 9, 9), at(9, 50, 9, 9)]
    with Certifier(tmp_path) as c:
        first, misshapen, nan, last = certify_batch(c.pipeline, c.sampler, inputs, Request(**options), Stop())
    assert (first.label, type(misshapen), type(nan), last.label) == (
        "b",
        InvalidRequestError,
        SensorError,
        "a",
    )
    spent = math.fsum(each.alpha_low + each.alpha_high for each in last.readings)
    assert (spent <= RESTART * last.alpha) == (options != {"samples": 5000}), "a second chance is paid for"


def test_a_bad_request_fails_each_input_and_an_empty_batch_none(plane):
    request = Request(radius=SIGMA, threat=Threat(attacked=["lfet"]))
    assert ["left" in str(e) for e in certify_batch(plane, HalfSpace(), [at(1)] * 2, request, Stop())] == [
        1,
        1,
    ]
    assert certify_batch(plane, HalfSpace(), [], request, Stop()) == []


@pytest.mark.parametrize("radius", [None, SIGMA])
@pytest.mark.parametrize("ticks", [0, 300, 3000, 30_000])
def test_any_deadline_gets_valid_certificates_in_time(plane, clock, ticks, radius):  # noqa: F811
    started = clock.now
    found = certify_batch(plane, HalfSpace(5), [at(3), at(SIGMA)] * 5, Request(radius=radius), Stop(ticks))
    assert clock.now - started < ticks + 400
    assert not [fault for c in found for fault in faults_in(c, plane)]
    assert all(c.draws or c.abstention.reason == Reason.DEADLINE for c in found)
    assert ticks < 30_000 or all(c.radius > SIGMA for c in found[::2])


def test_time_goes_first_to_the_verdicts_that_can_be_settled(plane, clock):  # noqa: F811
    inputs = [at(SIGMA)] * 12 + [at(1.7 * SIGMA)] * 8
    found = certify_batch(plane, HalfSpace(20), inputs, Request(radius=SIGMA), Stop(20 * 4000))
    assert all(c.certified for c in found[12:])


def test_a_file_is_not_decoded_in_its_first_regions_share_of_the_time(tmp_path, clock, monkeypatch):  # noqa: F811
    def slowly(content, target, stop, boxes):
        clock.now += min(200_000, stop.remaining)
        stop.check()
        return decoding.decode_image(content, target, Stop(), boxes)

    monkeypatch.setattr(frames, "decode_image", slowly)
    crops = regions(saved(Image.new("RGB", (6, 4), "red")), [(0, 0, 6, 4)] * 8 + [(0, 0, 7, 4)])
    with Certifier(street(tmp_path, input_range=[0, 9]), workers=1) as certifier:
        *found, outside = certifier.certify_batch(crops, timeout=900_000, samples=100)
    assert [c.mask.shares() for c in found] == [{"road": 1.0}] * 8
    assert "leaves the 6 x 4" in str(outside)


def test_inputs_that_get_no_draws_are_reasoned_about_once(tmp_path, clock):  # noqa: F811
    pipeline, inputs = zoo(tmp_path, levels=GROUPS), [np.zeros(10, np.float32)] * 20
    with patch.object(LabelClaim, "findings", autospec=True, side_effect=LabelClaim.findings) as findings:
        found = certify_batch(pipeline, HalfSpace(), inputs, Request(radius=SIGMA), Stop(0))
    assert ({c.abstention.reason for c in found}, findings.call_count) == ({Reason.DEADLINE}, 1)
