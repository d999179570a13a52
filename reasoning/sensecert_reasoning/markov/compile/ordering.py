"""Orders of the atoms that tend to keep a diagram narrow. Each suits another shape of rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import gcd, inf

from sensecert_reasoning.language.rules import Rule, mentions, totals
from sensecert_reasoning.timing import checking, checkpoint

# Rules over more atoms than this are groups: a depth-first walk that entered them would lose its branch.
_LINK_WIDTH = 3

# The indices of each atom's rules, in order of first mention. Rules with no atom are under None.
RulesOf = Mapping[str | None, Sequence[int]]


def rules_of_atoms(rules: Sequence[Rule]) -> RulesOf:
    rules_of: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, rule in enumerate(rules):
        checkpoint()
        for name in rule.atoms or (None,):
            rules_of[name].append(index)
    return dict(rules_of)


def nearest_first(rules: Sequence[Rule], roots: Sequence[str]) -> list[int]:
    """The indices of the rules that have no atom, and then of those linked to `roots`, nearest first."""
    rules_of = rules_of_atoms(rules)
    near = _spanning_forest(rules, rules_of, roots)
    return list(dict.fromkeys(index for name in checking((None, *near)) for index in rules_of.get(name, ())))


def candidate_orders(
    rules: Sequence[Rule], rules_of: RulesOf, atoms: Sequence[str], group_of: Mapping[str, int]
) -> list[tuple[str, ...]]:
    """Distinct orders of `atoms`: for sums, for classes with attributes, for trees, for strips, as written.

    `group_of` numbers the sets of atoms that exclude each other.
    """
    written = [name for name in rules_of if name is not None]
    groups = [rule.atoms for rule in rules if len(rule.atoms) > _LINK_WIDTH]
    groups.sort(key=lambda group: -sum(len(rules_of[name]) for name in checking(group)) / len(group))
    units_first = _units_first(rules, written, group_of)
    starts: tuple[Iterable[str], ...] = (
        *([units_first] if units_first else []),
        [name for group in checking(groups) for name in group],
        _depth_first(_spanning_forest(rules, rules_of, written, _LINK_WIDTH)),
        _spanning_forest(rules, rules_of, written),
        [],
    )
    return list(dict.fromkeys(tuple(dict.fromkeys((*start, *written, *atoms))) for start in checking(starts)))


def order_of_groups(
    rules: Sequence[Rule], rules_of: RulesOf, atoms: Sequence[str], group_of: Mapping[str, int]
) -> tuple[str, ...]:
    """Outwards from the largest exclusive set, with each set in one piece: for lexicons, and for chains."""
    sizes = Counter(group_of.values())
    roots = sorted(group_of, key=lambda name: -sizes[group_of[name]])
    pieces: defaultdict[int | str, list[str]] = defaultdict(list)
    for name in checking(dict.fromkeys((*_spanning_forest(rules, rules_of, roots), *atoms))):
        pieces[group_of.get(name, name)].append(name)
    return tuple(name for piece in pieces.values() for name in piece)


def _units_first(rules: Sequence[Rule], written: Sequence[str], group_of: Mapping[str, int]) -> list[str]:
    """Atoms outside sums, and then the digits from the units up, so that only a carry links the columns."""
    unit: dict[int | str, int] = {}
    for total in (total for rule in checking(rules) for total in totals(rule.formula) if not total.modulus):
        own: dict[int | str, int] = {}
        for operand, weight in zip(total.operands, total.weights, strict=True):
            for atom in mentions(operand):
                digit = group_of.get(atom.name, atom.name)
                own[digit] = gcd(own.get(digit, 0), weight)
        unit.update((digit, size) for digit, size in own.items() if digit not in unit)
    return sorted(written, key=lambda name: unit.get(group_of.get(name, name), 0)) if unit else []


def _spanning_forest(
    rules: Sequence[Rule], rules_of: RulesOf, roots: Sequence[str], width: float = inf
) -> dict[str, str | None]:
    """The parent of each atom, in the order of a breadth-first search along rules up to `width` atoms."""
    parents: dict[str, str | None] = {}
    entered = bytearray(len(rules))
    for root in roots:
        reached = [] if root in parents else [root]
        parents.setdefault(root, None)
        for name in reached:
            for index in rules_of.get(name, ()):
                if not entered[index] and len(near := rules[index].atoms) <= width:
                    checkpoint()
                    entered[index] = True
                    for other in near:
                        if other not in parents:
                            parents[other] = name
                            reached.append(other)
    return parents


def _depth_first(parents: dict[str, str | None]) -> Iterator[str]:
    """The forest with each largest subtree last, so that at most log2(atoms) ancestors wait at a time."""
    size: Counter[str | None] = Counter()
    children = defaultdict(list)
    for name, parent in checking(reversed(parents.items())):
        size[parent] += size[name] + 1
        children[parent].append(name)
    waiting = children[None]
    while waiting:
        checkpoint()
        yield (name := waiting.pop())
        waiting += sorted(children[name], key=lambda child: -size[child])
