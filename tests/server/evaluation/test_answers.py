"""Evaluating and verifying answers, queries and levels, on half-spaces whose radii are known."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from sensecert.certification.certify import certify
from sensecert.cli import main
from sensecert.deadline import Stop
from sensecert.errors import SensecertError
from sensecert.evaluation import ALONE, KNOWLEDGE, WITHOUT_RULES, Settings, evaluate, plots
from sensecert.evaluation.baseline import baseline
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from tests.pipelines import SIGMA, SimulatedSampler, replace_in, save_linear, save_manifest

BITS = "place = {0, ..., 3}\nbit = {0, 1}\nBit(place, bit!)\n"
EVEN = BITS + "// Parity:\nCOUNT(p: Bit(p, 1)) % 2 = 0.\n"
# Four clear bits, the same with one misread, and a clear but wrong answer.
INPUTS, LABELS = [[-1, -1, 1, 1], [-1, 0.1, 1, 1], [1, 1, 1, 1]], ["0011", "0011", "0000"]


def bits(folder, rules=EVEN, normal=(1,), answer="Bit", classes=None):
    """Each of four tiles says 1 on the side of a plane through 0 to which `normal` points."""
    save_linear(folder / "m.onnx", np.outer(normal, [-1, 1]))
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": "Bit({tile}, {value})", "values": [0, 1]}
    keys = {"format": 2, "decide": "world", "answer": answer}
    return save_manifest(folder, [sensor | {"tiles": 4}], classes, [4 * len(normal)], rules, **keys)


@pytest.fixture(autouse=True)
def without_each_runs_own_plots(monkeypatch):
    """They would take most of these tests' time."""
    for name in ("plot_accuracy", "plot_margins"):
        monkeypatch.setattr(plots, name, lambda *_: None)


def save_data(path, labels=LABELS, inputs=INPUTS):
    np.savez(path, inputs=np.array(inputs, np.float32), labels=labels)
    return path


def run(*words, **more):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **more)


def examples(summary):
    return {name: [round(a * summary.examples) for a in s.accuracy] for name, s in summary.variants.items()}


def measured(tmp_path, folder, data, **settings):
    return evaluate(folder, data, tmp_path / "out", Settings(8000, 1e-6, **{"radii": (0, 1.05)} | settings))


def test_an_answer_is_compared_with_its_votes_without_the_rules(tmp_path):
    folder, data = bits(tmp_path / "bits"), save_data(tmp_path / "d.npz")
    summary = measured(tmp_path, folder, data, rule_groups=True, attacked_shares=(0.25, 0.5))
    found = examples(summary)
    assert found.pop("1 of 4 parts replaced")[1] == 0
    assert found == {
        KNOWLEDGE: [2, 1],  # two bits must change, so the radius passes the 1 that one bit has
        WITHOUT_RULES: [1, 0],
        "no rule group": [1, 0],
        "2 of 4 parts replaced": [0, 0],
    }
    assert (summary.only_with_knowledge, summary.classes, summary.notes) == ([1, 1], {}, [])
    assert "by class" not in (tmp_path / "out/summary.md").read_text()
    assert '"\'0011"' in (tmp_path / "out/records.csv").read_text("utf-8-sig")


def test_a_server_checks_the_labels_and_resumes_a_local_run(tmp_path):
    folder, data = bits(tmp_path / "bits"), save_data(tmp_path / "d.npz")
    measured(tmp_path, folder, data)
    journal = tmp_path / "out/records.jsonl"
    journal.write_text(first := journal.read_text().splitlines(keepends=True)[0])
    with Server(ServerSettings((folder,), port=0)) as server:
        words = ("--server", server.address, "--out", tmp_path / "out", "--samples", 8000, "--alpha", 1e-6)
        summary = json.loads(run("evaluate", "bits", data, *words, "--json").stdout)
        assert summary["variants"][WITHOUT_RULES]["accuracy"][0] == 1 / 3
        refused = run("evaluate", "bits", save_data(tmp_path / "n.npz", [11, 11, 0]), *words)
        assert "n.npz[0]: found the answer '11', expected 4 characters" in refused.stderr
    assert journal.read_text().startswith(first)

    legends = ("--legend", "_With parity", "--legend", "Again")
    run("plot", tmp_path / "out", tmp_path / "out", *legends, "--out", tmp_path / "both.svg")
    drawn = (tmp_path / "both.svg").read_text()
    assert ("_With parity" in drawn, "Again" in drawn, WITHOUT_RULES in drawn) == (True, True, False)


def test_labels_that_the_rules_forbid_are_named(tmp_path):
    folder, data = bits(tmp_path / "bits"), save_data(tmp_path / "d.npz", ["0011", "0111", "0000"])
    printed = run("evaluate", folder, data, "--out", tmp_path / "out", "--samples", 200).stdout
    assert "forbid their labels: 1. The first is " in printed
    assert "d.npz[1], labelled 0111." in printed
    deciding, labels = load_pipeline(folder).deciding, [f"{number:04b}" for number in range(16)]
    assert list(map(deciding.can_give, labels)) == [label.count("1") % 2 == 0 for label in labels]


def test_an_answer_that_only_the_rules_give_has_no_comparison(tmp_path):
    rules = BITS + "total = {0, ..., 4}\nOnes(total!)\nOnes(n) => COUNT(p: Bit(p, 1)) = n.\n"
    data = save_data(tmp_path / "d.npz", [2, 2, 4])
    summary = measured(tmp_path, bits(tmp_path / "b", rules, answer="Ones"), data)
    assert examples(summary) == {KNOWLEDGE: [2, 0]}
    assert "Only the rules tell Ones" in summary.notes[0]


