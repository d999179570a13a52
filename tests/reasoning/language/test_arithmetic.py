"""Remainders, tables, sums and counts, against Python's own arithmetic and against every world."""

import operator
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np
import pytest
from scipy.special import expit

from sensecert_reasoning import MarkovNetwork, RulesError, TooLargeError, WorldPredictor, parse_rules
from sensecert_reasoning.factory import RuleSource
from sensecert_reasoning.language.constraints import hard_constraints, parse_constraints
from sensecert_reasoning.markov.compile.diagram import compile_diagram
from sensecert_reasoning.markov.tension import tensions
from tests.reasoning.brute_force import Problem

RELATIONS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt}
RELATIONS |= {"<=": operator.le, ">": operator.gt, ">=": operator.ge}


def luhn(places):
    return f"""
        place = {{0, ..., {places - 1}}}
        value = {{0, ..., 9}}
        Digit(place, value!)
        worth = [[0, 2, 4, 6, 8, 1, 3, 5, 7, 9], [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]]
        SUM(p, d: worth[p % 2][d] IF Digit(p, d)) % 10 = 0."""


def digits_and_sum(n):
    return f"""
        row = {{0, 1}}
        column = {{0, ..., {n - 1}}}
        place = {{0, ..., {n}}}
        value = {{0, ..., 9}}
        Digit(row, column, value!)
        Sum(place, value!)
    """


def addition(n):
    numbers = f"SUM(r, c, d: d * 10 ** ({n - 1} - c) IF Digit(r, c, d))"
    return f"{digits_and_sum(n)}{numbers} = SUM(p, d: d * 10 ** ({n} - p) IF Sum(p, d))."


def addition_by_carries(n):
    return f"""{digits_and_sum(n)}
        bit = {{0, 1}}
        Carry(place, bit!)
        Carry({n}, 0).
        Carry(0, k) => Sum(0, k + 0).
        (Digit(0, c, a) ^ Digit(1, c, b) ^ Carry(c + 1, k)
            => Sum(c + 1, (a + b + k) % 10) ^ Carry(c + 0, floor((a + b + k) / 10)))."""


def lexicon(words):
    rows = "".join(f'"w{i}": {list(letters)},\n' for i, letters in enumerate(words))
    return f"""
        place = {{0, ..., 4}}
        value = {{0, ..., 9}}
        Letter(place, value!)
        Word(word!)
        Word(w) => Letter(p, word[w][p]).
        word = {{{rows}}}"""


def views(rule):
    return f"view = {{1, ..., 4}}\nclass = {{1, ..., 12}}\nSeen(view, class!)\nSign(class!)\n{rule}"


def passes_luhn(digits):
    return sum(sum(divmod(d * (1 + i % 2), 10)) for i, d in enumerate(reversed(digits))) % 10 == 0


def atoms_of(name, *sizes):
    return [f"{name}({','.join(map(str, at))})" for at in product(*map(range, sizes))]


def reading(digits):
    """Weights that fix each digit, and leave open those that are None."""
    return [0 if digit is None else np.inf if digit == d else -np.inf for digit in digits for d in range(10)]


def true_atoms(network, weights):
    return {atom for atom, p in zip(network.atoms, network.marginals(weights), strict=True) if p > 0.999}


@pytest.mark.parametrize("places", [16, 160])
def test_luhn_restores_any_one_digit(places):
    rng, network = Random(places), RuleSource(luhn(places)).build(atoms_of("Digit", places, 10))
    for _ in range(5):
        digits, lost = [rng.randrange(10) for _ in range(places)], rng.randrange(places)
        [digit] = [d for d in range(10) if passes_luhn([*digits[:lost], d, *digits[lost + 1 :]])]
        digits[lost] = None
        assert f"Digit({lost},{digit})" in true_atoms(network, reading(digits))


@pytest.mark.parametrize(("rules", "n"), [*product([addition], [1, 4, 15]), (addition_by_carries, 4)])
def test_addition_agrees_with_integers(rules, n):
    rng, network = Random(n), RuleSource(rules(n)).build(atoms_of("Digit", 2, n, 10))
    for a, b in [(0, 0), (10**n - 1, 1), *((rng.randrange(10**n), rng.randrange(10**n)) for _ in range(8))]:
        found = true_atoms(network, reading(map(int, f"{a:0{n}}{b:0{n}}")))
        assert found >= {f"Sum({p},{d})" for p, d in enumerate(f"{a + b:0{n + 1}}")}


