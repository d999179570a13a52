"""The reasoning service over real gRPC, with its sensors in the same server and in another."""

import asyncio

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from sensecert import AsyncClient, Certifier, Threat
from sensecert.errors import InvalidRequestError, SetupError, UnknownPipelineError
from sensecert.rpc import wire
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.v1.input_pb2 import Input, Tensor
from sensecert.v1.reasoning_pb2 import Certificate, CertifyRequest
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub
from tests.pipelines import SIGMA, at, halfspace, save_manifest, save_model, signs
from tests.processes import is_healthy, metric, scrape

Code = grpc.StatusCode
LARGE = (3, 640, 640)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("pipelines")
    save_model(
        root / "large/m.onnx", [("GlobalAveragePool", "x", "m"), ("Sqrt", "m", "y")], ["y"], shape=LARGE
    )
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": ["r", "g", "b"]}
    return (
        halfspace(root / "plane", input_range=[-5, 5]),
        signs(root / "signs", one_file=False),
        save_manifest(root / "large", [sensor], ["r", "g", "b"], LARGE, input_range=[0, 1]),
    )


def test_a_certificate_is_sound_and_complete(client):
    certificate = client.certify("plane", at(0.75), alpha=1e-6)
    assert (certificate.label, certificate.certified, certificate.samples) == ("right", None, 100_000)
    assert 0.92 * 0.75 < certificate.radius <= 0.75
    assert (
        0.5
        < certificate.marginal_at_radius.lower
        < certificate.marginal.lower
        < certificate.marginal.upper
        < 1
    )
    assert sum(reading.votes for reading in certificate.readings) == certificate.draws
    assert sum(vars(certificate.timings).values()) == pytest.approx(certificate.seconds)


@pytest.mark.parametrize(
    "settings",
    [
        {"samples": 3},
        {"samples": 500},
        {"radius": 0.1},
        {"radius": 9.0},
        {"samples": 500, "explain": True, "threat": Threat(0.1, worst=1)},
        {"samples": 500, "threat": Threat(attacked=("red",))},
    ],
)
def test_the_wire_loses_nothing(folders, settings):
    with Certifier(folders[1]) as certifier:
        certificate = certifier.certify(at(1, 1, 1), **settings)
    message = Certificate(**wire.pack(certificate))
    assert (
        wire.unpack(type(message).FromString(message.SerializeToString()), type(certificate)) == certificate
    )


def test_pipelines_are_listed_with_their_inputs(client):
    plane, others, _ = client.pipelines()
    assert (plane.name, plane.shape, plane.range, plane.sigma) == ("plane", (4,), (-5, 5), SIGMA)
    assert (others.range, others.atoms) == (None, ("stop", "yield", "octagon", "red"))
    assert client.certify("plane", at(1), samples=10).digest == plane.digest


def test_an_input_past_grpcs_default_limit_travels(client):
    x = np.full(LARGE, 0.25)
    x[1] = 0.5
    assert client.certify("large", x, samples=20).label == "g"


