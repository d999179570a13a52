"""Derives each class's attribute labels from the rules, so that data needs only class labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from sensecert.errors import InvalidRequestError, as_invalid_request, suggest
from sensecert_reasoning import MarkovNetwork, Rules, canonical_atom, exactly_one, parse_program, quote_atom
from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.errors import excerpt, suggestion


@dataclass(frozen=True)
class Level:
    """A coarser choice than the class. `of_class` gives the index in `atoms` that each class implies."""

    atoms: tuple[str, ...]
    of_class: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Knowledge:
    """The classes, the rules, and the attribute labels that follow from them. Build it with `of`.

    `attributes` are the other atoms that get a sensor, and `interior` those that get none. `truth`
    [classes, atoms] is 1 or 0 where the hard rules decide an atom for a class, and NaN where they do not.
    """

    classes: tuple[str, ...]
    attributes: tuple[str, ...]
    interior: tuple[str, ...]
    truth: Floats
    rules: str | None
    levels: Mapping[str, Level] = field(default_factory=dict)

    @property
    def atoms(self) -> tuple[str, ...]:
        """The atoms that get a sensor, in the order of a network's logits."""
        return self.classes + self.attributes

    @property
    def identity(self) -> tuple[object, ...]:
        return self.atoms, self.rules, self.truth, *self.levels.items()

    @cached_property
    def reasoner(self) -> MarkovNetwork:
        """The rules as a network over `atoms`, with the added rule that exactly one class is true."""
        rules = parse_program(self.rules or "").ground(sensed=self.atoms)
        return _with_one_label(rules, self.classes, self.atoms, self.interior)

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        rules: str | None = None,
        source: str = "rules.mln",
        levels: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """From the text of `rules`. An atom gets a sensor if it is true of one class and false of another.

        The atoms of `levels` get none, since the class sensor's votes are pooled for them.
        """
        names = tuple(map(canonical_atom, classes))
        if len(names) < 2:
            raise InvalidRequestError(f"found the classes {list(names)}; training needs two or more")
        if rules is None:
            if levels:
                raise InvalidRequestError(
                    "levels need rules that say which of their atoms each class implies"
                )
            return cls(names, (), (), np.eye(len(names)), None)
        with as_invalid_request():
            ground = parse_program(rules, source).ground(sensed=names)
            others = [atom for atom in ground.atoms if atom not in names]
            if absent := [name for name in names if name not in ground.atoms]:
                rule = f"exactly_one({excerpt(', '.join(map(quote_atom, names)), 200)})."
                advice = suggestion(absent[0], others, f"list all the classes in one rule: {rule}")
                raise InvalidRequestError(
                    f"{source}: no rule mentions the data's class {absent[0]!r}; {advice}"
                )
            truth = _with_one_label(ground, names, names, others).implied_by(names)
        if (forbidden := np.isnan(truth.diagonal())).any():
            raise InvalidRequestError(
                f"{source}: the hard rules forbid the class {names[forbidden.argmax()]!r}"
            )
        columns = dict(zip((*names, *others), truth.T, strict=True))
        chosen = {name: _level(name, atoms, names, columns) for name, atoms in (levels or {}).items()}
        pooled = [
            atom in others and any(atom in level.atoms for level in chosen.values()) for atom in columns
        ]
        sensed = (truth == 0).any(axis=0) & (truth == 1).any(axis=0) & ~np.array(pooled)
        attributes = tuple(atom for atom, kept in zip(others, sensed[len(names) :], strict=True) if kept)
        interior = tuple(atom for atom in others if atom not in attributes)
        return cls(names, attributes, interior, truth[:, sensed], rules, chosen)

    def without_rules(self) -> Self:
        return self.of(self.classes)

    @classmethod
    def from_table(cls, classes: Sequence[str], holders: Mapping[str, Collection[str]]) -> Self:
        """Writes rules by which each attribute is true of exactly the classes that `holders` lists for it."""
        lines = [f"exactly_one({', '.join(map(quote_atom, classes))}).", ""]
        for attribute, names in holders.items():
            lines.append(f"{quote_atom(attribute)} <=> {' v '.join(map(quote_atom, names))}.")
        return cls.of(classes, "\n".join(lines) + "\n")


def _level(name: str, atoms: Sequence[str], classes: Sequence[str], columns: Mapping[str, Floats]) -> Level:
    atoms = tuple(map(canonical_atom, atoms))
    if absent := [atom for atom in atoms if atom not in columns]:
        raise InvalidRequestError(
            f"level {name!r}: no rule mentions {absent[0]!r}; {suggest(absent[0], columns)}"
        )
    implied = np.stack([columns[atom] == 1 for atom in atoms], axis=1)
    for label, count in zip(classes, implied.sum(axis=1), strict=True):
        if count != 1:
            raise InvalidRequestError(f"level {name!r}: {label!r} implies {count} of its atoms; expected one")
    return Level(atoms, tuple(implied.argmax(axis=1).tolist()))


def _with_one_label(
    rules: Rules, classes: Sequence[str], sensed: Sequence[str], interior: Sequence[str]
) -> MarkovNetwork:
    return MarkovNetwork(Rules((*rules, *exactly_one(classes)), rules.source), sensed, interior)
