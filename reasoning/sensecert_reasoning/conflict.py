"""Finds the few hard rules behind a contradiction."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from textwrap import shorten

from sensecert_reasoning.diagram import compile_diagram
from sensecert_reasoning.errors import RulesError, TooLargeError
from sensecert_reasoning.rules import Rule, Rules

# Each rule named costs a bisection, and a longer list helps no reader.
_MAX_NAMED = 8


def contradiction(rules: Rules) -> RulesError:
    """The error for hard rules that allow no world, naming a set from which no rule can be spared."""
    suspects = [rule for rule in rules if rule.weight is None]
    culprits: list[Rule] = []
    while suspects and len(culprits) < _MAX_NAMED:
        # culprits + suspects is contradictory; the shortest prefix that keeps it so ends in a culprit.
        needed = bisect_left(range(len(suspects)), True, key=lambda k: _conflict(culprits + suspects[:k]))
        del suspects[needed:]
        if suspects:
            culprits.append(suspects.pop())
    instances = Counter(rule.place for rule in rules)
    lines = [_describe(rule, instances[rule.place] > 1) for rule in reversed(culprits)]
    if suspects and not _conflict(culprits):
        lines.insert(0, f"  some of the hard rules up to {suspects[-1].place}, and")
    heading = f"{culprits[0].place}: found hard rules that no world satisfies; drop one or give it a weight:"
    return RulesError("\n".join([heading, *lines]))


def _describe(rule: Rule, is_one_of_many: bool) -> str:
    instance = f" (on {shorten(', '.join(rule.atoms), 100)})" if is_one_of_many else ""
    return f"  {rule.place}: {shorten(rule.text, 100)}{instance}"


def _conflict(rules: Sequence[Rule]) -> bool:
    """Whether the rules provably allow no world."""
    subset = Rules(tuple(rules))
    try:
        return compile_diagram(rules, subset.atoms, subset.source) is None
    except TooLargeError:
        return False
