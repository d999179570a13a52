import json
import math
import re
import shlex
from pathlib import Path

import pytest
from scipy.special import ndtr, ndtri

from sensecert_reasoning import parse_program
from tests.pipelines import SIGN_RULES, signs

ROOT = Path(__file__).parents[3]
EXAMPLE = '{"stop": [0.4, 0.7], "yield": [0.3, 0.6], "octagon": [0.8, 0.95], "red": [0.6, 0.9]}'


@pytest.fixture
def reason(run, tmp_path):
    def ask(lines, *more, rules=SIGN_RULES, query="stop", **saving):
        (tmp_path / "rules.mln").write_text(rules, encoding="utf-8")
        (tmp_path / "in.jsonl").write_text(lines, **{"encoding": "utf-8"} | saving)
        result = run(
            "reason",
            tmp_path / "rules.mln",
            "--intervals",
            tmp_path / "in.jsonl",
            "--query",
            query,
            "--json",
            *more,
        )
        result.answers = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return ask


def ends(answer):
    return pytest.approx((answer["lower"], answer["upper"]), abs=1e-9)


def test_the_worked_example_however_the_file_was_saved(reason):
    for result in (reason(EXAMPLE), reason(f"\n{EXAMPLE} \n\n", encoding="utf-8-sig", newline="\r\n")):
        (answer,) = result.answers
        assert ends(answer) == (0.5506298602, 0.9896274338)
        assert answer["exact"]


def test_a_pipeline_folder_serves_as_rules_and_text_is_rounded_outward(run, tmp_path):
    result = run(
        "reason", signs(tmp_path, one_file=True), "--intervals", "-", "--query", "stop", input=EXAMPLE
    )
    assert re.fullmatch(r"P\(stop\) in \[0.550629860[12], 0.989627433[89]\]\n", result.stdout)


@pytest.mark.parametrize("method", ["grid", "random", "gradient"])
def test_algorithm_1_contains_the_exact_interval(reason, method):
    (answer,) = reason(EXAMPLE, "--method", method).answers
    assert answer["lower"] <= 0.55062987
    assert answer["upper"] >= 0.98962743


