"""A predicate's true atoms, written as a short text that determines them."""

import re
from collections.abc import Iterable
from itertools import product

from sensecert_reasoning.errors import RulesError, excerpt, suggestion
from sensecert_reasoning.language.canonical import canonical_atom, join_atom, split_atom, unquote
from sensecert_reasoning.language.rules import Rules

NO_ATOM = "(none)"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_VALUE = re.compile(rf"{_QUOTED}(?=\s|$)|\S+")
_ATOM = re.compile(rf'[^\s,(]+\((?:{_QUOTED}|[^")])*\)|[^\s,]+')


class Spelling:
    """How answers about all the `atoms` of one predicate are written. It needs no rules.

    `by_place` says that an answer has one value at each place, as in `4539` or `Red Green`. An atom's last
    argument is then the value, and the others are the place. Any other answer lists its atoms, as in
    `Seen(A), Seen(B)`.
    """

    def __init__(self, predicate: str, atoms: Iterable[str], *, by_place: bool) -> None:
        self.predicate, self.atoms = predicate, tuple(atoms)
        arguments = {atom: parts[1] for atom in self.atoms if by_place and (parts := split_atom(atom))}
        texts = _written(each[-1] for each in arguments.values())
        places: dict[tuple[str, ...], dict[str, str]] = {}
        for atom, (*place, value) in arguments.items():
            places.setdefault(tuple(place), {})[texts[value]] = atom
        self.places = tuple(places.values())
        """For each place, the atom behind each value. It is empty if answers list their atoms."""
        self.separator = " " * any(len(text) > 1 for text in texts.values())

    def text(self, true_atoms: Iterable[str]) -> str:
        true = set(true_atoms)
        if self.places:
            return self.separator.join(
                v for place in self.places for v, atom in place.items() if atom in true
            )
        return ", ".join(atom for atom in self.atoms if atom in true) or NO_ATOM

    def parse(self, text: str) -> tuple[str, ...]:
        """The true atoms that a text stands for, whether or not the rules allow them together."""
        found = f"found the answer {excerpt(text)!r}"
        if not self.places:
            listed = set() if text == NO_ATOM else set(map(canonical_atom, _ATOM.findall(text)))
            if unknown := listed.difference(self.atoms):
                raise RulesError(f"{found}, where {excerpt(min(unknown))!r} is no atom of {self.predicate}")
            return tuple(atom for atom in self.atoms if atom in listed)
        values = _VALUE.findall(text) if self.separator else list(text)
        if len(values) != len(self.places):
            unit = (
                "values with spaces between them" if self.separator else "characters, with any leading zeros"
            )
            raise RulesError(f"{found}, expected {len(self.places)} {unit}")
        for value, place in zip(values, self.places, strict=True):
            if value not in place:
                raise RulesError(f"{found}, where {value!r} is none of {excerpt(', '.join(place))}")
        return tuple(place[value] for value, place in zip(values, self.places, strict=True))


class Answers(Spelling):
    """The answers that one predicate can give. `atoms` adds those that sensors report and no rule declares.

    They are written by place if its last argument alone is marked `!`.
    """

    def __init__(self, rules: Rules, predicate: str, atoms: Iterable[str] = ()) -> None:
        database, by_place = rules.database, False
        declared = database.predicates if database else {}
        known = list(declared)
        if database and predicate in declared:
            domains = [database.domains[name] for name in declared[predicate].domains]
            own = [join_atom(predicate, row) for row in product(*domains)]
            by_place = declared[predicate].exclusive == (len(domains) - 1,)
        else:
            predicates = {atom: parts[0] for atom in (*atoms, *rules.atoms) if (parts := split_atom(atom))}
            own = [atom for atom, name in predicates.items() if name == predicate]
            known += dict.fromkeys(predicates.values())
        if not own:
            advice = suggestion(predicate, known, "expected one that the rules declare")
            raise RulesError(f"answer: found the unknown predicate {predicate!r}; {advice}")
        super().__init__(predicate, own, by_place=by_place)
        facts = database.facts if database else {}
        self.facts = frozenset(atom for atom in own if atom in facts and facts[atom].holds)
        """The atoms that evidence makes true. A network does not have them, unless they are sensed."""


def _written(constants: Iterable[str]) -> dict[str, str]:
    """Each constant without its quotes, unless they are needed to tell where it ends."""
    bare = {constant: unquote(constant) for constant in constants}
    if all(len(text) == 1 for text in bare.values()):
        return bare
    return {constant: text if re.fullmatch(r'[^\s"]+', text) else constant for constant, text in bare.items()}