def test_only_a_predicate_with_some_sensors_has_to_be_listed_as_interior():
    source, digits = RuleSource(addition(1), interior=()), atoms_of("Digit", 2, 1, 10)
    assert set(source.build(digits).interior) == set(atoms_of("Sum", 2, 10))
    with pytest.raises(RulesError, match=r"Digit\(1,0,9\)"):
        source.build(digits[:-1])


def test_a_query_may_have_a_sum():
    network = RuleSource(addition(2)).build(atoms_of("Digit", 2, 2, 10))
    found = network.marginal("SUM(p, d: d * 10 ** (2 - p) IF Sum(p, d)) % 7 > 4", np.zeros(40))
    assert found == pytest.approx(np.mean([(a + b) % 7 > 4 for a, b in product(range(100), repeat=2)]))


def test_a_query_may_use_the_tables():
    network = RuleSource(luhn(2)).build(atoms_of("Digit", 2, 10))
    assert network.marginal("SUM(d: worth[0][d] IF Digit(0, d)) < 3", np.zeros(20)) == pytest.approx(0.3)


def test_a_count_in_a_query_opens_its_predicate():
    network = MarkovNetwork(parse_rules("c = {A, B}\nP(c)\nP(A)"), [], ["spare"])
    for query in ("1 + COUNT(x: P(x)) = 3", "count(P(A), P(B)) = 2"):
        assert network.marginal(query, []) == pytest.approx(0.5)


WORDS = [[int(digit) for digit in f"{number:05}"] for number in Random(0).sample(range(10**5), 2100)]


def test_a_large_lexicon_finds_its_words():
    network = RuleSource(lexicon(WORDS)).build(atoms_of("Letter", 5, 10))
    weights = np.random.default_rng(0).normal(0, 1, (5, 10))
    odds = np.exp(weights[range(5), WORDS].sum(axis=1))
    found = dict(zip(network.atoms, network.marginals(weights.ravel()), strict=True))
    assert [found[f'Word("w{i}")'] for i in range(len(WORDS))] == pytest.approx(odds / odds.sum())
    assert network.marginal('Word("w7")', weights.ravel()) == pytest.approx(odds[7] / odds.sum())
    implied = dict(zip(network.atoms, network.implied_by(['Word("w7")'])[0], strict=True))
    spelt = {f"Letter({p},{d})" for p, d in enumerate(WORDS[7])}
    assert implied == {atom: atom in {'Word("w7")', *spelt} for atom in network.atoms}


@pytest.mark.parametrize(
    ("text", "layers", "width"),
    [
        (luhn(160), 160, 10),
        (addition(15), 46, 20),
        (addition_by_carries(3), 14, 40),
        (lexicon(WORDS[:300]), 6, 300),
        (views("Seen(v, c) => Sign(c)."), 5, 12),
        (views("Sign(c) => COUNT(v: Seen(v, c)) >= 2."), 5, 25),
    ],
    ids=["luhn", "addition", "carries", "lexicon", "views", "votes"],
)
def test_diagrams_are_narrow_with_one_layer_for_each_choice(text, layers, width):
    rules = parse_rules(text)
    diagram = compile_diagram(rules.rules, rules.atoms, rules.source)
    assert len(diagram.layers) == layers
    assert max(source for layer in diagram.layers for source, *_ in layer.edges) < width


def random_comparison(problem):
    rng, text, total = problem.rng, "0", 0
    for _ in range(rng.integers(1, 4)):
        texts, truths = zip(
            *(problem.formula(rng.integers(2)) for _ in range(rng.integers(1, 4))), strict=True
        )
        weight = Fraction(int(rng.choice([-10, -3, 0, 1, 1, 2, 10])), int(rng.choice([1, 1, 2, 3])))
        text += f" - {-weight.numerator} * COUNT({', '.join(texts)}) / {weight.denominator}"
        total = total + np.sum(truths, axis=0).astype(object) * weight
    shift, bound = int(rng.integers(-2, 3)), Fraction(int(rng.integers(-1, 7)), 2)
    text, total = f"({text} + {shift})", total + shift
    if modulus := int(rng.choice([0, 0, 2, 3, 5])):
        text, total = f"{text} % {modulus}", total % modulus
    word, sides = rng.choice(list(RELATIONS)), [(text, total), (float(bound), bound)]
    (left, a), (right, b) = sides[:: rng.choice([1, -1])]
    return f"({left} {word} {right})", RELATIONS[word](a, b).astype(bool)