def test_threats_widen_the_intervals(reason):
    def bounds(*more):
        return ends(reason('{"a": 0.8, "b": 0.7}', *more, rules="", query="a ^ b").answers[0])

    assert bounds() == (0.56, 0.56)
    assert bounds("--shift", 0.25) == (0.55 * 0.45, 0.95)
    assert bounds("--shift", 0.1, "--attacked", "a") == (0.49, 0.63)
    assert bounds("--shift", 0.1, "--worst", 1) == (0.48, 0.64)
    assert bounds("--sigmas", 1, "--attacked", "b") == tuple(0.8 * ndtr(ndtri(0.7) + s) for s in (-1, 1))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"stop": [0.7, 0.4]}', "low <= high"),
        ('{"stop": [0, NaN]}', "low <= high"),
        ('{"stop": "0.5"}', "expected [low, high]"),
        ('{"stop": 0.5, "stop": 0.6}', "twice"),
        ('{"stop": 0.5,}', "column 14"),
        ("[1, 2]", "one JSON object"),
        ("[" * 100_000, "recursion"),
        (EXAMPLE.replace("octagon", "octogon"), "did you mean"),
        ('{"stop": 1, "yield": 1, "octagon": 0.5, "red": 0.5}', "no world"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_and_the_others_are_answered(reason, line, cause):
    result = reason("\n".join([EXAMPLE, line, EXAMPLE]))
    assert result.exit_code == 1
    assert ["lower" in answer for answer in result.answers] == [True, False, True]
    assert "in.jsonl:2: " in result.stderr
    assert cause in result.stderr


def test_faults_in_rules_and_queries_are_said_once(reason):
    for result, cause in (
        (reason(f"{EXAMPLE}\n{EXAMPLE}", rules="stop => .\n"), "rules.mln:1:9"),
        (reason(f"{EXAMPLE}\n{EXAMPLE}", query="stpo"), "did you mean 'stop'"),
        (reason(EXAMPLE, encoding="utf-16"), "not UTF-8"),
    ):
        assert (result.exit_code, result.stdout, result.stderr.count(cause)) == (1, "", 1)


@pytest.mark.parametrize("example", ["bayes", "primatenet", "stock", "words"])
def test_each_example_runs_as_its_readme_says(run, monkeypatch, example):
    monkeypatch.chdir(ROOT)
    text = (ROOT / "examples" / example / "README.md").read_text().replace("\\\n", " ")
    commands = re.findall(r"(?m)^\W*sensecert (reason .*)$", text)
    assert commands
    for command in commands:
        result = run(*shlex.split(command))
        assert result.exit_code == 0
        assert result.stdout


def test_numbered_names_are_not_taken_for_misspellings(reason):
    assert reason('{"a": 0.5, "attr_2": 0.5}', rules="a => attr_1.", query="attr_1").exit_code == 0


@pytest.mark.parametrize(
    ("rule", "more", "expected"),
    [("2 {}", (), 1 / (1 + math.exp(-2))), ("{}.", (), 1), ("0.25 {}", ("--psl",), 0.75)],
)
def test_evidence_leaves_the_queried_predicate_open(reason, tmp_path, rule, more, expected):
    (tmp_path / "known.db").write_text("Link(A, B)\nOn(A)\n")
    rules = "Link(node, node)\nOn(node)\n" + rule.format("Link(x, y) ^ On(x) => On(y)")
    (answer,) = reason("{}", "--evidence", tmp_path / "known.db", *more, rules=rules, query="On(B)").answers
    assert (answer["lower"], answer["upper"]) == pytest.approx((expected, expected), abs=1e-3)


def test_rules_are_compiled_once_for_the_predicates_that_queries_name(reason, monkeypatch):
    sources = []
    monkeypatch.setattr(
        "sensecert_reasoning.factory.parse_program",
        lambda *given, **more: sources.append(given) or parse_program(*given, **more),
    )
    rules = "c = {A, B, C}\nP(c)\nQ(c)\nP(A)\nP(x) <=> Q(x)."
    found = [reason("{}", rules=rules, query=query).answers[0] for query in ("Q(B)", "P(B)", "P(C)", "Q(A)")]
    assert [answer["lower"] for answer in found] == pytest.approx([0, 0.5, 0.5, 1])
    assert len(sources) == 2


def test_no_query_opens_a_pipelines_predicates(run, tmp_path):
    folder = signs(tmp_path, one_file=True)
    with (folder / "rules.mln").open("a") as rules:
        rules.write("\nroad = {A, B}\nWet(road)\nWet(A)\n")
    result = run("reason", folder, "--intervals", "-", "--query", "Wet(B)", "--json", input=EXAMPLE)
    assert ends(json.loads(result.stdout)) == (0, 0)


def test_a_file_that_tools_read_differently_is_not_picked_for_silently(reason):
    rules = "P(thing)\nQ(thing)\nP(A).\n2 P(x) <=> Q(x)"
    ours, theirs = (reason("{}", *more, rules=rules, query="Q(A)") for more in ((), ("--dialect", "alchemy")))
    assert "4:1: found a rule that alchemy and pracmln group or weigh differently" in ours.stderr
    assert not theirs.stderr
    assert ends(ours.answers[0]) == (1 / (1 + math.exp(-2)),) * 2
    assert ends(theirs.answers[0]) == (1 / (1 + math.exp(-1)),) * 2


def test_other_tools_files_load_with_their_includes_and_domains(reason, tmp_path):
    (tmp_path / "head.mln").write_text("Lit(room)")
    (tmp_path / "known.db").write_text("room = {Hall}")
    rules = '#include "head.mln"\nlog(3) Lit(r)'
    (answer,) = reason("{}", "--evidence", tmp_path / "known.db", rules=rules, query="Lit(Hall)").answers
    assert ends(answer) == (0.75, 0.75)


def test_a_psl_file_needs_no_option(reason):
    (answer,) = reason('{"Lit(Hall)": 0.9}', rules="1: !Lit(A) ^2", query="Lit(Hall)").answers
    assert answer["lower"] == pytest.approx(0.3, abs=1e-3)
