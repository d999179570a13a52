"""Files of the Markov logic tools, each beside its meaning written out in Python."""

import itertools
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensecert_reasoning import (
    MarkovNetwork,
    RulesError,
    TooLargeError,
    parse_evidence,
    parse_program,
    read_evidence,
    read_program,
)

HEAD = "thing = {A, B}\nP(thing)\nQ(thing)\nR(thing, thing)\n"
THINGS = "AB"
PAIRS = list(itertools.product(THINGS, repeat=2))
ATOMS = [*(f"{name}({x})" for name in "PQ" for x in THINGS), *(f"R({x},{y})" for x, y in PAIRS)]


def each(score):
    """The sum of `score(P, Q, R, x)` or `score(P, Q, R, x, y)` over all things."""
    places = score.__code__.co_argcount - 3
    return lambda *world: sum(score(*world, *at) for at in itertools.product(THINGS, repeat=places))


def hard(holds):
    return 0 if holds else -math.inf


def brute_force(scores):
    masses = dict.fromkeys([*ATOMS, None], 0.0)
    for values in itertools.product([False, True], repeat=len(ATOMS)):
        p, q = dict(zip(THINGS, values[:2], strict=True)), dict(zip(THINGS, values[2:4], strict=True))
        r = dict(zip(PAIRS, values[4:], strict=True))
        mass = math.exp(sum(each(score)(p, q, r) for score in scores))
        for atom in [*itertools.compress(ATOMS, values), None]:
            masses[atom] += mass
    return {atom: masses[atom] / masses[None] for atom in ATOMS}


def marginals(text, dialect=None, evidence="", atoms=ATOMS):
    rules = parse_program(text, dialect=dialect).ground(evidence=parse_evidence(evidence), stay_closed=True)
    network = MarkovNetwork(rules, [])
    return {atom: float(network.marginal(atom, [])) for atom in atoms}


MEANINGS = [
    (None, "log(3)/2 P(x)", [lambda P, Q, R, x: math.log(3) / 2 * P[x]]),
    (None, "logx(0) P(x) ^ Q(x)\n-logx(.5) Q(x)", [lambda P, Q, R, x: (math.log(2) - 100 * P[x]) * Q[x]]),
    (None, "$w = 1.0/4 // a quarter\n#fixweight\n-$w*2 P(x)", [lambda P, Q, R, x: -0.5 * P[x]]),
    (None, "-float('inf') P(x) ^ Q(x)", [lambda P, Q, R, x: hard(not (P[x] and Q[x]))]),
    (None, "1 R(+x, y') ^ x != y'", [lambda P, Q, R, x, y: R[x, y] and x != y]),
    (None, "1 *P(x) ^ Q(x) ^ *R(x, A)", [lambda P, Q, R, x: Q[x]]),
    (None, "R(x, y!)", [lambda P, Q, R, x: hard(R[x, "A"] != R[x, "B"])]),
    (None, "-2:20 P(x)\n:-1 Q(x)", [lambda P, Q, R, x: -2 * P[x]]),
    (None, "1 P(x) ^\n  Q(y)\n  => R(x, y)", [lambda P, Q, R, x, y: R[x, y] or not (P[x] and Q[y])]),
    ("alchemy", "P(x) ^ Q(x) v R(x, x).", [lambda P, Q, R, x: hard((P[x] and Q[x]) or R[x, x])]),
    ("probcog", "P(x) ^ Q(x) v R(x, x).", [lambda P, Q, R, x: hard(P[x] and (Q[x] or R[x, x]))]),
    (None, "P(?x) ^ Q(?x) v R(?x, ?x).", [lambda P, Q, R, x: hard((P[x] and Q[x]) or R[x, x])]),
    ("alchemy", "P(x) => Q(x) => R(x, x).", [lambda P, Q, R, x: hard(R[x, x] or (P[x] and not Q[x]))]),
    (
        "pracmln",
        "1 EXIST y (R(x, y)) => P(x)",
        [lambda P, Q, R, x: P[x] or not (R[x, "A"] or R[x, "B"])],
    ),
    (
        "alchemy",
        "1 EXIST y (R(x, y)) => P(x)",
        [lambda P, Q, R, x: P[x] or not (R[x, "A"] and R[x, "B"])],
    ),
    ("pracmln", "3 R(x, y) => (P(x) <=> P(y))", [lambda P, Q, R, x, y: 3 * (not R[x, y] or P[x] == P[y])]),
    ("alchemy", "3 R(x, y) => (P(x) <=> P(y))", [lambda P, Q, R, x, y: 1.5 * (not R[x, y] or P[x] == P[y])]),
    ("alchemy", "2 P(x) ^ !Q(y)", [lambda P, Q, R, x, y: 2 * (P[x] and not Q[y])]),
    (
        "alchemy",
        "3 P(x) ^ Q(x) ^ (R(x, y) v P(y))",
        [lambda P, Q, R, x: 1.5 * (P[x] and Q[x]), lambda P, Q, R, x, y: 1.5 * (R[x, y] or P[y])],
    ),
    (
        "alchemy",
        "3 P(x) => Q(x) ^ R(x, +y)",
        [lambda P, Q, R, x, y: 1.5 * ((Q[x] or not P[x]) + (R[x, y] or not P[x]))],
    ),
    (
        None,
        '[Label] "links"\n@1 P(x), R(x, y), [NOT x = y AND 1 < 2] => Q(y) v P(y)',
        [lambda P, Q, R, x, y: not (P[x] and R[x, y] and x != y) or Q[y] or P[y]],
    ),
    (None, "1 P|Q(?x) ^ R(?x, ?y) ^ ?x =/= ?y", [lambda P, Q, R, x, y: (P[x] + Q[x]) * R[x, y] * (x != y)]),
    (None, "#unique{+?x, +?y}\n1 P(+?x) ^ P(+?y)", [lambda P, Q, R, x, y: P[x] and P[y] and x <= y]),
]


