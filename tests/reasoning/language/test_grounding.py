import itertools
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensecert_reasoning import (
    MarkovNetwork,
    RulesError,
    TooLargeError,
    canonical_atom,
    parse_formula,
    parse_program,
    parse_rules,
    quote_atom,
    read_evidence,
    read_program,
)
from sensecert_reasoning.language.syntax import Op

HEADER = "n = {1, ..., 3}\nP(n)\nQ(n)\nR(n, n)\n"
DOMAIN = (1, 2, 3)
BINARY = {
    "({} ^ {})": lambda a, b: a and b,
    "({} v {})": lambda a, b: a or b,
    "({} => {})": lambda a, b: not a or b,
    "({} <=> {})": lambda a, b: a == b,
    "exactly_one({}, {})": lambda a, b: a + b == 1,
    "at_most_one({}, {})": lambda a, b: a + b <= 1,
}


def random_formula(rng, depth):
    """Text, its truth as a Python function of a world and a binding, and its free variables."""
    x, y = rng.choice(["x", "y"], 2)
    choice = rng.integers(4) if depth == 0 else rng.integers(4, 10)
    if choice < 2:
        name = "PQ"[choice]
        return f"{name}({x})", lambda w, b: w[f"{name}({b[x]})"], {x}
    if choice == 2:
        return f"R({x}, {y})", lambda w, b: w[f"R({b[x]},{b[y]})"], {x, y}
    if choice == 3:
        text = f"(R({x}, 2) v P({y}) ^ abs({x} - 2 * {y}) / 2 <= 0.5)"
        return text, lambda w, b: w[f"R({b[x]},2)"] or (w[f"P({b[y]})"] and abs(b[x] - 2 * b[y]) <= 1), {x, y}
    text, holds, free = random_formula(rng, depth - 1)
    if choice == 4:
        return f"!{text}", lambda w, b: not holds(w, b), free
    if choice == 5 and x in free:
        word, combine = [("EXIST", any), ("FORALL", all)][rng.integers(2)]
        return f"({word} {x} {text})", lambda w, b: combine(holds(w, b | {x: c}) for c in DOMAIN), free - {x}
    other, other_holds, other_free = random_formula(rng, rng.integers(depth))
    form, combine = list(BINARY.items())[rng.integers(len(BINARY))]
    return form.format(text, other), lambda w, b: combine(holds(w, b), other_holds(w, b)), free | other_free


@pytest.mark.parametrize("seed", range(150))
def test_marginals_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    relation = {f"R({a},{b})": bool(rng.integers(2)) for a in DOMAIN for b in DOMAIN}
    evidence = {atom: holds for atom, holds in relation.items() if holds or atom == "R(1,1)"}
    sensed, interior = [f"P({c})" for c in DOMAIN], [f"Q({c})" for c in DOMAIN]
    if seed % 3 == 0:
        evidence["P(2)"] = bool(seed % 2)
    rules = [(round(rng.normal(), 2), *random_formula(rng, rng.integers(4))) for _ in range(3)]
    query, answer, free = random_formula(rng, 2)
    weights = rng.normal(size=3)

    def bindings(names):
        return [dict(zip(names, row, strict=True)) for row in itertools.product(DOMAIN, repeat=len(names))]

    mass = {True: 0.0, False: 0.0}
    for values in itertools.product([False, True], repeat=6):
        world = dict(zip(sensed + interior, values, strict=True)) | relation
        if all(world[atom] == holds for atom, holds in evidence.items()):
            score = sum(w * holds(world, b) for w, _, holds, names in rules for b in bindings(names))
            mass[any(answer(world, b) for b in bindings(free))] += math.exp(score + weights @ values[:3])

    program = parse_program(HEADER + "\n".join(f"{weight} {text}" for weight, text, *_ in rules))
    network = MarkovNetwork(program.ground(evidence=evidence, sensed=sensed, stay_closed=True), sensed)
    closed = f"EXIST {', '.join(sorted(free))} {query}" if free else query
    assert network.marginal(closed, weights) == pytest.approx(mass[True] / sum(mass.values()), abs=1e-9)


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("c = {A, B, C, D}\nIs(c!)", "Is(A)", 0.25),
        ("c = {A, B}\nIs(c, c!)\nIs(A, B)", "!Is(A, A) ^ Is(B, A)", 0.5),
        ("c = {A, B}\nP(c)\nP(A)", "P(B)", 0.5),
        ("c = {A, B}\nP(c)\nP(A)\nP(B) <=> rain.", "rain", 0),
        ("c = {A, B}\nP(c)\nP(A)", "P(A)", 1),
        ("c = {A, B}\n?P(c)\nP(A)", "P(B)", 0.5),
        ("c = {A}\nP(c)\nP(A)\nP(A) v rain.", "rain", 0.5),
        ("n = {0.1, 0.2, 0.3}\nP(n)\nP(x) <=> x = 0.1 + 0.2.", "P(0.30)", 1),
        ("n = {-1, ..., 2}\nP(n)\nP(-1).\nx < 2 ^ P(x) => P(x + 1).", "FORALL x P(x)", 1),
        ("n = {0, 2}\nP(n)\nP(x) <=> x != 0 ^ 4 / x > 1.", "P(2) ^ !P(0)", 1),
        ('exactly_one(v, "0", "50 km/h", /* and\n */ exist).', 'v v "0" v exist', 0.75),
    ],
)
def test_meaning(text, query, expected):
    assert MarkovNetwork(parse_rules(text), []).marginal(query, []) == pytest.approx(expected)


