"""Files of PSL, against costs written out in Python, and against PSL itself where it is installed."""

import re

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logit

from sensecert_reasoning import (
    MarkovNetwork,
    RulesError,
    RuleSource,
    TooLargeError,
    parse_evidence,
    parse_program,
)

LINKS = {("A", "B"): 0.9, ("A", "C"): 0.6, ("B", "C"): 0.0, ("C", "A"): 1.0}
READINGS = {"A": 0.9, "B": 0.2, "C": 0.4}
EVIDENCE = {f"Link({x},{y})": value for (x, y), value in LINKS.items()}
SENSED = [f"On({x})" for x in READINGS]


def over(amount):
    return max(amount, 0)


def linked(x):
    return [y for (start, y), value in LINKS.items() if start == x and value]


def hinges(on, only=lambda x, y: True):
    return [over(value + on[x] - 1 - on[y]) for (x, y), value in LINKS.items() if only(x, y)]


# Each has the rules, their cost, and optionally what their hard rules keep at 0 or above.
MEANINGS = [
    ("2: Link(X, Y) & On(X) -> On(Y) ^2", lambda on: 2 * sum(h * h for h in hinges(on))),
    ("0.1 : On(y) << Link(x, y) &&\n On(x) ^1 # any case", lambda on: 0.1 * sum(hinges(on))),
    ("1: ~Link(X, Y) | !On(X) || ON(Y) ^2", lambda on: sum(h * h for h in hinges(on))),
    ("1: Link(X, Y) & On(X) & (X % Y) >> On(Y) ^2", lambda on: sum(h * h for h in hinges(on, str.__lt__))),
    (
        "1: Link(X, Y) & On(X) & (Y - 'B') & X == \"A\" -> On(Y) ^2",
        lambda on: over(0.6 + on["A"] - 1 - on["C"]) ** 2,
    ),
    (
        "1: On(X) & On(Y) & X != Y -> Link(X, Y) ^2",
        lambda on: sum(over(on[x] + on[y] - 1 - LINKS.get((x, y), 0)) ** 2 for x in on for y in on if x != y),
    ),
    (
        "1: Link(X, Y) & On(X) -> On(Y) ^2\n5: !On(Y) & On(X) -> !Link(X, Y) ^2\n"
        "2: Link(X, Z) & On(X) -> On(Z) ^2",
        lambda on: 3 * sum(h * h for h in hinges(on)),
    ),
    ("0.3: !On(X) ^2", lambda on: 0.3 * sum(value**2 for value in on.values())),
    ("1: 0.5 On(X) = Link('A', X) ^2", lambda on: sum((on[x] / 2 - LINKS["A", x]) ** 2 for x in "BC")),
    ("3: On(+X) / |X| >= @Max[0.7, 1 / 4] ^2", lambda on: 3 * over(0.7 - sum(on.values()) / 3) ** 2),
    (
        "1: On(X) <= 0.5 * On(+Y) ^2 {Y: Link(X, Y) & !Link(Y, X)}",
        lambda on: sum(
            over(on[x] - sum(on[y] for y in linked(x) if x not in linked(y)) / 2) ** 2 for x in on
        ),
    ),
    (
        "1: Link(X, +Y) / |Y| = On(X) ^2",
        lambda on: sum((sum(LINKS.get((x, y), 0) for y in on) / 3 - on[x]) ** 2 for x in on),
    ),
    ("On(+X) <= 0.75 .", lambda on: 0, lambda on: 0.75 - sum(on.values())),
    ("0.1 On('A') - 0.3 On('B') = 0 .", lambda on: 0, lambda on: (d := on["A"] - 3 * on["B"], -d)),
    (
        "Link(X, Y) & On(X) -> On(Y) .",
        lambda on: 0,
        lambda on: [1 + on[y] - on[x] - v for (x, y), v in LINKS.items()],
    ),
]
IDS = [case[0] for case in MEANINGS]


def optimum(rules):
    facts = EVIDENCE if "Link" in rules else {}
    logic = RuleSource(rules, kind="psl", evidence=tuple(facts.items())).build(SENSED)
    found = logic.most_probable(logit(list(READINGS.values())))
    assert found.errors < 1e-4
    return found.states


@pytest.mark.parametrize("case", MEANINGS, ids=IDS)
def test_the_optimum_is_that_of_the_rules_written_out(case):
    rules, cost, *limits = case
    start = np.array(list(READINGS.values()))

    def named(state):
        return dict(zip(READINGS, state, strict=True))

    best = minimize(
        lambda state: cost(named(state)) + np.square(state - start).sum() / 2,
        start,
        method="SLSQP",
        bounds=[(0, 1)] * 3,
        constraints=[{"type": "ineq", "fun": lambda state, f=limit: f(named(state))} for limit in limits],
        tol=1e-12,
    ).x
    assert np.abs(best - start).max() > 0.01
    assert optimum(rules) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("rules", IDS)
