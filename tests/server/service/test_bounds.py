"""No caller can make the server hold threads, memory or processor time without bound."""

import asyncio
import random
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from sensecert import Client
from sensecert.certification.from_intervals import Question, reason
from sensecert.demo.signs import draw_sign
from sensecert.errors import InvalidRequestError, OverloadedError, UnavailableError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import MAX_SAMPLES, Request
from sensecert.results import Marginal
from sensecert.rpc import wire
from sensecert.service.calls.intake import HUGE_BYTES, Intake
from sensecert.service.calls.parsing import parse
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.v1.inference_pb2 import ModelInferRequest
from sensecert.v1.input_pb2 import Input, Tensor
from sensecert.v1.reasoning_pb2 import CertifyRequest, ReasonRequest
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub
from tests.pipelines import at, halfspace, signs
from tests.processes import CHAIN, SLOW_QUESTION, eventually, metric, serving

CERTIFY = "/sensecert.v1.ReasoningService/Certify"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plane = halfspace(tmp_path_factory.mktemp("pipelines") / "plane")
    with serving(plane, "roadsign", "--max-requests", 2, "--max-memory", 64, "--metrics-port", 0) as server:
        yield server


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel
    eventually(lambda: not metric(server, "requests_in_flight"))


def quick(client):
    return client.reason("a", {"a": (0.25, 0.5)}, rules="a v b.")


def workers_of(server):
    return psutil.Process(server.process.pid).children()


