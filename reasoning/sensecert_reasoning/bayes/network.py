"""A Bayesian network as the reasoner: sensors are its leaves, and tables join them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

from sensecert_reasoning.arrays import EPSILON, Bools, Floats, cache_size, restore_infinities
from sensecert_reasoning.bayes.tree import Node, Tree
from sensecert_reasoning.errors import RulesError, suggestion
from sensecert_reasoning.interfaces import Decider
from sensecert_reasoning.markov.bounds.search import DEFAULT_BUDGET
from sensecert_reasoning.regions.box import Bounds, Box, Margin, weight_rows
from sensecert_reasoning.regions.partial_attack import Region, bounds_over

# Two classes that share up to this many sensors have every corner of those tried.
MAX_SHARED_SENSORS = 10
_TOLERANCE = 1e-9
# What a tree holds for each atom, in numbers of eight bytes.
_CELLS_AN_ATOM = 8


class BayesianTree:
    """A Bayesian network whose leaves are sensed atoms. `parse_bayes` builds it, and threads may share it.

    A sensed atom is true with probability expit(weight). A query is an atom, or `!` and an atom.
    """

    def __init__(self, sensed: Sequence[str], nodes: dict[str, Node]) -> None:
        self.sensed, self.atoms = tuple(sensed), (*sensed, *nodes)
        self._nodes = list(nodes.values())
        self._rooted = lru_cache(cache_size(_CELLS_AN_ATOM * len(self.atoms)))(self._find_tree)

    def marginal(self, query: str, weights: ArrayLike) -> Floats:
        """The probability [...] of a query at weights [..., n]."""
        return _marginal(self._tree(query), weights)

    def bounds(self, query: str, box: Region) -> Bounds:
        """The least and greatest probability of a query."""
        return _bounds(self._tree(query), box)

    def decision(self, classes: Sequence[str]) -> "TreeDecision":
        """The choice among two or more queries, such as a node and its negation."""
        return TreeDecision(classes, [self._tree(name) for name in classes])

    def verdict(self, query: str) -> "TreeDecision":
        """The choice between a query's being true, which comes first, and its being false."""
        trees = [self._tree(query), self._tree(query, negated=True)]
        return TreeDecision([f"({query})", f"!({query})"], trees)

    def _tree(self, query: str, *, negated: bool = False) -> Tree:
        name = query if query in self.atoms else query.strip().removeprefix("!").strip()
        if name not in self.atoms:
            advice = suggestion(name, self.atoms, "expected a node or a sensed atom, or ! and one of those")
            raise RulesError(f"found the unknown atom {name!r}; {advice}")
        return self._rooted(self.atoms.index(name), (name in (query, query.strip())) != negated)

    def _find_tree(self, atom: int, plain: bool) -> Tree:
        answer = Node((atom,), np.array([not plain, plain], dtype=np.float64))
        return Tree(len(self.atoms), [*self._nodes, answer], len(self.sensed))


class TreeDecision(Decider):
    """Decides among the roots of some trees, which may share sensors."""

    def __init__(self, classes: Sequence[str], trees: Sequence[Tree]) -> None:
        super().__init__(classes, DEFAULT_BUDGET)
        self._trees = trees

    def marginals(self, weights: ArrayLike) -> Floats:
        return np.stack([_marginal(tree, weights) for tree in self._trees], axis=-1)

    def bounds(self, label: int, box: Region) -> Bounds:
        return _bounds(self._trees[self._checked(label)], box)

    def sides(self, label: int) -> tuple[Bools, Bools]:
        own, rivals = self._contest(label)
        return (
            own.may_rise | np.any([tree.may_fall for tree in rivals.values()], axis=0),
            own.may_fall | np.any([tree.may_rise for tree in rivals.values()], axis=0),
        )

    def _lead(self, label: int, rival: int, weights: Floats) -> Floats:
        return _lead(self._trees[label], self._trees[rival], weights)

    def _contest(self, label: int) -> tuple[Tree, dict[int, Tree]]:
        rivals = dict(enumerate(self._trees))
        return rivals.pop(self._checked(label)), rivals

    def _leads(self, label: int, rival: int, box: Box, sign_only: bool) -> Floats:
        own, rivals = self._contest(label)
        low, high = box.low[None], box.high[None]
        leads = np.full(len(self._trees), -np.inf)
        for other, tree in rivals.items():
            leads[other] = _least_lead(own, tree, low, high, self._budget * (other == rival), sign_only)[0][0]
        return leads

    def _margin(self, label: int, sign_only: bool, box: Box, budget: int) -> Margin:
        own, rivals = self._contest(label)
        low, high = map(restore_infinities, box.rows(len(own.leaves)))
        each = [_least_lead(own, rival, low, high, budget, sign_only) for rival in rivals.values()]
        values, corners, exact = map(np.stack, zip(*each, strict=True))
        worst = values.argmin(axis=0), np.arange(len(low))
        rival = np.array(list(rivals))[worst[0]]
        return Margin(values[worst], rival, corners[worst], exact[worst]).shaped_as(box)