def test_the_optimum_is_psls(rules):
    runtime = pytest.importorskip("pslpython.runtime", reason="needs pslpython and Java")
    tight = {
        "admmreasoner.epsilonabs": 1e-7,
        "admmreasoner.epsilonrel": 1e-7,
        "admmreasoner.maxiterations": 3000,
    }
    config = {
        "options": {"runtime.log.level": "ERROR", "runtime.inference.output.results": False, **tight},
        "rules": [*re.split(r"\n(?=\d)", rules), "0.5: On(X) = Seen(X) ^2"],
        "predicates": {
            "On/1": {"targets": [[x] for x in READINGS]},
            "Seen/1": {"observations": [list(item) for item in READINGS.items()]},
            "Link/2": {"observations": [[*pair, value] for pair, value in LINKS.items()]},
        },
    }
    theirs = {atom["arguments"][0]: atom["value"] for atom in runtime.run(config)["atoms"]}
    assert optimum(rules) == pytest.approx([theirs[x] for x in READINGS], abs=1e-3)


def test_unknown_evidence_lists_a_target():
    evidence = parse_evidence("Link(ann, bo)\n0.9 On(ann)\n?On(bo)")
    source = RuleSource("1: Link(X, Y) & On(X) -> On(Y) ^2", kind="psl", evidence=tuple(evidence.items()))
    assert source.build([]).marginal('On("bo")', []) == pytest.approx((2 * 0.9 + 0.5) / 3, abs=1e-4)


def test_variables_are_never_taken_for_constants():
    text = "!On(A) | Lit(A) ."
    for read in (lambda: parse_program(text, "rules.psl"), lambda: RuleSource(text, kind="psl").build([])):
        with pytest.raises(RulesError, match="variables in PSL and constants in sensecert"):
            read()
    assert parse_program(text, "rules.psl", "psl").statements[0].variables
    assert parse_program(text, "rules.psl", "sensecert").ground().atoms == ("On(A)", "Lit(A)")
    with pytest.raises(RulesError, match="found a rule of PSL"):
        MarkovNetwork(parse_program("1: !On(A)").ground(sensed=SENSED), SENSED)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("1: Link(X, Y) -> On(Z)", "found the variable Z, which no unnegated atom"),
        ("1: Link(X, Y) -> On(X) & On(Y)", "no clause"),
        ("1: Link(X, Y) -> On('D')", "needs On(D), which is not listed"),
        ("1: Link(X, Y) -> On(X, Y)\n1: !On(X)", "2:5: found 'On(X)', expected 2 arguments"),
        ("1: On(X) * On(Y) <= Link(X, Y)", "not linear"),
        ("1: 1 - 0.5 * On(X) >= Link(X, Y)", "PSL reads"),
        ("1: On(X) / 2 + 1 >= Link(X, Y)", "PSL reads"),
        ("1: On(X) - 1 + 2 >= Link(X, Y)", "PSL reads"),
        ("1: Link(X, +Y) <= On(X) {Y: On(Y)}", "a filter that cannot be decided"),
        ("1: Link(X, +Y) <= On(X) {X: Link(X, X)}", "found a filter on X"),
        ("1: Link(X, +Y) <= On(Y)", "+Y only once"),
        ("1: On(+Y) / |Y| <= 1 {Y: Link(Y, Y)}", "division by zero"),
        ("1: Link(X, Y) => On(Y)", "1:16: found '>'"),
        ("-1: Link(X, Y) -> On(Y)", "expected 0 or more"),
    ],
)
def test_what_psl_refuses_or_misreads_is_refused(rules, message):
    with pytest.raises(RulesError, match=re.escape(message)):
        optimum(rules)


@pytest.mark.parametrize(
    "rules", ["1: " + " & ".join(f"On(X{i})" for i in range(12)) + " -> On(X0)", "1: " + "!" * 500 + "On(X)"]
)
def test_the_limits_hold(rules):
    with pytest.raises(TooLargeError):
        parse_program(rules).ground(sensed=[f"On({i})" for i in range(200)])


def test_rules_that_share_a_place_keep_their_own_weights():
    source = RuleSource("P(n)", kind="psl", evidence=(("P(1)", True), ("P(2)", None)))
    assert source.build(["P(1)"]).most_probable([0.0]).states == pytest.approx([1, 0.5], abs=1e-4)


def test_an_interior_atom_is_a_target():
    logic = RuleSource("1: On(X) -> Lit(X) ^2", kind="psl", interior=("Lit(A)",)).build(["On(A)"])
    assert logic.most_probable(logit([0.9])).states == pytest.approx([0.74, 0.66], abs=1e-4)
