"""Real processes die, freeze, drain and overload. Each reply is a valid certificate or a clear status."""

import asyncio
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pytest

from sensecert import AsyncClient, Client
from sensecert.deadline import Stop
from sensecert.errors import OverloadedError, UnavailableError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import MAX_SAMPLES, Request
from sensecert.rpc import wire
from sensecert.service.catalog import version_of
from sensecert.service.metrics import Metrics
from sensecert.service.remote import RemoteSampler, Replicas
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub
from sensecert.v1.sensor_pb2 import SampleRequest
from sensecert.v1.sensor_pb2_grpc import SensorServiceStub
from tests.pipelines import replace_in, save_manifest, save_model
from tests.processes import eventually, is_healthy, metric, serving

WIDTH = 4096
X = np.eye(1, WIDTH, dtype=np.float32)[0] / 2  # half a unit from the boundary
SOUND = {"samples": 100_000, "alpha": 1e-9}


def slow_halfspace(folder, sign=1):
    """So wide that 100,000 draws take most of a second, and a fault lands mid-request."""
    nodes = [("Gather", "x first", "a", {"axis": 1}), ("Mul", "a signs", "y")]
    save_model(folder / "m.onnx", nodes, ["y"], shape=(WIDTH,), first=[0], signs=np.float32([-sign, sign]))
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": ["left", "right"]}
    return save_manifest(folder, [sensor], ["left", "right"], (WIDTH,), name="plane")


@pytest.fixture
def plane(tmp_path):
    return slow_halfspace(tmp_path / "plane")


def assert_valid(certificate, samples=100_000):
    assert (certificate.label, certificate.samples) == ("right", samples)
    assert sum(reading.votes for reading in certificate.readings) == certificate.draws
    assert 0.45 < certificate.radius <= 0.5


@contextmanager
def fleet(plane, *versions):
    with ExitStack() as stack:
        sensor = ("--role", "sensor", "--workers", 1, "--metrics-port", 0)
        replicas = [stack.enter_context(serving(version, *sensor)) for version in versions]
        target = "ipv4:" + ",".join(replica.address for replica in replicas)
        reasoning = stack.enter_context(serving(plane, "--sensors", target, "--metrics-port", 0))
        yield stack.enter_context(Client(reasoning.address)), reasoning, replicas


def patched(code):
    return [sys.executable, "-c", f"{code}; import sensecert.__main__"]


def endless(channel):
    return ReasoningServiceStub(channel).Certify.future(wire.pack_request("plane", X, Request(MAX_SAMPLES)))


def test_replicas_share_one_certificates_draws(plane):
    with fleet(plane, plane, plane) as (client, _, replicas):
        assert_valid(client.certify("plane", X, **SOUND))
        drawn = [metric(replica, "draws_total") for replica in replicas]
    assert sum(drawn) == 100_000
    assert min(drawn) > 40_000


@pytest.mark.parametrize(("quick_seconds", "shares"), [(1e6, 8), (0, 24)])
def test_quick_work_goes_out_in_one_round_of_shares(plane, monkeypatch, quick_seconds, shares):
    monkeypatch.setattr("sensecert.service.remote.QUICK_SECONDS", quick_seconds)
    with Server(ServerSettings((plane,), "sensor", port=0, metrics_port=0)) as replica:
        replicas = Replicas(replica.address, None, 8, Metrics(certifies=True))
        with replicas.channel:
            sampler = RemoteSampler(replicas, load_pipeline(plane))
            sampler.count_votes(X, 1, Stop())
            assert sampler.count_votes(X, 7000, Stop()).draws == 7000
        assert metric(replica, "requests_total", rpc="Sample") == 1 + shares


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_replicas_shares_are_redrawn_and_counted_once(plane, fault):
    with fleet(plane, plane, plane) as (client, reasoning, (victim, _)), ThreadPoolExecutor() as pool:
        answer = pool.submit(client.certify, "plane", X, samples=200_000, alpha=1e-9)
        eventually(lambda: metric(victim, "requests_in_flight") > 1)
        victim.process.send_signal(fault)
        assert_valid(answer.result(60), 200_000)
        assert metric(reasoning, "lost_shares_total", code="UNAVAILABLE") > 0


def test_with_all_replicas_down_it_says_so_and_recovers(plane):
    with fleet(plane, plane) as (client, reasoning, (replica,)):
        replica.process.kill()
        for timeout in (None, 0.5):
            with pytest.raises(UnavailableError, match="no sensor replica can be reached"):
                client.certify("plane", X, timeout=timeout)
        eventually(lambda: not is_healthy(reasoning.address))
        assert is_healthy(reasoning.address, "liveness")
        with serving(plane, "--role", "sensor", "--port", replica.address.rpartition(":")[2]):
            eventually(lambda: is_healthy(reasoning.address))
            assert_valid(client.certify("plane", X, **SOUND))


def test_a_replica_of_another_version_is_never_mixed_in(plane, tmp_path):
    opposite = slow_halfspace(tmp_path / "opposite", sign=-1)
    with fleet(plane, opposite, plane) as (client, reasoning, (other, same)):
        assert_valid(client.certify("plane", X, **SOUND))
        assert metric(other, "draws_total") == 0 < metric(reasoning, "lost_shares_total", code="ABORTED")
        same.process.kill()
        with pytest.raises(UnavailableError, match="this version"):
            client.certify("plane", X)


def test_a_replica_that_samples_another_way_is_another_version(plane, monkeypatch):
    pipeline = load_pipeline(plane)
    with (
        Server(ServerSettings((plane,), "sensor", port=0)) as replica,
        grpc.insecure_channel(replica.address) as channel,
    ):

        def status(version):
            request = SampleRequest(digest=version, inputs=[wire.pack_tensor(X)], draws=[1])
            return SensorServiceStub(channel).Sample.future(request).code().name

        ours = version_of(pipeline)
        assert (status(ours), status(pipeline.digest)) == ("OK", "ABORTED")
        monkeypatch.setattr("sensecert.smoothing.gaussian.METHOD", "another")
        assert status(ours) == "ABORTED"


