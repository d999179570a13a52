"""The Markov logic network that joins sensors by rules."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.cache import CACHE
from sensecert_reasoning.errors import Place, RulesError, unknown_atom
from sensecert_reasoning.language.parser import parse_formula
from sensecert_reasoning.language.rules import Atom, Formula, Not, Rules, Total, mentions
from sensecert_reasoning.markov.bounds.multipliers import Method
from sensecert_reasoning.markov.bounds.search import DEFAULT_BUDGET
from sensecert_reasoning.markov.compiled import CompiledRules
from sensecert_reasoning.markov.decision import Decision
from sensecert_reasoning.markov.oracle import Event, Worlds
from sensecert_reasoning.regions.box import Bounds
from sensecert_reasoning.regions.partial_attack import Region
from sensecert_reasoning.timing import checkpoint


class MarkovNetwork:
    """A Markov logic network, compiled once for exact inference. Threads may share it.

    `sensed` names the atoms that sensors report, in the order of the last axis of all weights and boxes.
    `interior` names the atoms that are only inferred; by default those are all the others in the rules.
    `budget` limits the search for one bound on one box. Past it, bounds still hold but may not be exact.
    Evidence makes a predicate's unlisted atoms false, except in a query that names the predicate.
    """

    def __init__(
        self,
        rules: Rules,
        sensed: Sequence[str],
        interior: Sequence[str] | None = None,
        *,
        budget: int = DEFAULT_BUDGET,
    ) -> None:
        self.rules, self.budget, self.index = rules, budget, rules.declared(sensed, interior)
        self.atoms = tuple(self.index)
        self.sensed, self.interior = self.atoms[: len(sensed)], self.atoms[len(sensed) :]
        for rule in rules:
            checkpoint()
            if isinstance(rule.formula, Total) and rule.formula.scale:
                raise RulesError(
                    f'{rule.place}: found a rule of PSL; choose reasoner = "psl", or `reason --psl`'
                )
            if rule.squared:
                raise RulesError(
                    f"{rule.place}: found '^2', which Markov logic cannot read; "
                    "remove it, or choose the psl reasoner"
                )
            if not all(map(self.index.__contains__, rule.atoms)):
                self._require_known(mentions(rule.formula), rule.place)
        self.compiled = CompiledRules(rules, self.atoms, len(self.sensed), {})
        self._key = object()  # stands for the network in the cache, which must not keep it alive

    @property
    def log_worlds(self) -> float:
        """The natural log of the number of worlds that the hard rules allow."""
        return self.compiled.oracle.entropy

    @property
    def worlds(self) -> Worlds | None:
        """Every world that the hard rules allow, or None if they are too many to list."""
        return self.compiled.oracle.worlds

    def implied_by(self, classes: Sequence[str]) -> Floats:
        """[classes, atoms]: 1 or 0 where the hard rules make an atom true or false in a class, else NaN.

        A class that the hard rules forbid has NaN throughout.
        """
        support = [self.compiled.oracle.support(Event(self.index[name], True)) for name in classes]
        can_be_false, can_be_true = np.transpose(support, (2, 0, 1))
        return np.where(can_be_false == can_be_true, np.nan, can_be_true)

    def marginal(self, query: str, weights: ArrayLike) -> Floats:
        """The probability [...] of a formula at weights [..., n]. An infinite weight fixes an atom."""
        with self._query(query, None) as (model, atom):
            return model.marginal(atom, weights)

    def marginals(self, weights: ArrayLike) -> Floats:
        """The probability [..., atoms] of every atom at weights [..., n]."""
        return self.compiled.marginals(range(len(self.atoms)), weights)

    def bounds(self, query: str, box: Region, method: Method = "exact") -> Bounds:
        """Bounds on the probability of a formula, over all weights in the box that the hard rules allow.

        "grid", "random" and "gradient" are Algorithm 1 of Yang et al. (2022). They give looser bounds.
        """
        if method not in get_args(Method):
            raise ValueError(f"found the method {method!r}, expected one of {', '.join(get_args(Method))}")
        with self._query(query, method) as (model, atom):
            return model.bounds(atom, box, self.budget, method)

    def decision(self, classes: Sequence[str]) -> Decision:
        """The choice among two or more atoms, which may be interior and need not be exclusive."""
        return Decision(self.compiled, self.indices(classes), self.budget)

    def indices(self, classes: Sequence[str]) -> list[int]:
        """Where these atoms are in `atoms`."""
        self._require_known(map(Atom, classes), "classes")
        return [self.index[name] for name in classes]

    def formula(self, query: str) -> Formula:
        """A query as a ground formula over `atoms`."""
        place = Place("<query>")
        formula = parse_formula(query, place.source, self.rules)
        self._require_known(mentions(formula), place)
        return formula

    def verdict(self, query: str) -> Decision:
        """The choice between a formula's being true, which comes first, and its being false."""
        return CACHE.get((self._key, query, Decision), partial(self._compile_verdict, query))

    def _compile_verdict(self, query: str) -> Decision:
        network = self._opened(closed) if (closed := self.rules.closed_in(query)) else self
        formula, first = network.formula(query), len(network.atoms)
        both = {f"({query})": formula, f"!({query})": Not(formula)}
        model = CompiledRules(network.rules, network.atoms, len(self.sensed), both)
        decision = Decision(model, [first, first + 1], self.budget)
        for label in (0, 1):  # so that the cache measures it at its full size
            decision.sides(label)
        return decision

    @contextmanager
    def _query(self, query: str, method: Method | None) -> Iterator[tuple[CompiledRules, int]]:
        """Gives compiled rules with an atom that is true just when the query is."""
        if closed := self.rules.closed_in(query):
            with (
                CACHE.use((self._key, closed), partial(self._opened, closed), (query, method)) as network,
                network._query(query, method) as found,
            ):
                yield found
        elif query in self.index:
            yield self.compiled, self.index[query]
        else:
            with CACHE.use((self._key, query), partial(self._compile_query, query), method) as (model, atom):
                yield model or self.compiled, atom

    def _opened(self, predicates: frozenset[str]) -> "MarkovNetwork":
        rules = self.rules.opened(predicates)
        interior = tuple(dict.fromkeys(self.atoms + rules.atoms))[len(self.sensed) :]
        return MarkovNetwork(rules, self.sensed, interior, budget=self.budget)

    def _compile_query(self, query: str) -> tuple[CompiledRules | None, int]:
        """A query that is more than one atom is compiled with the rules, as an extra atom."""
        formula = self.formula(query)
        if isinstance(formula, Atom):
            return None, self.index[formula.name]
        # The query's own text is a name that no atom has.
        return CompiledRules(self.rules, self.atoms, len(self.sensed), {query: formula}), len(self.atoms)

    def _require_known(self, atoms: Iterable[Atom], place: Place | str) -> None:
        for atom in atoms:
            checkpoint()
            if atom.name not in self.index:
                raise unknown_atom(atom.name, self.atoms, atom.place or place)