@pytest.mark.parametrize("seed", range(60))
def test_random_comparisons_agree_with_every_world(seed):
    rng = np.random.default_rng(seed)
    problem = Problem(rng, 7, 5)
    if seed % 2:
        problem.add(("at_most_one(x1, x3, x5)", problem.worlds[:, 1::2].sum(axis=1) <= 1))
    for _ in range(3):
        formula = random_comparison(problem)
        formula = problem.join(formula, problem.formula(1)) if rng.random() < 0.4 else formula
        problem.add(formula, None if rng.random() < 0.5 else round(rng.normal(0, 2), 3))
    network, box = problem.network(), problem.box("plain")
    for query, truth in (random_comparison(problem), problem.literal(0)):
        corners = expit(problem.log_ratios(truth, ~truth, box))
        bounds = network.bounds(query, box)
        assert network.marginal(query, box.low) == pytest.approx(corners[0])
        assert (bounds.lower, bounds.upper) == pytest.approx((corners.min(), corners.max()), abs=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_the_nearest_world_with_another_total_is_found(seed):
    problem = Problem(rng := np.random.default_rng(seed), 7, 7)
    problem.add(("at_most_one(x0, x1, x2)", problem.worlds[:, :3].sum(axis=1) <= 1))
    problem.add(random_comparison(problem))
    model = WorldPredictor(problem.network(), [[0, 1, 2], [3], [4, 5], [6]], np.ones(7), np.full(7, 9.0))
    (query, truth), probits = random_comparison(problem), rng.normal(size=7)
    scores = problem.worlds @ probits + problem.scores.astype(float)
    question = model.whether(query)
    _, lead = model.runner_up(question, probits, model.best(question, probits))
    assert lead == pytest.approx(scores.max() - scores[truth != truth[scores.argmax()]].max(initial=-np.inf))


@pytest.mark.parametrize(
    "claim",
    [
        "-7 % 3 = 2 ^ 7 % -3 = -2 ^ 5.5 % 2 = 1.5 ^ 2 * 7 % 4 = 2",
        "floor(-7 / 2) = -4 ^ floor(7 / 2) = 3",
        "-2 ** 2 = -4 ^ 2 ** 3 ** 2 = 512 ^ 2 ** -1 = 0.5 ^ 10 ** 30 + 1 > 10 ** 30",
        'key["b"][1] = 4 ^ key["a"][1 - 1] = Two ^ key["c"][2] = "t"',
        "SUM(n: n IF P(n)) = 4 ^ sum(n: n * n if !P(n)) = 4 ^ COUNT(n: P(n)) % 2 = 0",
        "FORALL n P(n) => COUNT(n: P(n)) + n > 2",
        "COUNT(n: P(n) ^ COUNT(m: P(m) ^ m > n) = 1) = 1",
        "SUM(n: 1 / (n - 2) IF P(n)) = 0",
    ],
)
def test_settled_arithmetic(claim):
    head = 'key = {"a": [Two], "b": [3, 4,], "c": "cat"}\nn = {1, 2, 3}\nP(n)\nP(1)\nP(3)\n'
    assert not parse_rules(f"{head}({claim}).").rules
    with pytest.raises(RulesError, match="no world satisfies"):
        parse_rules(f"{head}!({claim}).")


def test_a_constant_is_indexed_by_letter():
    text = 'word = {"ab", "ba",}\nLetter(place, letter!)\nWord(word!)\nWord(w) => Letter(p, w[p]).'
    network = RuleSource(text).build([f'Letter({p},"{c}")' for p in range(2) for c in "ab"])
    assert 'Word("ba")' in true_atoms(network, [0, 0, np.inf, 0])


def test_the_new_words_are_still_names():
    rules = parse_rules(
        "c = {A}\nSUM(c)\nCOUNT(c)\nfloor(c)\nIF(c)\nif => EXIST if IF(if) v SUM(if) ^ floor(if) v COUNT(A)."
    )
    assert set(rules.atoms) == {"if", "IF(A)", "SUM(A)", "floor(A)", "COUNT(A)"}


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("P(t[2]).", 3, "the index 2, which t does not have"),
        ("P(t[1 / 2]).", 5, "index 1/2, expected a whole number"),
        ("P(t[1]).", 3, r"the row t\[1\], expected a constant"),
        ("P(t[1][0]).", 3, "the entry 9, which is not in 'n'"),
        ("P(t[0][0]).", 3, r"which t\[0\] does not have"),
        ("P(T[0]).", 3, "unknown table 'T'"),
        ("t = [1]", 1, "already such a table"),
        ("u = {A: 1, A: 2}", 12, "does not have yet"),
        ("u = {A: 1, B}", 12, "a key, ':' and a value"),
        ("u = [x]", 6, "expected a constant"),
        ("P(x) => 1 % (x - 1) = 0.", 9, "division by zero"),
        ("P(4 ** 0.5).", 3, "exponent 1/2"),
        ("SUM(x: P(x)) = 1.", 1, r"the form COUNT\(x: P\(x\)\) or SUM"),
        ("COUNT(X: P(X)) = 1.", 7, "a new variable"),
        ("COUNT(x: P(x)).", 1, "compared with a number"),
        ("P(COUNT(x: P(x))).", 3, "only on the sides of a comparison"),
        ("COUNT(a, b) * COUNT(b, c) = 1.", 1, r"'\*' on a SUM or COUNT"),
        ("COUNT(a, b) % 2 = COUNT(c).", 1, "'%' on a SUM or COUNT"),
        ("floor(COUNT(a, b) / 2) = 1.", 1, "'floor' on a SUM or COUNT"),
        ("COUNT(a, b) % 0 = 1.", 1, "a divisor above 0"),
        ("COUNT(a, b) / 0 = 1.", 1, "division by zero"),
        ("COUNT(a, b) = 3.", 1, "no world satisfies"),
    ],
)
def test_errors_name_the_place(line, column, message):
    with pytest.raises(RulesError, match=f"^f:4:{column}: .*{message}"):
        parse_rules(f"n = {{1, 2}}\nP(n)\nt = [1, [9]]\n{line}", "f")


