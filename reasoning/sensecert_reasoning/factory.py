"""The one place where rules and their settings become a reasoner."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sensecert_reasoning.bayes.file import parse_bayes
from sensecert_reasoning.bayes.network import BayesianTree
from sensecert_reasoning.errors import RulesError
from sensecert_reasoning.language.canonical import canonical_atom
from sensecert_reasoning.language.parser import parse_program
from sensecert_reasoning.language.rules import Rules
from sensecert_reasoning.markov.bounds.search import DEFAULT_BUDGET
from sensecert_reasoning.markov.compile.diagram import MAX_ATOMS
from sensecert_reasoning.markov.network import MarkovNetwork

if TYPE_CHECKING:
    from sensecert_reasoning.soft import SoftLogic


@dataclass(frozen=True)
class RuleSource:
    """Everything that a reasoner is built from. It can be a cache key, and be sent to another process.

    `rules` is the text of a file, which errors call `name`, or rules that are already ground. `interior`
    may name a predicate, which stands for all its atoms, and need not name a declared one that has no
    sensed atom. A setting that is None takes its default. `dialect` and `folder` are those of
    `parse_program`. A source that `prefers_own_syntax` never asks whether text that we can read is PSL's.
    """

    rules: str | Rules
    name: str = "<rules>"
    kind: Literal["mln", "bayes", "psl"] = "mln"
    constants: tuple[tuple[str, tuple[str, ...]], ...] = ()
    evidence: tuple[tuple[str, bool | float | None], ...] = ()
    interior: tuple[str, ...] | None = None
    tie: float | None = None
    budget: int | None = None
    dialect: str | None = None
    folder: Path | None = None
    prefers_own_syntax: bool = False

    def build(
        self, sensed: Sequence[str], query: str | None = None
    ) -> "MarkovNetwork | BayesianTree | SoftLogic":
        """The reasoner over these sensed atoms.

        Evidence makes a predicate's unlisted atoms false. With a `query`, it does not do so for the
        predicates that the query names. Without one, those atoms are false for every query.
        """
        rules, interior = self.rules, self.interior
        if isinstance(rules, str):
            if self.kind == "bayes":
                return parse_bayes(rules, sensed, self.name)
            may_be_psl = self.kind == "psl" and not self.prefers_own_syntax
            program = parse_program(rules, self.name, self.dialect, folder=self.folder, may_be_psl=may_be_psl)
            is_psl = "psl" in program.dialects  # PSL has only the atoms that are listed
            rules = program.ground(
                dict(self.constants),
                dict.fromkeys(interior or () if is_psl else ()) | dict(self.evidence),
                sensed,
                query=query or "",
                stay_closed=query is None,
                max_atoms=MAX_ATOMS if self.kind == "mln" and not is_psl else None,
            )
            if interior is not None:
                interior = _with_predicates_expanded(interior, rules, set(map(canonical_atom, sensed)))
        if self.kind == "psl":
            from sensecert_reasoning.soft import DEFAULT_TIE, SoftLogic  # its solver is slow to import

            return SoftLogic(rules, sensed, interior, tie=DEFAULT_TIE if self.tie is None else self.tie)
        budget = DEFAULT_BUDGET if self.budget is None else self.budget
        return MarkovNetwork(rules, sensed, interior, budget=budget)


def _with_predicates_expanded(names: Sequence[str], rules: Rules, sensed: set[str]) -> tuple[str, ...]:
    predicates = {atom: atom.partition("(")[0] for atom in rules.atoms if "(" in atom and atom not in sensed}
    atoms = [name for name in names if name not in predicates.values()]
    atoms += [atom for atom, predicate in predicates.items() if predicate in names]
    declared = rules.database.predicates if rules.database else {}
    unsensed = declared.keys() - {atom.partition("(")[0] for atom in sensed}
    listed = set(map(canonical_atom, atoms))
    for atom, name in predicates.items():
        if name in declared and name not in unsensed and atom not in listed:
            raise RulesError(
                f"{declared[name].place}: no sensor reports {atom!r}, though some report {name}; "
                "make its domains match the sensors, whose tiles count from 0, or list the atom as interior"
            )
    return (*atoms, *(atom for atom, name in predicates.items() if name in unsensed and atom not in listed))
