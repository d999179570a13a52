"""Deadlines and cancellation at every point of a certificate, on a clock that ticks when it is read."""

import io
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from sensecert import Certifier, deadline
from sensecert.certification.certify import certify
from sensecert.certification.verify import faults_in
from sensecert.deadline import Stop
from sensecert.errors import StoppedError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.results import Reason
from sensecert_reasoning import timing
from tests.pipelines import SimulatedSampler, at, save_linear, save_manifest
from tests.server.random_pipelines import random_pipeline

DRAW = 0.1  # ticks


class Clock:
    now = 1.0

    def monotonic(self):
        self.now += 1
        return self.now

    def thread_time(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (timing, deadline.stop):
        monkeypatch.setattr(module, "time", clock)
    clock.perf_counter = clock.thread_time
    monkeypatch.setattr("sensecert.certification.rounds.pacing.time", clock)
    monkeypatch.setattr("sensecert.certification.draws.time", clock)
    monkeypatch.setattr("sensecert.certification.certify.time", clock)
    return clock


class TimedSampler(SimulatedSampler):
    def count_votes(self, x, draws, stop):
        timing.time.now += min(draws * DRAW, stop.remaining)
        stop.check()
        return super().count_votes(x, draws, stop)


@pytest.mark.parametrize("seed", range(10))
def test_any_deadline_gets_a_valid_certificate_in_time(tmp_path, clock, seed):
    _, truth, threat = random_pipeline(tmp_path, seed)
    request = Request(threat=threat, explain=True, radius=[None, 0.1][seed // 5])
    reference, hurried = load_pipeline(tmp_path), load_pipeline(tmp_path)
    for seconds in (0, 10, 30, 100, 300, 1000, 3000, 10_000):
        started = clock.now
        certificate = certify(hurried, TimedSampler(hurried, truth), at(0), request, Stop(seconds))
        assert clock.now - started < seconds + 100
        assert faults_in(certificate, reference) == []
        assert certificate.label or certificate.draws or certificate.abstention.reason == Reason.DEADLINE
    assert certificate.draws

    first, second = (
        certify(p, SimulatedSampler(p, truth), at(0), request, Stop()) for p in (reference, hurried)
    )
    assert (first.radius, first.marginal, first.readings) == (second.radius, second.marginal, second.readings)


def test_slow_reasoning_is_left_time_by_sampling_that_could_take_it_all(tmp_path, clock):
    pipeline, _, _ = random_pipeline(tmp_path, 4)
    truth = np.float64([atom == "c0" or atom[0] == "a" for atom in pipeline.atoms]).clip(0.0, 1.0)
    certificate = certify(pipeline, TimedSampler(pipeline, truth), at(0), Request(10**6), Stop(5000))
    assert certificate.radius > 0
    assert 1000 < certificate.timings.sampling < 4500


@pytest.mark.parametrize("seed", range(5))
def test_cancellation_ends_every_stage_at_its_next_checkpoint(tmp_path, seed):
    pipeline, truth, threat = random_pipeline(tmp_path, seed)

    class Leaving(Stop):
        def _check_cancelled(self):
            self.checks += 1
            if self.checks == self.last:
                self.cancel()
            super()._check_cancelled()

    def run(last):
        stop.checks, stop.last = 0, last
        request = Request(threat=threat, explain=True, radius=0.1)
        certify(pipeline, SimulatedSampler(pipeline, truth), at(0), request, stop)

    stop = Leaving()
    run(None)  # fills the caches
    run(None)
    for last in np.linspace(1, stop.checks, 8).astype(int):
        stop = Leaving()
        with pytest.raises(StoppedError, match="cancelled"):
            run(last)
        assert stop.checks == last


def test_an_image_that_there_is_no_time_to_decode_gets_an_abstention():
    Image.new("RGB", (4000, 4000)).save(file := io.BytesIO(), "PNG")
    with Certifier("roadsign") as certifier:
        certificate = certifier.certify(file.getvalue(), timeout=0)
    assert (certificate.abstention.reason, certificate.input_digest) == (Reason.DEADLINE, "")


@pytest.mark.parametrize("seed", range(5))
def test_a_request_with_no_time_needs_no_inference_to_name_its_leader(tmp_path, clock, monkeypatch, seed):
    pipeline, truth, _ = random_pipeline(tmp_path, seed)
    undecided = pipeline.decision.marginals(pipeline.trust.weights(np.zeros(len(truth))))
    monkeypatch.setattr(pipeline.decision, "marginals", Mock(side_effect=timing.OutOfTimeError))
    certificate = certify(pipeline, TimedSampler(pipeline, truth), at(0), Request(), Stop(0))
    assert (certificate.draws, certificate.leader) == (0, pipeline.classes[undecided.argmax()])


def test_very_many_atoms_get_an_abstention_when_there_is_no_time(tmp_path, clock):
    classes = [f"c{i}" for i in range(300)]
    save_linear(tmp_path / "m.onnx", np.ones((4, 300)))
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": classes}
    pipeline = load_pipeline(save_manifest(tmp_path, [sensor], classes))
    certificate = certify(pipeline, TimedSampler(pipeline, np.eye(300)[0]), at(0), Request(), Stop(0))
    assert (certificate.abstention.reason, len(certificate.readings)) == (Reason.DEADLINE, 300)


def test_findings_that_a_deadline_cut_short_are_not_kept(tmp_path, clock):
    pipeline, _, _ = random_pipeline(tmp_path, 4)
    truth = np.float64([atom == "c0" or atom[0] == "a" for atom in pipeline.atoms])

    def run(pipeline, seconds):
        return certify(pipeline, SimulatedSampler(pipeline, truth), at(0), Request(radius=0.1), Stop(seconds))

    whole = run(load_pipeline(tmp_path), 900_000)
    hurried = [run(pipeline, seconds) for seconds in (100, 300, 1000)]
    assert any(c.draws == whole.draws and c.radius < whole.radius for c in hurried)
    assert run(pipeline, 900_000).radius == whole.radius