@pytest.mark.parametrize(
    "line",
    [
        "P(9 ** 9 ** 9 ** 9).",
        "SUM(a, b, c: 1 IF P(a) ^ P(b) ^ P(c)) = 1.",
        "SUM(a: 1 / a IF P(a)) = 1.",
        "P(" + "2 ** " * 10_000 + "2).",
        "t = " + "[" * 100,
    ],
    ids=["power", "addends", "denominator", "chain", "table"],
)
def test_large_arithmetic_is_refused(line):
    with pytest.raises(TooLargeError, match=r"^f:3:\d+: "):
        parse_rules(f"n = {{1, ..., 1000}}\nP(n)\n{line}", "f")


def test_a_contradiction_with_a_sum_is_found():
    with pytest.raises(RulesError, match=r"(?s)no world satisfies.*COUNT\(a, b\) % 2 = 1"):
        MarkovNetwork(parse_rules("a.\nb.\nCOUNT(a, b) % 2 = 1."), [])


@pytest.mark.parametrize(("digits", "is_broken"), [([4, 2], False), ([4, 3], True)])
def test_a_failed_check_is_reported_as_a_tension(digits, is_broken):
    network = RuleSource(luhn(2)).build(atoms_of("Digit", 2, 10))
    found = tensions(network.compiled, np.clip(reading(digits), -12, 12))
    assert len(found) == is_broken


def test_soft_logic_and_constraints_refuse_sums_by_name():
    rule = "c => COUNT(a, b) >= 1."
    with pytest.raises(RulesError, match=r":1:1: found SUM or COUNT, which soft logic"):
        RuleSource(rule, kind="psl").build(["a", "b"])
    with pytest.raises(RulesError, match=r"^<query>"):
        RuleSource("1 a v b", kind="psl").build(["a", "b"]).marginal("COUNT(a, b) >= 1", [0, 0])
    with pytest.raises(RulesError, match=r":1:6: found SUM or COUNT, which a constraint"):
        hard_constraints(rule, ["a", "b", "c"])


@pytest.mark.parametrize("term", ["a % 2", "a ** 2", "a[0]", "COUNT(x: a)"])
def test_constraints_keep_to_their_own_arithmetic(term):
    with pytest.raises(RulesError, match=r":1:5: .*expected only \+ - \* / and abs"):
        parse_constraints(f"b < {term}.", ["a", "b"])
