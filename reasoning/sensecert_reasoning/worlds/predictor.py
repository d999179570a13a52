"""The most probable world at what sensors report, and how far its answer holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.cache import CACHE
from sensecert_reasoning.errors import RulesError, excerpt
from sensecert_reasoning.language.canonical import quote_atom
from sensecert_reasoning.markov.network import MarkovNetwork
from sensecert_reasoning.worlds.contest import Contest, Exposure, pieces_of
from sensecert_reasoning.worlds.onward import FAR, SLACK
from sensecert_reasoning.worlds.questions import Question, Whether, WhichAtoms
from sensecert_reasoning.worlds.readings import Readings
from sensecert_reasoning.worlds.search import nearest_rival
from sensecert_reasoning.worlds.trellis import Trellis

WITNESSES = 4  # the most worlds with the answer that are tried


@dataclass(frozen=True, eq=False)
class World:
    """The value of every atom, the sensed ones first, and the answer that it gives to one question."""

    values: Bools
    answer: tuple[int, ...]
    path: Ints


class Standing(NamedTuple):
    """The `witness`'s answer holds strictly within `distance` sigmas. That is 0 if nothing is proved."""

    distance: float
    witness: World
    rival: World | None  # the nearest found with another answer
    replaced: tuple[int, ...]  # the parts that were replaced for it


class _Attack(NamedTuple):
    bounds: Floats  # [2, sensed], on the probits at the input
    rates: Floats  # [sensed]: the scale of the atoms that follow the input, and 0 for the others
    replaced: int
    horizon: float = np.inf  # no part moves more sigmas than this, so nothing is proved beyond it


_by_distance = attrgetter("distance")