def test_a_request_brings_constants_and_instances_keep_their_source():
    program = parse_program("P(c)\nQ(c)\n-1 P(x) => Q(x) // why", "f")
    rules = program.ground({"c": ["new york"]}, sensed=["P( 1.50 )"])
    assert [rule.atoms for rule in rules] == [('P("new york")', 'Q("new york")'), ("P(1.5)", "Q(1.5)")]
    assert {(str(rule.place), rule.text) for rule in rules} == {("f:3:1", "-1 P(x) => Q(x)")}
    assert [tree.op for _, tree in program.instances(rules.database)] == [Op.IMPLIES] * 2


def test_a_closed_premise_is_joined_rather_than_enumerated():
    program = parse_program("Link(n, n)\nOn(n)\n1 Link(x, y) ^ Link(y, z) ^ On(x) => On(z)")
    rules = program.ground(evidence={f"Link({i},{i + 1})": True for i in range(5000)})
    assert [rule.atoms for rule in rules] == [(f"On({i})", f"On({i + 2})") for i in range(4999)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 P(x) ^ 1 / (x - 2) > 0", "5:10: found a division by zero"),
        ("1 P(x + 1) ^ Q(x)", "5:5: found the value 4, which is not in 'n'"),
        ("1 P(x) ^ x < Two", "5:14: found the constant Two, expected a number"),
        ("1 P(x) ^ y > 1", "5:3: found the variable 'y' with no domain"),
        ("1 P(x, y)", "5:3: found 'P' with 2 arguments, expected P(n)"),
        ("1 PP(x)", "5:3: found 'PP' with arguments; did you mean 'P'?"),
        ("S(c)\n1 P(x) ^ S(x)", "6:12: found 'x' as a 'c' after its use as a 'n'"),
        ("c = {Monday}\nS(c)\n1 S(Mnday)", "7:5: found Mnday, which is not in 'c'; did you mean 'Monday'?"),
        ("P(x) => Q(x)", "5:1: found a rule with neither"),
        ("P(1)\n!P(1.0)", "6:2: found 'P(1)' both true and false"),
        ("R(1, 2)\nR(x, y) => x > y.", "6:1: found a hard rule that no world satisfies"),
        ("P(1)\n?P(1)", "6:2: found 'P(1)' both known and unknown"),
        ("?P(x)", "5:1: found '?P(x)', expected '?' only before"),
        ("/* open", "5:1: found a comment that is not closed"),
        ("c = {3, ..., 1}", "5:9: found '...'"),
    ],
)
def test_errors_say_where_and_what(text, message):
    with pytest.raises(RulesError, match=re.escape(f"f:{message}")):
        parse_rules(HEADER + text, "f")