def test_both_clients_notice_a_frozen_server_and_wait_for_a_busy_one(plane):
    """The busy one holds its interpreter for longer than pings may take, which no real work does."""
    hog = "import ctypes, sensecert.service.reasoning as r; c = r.certify; " + (
        "r.certify = lambda *a: (ctypes.PyDLL(None).sleep(8), setattr(r, 'certify', c), c(*a))[2]"
    )

    def ask(address):
        with Client(address) as client:
            return client.certify("plane", X, samples=samples[address]).label

    async def ask_async(address):
        async with AsyncClient(address) as client:
            return (await client.certify("plane", X, samples=samples[address])).label

    with (
        serving(plane, "--metrics-port", 0) as frozen,
        serving(plane, command=patched(hog)) as busy,
        ThreadPoolExecutor(6) as pool,
    ):
        samples = {frozen.address: MAX_SAMPLES, busy.address: 100}

        def both(server):
            return [pool.submit(ask, server.address), pool.submit(asyncio.run, ask_async(server.address))]

        lost, patient = both(frozen), both(busy)
        eventually(lambda: metric(frozen, "requests_in_flight") == 2)
        frozen.process.send_signal(signal.SIGSTOP)
        for call in lost + both(frozen):
            assert isinstance(call.exception(15), UnavailableError)
        assert [call.result(60) for call in patient] == ["right", "right"]


def test_sigterm_ends_the_process_though_work_cannot_be_interrupted(plane):
    stuck = "import time, sensecert.service.reasoning as r; r.certify = lambda *_: time.sleep(600)"
    with (
        serving(plane, "--metrics-port", 0, "--drain-timeout", 0, command=patched(stuck)) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        call = endless(channel)
        eventually(lambda: metric(server, "requests_in_flight"))
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert call.code() == grpc.StatusCode.UNAVAILABLE


def test_sigterm_under_load_goes_unready_and_loses_no_accepted_request(plane):
    with (
        serving(plane, "--metrics-port", 0, "--drain-delay", 1.5) as server,
        Client(server.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        answers = [pool.submit(client.certify, "plane", X, samples=200_000, alpha=1e-9) for _ in range(3)]
        eventually(lambda: metric(server, "requests_in_flight") == 3)
        server.process.terminate()
        eventually(lambda: not is_healthy(server.address))
        assert client.predict("plane", X).label == "right", "load balancers need time to notice"
        for answer in answers:
            assert_valid(answer.result(60), 200_000)
        assert server.process.wait(30) == 0


def test_a_draining_replica_finishes_its_shares_and_the_other_takes_over(plane):
    with fleet(plane, plane, plane) as (client, _, (leaving, _)), ThreadPoolExecutor() as pool:
        answer = pool.submit(client.certify, "plane", X, **SOUND)
        eventually(lambda: metric(leaving, "requests_in_flight") > 1)
        leaving.process.terminate()
        assert_valid(answer.result(60))
        assert leaving.process.wait(30) == 0
        assert not leaving.logged("request", code="CANCELLED")


def test_work_stops_on_both_hops_when_a_client_cancels_or_dies(plane):
    script = "import sys, sensecert; sensecert.Client(sys.argv[1]).certify('', [0] * 4096, samples=10**7)"
    with (
        fleet(plane, plane) as (_, reasoning, (replica,)),
        grpc.insecure_channel(reasoning.address) as channel,
    ):

        def leave(how):
            eventually(lambda: metric(replica, "requests_in_flight") > 1)
            how()
            eventually(
                lambda: metric(reasoning, "requests_in_flight") == metric(replica, "requests_in_flight") == 0
            )

        leave(endless(channel).cancel)
        with subprocess.Popen([sys.executable, "-c", script, reasoning.address]) as caller:
            leave(caller.kill)
        assert metric(reasoning, "requests_total", code="CANCELLED") == 2
        assert metric(replica, "draws_total") < MAX_SAMPLES / 10


def test_a_full_server_refuses_with_a_hint_and_stays_healthy(plane):
    with (
        serving(plane, "--max-requests", 2, "--metrics-port", 0) as server,
        grpc.insecure_channel(server.address) as channel,
        Client(server.address) as client,
    ):
        running = [endless(channel) for _ in range(2)]
        eventually(lambda: metric(server, "requests_in_flight") == 2)
        refused = [endless(channel) for _ in range(100)]
        assert is_healthy(server.address)
        assert {call.code() for call in refused} == {grpc.StatusCode.RESOURCE_EXHAUSTED}
        with pytest.raises(OverloadedError, match="limit of 2") as error:
            client.certify("plane", X)
        assert error.value.retry_after > 0
        running[0].cancel()
        eventually(lambda: metric(server, "requests_in_flight") == 1)
        assert client.predict("plane", X).label == "right"


def test_a_failed_reload_leaves_the_old_version_serving(plane):
    with serving(plane) as server, Client(server.address) as client:
        replace_in(plane / "pipeline.toml", "sigma = 0.5", "sigma = oops")
        server.process.send_signal(signal.SIGHUP)
        assert "pipeline.toml" in eventually(lambda: server.logged("reload failed"))[0]["error"]
        old = client.certify("plane", X, samples=100)
        replace_in(plane / "pipeline.toml", "sigma = oops", "sigma = 0.25")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.logged("reloaded"))
        new = client.certify("plane", X, samples=100)
    assert (old.sigma, new.sigma) == (0.5, 0.25)
    assert old.digest != new.digest
