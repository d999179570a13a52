"""Batches and live streams, over real gRPC."""

import asyncio
import threading
import time

import grpc
import numpy as np
import pytest

from sensecert import AsyncClient, Certifier, Client
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, SensorError, StaleFrameError, UnknownPipelineError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import MAX_SAMPLES, Request
from sensecert.rpc import wire
from sensecert.service import reasoning
from sensecert.service.metrics import Metrics
from sensecert.service.remote import RemoteSampler, Replicas
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.v1.reasoning_pb2 import CertifyBatchRequest, CertifyStreamRequest
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub
from tests.pipelines import SCENE, at, halfspace, save_manifest, save_model, street
from tests.processes import eventually, metric


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, atoms = tmp_path_factory.mktemp("pipelines"), list("abcd")
    save_model(root / "roots/m.onnx", [("Sqrt", "x", "y")], ["y"])
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": atoms}
    return halfspace(root / "plane", input_range=[-5, 5]), save_manifest(root / "roots", [sensor], atoms)


@pytest.fixture
def stub(channel):
    return ReasoningServiceStub(channel)


def told(outcomes):
    return [type(each) if isinstance(each, Exception) else each.label for each in outcomes]


def test_a_batch_answers_in_order_and_bad_inputs_fail_alone(server, client, folders, tmp_path):
    inputs = [tmp_path / "gone.npy", at(2), at(9), at(0), "no number", at(-1)]
    before = [metric(server, name) for name in ("certificates_total", "failed_inputs_total")]
    options = {"radius": 0.5, "alpha": 1e-9, "samples": 2000}
    with Certifier(folders[0]) as certifier:
        here = certifier.certify_batch(inputs, **options)
    for outcomes in (here, client.certify_batch("plane", inputs, timeout=60, **options)):
        bad = InvalidRequestError
        assert told(outcomes) == [bad, "right", bad, None, bad, "left"]
        assert "outside the pipeline's range" in str(outcomes[2])
        assert 0.5 <= outcomes[5].radius <= 1
    assert metric(server, "certificates_total") - before[0] == 3
    assert metric(server, "failed_inputs_total") - before[1] == 1


def test_a_sensors_failure_on_one_input_spares_the_others(client):
    inputs = [at(20, 9, 9, 9), at(0, 9, 9, 9), at(9, 20, 9, 9)]
    assert told(client.certify_batch("roots", inputs, radius=0.1)) == ["a", SensorError, "b"]


def test_a_batch_may_be_empty_but_not_too_long_nor_a_lone_input(client, stub):
    assert client.certify_batch("plane", []) == []
    with pytest.raises(UnknownPipelineError):
        client.certify_batch("nothing", [])
    with pytest.raises(InvalidRequestError, match="list of inputs"):
        client.certify_batch("plane", "one.png")
    with pytest.raises(InvalidRequestError, match="257 inputs; the limit is 256"):
        client.certify_batch("plane", np.zeros((257, 4)))
    refused = stub.CertifyBatch.future(CertifyBatchRequest(pipeline="plane", inputs=[{}] * 257))
    assert "the limit is 256" in refused.details()
    (result,) = stub.CertifyBatch(CertifyBatchRequest(pipeline="plane", inputs=[{}])).results
    assert result.failure.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]


def test_a_batch_is_refused_if_its_certificates_would_overfill_the_reply(folders, tmp_path, monkeypatch):
    settings = ServerSettings((folders[0], street(tmp_path / "street")), port=0)
    monkeypatch.setattr(reasoning, "MAX_MESSAGE_BYTES", 230)
    with Server(settings) as server, Client(server.address) as client:
        for name, x, most in (("plane", at(2), 2), ("street", SCENE, 3)):
            assert all(each.radius for each in client.certify_batch(name, [x] * most, samples=100))
            with pytest.raises(InvalidRequestError, match=f"one reply holds {most} certificates of {name}"):
                client.certify_batch(name, [x] * (most + 1))


def test_large_inputs_go_a_few_at_a_time_and_keep_their_order(client, monkeypatch):
    monkeypatch.setattr("sensecert.certification.batch.TOGETHER_VALUES", 8)
    inputs = [at(x) for x in (2, -2, -2, 2, -2)]
    labels = told(client.certify_batch("plane", inputs, radius=0.1, timeout=60))
    assert labels == ["right", "left", "left", "right", "left"]


