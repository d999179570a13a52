from itertools import combinations
from random import Random

import pytest

from benchmarks.suite.reasoning import hierarchy, lexicon
from sensecert_reasoning import MarkovNetwork, TooLargeError, parse_rules
from sensecert_reasoning.markov.compile.diagram import compile_diagram

TREE = [f"1 x{i} <=> x{(i - 1) // 2}" for i in range(1, 511)]
LADDER = [
    f"1 {a}{i} <=> {b}{i + step}"
    for i in range(100)
    for a, b, step in [("a", "a", 1), ("b", "b", 1), ("a", "b", 0)]
]


@pytest.mark.parametrize(
    "lines",
    [TREE, LADDER, hierarchy(6, 3).lines, lexicon(50, "").lines],
    ids=["tree", "ladder", "hierarchy", "lexicon"],
)
def test_thin_rules_stay_narrow_in_any_order(lines):
    rules = parse_rules("\n".join(Random(0).sample(lines, len(lines))))
    diagram = compile_diagram(rules.rules, rules.atoms, rules.source)
    assert max(len(layer.edges) for layer in diagram.layers) <= 1024


def test_entangled_rules_are_refused():
    rules = parse_rules("\n".join(f"1 x{i} <=> x{j}" for i, j in combinations(range(40), 2)), "f")
    with pytest.raises(TooLargeError, match=r"^f:\d+:1: .*too large or entangled.* of 40"):
        MarkovNetwork(rules, [])


def test_too_many_atoms_are_refused():
    with pytest.raises(TooLargeError, match="50,001 atoms"):
        MarkovNetwork(parse_rules(""), [f"x{i}" for i in range(50_001)])