def test_an_answer_that_lists_its_atoms_is_compared_too(tmp_path):
    save_linear(tmp_path / "m.onnx", [[1]])
    sensor = {"model": "m.onnx", "kind": "binary", "atoms": "On({tile})", "tiles": 4}
    rules = "place = {0, ..., 3}\nOn(place)\nCOUNT(p: On(p)) % 2 = 0.\n"
    folder = save_manifest(tmp_path, [sensor], None, rules=rules, format=2, decide="world", answer="On")
    data = save_data(tmp_path / "d.npz", ["On(3), On(2)", "On(2), On(3)", "(none)"], [*INPUTS[:2], [-1] * 4])
    found = examples(measured(tmp_path, folder, data, radii=(0.8, 1.05)))
    assert found == {KNOWLEDGE: [2, 2], WITHOUT_RULES: [2, 0]}


def test_the_comparison_overstates_no_more_often_than_alpha(tmp_path):
    pipeline = load_pipeline(bits(tmp_path))
    sampler, (plain,) = SimulatedSampler(pipeline, [0.8413, 0.1587] * 4), baseline(pipeline.info).values()
    found = (
        certify(pipeline, sampler, np.zeros(4, np.float32), Request(640, 0.2), Stop()) for _ in range(60)
    )
    radii = np.array([plain(each).radius for each in found])
    assert (radii > SIGMA).mean() <= 0.2
    assert radii.mean() > 0.8 * SIGMA


@pytest.mark.parametrize("labels", [["TRUE", "yes", "true"], [True, True, True], [1, 1, 1]])
def test_a_query_is_scored_against_true_and_false(tmp_path, labels):
    folder, data = bits(tmp_path / "bits"), save_data(tmp_path / "d.npz", labels)
    summary = measured(tmp_path, folder, data, query="Bit(1, 0)", radii=(0,), rule_groups=True)
    assert examples(summary) == {KNOWLEDGE: [2], "no rule group": [1]}
    assert (summary.query, list(summary.classes)) == ("Bit(1, 0)", ["true"])
    with pytest.raises(SensecertError, match=r"with query Bit\(1, 0\), not Bit\(1, 1\)"):
        measured(tmp_path, folder, data, query="Bit(1, 1)")
    with pytest.raises(SensecertError, match="'0011'; expected true or false"):
        measured(tmp_path, folder, save_data(tmp_path / "e.npz"), query="Bit(1, 0)")


def animals(folder):
    save_linear(folder / "m.onnx", np.eye(4))
    classes = ["cat", "dog", "oak", "moss"]
    rules = "exactly_one(cat, dog, oak, moss).\nexactly_one(animal, plant).\nanimal <=> cat v dog.\n"
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": classes}
    save_manifest(folder, [sensor], classes, rules=rules, format=2, interior=["animal", "plant"])
    replace_in(folder / "pipeline.toml", "[input]", '[levels]\nkind = ["animal", "plant"]\n[input]')
    return folder


def test_a_level_is_right_when_the_rules_give_it_to_the_true_class(tmp_path):
    folder = animals(tmp_path / "life")
    inputs = [[9, 0, 0, 0], [9, 0, 0, 0], [9, 9, 0, 0], [9, 0, 0, 0]]
    data = save_data(tmp_path / "d.npz", ["cat", "dog", "dog", "oak"], inputs)
    assert examples(measured(tmp_path, folder, data)) == {
        KNOWLEDGE: [1, 1],
        ALONE: [1, 1],
        "level kind": [3, 3],
    }
    replace_in(folder / "rules.mln", "animal <=> cat v dog.", "cat => animal.")
    summary = evaluate(folder, data, tmp_path / "open", Settings(99))
    assert summary.notes == ["Counted as wrong, since no hard rule gives their kind: dog, oak."]


def test_a_run_stored_before_there_were_queries_resumes(tmp_path):
    folder, data = animals(tmp_path / "life"), save_data(tmp_path / "d.npz", ["cat"] * 3)
    before = measured(tmp_path, folder, data)
    replace_in(tmp_path / "out/evaluation.json", '  "query": null,\n', "")
    assert measured(tmp_path, folder, data) == before


@pytest.mark.parametrize(
    ("build", "x", "words", "claim", "key"),
    [
        (bits, INPUTS[0], (), 'valid: The label "0011" holds for every input', "answer"),
        (bits, INPUTS[0], ("--query", "Bit(0, 1)"), '"Bit(0, 1)" is false holds for', "query"),
        (animals, [9, 9, 0, 0], (), 'kind, the label "animal" holds within an L2 distance of 1.', "levels"),
    ],
)
def test_verify_reports_all_that_a_certificate_claims(tmp_path, build, x, words, claim, key):
    folder = build(tmp_path / "p")
    np.save(tmp_path / "x.npy", np.array(x, np.float32))
    line = run(
        "certify", folder, tmp_path / "x.npy", "--samples", 8000, "--alpha", 1e-6, "--json", *words
    ).stdout
    assert claim in run("verify", folder, "-", "--input", tmp_path / "x.npy", input=line).stdout
    assert json.loads(run("verify", folder, "-", "--json", input=line).stdout)[key] == json.loads(line)[key]