def _marginal(tree: Tree, weights: ArrayLike) -> Floats:
    rows, shape = weight_rows(weights, len(tree.leaves))
    probability: Floats = expit(tree.log_odds(restore_infinities(rows)))
    return probability.reshape(shape)


def _bounds(tree: Tree, region: Region) -> Bounds:
    def bound(box: Box, _budget: int) -> Bounds:
        odds, _ = tree.extremes(*map(restore_infinities, box.rows(len(tree.leaves))))
        lower, upper = odds.reshape(2, *box.low.shape[:-1])
        return Bounds.from_log_odds(lower, upper, np.ones(lower.shape, dtype=np.bool_))

    return bounds_over(region, bound, DEFAULT_BUDGET)


def _lead(own: Tree, rival: Tree, weights: Floats) -> Floats:
    """log P(own) - log P(rival) [rows]; NaN where both are impossible."""
    with np.errstate(invalid="ignore"):
        lead: Floats = log_expit(own.log_odds(weights)) - log_expit(rival.log_odds(weights))
    return lead


def _least_lead(
    own: Tree, rival: Tree, low: Floats, high: Floats, budget: int, sign_only: bool
) -> tuple[Floats, Bools, Bools]:
    """A lower bound [rows] on the lead, the worst corner found, and whether that attains the bound."""

    def attained() -> Bools:
        return _lead(own, rival, np.where(corner, high, low)) <= value + _TOLERANCE

    value, corner = _decoupled_lead(own, rival, low, high)
    shared = np.flatnonzero(own.leaves & rival.leaves)
    if len(shared) <= MAX_SHARED_SENSORS and low.shape[1] << len(shared) <= budget:
        # On a face where the shared sensors are fixed, the two trees are independent.
        ends = np.array(list(product([False, True], repeat=len(shared))), dtype=np.bool_)
        for row in np.flatnonzero(~attained() & ~(sign_only & (value > 0))):
            faces = np.stack([low[row], high[row]])[:, None].repeat(len(ends), axis=1)
            faces[:, :, shared] = np.where(ends, high[row, shared], low[row, shared])
            values, corners = _decoupled_lead(own, rival, faces[0], faces[1])
            corners[:, shared] = ends
            value[row], corner[row] = values.min(), corners[values.argmin()]
    return value, corner, attained()


def _decoupled_lead(own: Tree, rival: Tree, low: Floats, high: Floats) -> tuple[Floats, Bools]:
    """The lead [rows] with each tree at its own worst corner, rounded down; and a blend of those corners."""
    (least, _), (own_corner, _) = own.extremes(low, high)
    (_, most), (_, rival_corner) = rival.extremes(low, high)
    top = log_expit(least) * (1 + 8 * EPSILON) - EPSILON
    bottom = np.where(top == -np.inf, 0.0, log_expit(most) * (1 - 8 * EPSILON))
    return top - bottom, np.where(own.may_rise | own.may_fall, own_corner, rival_corner)