@pytest.mark.parametrize(("dialect", "rules", "scores"), MEANINGS, ids=[case[1] for case in MEANINGS])
def test_rules_mean_what_their_tool_means(dialect, rules, scores):
    assert marginals(HEAD + rules, dialect) == pytest.approx(brute_force(scores), abs=1e-9)


def test_a_first_line_names_the_tool():
    rules = HEAD + "2 P(x) <=> Q(x)\n1 P(x)"
    assert marginals("#dialect alchemy\n" + rules) == marginals(rules, "alchemy") != marginals(rules)
    assert marginals("/*\n#dialect alchemy\n*/\n" + rules) == marginals(rules)
    with pytest.raises(RulesError, match="but tuffy was asked for"):
        parse_program("#dialect alchemy\n" + rules, dialect="tuffy")


def test_a_question_mark_allows_at_most_one_value():
    rules = "kind = {cat, dog}\nIs(pet, kind?)\n0 Is(?p, cat)"
    assert marginals(rules, evidence="pet = {rex}", atoms=['Is("rex", "cat")']).popitem()[1] == pytest.approx(
        1 / 3
    )


@pytest.mark.parametrize(
    ("dialect", "star", "expected"),
    [("alchemy", "", 0), ("pracmln", "", 0.5), ("tuffy", "", 0.5), (None, "*", 0)],
)
def test_which_unlisted_atoms_are_false(dialect, star, expected):
    found = marginals(HEAD.replace("P(", f"{star}P("), dialect, "P(A)", ["P(B)"])
    assert found["P(B)"] == pytest.approx(expected)


def test_a_star_closes_a_predicate_to_all_but_its_sensors():
    rules = parse_program("*Wired(room r)\nLit(room)\nWired(r) => Lit(r).").ground(
        {"room": ["Hall"]}, sensed=["Wired(Porch)"], query="Wired(Hall)"
    )
    network = MarkovNetwork(rules, ["Wired(Porch)"])
    found = [network.marginal(atom, [0.0]) for atom in ("Wired(Hall)", "Lit(Hall)", "Lit(Porch)")]
    assert found == pytest.approx([0, 1 / 2, 2 / 3])