def values(*numbers, shape=(4,)):
    return Input(tensor=Tensor(shape=shape, values=numbers))


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"input": values(1, 2, shape=[2])}, Code.INVALID_ARGUMENT, "shape [2]; expected [4]"),
        ({"input": values(1, 2)}, Code.INVALID_ARGUMENT, "holds 2 float32 values"),
        ({"input": values(shape=[-1, 0])}, Code.INVALID_ARGUMENT, "positive sizes"),
        ({"input": Input(tensor=Tensor(shape=[4], raw=bytes(15)))}, Code.INVALID_ARGUMENT, "3.75"),
        ({"input": values(0, np.nan, 0, 0)}, Code.INVALID_ARGUMENT, "NaN"),
        ({"input": values(0, 6, 0, 0)}, Code.INVALID_ARGUMENT, "outside the pipeline's range"),
        ({"input": None}, Code.INVALID_ARGUMENT, "no input"),
        ({"pipeline": "large", "input": Input(image=b"hello")}, Code.INVALID_ARGUMENT, "cannot decode"),
        ({"pipeline": "plain"}, Code.NOT_FOUND, "did you mean 'plane'"),
        ({"pipeline": "../plane" * 9999}, Code.NOT_FOUND, "unknown pipeline"),
        ({"alpha": 0}, Code.INVALID_ARGUMENT, "alpha is 0"),
        ({"alpha": np.nan}, Code.INVALID_ARGUMENT, "alpha is nan"),
        ({"samples": 0}, Code.INVALID_ARGUMENT, "samples is 0"),
        ({"samples": 2**62}, Code.INVALID_ARGUMENT, "10,000,000"),
        (
            {"pipeline": "large", "input": wire.pack_input(np.zeros(LARGE, np.float32))},
            Code.FAILED_PRECONDITION,
            "was NaN",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_status_and_the_server_goes_on(channel, fields, code, cause):
    stub, good = (
        ReasoningServiceStub(channel),
        {"pipeline": "plane", "input": values(2, 0, 0, 0), "samples": 100},
    )
    with pytest.raises(grpc.RpcError) as failure:
        stub.Certify(CertifyRequest(**good | fields))
    assert failure.value.code() == code
    assert cause in failure.value.details()
    assert stub.Certify(CertifyRequest(**good)).certificate.label == "right"


def test_the_asyncio_client_answers_and_raises_as_the_library_does(server):
    async def ask():
        async with AsyncClient(server.address) as client:
            calls = (client.certify("plane", at(x), radius=0.5) for x in (2, -2))
            assert [c.label for c in await asyncio.gather(*calls)] == ["right", "left"]
            assert len(await client.pipelines()) == 3
            with pytest.raises(UnknownPipelineError):
                await client.certify("nothing", at(0))
            with pytest.raises(InvalidRequestError, match="shape"):
                await client.certify("plane", [0])

    asyncio.run(ask())


def test_a_deadline_gives_a_smaller_certificate_instead_of_a_time_out(client):
    certificate = client.certify("large", np.full(LARGE, 0.5), timeout=2)
    assert certificate.samples < 100_000


def test_health_and_reflection_are_standard(server, channel):
    assert is_healthy(server.address)
    assert is_healthy(server.address, "sensecert.v1.ReasoningService")
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {"sensecert.v1.ReasoningService", "grpc.health.v1.Health"} <= set(database.get_services())
    assert database.FindFileContainingSymbol("sensecert.v1.CertifyRequest").package == "sensecert.v1"


def test_metrics_count_what_happened_under_bounded_labels(server, client):
    expected = [
        ("certify_duration_seconds_count", {}, 2),
        ("certify_stage_duration_seconds_count", {"stage": "sampling"}, 2),
        ("certificates_total", {"outcome": "certified"}, 1),
        ("certificates_total", {"outcome": "abstained"}, 1),
        ("radius_sigmas_count", {}, 1),
        ("draws_total", {}, 1002),
        ("requests_total", {"code": "NOT_FOUND"}, 1),
    ]
    before = [metric(server, name, **labels) for name, labels, _ in expected]
    client.certify("signs", at(2, 2, 2), samples=1000)
    client.certify("signs", at(2, 2, 2), samples=2)
    with pytest.raises(UnknownPipelineError):
        client.certify("chosen-by-a-caller", at(0))
    for (name, labels, change), old in zip(expected, before, strict=True):
        assert metric(server, name, **labels) - old == change, name
    assert metric(server, "requests_in_flight") == 0
    assert "chosen-by-a-caller" not in str(scrape(server.metrics_port))


def test_a_port_in_use_stops_the_start(server, folders):
    with pytest.raises(SetupError, match="port is in use"):
        Server(ServerSettings(folders[:1], port=int(server.address.rpartition(":")[2])))


def test_a_stream_answers_in_order_and_outlives_bad_frames(client, tmp_path):
    frames = [at(2), at(9), tmp_path / "gone.npy", at(-2)]
    right, outside, gone, left = client.certify_stream("plane", frames, radius=0.5, timeout=30)
    assert (right.label, left.label, left.certified) == ("right", "left", True)
    assert isinstance(outside, InvalidRequestError)
    assert "cannot read the file" in str(gone)


def test_a_failing_source_of_frames_raises_its_own_error_after_the_answers(client):
    def camera():
        yield at(2)
        raise OSError("unplugged")

    answers = client.certify_stream("plane", camera(), samples=100)
    assert next(answers).label == "right"
    with pytest.raises(OSError, match="unplugged"):
        next(answers)


def test_predict_is_cheap_and_abstains_on_the_boundary(client):
    clear, tie = client.predict("plane", at(2)), client.predict("plane", at(0), alpha=1e-9)
    assert (clear.label, tie.label, tie.abstention.reason) == ("right", None, "too_close")
    assert clear.samples < 100
    assert tie.samples <= 2000


def test_reason_takes_a_pipeline_or_rules_with_their_own_constants_and_evidence(client):
    intervals = {"stop": (0.4, 0.7), "yield": (0.3, 0.6), "octagon": (0.8, 0.95), "red": (0.6, 0.9)}
    bounds = client.reason("stop", intervals, pipeline="signs")
    assert (bounds.lower, bounds.upper, bounds.exact) == (
        pytest.approx(0.5506298602),
        pytest.approx(0.9896274338),
        True,
    )
    assert client.reason("stop", intervals, pipeline="signs", method="grid").lower <= bounds.lower

    rules = "Smokes(person)\nFriends(person, person)\nFriends(a, b) ^ Smokes(a) => Smokes(b).\n"
    bounds = client.reason(
        "Smokes(Bo)",
        {"Smokes(Al)": (0.75, 0.75)},
        rules=rules,
        constants={"person": ["Al", "Bo"]},
        evidence={"Friends(Al, Bo)": True, "Friends(Bo, Al)": False},
    )
    assert bounds.lower == pytest.approx(0.8)
    for options, cause in (
        ({"rules": "a => ."}, "<rules>:1:6"),
        ({"rules": "a.\n" * 40_000}, "limit"),
        ({"pipeline": "signs"}, "needs an interval"),
    ):
        with pytest.raises(InvalidRequestError, match=cause):
            client.reason("a", {}, **options)


def test_the_asyncio_client_streams_predicts_and_reasons(server):
    async def camera():
        for x in (2, -2):
            yield at(x)

    async def ask():
        async with AsyncClient(server.address) as client:
            assert [c.label async for c in client.certify_stream("plane", camera(), radius=0.1)] == [
                "right",
                "left",
            ]
            assert (await client.predict("plane", at(2))).label == "right"
            assert (await client.reason("a", {"a": (0.2, 0.3)}, rules="")).upper == pytest.approx(0.3)

    asyncio.run(ask())


def test_rules_in_a_request_may_be_another_tools_but_include_nothing(client, tmp_path):
    assert client.reason("Lit(A)", {}, rules="Lit(room)\nlog(3) Lit(A)").lower == pytest.approx(0.75)
    (tmp_path / "more.mln").write_text("Lit(room)")
    with pytest.raises(InvalidRequestError, match="a request may not have"):
        client.reason("Lit(A)", {}, rules=f'#include "{tmp_path}/more.mln"')
