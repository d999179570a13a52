import pytest

from sensecert_reasoning import MarkovNetwork, RulesError, parse_rules


def complaint(lines):
    with pytest.raises(RulesError, match="no world satisfies") as error:
        MarkovNetwork(parse_rules("\n".join(lines), "f"), [])
    return [line.strip() for line in str(error.value).splitlines()[1:]]


def test_only_the_conflicting_rules_are_named():
    lines = ["x v y.", "a => b.", "9 !a", "b => x.", "a.", "y => a.", "at_most_one(a, b).", "!x."]
    assert complaint(lines) == ["f:2:1: a => b.", "f:5:1: a.", "f:7:1: at_most_one(a, b)."]


def test_a_rule_can_contradict_itself():
    assert complaint(["b.", "a ^ !a."]) == ["f:2:1: a ^ !a."]


def test_a_long_conflict_is_cut_short_and_says_so():
    lines = complaint(["x0.", *(f"x{i} => x{i + 1}." for i in range(30)), "!x30."])
    assert (len(lines), lines[0]) == (9, "some of the hard rules up to f:24:1, and")


def test_instances_of_one_rule_are_told_apart():
    lines = complaint(["c = {A, B}", "P(c)", "P(x).", "!P(B)."])
    assert lines == ["f:3:1: P(x). (on P(B))", "f:4:1: !P(B)."]