def test_soft_evidence_is_a_prior_in_tuffy():
    found = marginals(HEAD + "1 P(x), Q(x) => R(x, x)", evidence="0.8 P(A)\n0.9 !Q(B)")
    scores = [
        lambda P, Q, R, x: R[x, x] or not (P[x] and Q[x]),
        lambda P, Q, R: math.log(4) * P["A"] - math.log(9) * Q["B"],
    ]
    assert found == pytest.approx(brute_force(scores))


def test_evidence_as_the_tools_write_it():
    evidence = parse_evidence("n = {1, ..., 3}\n1.00 Is(cup.n.01, 3rd)\n0.00 On(A-1).\n?On(-2)\n!rain\n---\n")
    assert evidence == {'Is("cup.n.01","3rd")': True, 'On("A-1")': False, "On(-2)": None, "rain": False}
    assert evidence.constants == {"n": ["1", "2", "3"]}


@pytest.mark.parametrize(
    ("rules", "evidence", "message"),
    [
        ("1 P(+x) <=> Q(x)", "", "5:1: found a rule that alchemy and pracmln group or weigh differently"),
        ("P(+x) ^ Q(x) v R(x, x).", "", "5:1: found a rule that alchemy and pracmln group or weigh"),
        ("1 P(+x)", "Q(A)", "3:1: found evidence on only some atoms of 'Q'"),
        ("1 P(x)", "Q(x)", "1:3: found a name in lower case"),
        ("log(2) P(x)", "0.4 Q(A)", "found the soft evidence 0.4 on 'Q(A)'"),
        ("P(x) => Q(x)", "", "5:1: found a rule with neither a weight nor a final period"),
        ("log(2) P(x)\n1 P(x), Q(x) => R(x, x)", "", "6:1: found ',' between atoms"),
        ("log(1/2) P(x)", "", "Python 2 rounds"),
        ("1.0/domSize(thing) P(x)", "", "whose domSize is not supported"),
        ("rain.\nlog(3) P(x)", "", "This line is another tool's, but those cannot read the file: <rules>:5:"),
        ("log(0) P(x)", "", "which has no value"),
        ("log(__import__('os')) P(x)", "", "expected numbers"),
        ("9**9**9 P(x)", "", "which has no value"),
        ("1 R(+x, x-1)", "", "read it as one variable"),
        ("log(2) P(x)\nP(Q(x)) = 0.1", "", "6:1: found a constraint on a probability"),
        ("thing Next(thing)", "", "5:1: found a function"),
        ("1 P(succ(+x))", "", "found the function 'succ'"),
        ("1 P(+x)\nP(x) * (Q(x) = 0.3)", "", "6:1: found a real-valued term"),
        ("1 [P(x) ^ Q(x)]", "", "square brackets around a formula"),
        ("P(x) :- Q(x).", "", "5:1: found a Datalog rule"),
        ("P(x) := Q(x).", "", "5:1: found a scoping rule"),
        ("w: P(x), R(x, w) => Q(x)", "", "5:1: found a weight taken from a variable"),
        ('1 P(x), [contains(x, "A")] => Q(x)', "", "found the built-in function 'contains'"),
        ("1 EXIST y R(+x, y) ^ Q(y)", "", "EXIST over a conjunction"),
        ('#include "more.mln"', "", "5:1: found #include of 'more.mln', which a pipeline or a request"),
        ("", "P(A) 0.3", "real value"),
        ("", "P(A)\n---\nP(B)", "2:1: found ---"),
    ],
)
def test_what_is_open_or_unsupported_is_refused_by_name(rules, evidence, message):
    with pytest.raises(RulesError, match=re.escape(message)):
        marginals(HEAD + rules, evidence=evidence)


