"""Pipelines that read the most probable world, on half-spaces whose true radii are known."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sensecert import Certifier, Client, Threat
from sensecert.certification.certify import certify
from sensecert.certification.verify import faults_in
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, PipelineError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.results import Change, Marginal, Reason
from sensecert.rpc import wire
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.storage import read_certificate, write_certificate
from sensecert.v1 import reasoning_pb2
from tests.pipelines import SIGMA, SimulatedSampler, replace_in, save_linear, save_manifest

BITS = "place = {0, ..., 3}\nbit = {0, 1}\nBit(place, bit!)\n"
PARITY = BITS + "COUNT(p: Bit(p, 1)) % 2 = 0."
REPEATED = BITS + "Bit(0, b) => Bit(p, b)."


def bits(folder, rules, classes=None, **sensor):
    """Tile p reads 1 where x[p] > 0."""
    save_linear(folder / "model.onnx", [[-1, 1]])
    sensor |= {"model": "model.onnx", "kind": "categorical", "tiles": 4}
    sensor |= {"atoms": "Bit({tile}, {value})", "values": [0, 1]}
    answer = None if classes else "Bit"
    return save_manifest(folder, [sensor], classes, rules=rules, format=2, decide="world", answer=answer)


def flags(folder, *reads):
    """Binary sensors a, b, ..., each true where the first value of its slice is positive."""
    save_linear(folder / "model.onnx", [[1], [0]])
    sensors = [
        {"model": "model.onnx", "kind": "binary", "atoms": [name], "reads": where}
        for name, where in zip("abc", reads, strict=False)
    ]
    rules = "either <=> a v b.\nneither <=> !either."
    top = {"format": 2, "decide": "world", "interior": ["either", "neither"]}
    return save_manifest(folder, sensors, ["either", "neither"], rules=rules, **top)


def run(folder, sigmas, **options):
    with Certifier(folder, workers=1) as certifier:
        return certifier.certify(SIGMA * np.array(sigmas, np.float32), **{"alpha": 1e-5} | options)


@pytest.mark.parametrize(
    ("rules", "x", "options", "label", "true"),
    [
        (BITS, [1.5, -1, 2, 2], {}, "1011", 1),
        (PARITY, [1, -1, 2, -2], {}, "1010", 2 / 2**0.5),
        (PARITY, [2, -0.3, 2, 2], {}, "1111", 1.7 / 2**0.5),
        (PARITY, [1, -1, 2, -2], {"threat": Threat(attacked=("Bit(0,1)",))}, "1010", 2),
        (REPEATED, [2.3, 2.3, 2.3, 2.3], {}, "1111", 4.6),
        (REPEATED, [2.3, 2.3, 2.3, 2.3], {"threat": Threat(worst=1)}, "1111", (6.9 - 4) / 3**0.5),
        (BITS, [1.5, 0, 0.8, 0], {"query": "Bit(0, 1) v Bit(2, 1)"}, "true", 1.7),
        (BITS, [1.5, 0, 0.8, 0], {"query": "Bit(0, 1) ^ Bit(2, 1)"}, "true", 0.8),
        (BITS, [-1, -1, -1, -1], {"query": "FORALL p Bit(p, 1)"}, "false", 2),
    ],
)
def test_the_radius_is_within_a_tenth_of_the_truth_and_never_above(tmp_path, rules, x, options, label, true):
    found = run(bits(tmp_path, rules), x, **options)
    assert found.label == label
    assert 0.9 * true * SIGMA < found.radius < true * SIGMA
    atoms = None if "query" in options else tuple(f"Bit({p},{bit})" for p, bit in enumerate(label))
    assert (found.answer, found.query) == (atoms, options.get("query"))


def test_sensors_whose_slices_overlap_are_charged_together(tmp_path):
    query, x = {"query": "a v b"}, [1, 0, 1, 0]
    assert 0.9 < run(flags(tmp_path / "apart", "0:2", "2:4"), x, **query).radius / (SIGMA * 2**0.5) < 1
    assert 0.9 < run(flags(tmp_path / "together", "0:2", "0:3:2"), x, **query).radius / SIGMA < 1


def test_the_label_is_the_class_that_is_true_in_the_best_world(tmp_path):
    found = run(flags(tmp_path, "0:2", "2:4"), [2, 0, 0.2, 0])
    assert (found.label, found.answer) == ("either", None)
    assert 0.9 < found.radius / (SIGMA * np.hypot(2, 0.2)) < 1


def test_false_certificates_stay_within_alpha_when_stopping_early(tmp_path):
    pipeline = load_pipeline(bits(tmp_path, PARITY))
    sampler, x = SimulatedSampler(pipeline, [0.1587, 0.8413] * 4), np.zeros(4, np.float32)
    request = Request(samples=200, alpha=0.9, radius=SIGMA * 2**0.5)  # just past the true radius
    found = [certify(pipeline, sampler, x, request, Stop()) for _ in range(40)]
    assert sum(each.certified for each in found) <= 2
    assert all(each.label == "1111" for each in found)


def test_a_requested_radius_takes_few_draws_to_prove_or_to_give_up(tmp_path):
    folder = bits(tmp_path, PARITY)
    proved, hopeless = (run(folder, [size] * 4, radius=SIGMA, alpha=1e-3) for size in (3, 0.3))
    assert (proved.certified, hopeless.certified) == (True, False)
    assert proved.samples < 200
    assert hopeless.samples < 1000


def test_an_explanation_has_the_corrected_parts_and_those_that_the_rival_changes(tmp_path):
    found = run(bits(tmp_path, PARITY), [2, -0.3, 1, 2], explain=True).explanation
    assert found.corrections == (Change(1, ("Bit(1,0)",), ("Bit(1,1)",), False),)
    assert found.rival == "1001"
    assert found.differences == tuple(Change(p, (f"Bit({p},1)",), (f"Bit({p},0)",), False) for p in (1, 2))


@pytest.mark.parametrize(
    ("x", "options", "reason", "has_ceiling"),
    [
        ([1, -1, 3, 3], {}, Reason.TOO_CLOSE, True),
        ([3, 3, 3, 3], {"threat": Threat(worst=2)}, Reason.TOO_CLOSE, False),
        ([3, 3, 3, 3], {"samples": 8}, Reason.TOO_FEW_SAMPLES, False),
        ([3, 3, 3, 3], {"timeout": 0}, Reason.DEADLINE, False),
    ],
)
def test_an_abstention_says_why(tmp_path, x, options, reason, has_ceiling):
    found = run(bits(tmp_path, PARITY), x, **options)
    assert (found.label, found.answer, found.radius) == (None, None, 0)
    assert (found.abstention.reason, found.abstention.ceiling > 0) == (reason, has_ceiling)


def test_an_answer_keeps_the_atoms_that_the_rules_give_as_facts(tmp_path):
    rules = BITS.replace("3}", "4}") + "Bit(4, 1)\n!Bit(4, 0)\n"
    assert run(bits(tmp_path, rules), [-2, 2, -2, -2], samples=500).label == "01001"


def test_what_does_not_fit_is_refused_with_its_cause(tmp_path):
    with pytest.raises(PipelineError, match=r'add the rule exactly_one\("Bit\(0,1\)", "Bit\(1,1\)"\)'):
        load_pipeline(bits(tmp_path / "classes", BITS, ["Bit(0,1)", "Bit(1,1)"]))
    folder = bits(tmp_path / "bits", BITS)
    with pytest.raises(InvalidRequestError, match=r"shift: .* needs \"marginal\""):
        run(folder, [1] * 4, threat=Threat(shift=0.1))
    with pytest.raises(InvalidRequestError, match="<query>"):
        run(folder, [1] * 4, query="Byte(0, 1)")


def test_a_stored_certificate_verifies_and_a_forged_one_does_not(tmp_path):
    pipeline = load_pipeline(folder := bits(tmp_path, PARITY))
    for options in ({"query": "Bit(1, 1)"}, {"threat": Threat(worst=1)}, {"timeout": 0}, {"radius": 0.2}, {}):
        made = run(folder, [2, -0.3, 2, 2], samples=2000, explain=True, **options)
        stored = read_certificate(json.loads(write_certificate(made)))
        assert (stored, faults_in(stored, pipeline)) == (made, [])
    forgeries = [
        {"radius": stored.radius + 2e-5},
        {"label": "0000", "leader": "0000"},
        {"answer": stored.answer[:3]},
        {"query": "Bit(1, 1)"},
        {"threat": Threat(worst=1)},
        {"threat": Threat(shift=0.1)},
        {"marginal": Marginal(1, 1, False)},
        {"explanation": replace(stored.explanation, corrections=())},
    ]
    assert all(faults_in(replace(stored, **forged), pipeline) for forged in forgeries)


def test_a_server_gives_the_answer_and_its_explanation(tmp_path):
    folder = bits(tmp_path / "bits", PARITY)
    x = SIGMA * np.array([2, -0.3, 1, 2], np.float32)
    with Server(ServerSettings((folder,), port=0)) as server, Client(server.address) as client:
        found = client.certify("bits", x, samples=2000, explain=True)
        asked = client.certify("bits", x, samples=2000, query="Bit(1, 0)")
    assert (found.answer[1], found.explanation.rival, asked.label) == ("Bit(1,1)", "1001", "false")
    assert faults_in(found, pipeline := load_pipeline(folder)) + faults_in(asked, pipeline) == []


def test_an_answer_with_no_true_atom_survives_the_wire(tmp_path):
    rules = BITS + "Both(place)\nBoth(p) <=> Bit(p, 1) ^ Bit(0, 1)."
    replace_in(bits(tmp_path, rules) / "pipeline.toml", 'answer = "Bit"', 'answer = "Both"')
    found = run(tmp_path, [-2, 2, 2, 2], samples=500)
    assert (found.label, found.answer) == ("(none)", ())
    assert wire.unpack(reasoning_pb2.Certificate(**wire.pack(found)), type(found)) == found
