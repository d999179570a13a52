"""Finds contradictions among hard rules, and the few rules behind each, within a fixed amount of work."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sensecert_reasoning.errors import RulesError, excerpt
from sensecert_reasoning.language.rules import Atom, Formula, Not, Rule, Rules, Total
from sensecert_reasoning.markov.compile.layers import race
from sensecert_reasoning.markov.compile.ordering import rules_of_atoms
from sensecert_reasoning.timing import checking, checkpoint

# A longer list helps no reader.
_MAX_NAMED = 8
# Compiling steps for the whole search: about a second.
_MAX_WORK = 3_000_000
# Ordering and numbering one mention of an atom takes about as long as this many steps.
_MENTION_WORK = 16


def forced_conflict(hard: Sequence[Rule]) -> list[int]:
    """Follows the values that hard rules force, which finds most contradictions without compiling.

    Gives the indices of a rule that those values break and of the rules that forced them, or else none.
    """
    unsettled = [len(rule.atoms) for rule in hard]
    ready = [index for index, count in enumerate(unsettled) if count <= 1]
    rules_of = rules_of_atoms(hard) if ready else {}
    values: dict[str, bool] = {}
    reasons: dict[str, int] = {}
    for index in checking(ready):
        formula, left = hard[index].formula, [name for name in hard[index].atoms if name not in values]
        if not left:
            if not _holds(formula, values):
                return _with_causes(index, hard, reasons)
            continue
        [name], allowed = left, []
        for value in (False, True):
            values[name] = value
            allowed += [value] if _holds(formula, values) else []
        del values[name]
        if not allowed:
            return _with_causes(index, hard, reasons)
        if len(allowed) == 1:
            values[name], reasons[name] = allowed[0], index
            for other in rules_of[name]:
                unsettled[other] -= 1
                if unsettled[other] == 1:
                    ready.append(other)
    return []


def _holds(formula: Formula, values: Mapping[str, bool]) -> bool:
    if isinstance(formula, Atom):
        return values[formula.name]
    if isinstance(formula, Not):
        return not _holds(formula.operand, values)
    checkpoint()
    each = [_holds(operand, values) for operand in formula.operands]
    return formula.holds(each) if isinstance(formula, Total) else formula.least <= sum(each) <= formula.most


def _with_causes(broken: int, hard: Sequence[Rule], reasons: dict[str, int]) -> list[int]:
    found = [broken]
    for index in checking(found):
        found += [reasons.pop(name) for name in hard[index].atoms if name in reasons]
    return found


def contradiction(hard: list[Rule], linked: Sequence[int]) -> RulesError:
    """The error for hard rules that allow no world.

    `linked` indexes some of the hard rules that are enough for that, the likeliest first.
    """
    culprits, suspects = _Search().narrow(hard, linked)
    instances = Counter(rule.place for rule in checking(hard))
    lines = [_describe(rule, instances[rule.place] > 1) for rule in reversed(culprits)]
    sources = {rule.place: rule for rule in checking(suspects)}
    if len(sources) > _MAX_NAMED:
        lines.insert(0, f"  some of the hard rules up to {suspects[-1].place}{', and' * bool(lines)}")
    elif sources:
        lines[:0] = ["  some instances of", *(f"  {_describe(rule, False)}" for rule in sources.values())]
    place = (culprits[0] if culprits else suspects[-1]).place
    heading = f"{place}: found hard rules that no world satisfies; drop one or give it a weight:"
    return RulesError("\n".join([heading, *lines]))


def _describe(rule: Rule, is_one_of_many: bool) -> str:
    instance = f" (on {excerpt(', '.join(rule.atoms[:100]))})" if is_one_of_many else ""
    return f"  {rule.place}: {excerpt(rule.text)}{instance}"


class _UndecidedError(Exception):
    """The work that is left cannot tell whether some rules conflict."""


class _Search:
    def __init__(self) -> None:
        self._work_left = _MAX_WORK

    def narrow(self, rules: list[Rule], linked: Sequence[int]) -> tuple[list[Rule], list[Rule]]:
        """The rules that the conflict surely needs, last first, and the others that it may need."""
        culprits: list[Rule] = []
        suspects = [rules[index] for index in sorted(linked)]
        try:
            # Most conflicts are small, however many rules are linked to them.
            count = 64
            while 8 * count <= len(linked):
                if self._conflict(nearest := [rules[index] for index in sorted(linked[:count])]):
                    suspects = nearest
                    break
                count *= 4
            step = 1
            while suspects:
                if self._conflict(culprits + suspects[:-step]):
                    del suspects[-step:]
                    step *= 2
                elif step > 1:
                    step //= 2
                elif len(culprits) < _MAX_NAMED:
                    culprits.append(suspects.pop())
                else:
                    break
        except _UndecidedError:
            pass
        return culprits, suspects

    def _conflict(self, rules: list[Rule]) -> bool:
        self._work_left -= _MENTION_WORK * sum(rule.size for rule in checking(rules))
        if self._work_left <= 0:
            raise _UndecidedError
        outcome = race(rules, Rules(tuple(rules)).atoms, total_work=self._work_left)
        self._work_left -= outcome.work
        if outcome.layers is None:
            raise _UndecidedError
        return not outcome.has_a_world
