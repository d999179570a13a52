import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from scipy import stats

from sensecert import Certifier
from sensecert.deadline import Stop
from sensecert.errors import PipelineError, SensorError, SetupError, StoppedError
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.devices.workers import Workers, allowed_cores
from sensecert.sampling.runner import Network
from tests.pipelines import SIGMA, at, halfspace, save_manifest, save_model

FOUR = ["a", "b", "c", "d"]


def graph(folder, nodes, **details):
    save_model(folder / "m.onnx", nodes, ["y"], **details)
    return save_manifest(folder, [{"model": "m.onnx", "kind": "categorical", "atoms": FOUR}], FOUR)


def test_no_draw_repeats_across_batches_workers_or_requests(tmp_path, monkeypatch):
    seen, threads, run = [], set(), onnxruntime.InferenceSession.run

    def spy(session, outputs, feeds):
        seen.append(feeds["x"].copy())
        threads.add(threading.get_ident())
        return run(session, outputs, feeds)

    with Certifier(graph(tmp_path, [("Identity", "x", "y")]), workers=3, provider="cpu") as certifier:
        certifier.sampler.batch = 50
        monkeypatch.setattr(onnxruntime.InferenceSession, "run", spy)
        for _ in range(3):
            certifier.certify(at(1, 2, 3, 4), samples=20_001)
    rows = np.concatenate(seen)
    assert len(threads) > 1
    assert len(np.unique(rows, axis=0)) == len(rows) == 60_003
    assert stats.kstest(((rows - at(1, 2, 3, 4)) / SIGMA).ravel(), "norm").pvalue > 1e-6


@pytest.mark.parametrize(
    "details", [{"batch": 1}, {"batch": 7}, {"dtype": TensorProto.FLOAT16}, {"dtype": TensorProto.DOUBLE}]
)
def test_fixed_batches_and_other_precisions_count_each_draw_once(tmp_path, details):
    with Certifier(halfspace(tmp_path, **details)) as certifier:
        votes = certifier.sampler.count_votes(at(SIGMA), 5003, Stop())
    assert votes.counts.sum() == votes.draws == 5003
    assert stats.binomtest(int(votes.counts[1]), 5003, stats.norm.cdf(1)).pvalue > 1e-6


def test_an_input_is_projected_once_and_again_when_its_array_is_changed(tmp_path, monkeypatch):
    seen, project = [], Network.project
    with Certifier(halfspace(tmp_path)) as certifier:
        monkeypatch.setattr(Network, "project", lambda network, x: seen.append(x) or project(network, x))
        x = at(20 * SIGMA)
        before = [certifier.sampler.count_votes(x, 9, Stop()).counts.tolist() for _ in range(3)]
        x *= -1
        after = certifier.sampler.count_votes(x, 9, Stop()).counts.tolist()
    assert (before, after, len(seen)) == ([[0, 9]] * 3, [9, 0], 2)


@pytest.mark.parametrize(("seconds_a_weight", "batch"), [(0, 4), (0.05, 32)])
def test_a_batch_fills_a_step_which_is_longer_for_more_weights(
    tmp_path, monkeypatch, seconds_a_weight, batch
):
    clock, run = SimpleNamespace(now=0), Device.run

    def a_second_for_100_rows(device, session, name, rows, outputs):
        clock.now += len(rows) / 100
        return run(device, session, name, rows, outputs)

    monkeypatch.setattr(Device, "run", a_second_for_100_rows)
    monkeypatch.setattr(Device, "step_seconds", 0.03)
    monkeypatch.setattr(Device, "step_seconds_a_weight", seconds_a_weight)
    monkeypatch.setattr("sensecert.sampling.local.time", SimpleNamespace(perf_counter=lambda: clock.now))
    with Certifier(
        graph(tmp_path, [("Mul", "x w", "y")], w=np.ones(4, np.float32)), provider="cpu"
    ) as certifier:
        assert certifier.sampler.batch == batch


def test_a_nan_score_fails_the_request_and_not_the_next(tmp_path):
    with Certifier(graph(tmp_path, [("Sqrt", "x", "y")])) as certifier:
        with pytest.raises(SensorError, match="NaN"):
            certifier.certify(at(1.5, 9, 9, 9))
        assert certifier.certify(at(20, 9, 9, 9), samples=1000).label == "a"


@pytest.mark.parametrize(
    ("nodes", "weights", "message"),
    [
        ([("RandomNormalLike", "x", "n"), ("Add", "x n", "y")], {}, "RandomNormalLike draws random"),
        ([("Dropout", "x p on", "y")], {"p": np.float32(0.5), "on": True}, "evaluation mode"),
        ([("Reshape", "x to", "y")], {"to": [2, 4]}, "fails on a batch of 1"),
        ([("Concat", "x x", "y", {"axis": 1})], {}, r"sensors\[0\].atoms: 'y' has 8 columns for 4 atoms"),
        ([("Nonsense", "x", "y")], {}, "does not load in onnxruntime"),
    ],
)
def test_a_model_that_cannot_be_certified_is_refused_at_load(tmp_path, nodes, weights, message):
    with pytest.raises(PipelineError, match=message):
        Certifier(graph(tmp_path, nodes, **weights))


def test_a_model_of_another_input_shape_is_refused(tmp_path):
    with pytest.raises(PipelineError, match=r"takes \[N, 2, 2\], which is no batch of input.shape \[4\]"):
        Certifier(graph(tmp_path, [("Flatten", "x", "y")], shape=(2, 2)))


def test_a_short_request_overtakes_a_long_one_which_stops_when_cancelled(tmp_path):
    with Certifier(halfspace(tmp_path), workers=1) as certifier, ThreadPoolExecutor() as pool:
        stop = Stop()
        endless = pool.submit(certifier.sampler.count_votes, at(0), 10**13, stop)
        try:
            for _ in range(3):
                assert certifier.certify(at(2), samples=100).label == "right"
            assert not endless.done()
        finally:
            stop.cancel()
        with pytest.raises(StoppedError, match="cancelled"):
            endless.result()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 8),
        ({}, 8),
    ],
)
def test_workers_follow_the_cgroup_quota_and_the_affinity_mask(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert allowed_cores(tmp_path) == cores


def test_a_caller_runs_brief_work_itself_but_only_in_place_of_an_idle_worker():
    workers, running, seen = Workers(2), [], []

    def task():
        for _ in range(2):
            running.append(None)
            seen.append((threading.current_thread().name.startswith("sampler"), len(running)))
            time.sleep(0.001)
            running.pop()
            yield
        return "done"

    def call(_):
        return workers.finish([task()], Stop(30), "any", brief=True)

    assert (call(0), seen) == (["done"], [(False, 1), (True, 1)])
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(60))) == [["done"]] * 60
    assert max(together for _, together in seen) == 2


def test_closed_workers_refuse_work_instead_of_hanging():
    workers = Workers(1)
    workers.close()
    with pytest.raises(SetupError, match="closed"):
        workers.start(iter(()), "any")


def test_a_model_that_fails_on_some_draws_fails_the_request(tmp_path):
    nodes = [("Cast", "x", "i", {"to": TensorProto.INT64}), ("Gather", "table i", "y")]
    folder = graph(tmp_path, nodes, table=np.arange(9, dtype=np.float32))
    with (
        Certifier(folder) as certifier,
        pytest.raises(SensorError, match=r"^m\.onnx failed on an altered copy"),
    ):
        certifier.certify(at(8.5))