def test_idle_calls_of_every_kind_hold_no_thread_and_no_place(server, client, channel):
    over = threading.Event()

    def silence():
        over.wait()
        yield from ()

    client.predict("plane", at(2))
    before = psutil.Process(server.process.pid).num_threads()
    methods = (CERTIFY, f"{CERTIFY}Stream", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    calls = [channel.stream_stream(method)(silence()) for method in methods * 40]
    watches = [HealthStub(channel).Watch(HealthCheckRequest()) for _ in range(40)]
    try:
        assert all(next(watch).status == HealthCheckResponse.SERVING for watch in watches)
        assert client.predict("plane", at(2), timeout=30).label == "right"
        assert next(client.certify_stream("plane", [at(2)], samples=100)).label == "right"
        assert psutil.Process(server.process.pid).num_threads() < before + 10
        assert not any(call.done() for call in calls)
    finally:
        over.set()


def test_a_health_watch_sees_the_drain_and_does_not_hold_it_up(tmp_path):
    with ExitStack() as stack:
        with Server(ServerSettings((halfspace(tmp_path / "plane"),), port=0, drain_timeout=600)) as server:
            channel = stack.enter_context(grpc.insecure_channel(server.address))
            watch = HealthStub(channel).Watch(HealthCheckRequest())
            assert next(watch).status == HealthCheckResponse.SERVING
        assert next(watch).status == HealthCheckResponse.NOT_SERVING


def test_large_messages_are_admitted_by_their_bytes_and_never_crowd_out_small_ones(server, client, channel):
    padded = draw_sign("stop") + bytes(6 << 20)
    endless = ReasoningServiceStub(channel).Certify.future(
        wire.pack_request("roadsign", padded, Request(MAX_SAMPLES))
    )
    eventually(lambda: metric(server, "requests_in_flight"))
    with pytest.raises(OverloadedError, match="11 MiB of requests"):
        client.predict("roadsign", padded)
    (frame,) = client.certify_stream("roadsign", [padded])
    assert isinstance(frame, OverloadedError)
    assert client.predict("plane", at(2)).label == "right"
    endless.cancel()
    eventually(lambda: not metric(server, "requests_in_flight"))
    assert client.predict("roadsign", padded * 2).label == "stop", "alone, any size is admitted"


def half_send(connection, size):
    """One Certify call in bare HTTP/2, which sends `size` bytes of a longer message unless it is refused."""

    def send(kind, flags, stream, content=b""):
        connection.sendall(len(content).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + content)

    headers = {":method": "POST", ":scheme": "http", ":path": CERTIFY, ":authority": "test"}
    headers |= {"te": "trailers", "content-type": "application/grpc"}
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    send(4, 0, 0)
    send(1, 4, 1, "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in headers.items()).encode())
    send(0, 0, 1, struct.pack(">BI", 0, size + 1))
    windows = [60_000, 60_000]  # the connection's and the stream's
    with connection.makefile("rb") as replies:
        while size:
            if step := min(*windows, size, 16384):
                send(0, 0, 1, bytes(step))
                size, windows = size - step, [window - step for window in windows]
                continue
            length, kind, flags, stream = struct.unpack(">3sBBI", replies.read(9))
            content = replies.read(int.from_bytes(length))
            if kind in (1, 3):
                return
            if kind == 8:
                windows[stream] += int.from_bytes(content)
            if kind in (4, 6) and not flags:
                send(kind, 1, 0, content if kind == 6 else b"")
                if kind == 4 and (at := content.find(b"\0\4")) % 6 == 0:
                    windows[1] += int.from_bytes(content[at + 2 : at + 6]) - 65535


def test_half_sent_messages_are_refused_before_they_fill_memory(server, client):
    host, port = server.address.split(":")
    process, before = (
        psutil.Process(server.process.pid),
        metric(server, "requests_total", code="RESOURCE_EXHAUSTED"),
    )
    idle = process.memory_info().rss
    with ExitStack() as stack:
        for _ in range(24):
            half_send(stack.enter_context(socket.create_connection((host, port), 30)), 20 << 20)
        assert metric(server, "requests_total", code="RESOURCE_EXHAUSTED") - before >= 4
        assert process.memory_info().rss - idle < 360 << 20, "480 MiB were offered"
        assert client.predict("plane", at(2)).label == "right"


def test_memory_is_watched_between_copies_of_huge_messages_and_probes_do_not_wait():
    events = []

    async def burst():
        intake, arrived = Intake(1 << 40), asyncio.Event()
        watch = intake._watch
        intake._watch = lambda: (events.append("watch"), watch())

        def receive(name, size, **options):
            async def read():
                await asyncio.create_task(arrived.wait())
                events.append(name)
                return bytes(size)

            return intake.receive(SimpleNamespace(read=read), 0, may_idle=True, **options)

        huge = [receive("copy", HUGE_BYTES + 1, urgent=False) for _ in range(4)]
        asyncio.get_running_loop().call_soon(arrived.set)
        await asyncio.gather(*huge, receive("probe", 1, urgent=True))

    asyncio.run(burst())
    assert events.count("copy") == 4
    assert "copy copy" not in " ".join(event for event in events if event != "probe")
    assert events[: events.index("probe")].count("copy") <= 1


def test_a_large_message_of_many_small_fields_is_refused_unparsed():
    crowded = [
        ModelInferRequest(inputs=[{}] * 20_000, id="x" * 2**20),
        CertifyRequest(input=Input(tensor=Tensor(shape=[1] * 2**20))),
    ]
    for request in crowded:
        with pytest.raises(InvalidRequestError, match="over 10,000 fields"):
            parse(type(request), request.SerializeToString())
    sound = CertifyRequest(
        input=Input(tensor=Tensor(shape=[2**19], values=[1] * 2**19)), alpha=0.1, samples=300
    )
    assert parse(CertifyRequest, sound.SerializeToString()) == sound
    for broken in (sound.SerializeToString()[:-5], b"\xff" * 2**21, b"\xff"):
        with pytest.raises(InvalidRequestError, match="is no CertifyRequest"):
            parse(CertifyRequest, broken)


def test_long_questions_hold_up_nothing_else_and_end_when_their_callers_leave(server, client, channel):
    assert not workers_of(server), "none starts before it is needed"
    stub = ReasoningServiceStub(channel)
    calls = [stub.Reason.future(SLOW_QUESTION) for _ in range(3)]
    (refused,) = eventually(lambda: [call for call in calls if call.done()], 60)
    assert "2 long questions" in refused.details()
    assert quick(client) == Marginal(pytest.approx(0.4), pytest.approx(2 / 3), True)
    assert client.predict("plane", at(2)).label == "right"
    assert all(worker.nice() > 0 for worker in workers_of(server))
    assert sum(call.cancel() for call in calls) == 2
    eventually(lambda: not metric(server, "requests_in_flight"))
    eventually(lambda: all(worker.status() == psutil.STATUS_SLEEPING for worker in workers_of(server)))
    assert quick(client).exact


def test_a_deadline_gives_looser_bounds_instead_of_a_time_out(channel):
    bounds = ReasoningServiceStub(channel).Reason(SLOW_QUESTION, timeout=1.5).bounds
    assert not bounds.exact
    assert bounds.lower < 0.3 < bounds.upper


def test_each_caller_gets_its_own_answer_while_others_leave(server, channel):
    stub, rng = ReasoningServiceStub(channel), random.Random(0)
    for number in range(1, 16):
        leaving = stub.Reason.future(SLOW_QUESTION, timeout=rng.uniform(0.01, 0.1))
        time.sleep(rng.uniform(0, 0.03))
        if number % 2:
            leaving.cancel()
        request = ReasonRequest(rules="", query="a", intervals={"a": {"low": number / 100, "high": 1}})
        assert stub.Reason(request).bounds.lower == pytest.approx(number / 100)
        eventually(lambda: not metric(server, "requests_in_flight"))


def test_a_worker_that_is_lost_is_replaced(server, client, channel):
    quick(client)
    call = ReasoningServiceStub(channel).Reason.future(SLOW_QUESTION)
    eventually(lambda: metric(server, "requests_in_flight"))
    for worker in workers_of(server):
        worker.kill()
    assert call.code() == grpc.StatusCode.UNAVAILABLE
    assert quick(client).exact
    for worker in workers_of(server):
        worker.kill()
    eventually(lambda: not workers_of(server))
    assert quick(client).exact


def test_rules_that_need_too_much_memory_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("sensecert.service.questions.pool.MIN_BYTES", 0)
    settings = ServerSettings((halfspace(tmp_path / "plane"),), port=0, max_memory=100)
    with Server(settings) as server, Client(server.address) as client:
        with pytest.raises(InvalidRequestError, match=r"over 100 MiB.*--max-memory"):
            client.reason("P(2) ^ P(3)", {"P(1)": (0.4, 0.6)}, rules=CHAIN.format(45_000))
        assert quick(client).exact


def test_a_busy_worker_does_not_outlive_a_killed_server(tmp_path):
    with (
        serving(halfspace(tmp_path / "plane")) as server,
        Client(server.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        quick(client)
        (worker,) = workers_of(server)
        call = pool.submit(client.reason, "P(2) ^ P(3)", {"P(1)": (0.4, 0.6)}, rules=CHAIN.format(45_000))
        eventually(lambda: worker.status() == psutil.STATUS_RUNNING)
        server.process.kill()
        assert isinstance(call.exception(), UnavailableError)
    assert not psutil.wait_procs([worker], 2)[1] or worker.status() == psutil.STATUS_ZOMBIE


def test_a_worker_reasons_with_each_kind_of_served_pipeline_though_its_files_are_gone(tmp_path):
    tables = '[up]\nparents = ["right"]\nprobability = { F = 0.1, T = 0.8 }\n'
    folders = [
        signs(tmp_path / "markov", one_file=True),
        halfspace(
            tmp_path / "psl",
            rules="2 left => !right\n1 right => up",
            interior=["up"],
            reasoner="psl",
            tie=0.5,
        ),
        halfspace(tmp_path / "bayes", rules=tables, reasoner="bayes"),
        halfspace(tmp_path / "first-order", rules=CHAIN.format(3) + "1 right => P(1)", interior=["P"]),
    ]
    pipelines, queries = list(map(load_pipeline, folders)), ("stop ^ !red", "!up", "!up", "P(2) ^ P(3)")
    with Server(ServerSettings(tuple(folders), port=0)) as server, Client(server.address) as client:
        for folder, pipeline, query in zip(folders, pipelines, queries, strict=True):
            (folder / "rules.mln").unlink()
            row = {atom: (0.2 + i / 10, 0.7) for i, atom in enumerate(pipeline.atoms)}
            assert [client.reason(query, row, pipeline=pipeline.name)] == reason(
                pipeline, [row], Question(query)
            )
