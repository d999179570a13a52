"""Orders of the atoms that tend to keep a diagram narrow. Each suits another shape of rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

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
    starts: tuple[Iterable[str], ...] = (
        [name for group in groups for name in group],
        _depth_first(_spanning_forest(links, written)),
        _spanning_forest(rules, written),
        [],
    )
    return list(dict.fromkeys(tuple(dict.fromkeys((*start, *written, *atoms))) for start in starts))


def _spanning_forest(rules: Sequence[Rule], roots: Sequence[str]) -> dict[str, str | None]:
    """The parent of each atom, in the order of a breadth-first search along the rules."""
    rules_of = defaultdict(list)
    for index, rule in enumerate(rules):
        for name in rule.atoms:
            rules_of[name].append(index)
    parents: dict[str, str | None] = {}
    entered: set[int] = set()
    for root in roots:
        parents.setdefault(root, None)
        reached = [root]
        for name in reached:
            near = (other for index in rules_of[name] if index not in entered for other in rules[index].atoms)
            children = {other: name for other in near if other not in parents}
            entered.update(rules_of[name])
            parents |= children
            reached += children
    return parents


def _depth_first(parents: dict[str, str | None]) -> Iterator[str]:
    """The forest with each largest subtree last, so that at most log2(atoms) ancestors wait at a time."""
    size: Counter[str | None] = Counter()
    children = defaultdict(list)
    for name, parent in reversed(parents.items()):
        size[parent] += size[name] + 1
        children[parent].append(name)
    waiting = children[None]
    while waiting:
        yield (name := waiting.pop())
        waiting += sorted(children[name], key=lambda child: -size[child])
