"""Answers and queries through real gRPC, with the sensors on a replica."""

import json
import logging
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

import numpy as np
import pytest
import tritonclient.grpc as triton

from sensecert import Certifier, Client, Threat
from sensecert.certification.verify import faults_in
from sensecert.errors import InvalidRequestError, OverloadedError
from sensecert.pipeline.load import load_pipeline
from sensecert.service.questions import queries
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from tests.pipelines import SIGMA, at, signs
from tests.server.certification.test_worlds import PARITY, bits

X = SIGMA * np.float32([2, -0.3, 2, 2])  # the rule corrects the second bit
# It grounds to 65,536 clauses.
COSTLY = "FORALL a, b, c, d, e, f, g, h " + " v ".join(f"Bit({name}, 1)" for name in "abcdefgh")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return bits(tmp_path_factory.mktemp("pipelines") / "bits", PARITY)


@pytest.fixture(scope="module")
def server(folder):
    with Server(ServerSettings((folder,), port=0, role="sensor")) as replica:
        settings = {"role": "reasoning", "sensors": replica.address, "metrics_port": 0}
        with Server(ServerSettings((folder,), port=0, **settings)) as front:
            yield front


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address) as client:
        yield client


def test_an_answer_arrives_whole(folder, client):
    found = client.certify("bits", X, samples=20_000, explain=True)
    assert (found.label, found.answer) == ("1111", tuple(f"Bit({place},1)" for place in range(4)))
    assert found.explanation.rival.count("1") == 2
    assert not faults_in(found, load_pipeline(folder))
    assert client.pipelines() == [load_pipeline(folder).info]
    assert client.predict("bits", X).label == "1111"
    assert client.certify("bits", X, samples=2_000, threat=Threat(worst=1)).answer is None
    assert client.certify("bits", X, radius=0.1, threat=Threat(attacked=("Bit(0, 1)",))).certified


def test_a_stream_stops_early_on_a_query(client):
    first, second = client.certify_stream("bits", [X, -X], query="Bit(0, 1) ^ Bit(1, 1)", radius=0.1)
    assert [(c.label, c.certified, c.answer) for c in (first, second)] == [
        ("true", True, None),
        ("false", True, None),
    ]
    assert (first.query, first.samples < 20_000) == ("Bit(0, 1) ^ Bit(1, 1)", True)


def test_a_deadline_gives_the_answer_of_fewer_draws(client):
    (found,) = client.certify_stream("bits", [X], samples=10_000_000, timeout=0.3)
    assert (found.label, found.samples < 10_000_000) == ("1111", True)


def test_open_inference_gives_answers_and_takes_a_query(server):
    tensors = [triton.InferInput("input", [4], "FP32").set_data_from_numpy(X)]
    with triton.InferenceServerClient(server.address) as client:
        plain = client.infer("bits", tensors, parameters={"radius": 0.1})
        asked = client.infer("bits", tensors, parameters={"radius": 0.1, "query": "Bit(1, 0)"})
    assert [each.as_numpy("label").tolist() for each in (plain, asked)] == [[b"1111"], [b"false"]]
    assert json.loads(plain.as_numpy("certificate")[0])["answer"][1] == "Bit(1,1)"


def test_metrics_and_logs_hold_no_answer_and_no_query(server, client, caplog):
    with caplog.at_level(logging.DEBUG, "sensecert"):
        client.certify("bits", X, radius=0.1)
        with pytest.raises(InvalidRequestError, match="Secret"):
            client.certify("bits", X, query="Secret(0)")
    with urllib.request.urlopen(f"http://127.0.0.1:{server.metrics_port}/metrics") as page:
        text = page.read().decode() + str([record.fields for record in caplog.records])
    assert 'outcome="certified",pipeline="bits"' in text
    assert "INVALID_ARGUMENT" in str([record.fields for record in caplog.records])
    assert not any(word in text for word in ('"1111"', "'1111'", "Bit(", "Secret"))


def test_a_costly_query_obeys_its_deadline_and_the_server_s_limit(folder, client, monkeypatch):
    (late,) = client.certify_stream("bits", [X], query=COSTLY, timeout=0.05, radius=0.1)
    assert (late.label, late.certified, late.abstention.reason) == (None, False, "deadline")
    assert not faults_in(late, pipeline := load_pipeline(folder))
    for forged in ({"label": "true"}, {"certified": True}, {"radius": 0.1}, {"abstention": None}):
        assert faults_in(replace(late, statement="", **forged), pipeline)
    with Certifier(folder) as certifier:
        both = certifier.certify_batch([X, -X], query=COSTLY, timeout=0.01)
    assert [each.abstention for each in both] == [late.abstention] * 2
    monkeypatch.setattr(queries, "LONG_SECONDS", 0.05)
    with pytest.raises(InvalidRequestError, match="the server's limit"):
        client.certify("bits", X, query=COSTLY)


def test_costly_queries_leave_room_for_other_calls(server, client):
    with ThreadPoolExecutor(queries.MAX_WAITING + 1) as pool, Client(server.address) as heavy:
        calls = [pool.submit(heavy.certify, "bits", X, query=COSTLY) for _ in range(queries.MAX_WAITING + 1)]
        assert isinstance(next(as_completed(calls)).exception(), OverloadedError)
        assert client.certify("bits", X, radius=0.1, query="Bit(2, 1)").label == "true"
        assert sum(call.done() for call in calls) == 1


def test_a_marginal_pipeline_takes_queries_too(tmp_path):
    folder = signs(tmp_path / "signs", one_file=True)
    with Server(ServerSettings((folder,), port=0)) as server, Client(server.address) as client:
        found = client.certify("signs", at(2, 2, -2), query="octagon ^ !yield", radius=0.1, timeout=30)
    assert (found.label, found.certified, found.marginal.lower > 0.5) == ("true", True, True)