def test_includes_read_the_files_beside(tmp_path):
    (tmp_path / "head.mln").write_text(HEAD)
    (tmp_path / "rules.mln").write_text('#include "head.mln" // the predicates\nlog(3) P(x)')
    (tmp_path / "more.db").write_text("Q(A)")
    (tmp_path / "facts.db").write_text("#include <more.db>\n!Q(B)")
    rules = read_program(tmp_path / "rules.mln").ground(evidence=read_evidence(tmp_path / "facts.db"))
    assert MarkovNetwork(rules, []).marginal("P(A) ^ Q(A)", []) == pytest.approx(0.75)


@pytest.mark.parametrize(
    "name", ["../outside.mln", "{}/outside.mln", "link.mln", "..", "none.mln", "rules.mln"]
)
def test_includes_read_nothing_else(tmp_path, name):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.mln").write_text(HEAD)
    (folder / "link.mln").symlink_to(tmp_path / "outside.mln")
    (folder / "rules.mln").write_text(f'#include "{name.format(tmp_path)}"')
    with pytest.raises(RulesError, match=r"rules.mln:1:1: .*(in the same folder|include itself)"):
        read_program(folder / "rules.mln")


@pytest.mark.parametrize(
    "rule",
    [
        " ^ ".join(["*P(x)"] * 500),
        " v ".join(f"(P(+x) ^ R(x, C{i}))" for i in range(60)),
        "(" * 100 + "P(+x)" + ")" * 100,
        "P(+x) ^ " + "!" * 2000 + "P(x)",
        "P(+x) ^ " + "EXIST y " * 2000 + "P(y)",
        "P(+x)" + " => P(x)" * 200,
    ],
    ids=["stars", "clauses", "brackets", "negations", "quantifiers", "implications"],
)
def test_the_limits_hold_in_every_dialect(rule):
    with pytest.raises(TooLargeError, match=r"^<rules>:5:"):
        parse_program(f"{HEAD}1 {rule}")


def test_a_long_run_of_digits_is_refused():
    with pytest.raises(RulesError, match=r"^<rules>:5:"):
        parse_program(HEAD + "1" * 300_000 + " P(+x) ^")


PIECES = [
    "P(x)",
    "*Q(+x)",
    "R(?x, a)",
    "P|Q(?x)",
    "R(X, +Y)",
    "P(X)",
    "EXIST x ",
    "x",
    "1",
    "1:",
    "log(2)",
    "|Y|",
]
PIECES += [
    " ",
    " ",
    "\n",
    ".",
    ", ",
    " ^ ",
    " v ",
    " & ",
    "=>",
    "->",
    "=",
    "!",
    "(",
    ")",
    "[",
    "]",
    "*",
    "-",
    "/",
]
PIECES += ["{Y: P(Y)}", "#unique{+?x}\n", "#include x\n", "S(a b!)\n", "t = {", "}", "...", "$a=1\n"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["", "1: ", HEAD, HEAD + "1 "]),
    st.lists(st.sampled_from(PIECES), max_size=7).map("".join),
)
def test_any_text_gives_rules_or_a_located_error(start, text):
    for read in (lambda: parse_program(start + text, "f").ground(), lambda: parse_evidence(text, "f")):
        message = "f:1:1: "
        try:
            read()
        except RulesError as error:
            message = str(error)
        assert re.match(r"f:[1-9]\d*:[1-9]\d*: ", message)


@pytest.mark.parametrize(
    ("suffix", "read"), [("mln", read_program), ("psl", read_program), ("db", read_evidence)]
)
def test_most_of_the_tools_own_examples_parse(shared_data, suffix, read):
    files, refused = list((shared_data / "rule_files").rglob(f"*.{suffix}")), []
    for path in files:
        try:
            read(path)
        except RulesError as error:
            refused.append(error)
    assert len(refused) < 0.15 * len(files), refused
