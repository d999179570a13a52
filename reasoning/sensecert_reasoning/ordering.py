"""Orders of the atoms that tend to keep a diagram narrow. Each suits another shape of rules."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

from sensecert_reasoning.rules import Rule

# Rules over more atoms than this are groups: a depth-first walk that entered them would lose its branch.
_LINK_WIDTH = 3


def candidate_orders(rules: Sequence[Rule], atoms: Sequence[str]) -> list[tuple[str, ...]]:
    """Distinct orders of `atoms`: for classes with attributes, for trees, for strips, and as written."""
    degree = Counter(name for rule in rules for name in rule.atoms)
    written = list(degree)
    groups = [rule.atoms for rule in rules if len(rule.atoms) > _LINK_WIDTH]
    groups.sort(key=lambda group: -sum(degree[name] for name in group) / len(group))
    links = [rule for rule in rules if len(rule.atoms) <= _LINK_WIDTH]
    starts = (
        [name for group in groups for name in group],
        _walk(links, written, degree, depth_first=True),
        _walk(rules, written, degree, depth_first=False),
        [],
    )
    return list(dict.fromkeys(tuple(dict.fromkeys((*start, *written, *atoms))) for start in starts))


def _walk(rules: Sequence[Rule], roots: list[str], degree: Counter[str], depth_first: bool) -> Iterator[str]:
    """Atoms as a search of the rules meets them, the least connected neighbour first."""
    rules_of = defaultdict(list)
    for index, rule in enumerate(rules):
        for name in rule.atoms:
            rules_of[name].append(index)
    seen: set[str] = set()
    entered: set[int] = set()
    for root in roots:
        waiting = deque([root])
        while waiting:
            name = waiting.popleft()
            if name in seen:
                continue
            seen.add(name)
            yield name
            near = [other for i in rules_of[name] if i not in entered for other in rules[i].atoms]
            entered.update(rules_of[name])
            near.sort(key=degree.__getitem__)
            if depth_first:
                waiting.extendleft(reversed(near))
            else:
                waiting.extend(near)