@pytest.mark.parametrize(
    ("given_", "message"),
    [
        ({"constants": {"dy": ["A"]}}, "did you mean 'day'"),
        ({"evidence": {"Opn(A)": True}}, "did you mean 'Open'"),
        ({"evidence": {"rian": True}}, "did you mean 'rain'"),
        ({"sensed": ["Opn(A)"]}, "did you mean 'Open'"),
        ({"sensed": ["Open(mon)"]}, r"expected Open\(day\)"),
    ],
)
def test_errors_in_a_request(given_, message):
    with pytest.raises(RulesError, match=message):
        parse_program("Open(day)\n1 rain => Open(d)").ground(**given_)


@pytest.mark.parametrize(
    "text",
    [
        "n = {1, ..., 1000000000000}",
        "n = {1, ..., 999}\nP(n)\n1 P(a) ^ P(b) ^ P(c) ^ P(d)",
        "n = {1, ..., 999}\nP(n)\n1 EXIST a, b, c P(a) ^ P(b) ^ P(c)",
        "n = {1, ..., 999}\nP(n, n, n!)",
        f"c = {{{'A' * 100}}}\nn = {{1, ..., 2000}}\nP(n{', c' * 300})",
        "n = {1e39}\nP(n)\n1 P(x) ^ " + "x * " * 20 + "x > 0",
    ],
)
def test_huge_groundings_are_refused(text):
    with pytest.raises(TooLargeError, match=r"^<rules>:\d+:\d+: "):
        parse_rules(text)


def test_evidence_files(tmp_path):
    path = tmp_path / "facts.db"
    with pytest.raises(RulesError, match=r"facts\.db: cannot read"):
        read_program(path)
    path.write_text("// known\nPrice(Mon, -10.0)\n!Open(Tue)\nrain")
    assert read_evidence(path) == {"Price(Mon,-10)": True, "Open(Tue)": False, "rain": True}
    path.write_text("rain\na v b")
    with pytest.raises(RulesError, match=r"facts\.db:2:3: "):
        read_evidence(path)


def test_spellings_of_an_atom_are_one_name():
    assert canonical_atom('Price( Mon, "Acme", 1.00e1)') == "Price(Mon,Acme,10)"
    assert canonical_atom("arre\u0302t") == "arrêt"
    assert canonical_atom("limit (50 km/h)") == "limit (50 km/h)"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.one_of(st.text(), st.sampled_from(["v", "0", "EXIST", "exactly_one", 'P("a,b", 1.0)', "f(x)"])))
def test_any_name_can_be_written(name):
    formula = parse_formula(f"{quote_atom(name)} v {quote_atom(name)}")
    assert [atom.name for atom in formula.operands] == [canonical_atom(name)] * 2


PIECES = ["P(x)", "Q(y)", "R(x, y)", "R(1, 2)", "P(", "S(n!)", "x", "A", '"', "0", "2.5", "(", ")", ",", "."]
PIECES += ["EXIST x ", "FORALL y ", "!", "^", " v ", "=>", "=", "<", "/", "*", "-", "abs(", "\n", "\n1 ", " "]
PIECES += ["c = {", "{", "}", "...", "?", "/*", "*/", "1e999"]


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join), st.sampled_from(["", "1 ", "1 P(x) ^ "]))
def test_any_program_gives_a_network_or_a_located_error(text, start):
    message = "f:1:1: "
    try:
        MarkovNetwork(parse_rules(HEADER + start + text, "f"), [])
    except RulesError as error:
        message = str(error)
    assert re.match(r"f:[1-9]\d*:[1-9]\d*: ", message)


def test_a_sensor_is_never_silently_cut_off():
    rules = parse_rules("c = {A, B}\nP(c)\nQ(c)\nP(A)\nQ(x) <=> arre\u0302t.")
    assert MarkovNetwork(rules, ["Q( B )"]).marginal("arrêt", [np.inf]) == 1
    assert MarkovNetwork(rules, ["arre\u0302t"]).marginal("Q(A)", [np.inf]) == 1
    with pytest.raises(RulesError, match=r"'P\(B\)' sensed or interior, but evidence settled"):
        MarkovNetwork(rules, ["P(B)"])
