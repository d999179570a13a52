"""Soft logic as the reasoner."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.cache import CACHE
from sensecert_reasoning.errors import Place, RulesError
from sensecert_reasoning.language.parser import parse_formula
from sensecert_reasoning.language.rules import Atom, Rules
from sensecert_reasoning.regions.box import Bounds
from sensecert_reasoning.regions.partial_attack import Region
from sensecert_reasoning.soft.admm import Effort, Solution, Solver
from sensecert_reasoning.soft.decision import SoftDecision
from sensecert_reasoning.soft.hinges import as_matrix, atom_index, compile_hinges
from sensecert_reasoning.soft.lukasiewicz import Form, as_clause
from sensecert_reasoning.soft.model import SoftModel
from sensecert_reasoning.soft.polytope import Polytope

DEFAULT_TIE = 1.0
_TIES = (1e-6, 1e6)
_EFFORT = Effort()


class SoftLogic:
    """Probabilistic soft logic, in which atoms have truth values from 0 to 1. Threads may share it.

    `sensed` and `interior` are as in `MarkovNetwork`. Each atom costs `tie / 2` times its squared distance
    from expit(weight), or from 1/2 if it is interior. What `Reasoner` calls a probability is here a truth
    value in the most probable state.
    """

    def __init__(
        self,
        rules: Rules,
        sensed: Sequence[str],
        interior: Sequence[str] | None = None,
        *,
        tie: float = DEFAULT_TIE,
        effort: Effort = _EFFORT,
    ) -> None:
        place = Place(rules.source)
        if not _TIES[0] <= tie <= _TIES[1]:
            raise RulesError(f"found the tie {tie:g}, expected {_TIES[0]:g} to {_TIES[1]:g}")
        self.rules, self.tie, self._index = rules, tie, rules.declared(sensed, interior)
        self.atoms = tuple(self._index)
        self.sensed = self.atoms[: len(sensed)]
        if not self.atoms:
            raise RulesError(f"{place}: found no atom, expected at least one")
        self._effort, self._key = effort, object()
        hinges = compile_hinges(rules, self._index, tie)
        self.model = SoftModel(Solver(hinges, Polytope(hinges, place), effort), len(self.sensed))

    def most_probable(self, weights: ArrayLike) -> Solution:
        """The state [..., atoms] of least cost at weights [..., n], and a bound on the solver's error."""
        return self.model.solve(weights)

    def marginal(self, query: str, weights: ArrayLike) -> Floats:
        """The truth value [...] of a query in the most probable state."""
        with self._open_for(query) as logic:
            form, offset = logic._query(query)
            return np.asarray((logic.most_probable(weights).states @ form.toarray()[0] + offset).clip(0, 1))

    def bounds(self, query: str, box: Region) -> Bounds:
        """Bounds on that truth value, over a box."""
        with self._open_for(query) as logic:
            return logic.model.bounds(*logic._query(query), box)

    def decision(self, classes: Sequence[str]) -> SoftDecision:
        """The choice of the truest among two or more atoms."""
        return SoftDecision(self.model, classes, [atom_index(c, self._index, "classes") for c in classes])

    def verdict(self, query: str) -> NoReturn:
        """Refused, since a truth value from 0 to 1 does not say where true ends and false begins."""
        raise RulesError(
            "<query>: in soft logic a formula has a degree of truth, not the label true or false; "
            "`sensecert reason` bounds that degree"
        )

    def _open_for(self, query: str) -> AbstractContextManager["SoftLogic"]:
        """Gives a reasoner in which the predicates that the query names are open."""
        if not (closed := self.rules.closed_in(query)):
            return nullcontext(self)

        def build() -> SoftLogic:
            rules = self.rules.opened(closed)
            interior = tuple(dict.fromkeys(self.atoms + rules.atoms))[len(self.sensed) :]
            return SoftLogic(rules, self.sensed, interior, tie=self.tie, effort=self._effort)

        return CACHE.use((self._key, closed), build, query)

    def _query(self, query: str) -> "tuple[csr_array[np.float64], float]":
        """Coefficients [1, atoms] and an offset: the truth value, before it is clipped to [0, 1]."""
        place = Place("<query>")
        formula = Atom(query) if query in self._index else parse_formula(query, place.source, self.rules)
        for holds in (True, False):
            if (clause := as_clause(formula, holds)) is not None:
                form, offsets = as_matrix([(Form(clause), place)], self._index)
                return (-form, 1 - offsets.item()) if holds else (form, offsets.item())
        raise RulesError(
            f"{place}: found {query!r}; in soft logic a query is a conjunction such as `a ^ !b`, "
            "or a clause such as `a ^ b => c v d`"
        )
