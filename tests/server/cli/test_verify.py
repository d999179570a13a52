import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sensecert import Certifier
from sensecert.certification.verify import faults_in
from sensecert.storage import read_certificate, write_certificate
from tests.pipelines import at, signs

# Saved by the release that introduced each format. Never regenerate or edit these: they are what users hold.
STORED = Path(__file__).parents[2] / "fixtures" / "format1"
PIPELINE, CERTIFICATES = STORED / "signs", STORED / "certificates.jsonl"


def stored():
    return [json.loads(line) for line in CERTIFICATES.read_text().splitlines()]


def test_a_stored_pipeline_and_its_certificates_open_whole_and_verify(run):
    result = run("verify", PIPELINE, CERTIFICATES)
    assert (result.exit_code, result.stdout.count(": valid: ")) == (0, 4)
    assert "This holds only if at most 2 sensors are attacked" in result.stdout
    first, abstention, threatened, _ = map(read_certificate, stored())
    assert (first.label, abstention.abstention.reason, threatened.threat.worst) == ("stop", "too_close", 2)
    assert first.explanation.rival == "yield"
    with Certifier(PIPELINE) as certifier:
        again = certifier.certify(np.load(STORED / "stop.npy"))
    assert (again.digest, again.input_digest, again.label) == (first.digest, first.input_digest, "stop")
    assert again.radius == pytest.approx(first.radius, rel=0.05)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("parity", ["1111", "1111", "true", None]),
        ("shades", ["d", "d", "c", "d", "d", "d"]),
        ("car", ["fast"]),
        ("street", [None]),
    ],
)
def test_each_kind_of_pipeline_and_certificate_of_format_2_opens_whole_and_verifies(run, name, labels):
    folder = STORED.with_name("format2") / name
    (given,), path = folder.glob("input.*"), folder / "certificates.jsonl"
    result = run("verify", folder, path, "--input", given)
    assert (result.exit_code, result.stdout.count(": valid: ")) == (0, len(labels))
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for record, label in zip(records, labels, strict=True):
        certificate = read_certificate(record)
        assert certificate.label == label
        assert record.items() <= json.loads(write_certificate(certificate)).items()


def change(record, path, how):
    *steps, last = path
    holder = record
    for step in steps:
        holder = holder[step]
    holder[last] = how(holder[last]) if callable(how) else how
    return record


@pytest.mark.parametrize(
    ("path", "how", "fault"),
    [
        (["radius"], lambda radius: radius + 1e-4, "its counts prove"),
        (["label"], "yield", "favour stop"),
        (["alpha"], lambda alpha: alpha / 2, "within its alpha"),
        (["method"], "magic", "its method is"),
        (["method"], lambda method: method + "+grid", "its counts prove"),
        (["marginal", "lower"], 0.0, "marked exact"),
        (["explanation", "rival"], "unicorn", "none of the other classes"),
        (["explanation", "rival"], "stop", "none of the other classes"),
        (["explanation", "corner", 0, "atom"], "unicorn", "each of the pipeline's atoms"),
        (["abstention"], lambda _: stored()[1]["abstention"], "either a label"),
        (["sigma"], 5.0, "for the pipeline"),
        (["digest"], "sha256:0", "for the pipeline"),
        (["certified"], True, "requested radius"),
        (["threat", "shift"], 0.1, "its counts prove"),
        (["marginal", "lower"], 1.0, "tighter"),
        (["readings", 0, "votes"], lambda votes: votes + 1, "do not add up"),
        (["readings", 2, "votes"], 1e9, "not counts"),
        (["readings", 2, "alpha_low"], -1.0, "within its alpha"),
        (["readings", 2, "low"], 0.9999999, "tighter"),
        (["readings"], lambda readings: readings[::-1], "in order"),
        (["format"], 99, "format"),
        (["radius"], "large", "radius"),
    ],
)
def test_an_altered_certificate_is_invalid_and_its_neighbour_is_not(run, path, how, fault):
    lines = "\n".join(map(json.dumps, [change(stored()[0], path, how), stored()[0]]))
    result = run("verify", PIPELINE, "-", "--json", input=lines)
    altered, untouched = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, altered["valid"], untouched["valid"]) == (1, False, True)
    assert fault in altered["faults"][0]


def test_a_bound_that_the_search_left_loose_cannot_be_marked_exact(tmp_path):
    rules = "exactly_one(stop, yield).\n2 stop ^ octagon <=> red\n-1 yield <=> octagon ^ !red\n"
    with Certifier(signs(tmp_path / "signs", one_file=True, rules=rules, search_budget=0)) as certifier:
        certificate, pipeline = certifier.certify(at(1), samples=1000), certifier.pipeline
    loose = certificate.marginal_at_radius
    assert (loose.exact, faults_in(certificate, pipeline)) == (False, [])
    (fault,) = faults_in(replace(certificate, marginal_at_radius=replace(loose, exact=True)), pipeline)
    assert "marked exact" in fault


def test_a_certificate_is_tied_to_its_input(run, tmp_path):
    np.save(tmp_path / "other.npy", at(1))
    line = json.dumps(stored()[0])
    assert run("verify", PIPELINE, "-", "--input", STORED / "stop.npy", input=line).exit_code == 0
    assert (
        "another input" in run("verify", PIPELINE, "-", "--input", tmp_path / "other.npy", input=line).stdout
    )


def test_only_a_certificate_without_votes_may_name_no_input(run, tmp_path):
    Image.new("RGB", (4000, 4000)).save(image := tmp_path / "large.png")
    late = run("certify", "roadsign", image, "--timeout", 0, "--json").stdout
    assert json.loads(late)["input_digest"] == ""
    Image.new("RGB", (8, 8)).save(image)
    voted = json.loads(run("certify", "roadsign", image, "--samples", 50, "--json").stdout)
    (file := tmp_path / "certificates.jsonl").write_text(late + json.dumps(voted | {"input_digest": ""}))
    first, second = run("verify", "roadsign", file, "--input", image).stdout.splitlines()
    assert first.startswith("line 1: valid: No label is proved")
    assert second == "line 2: INVALID: it is about another input"