@pytest.mark.parametrize(("draws", "calls"), [([10] * 20, 1), ([1, 700, 2, 90], 3), ([1] * 300, 2)])
def test_replicas_take_many_inputs_in_one_call_and_each_gets_its_own_votes(folders, draws, calls):
    inputs = [at(4 * (-1) ** index) for index in range(len(draws))]
    with Server(ServerSettings(folders[:1], "sensor", port=0, metrics_port=0)) as replica:
        replicas = Replicas(replica.address, None, 8, Metrics(certifies=True))
        with replicas.channel:
            votes = RemoteSampler(replicas, load_pipeline(folders[0])).count_votes_at(inputs, draws, Stop())
        assert metric(replica, "requests_total", rpc="Sample") == calls
    assert [each.counts.tolist() for each in votes] == [
        [n, 0] if i % 2 else [0, n] for i, n in enumerate(draws)
    ]


def test_a_stream_carries_batches(client, server, tmp_path):
    frames = [[at(2), tmp_path / "gone.npy", at(-2)], [], "one.png", [at(-2)]]
    first, empty, lone, last = client.certify_batch_stream("plane", frames, radius=0.1)
    assert (told(first), empty, told(last)) == (["right", InvalidRequestError, "left"], [], ["left"])
    assert isinstance(lone, InvalidRequestError)

    async def camera():
        yield frames[0]

    async def ask():
        async with AsyncClient(server.address) as client:
            (streamed,) = [each async for each in client.certify_batch_stream("plane", camera(), radius=0.1)]
            return told(streamed), told(await client.certify_batch("plane", frames[0], radius=0.1))

    assert asyncio.run(ask()) == (told(first), told(first))


@pytest.fixture
def held(monkeypatch):
    """The first input to be certified sets `begun`, and waits for `go`."""
    begun, go, certify = threading.Event(), threading.Event(), reasoning.certify
    monkeypatch.setattr(reasoning, "certify", lambda *given: (begun.set(), go.wait(30), certify(*given))[2])
    return begun, go


def behind_a_slow_frame(held, frames):
    begun, go = held
    yield frames[0]
    begun.wait(30)
    yield from frames[1:]
    time.sleep(0.3)
    go.set()


def test_a_live_stream_skips_to_the_newest_frame_and_says_so(client, held):
    frames = [at(2), at(2), at(2), at(-2)]
    outcomes = client.certify_stream("plane", behind_a_slow_frame(held, frames), radius=0.1, live=True)
    assert told(outcomes) == ["right", StaleFrameError, StaleFrameError, "left"]


@pytest.mark.parametrize("live", [True, False])
def test_only_a_live_frames_time_counts_from_its_arrival(stub, held, live):
    frame = wire.pack_request("plane", at(2), Request(radius=0.1))
    frames = [CertifyStreamRequest(frame=frame, live=live, timeout=seconds) for seconds in (60, 0.25)]
    first, second = stub.CertifyStream(behind_a_slow_frame(held, frames))
    assert (first.certificate.label, second.skipped) == ("right", live)
    assert second.HasField("certificate") != live
    assert ("its time ran out" in second.failure.message) == live


def test_live_and_other_frames_may_alternate(stub):
    frame, answered = wire.pack_request("plane", at(2), Request(radius=0.1)), threading.Semaphore(0)

    def frames():
        for live in (True, False, False, True, True, False):
            yield CertifyStreamRequest(frame=frame, live=live)
            answered.acquire(timeout=30)

    labels = [(answered.release(), answer.certificate.label)[1] for answer in stub.CertifyStream(frames())]
    assert labels == ["right"] * 6


def test_work_stops_when_the_caller_leaves_a_live_stream(server, stub):
    frame = wire.pack_batch("plane", [at(0)] * 100, Request(MAX_SAMPLES))
    call = stub.CertifyStream(iter([CertifyStreamRequest(batch=frame, live=True)] * 2))
    eventually(lambda: metric(server, "requests_in_flight"))
    call.cancel()
    eventually(lambda: not metric(server, "requests_in_flight"), 10)