class WorldPredictor:
    """Scores a world by its soft rules, plus `scale * clip(z, -cap, cap)` for each true sensed atom.

    z is a sensor's probit, which moves by at most 1 for each sigma that its part of the input moves. `parts`
    lists each part's sensed atoms, and no two parts may share an input value. Threads may share a predictor.
    """

    def __init__(
        self, network: MarkovNetwork, parts: Sequence[Sequence[int]], scale: Floats, cap: Floats
    ) -> None:
        if sorted(atom for part in parts for atom in part) != list(range(len(network.sensed))):
            raise ValueError("parts must list each sensed atom once")
        self.network, self.scale, self._cap = network, scale, cap
        self._trellis = Trellis(network, parts)
        self._pieces = pieces_of(self._trellis)
        self._readings = Readings(self._trellis, self._pieces)
        self._key = object()  # stands for the predictor in the cache, which must not keep it alive

    def which(self, atoms: Sequence[str]) -> Question:
        """Which of these atoms are true. An answer lists their indices in `network.atoms`."""
        return WhichAtoms(self._trellis, self.network.indices(atoms))

    def which_class(self, classes: Sequence[str]) -> Question:
        """The same, for atoms of which the hard rules must make exactly one true."""
        trellis, counted = self._trellis, np.zeros(len(self.network.atoms))
        counted[self.network.indices(classes)] = 1
        counts = np.asarray(trellis.true @ counted)
        for sign, found in ((1, "no class"), (-1, "two classes or more")):
            if trellis.graph.least(trellis.target, sign * counts)[0] != sign:
                rule = f"exactly_one({excerpt(', '.join(map(quote_atom, classes)), 200)})."
                raise RulesError(f"classes: the rules allow a world with {found}; add the rule {rule}")
        return self.which(classes)

    def allows(self, true: Sequence[str], false: Sequence[str]) -> bool:
        """Whether the hard rules allow a world in which these atoms are true and those are false."""
        trellis, costs = self._trellis, np.zeros(len(self.network.atoms))
        costs[self.network.indices(true)], costs[self.network.indices(false)] = -1, 1
        return bool(trellis.graph.least(trellis.target, np.asarray(trellis.true @ costs))[0] == -len(true))

    def whether(self, query: str) -> Question:
        """Whether a formula is true. The answer is (1,) or (0,)."""
        return CACHE.get((self._key, query), partial(self._compile, query))

    def best(self, question: Question, probits: Floats) -> World:
        """The world with the highest score at `probits` [sensed]."""
        return self._world(question, self._trellis.best_path(self._weights(probits)))

    def penalty(self, world: World) -> float:
        """What the soft rules add to a world's score."""
        return float(self._trellis.penalty[world.path].sum())

    def runner_up(self, question: Question, probits: Floats, best: World) -> tuple[World | None, float]:
        """The best world with another answer, if there is one, and how far its score is behind."""
        graph, target, row, differs = question.rivals(self._trellis, best.path)
        scores = self._trellis.scores(self._weights(probits))
        arcs, cost = graph.cheapest(target, -scores[row], np.where(differs, 0.0, np.inf))
        rival = self._world(question, row[arcs]) if cost < np.inf else None
        return rival, float(scores[best.path].sum() + cost)

    def standing(
        self, question: Question, best: World, bounds: Floats, moving: Bools | None = None, replaced: int = 0
    ) -> Standing:
        """How far `best`'s answer holds, if the probits at the input are within `bounds` [2, sensed].

        Only the `moving` atoms [sensed] follow the input. Any `replaced` parts may be anything besides.
        """
        attack = _Attack(bounds, self.scale if moving is None else self.scale * moving, replaced)
        found = self._standing(question, best, attack)
        if found.rival is None or found.distance > FAR:
            return found
        # A probit past the cap must first come back to it, which takes movement that was not counted yet.
        differs = (found.witness.values != found.rival.values)[: len(self.scale)] & (attack.rates > 0)
        if spare := float(np.linalg.norm(self._past_cap(found.witness, bounds)[differs])):
            again = self._standing(question, best, attack._replace(horizon=found.distance + spare))
            return max(found, again, key=_by_distance)
        return found

    def _standing(self, question: Question, best: World, attack: _Attack) -> Standing:
        tried = [self._against_one(question, best, attack)]
        # The best world may change while its answer stays. Then the one that takes over may hold out longer.
        while len(tried) < WITNESSES and tried[-1].distance <= FAR:
            successor = self.best(question, self._attacked(tried[-1], attack))
            if successor.answer != best.answer or any(
                (successor.path == t.witness.path).all() for t in tried
            ):
                break
            tried.append(self._against_one(question, successor, attack))
        found, apart = max(tried, key=_by_distance), 0.0
        if len(tried) > 1:
            apart = self._readings.distance(
                question, best.path, self._exposure(best, attack), attack.replaced
            )
        return found._replace(distance=min(max(found.distance, apart), attack.horizon))

    def _against_one(self, question: Question, witness: World, attack: _Attack) -> Standing:
        contest = Contest.of(self._trellis, question, witness.path, self._exposure(witness, attack))
        distance, path, replaced = nearest_rival(contest, self._pieces, attack.replaced)
        return Standing(distance, witness, None if path is None else self._world(question, path), replaced)

    def _exposure(self, witness: World, attack: _Attack) -> Exposure:
        true, (low, high) = witness.values[: len(self.scale)], attack.bounds
        worst, limit = np.where(true, low, high), np.where(true, -self._cap, self._cap)
        can_worsen = np.where(true, worst > limit, worst < limit)
        # What a probit past the cap loses is convex in the movement, so it lies under its chord.
        chord = (1 + SLACK - self._past_cap(witness, attack.bounds) / attack.horizon).clip(0, 1)
        rates = self._padded(attack.rates * can_worsen * chord)
        return Exposure(self._weights(worst), rates, self._weights(limit))

    def _past_cap(self, witness: World, bounds: Floats) -> Floats:
        """How far each probit [sensed] is proved to lie beyond the cap, on the witness's side."""
        support = np.where(witness.values[: len(self.scale)], bounds[0], -bounds[1])
        past: Floats = np.clip(support - self._cap, 0, FAR)
        return past

    def _attacked(self, standing: Standing, attack: _Attack) -> Floats:
        """The probits at about the point where the rival draws level. Other atoms favour the witness."""
        (distance, witness, rival, replaced), rates = standing, attack.rates
        true, part = witness.values[: len(rates)], self._trellis.part_of[: len(rates)]
        differs = true != (rival or witness).values[: len(rates)]
        pull = np.bincount(part, rates * differs * ~np.isin(part, replaced))
        move = np.where(np.isin(part, replaced), np.inf, distance * pull[part] / (np.linalg.norm(pull) or 1))
        low, high = attack.bounds.clip(-self._cap, self._cap)
        move[rates == 0] = 0
        return np.where(differs, np.where(true, low - move, high + move), np.where(true, high, low))

    def _compile(self, query: str) -> Question:
        return Whether(self._trellis, self.network.formula(query), self.network.index)

    def _world(self, question: Question, path: Ints) -> World:
        return World(self._trellis.world(path), question.answer(self._trellis, path), path)

    def _weights(self, probits: Floats) -> Floats:
        return self._padded(self.scale * np.clip(probits, -self._cap, self._cap))

    def _padded(self, sensed: Floats) -> Floats:
        return np.concatenate([sensed, np.zeros(len(self.network.interior))])
