"""Covering a path with balls that each prove the label of the input itself.

Balls are drawn in rounds. A round's places, draws and levels are chosen from earlier votes alone, its own
votes are fresh, and the levels never add up to more than alpha. So all the balls hold together, wherever the
search went and whenever it stopped.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sensecert.certification.claim import Budget, Claim
from sensecert.certification.confidence import SLACK, Levels
from sensecert.certification.draws import Draws
from sensecert.certification.evidence import unpack
from sensecert.certification.path.balls import Trial
from sensecert.certification.path.edits import MAX_BALLS, Path
from sensecert.certification.path.planning import Planner, Slot, Tiles
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.timing import checking, checkpoint

AT_INPUT = 0.05  # the share of alpha for the label of the input itself
SCOUTS = 9  # the balls of the first round, which show how hard each part of the path is
ROUND_BALLS, ROUND_DRAWS, ROUND_VALUES = 64, 4096, 1 << 22  # a round ends at the first of these
RETRY = 4  # times the draws, where a ball proved nothing
HOPELESS = 2  # times the draws that are left; a forecast above that ends the search
LEAVES_LEVELS = 0.25  # the share of the remaining draws that a goal leaves to those after it
DEADLINE = "the deadline passed before every edit was covered"


class _RefusedError(Exception):
    """Says why a goal is not certified."""


class _Sight(NamedTuple):
    """What one ball showed of the path at its centre."""

    trial: Trial
    probit: float | None  # None if it covered nothing


def along(
    path: Path | None, at_input: Certificate, claim: Claim[Any], draws: Draws, request: Request
) -> Certificate:
    """Extend the labels that `at_input` proves to every edit on the path, or say why not.

    There is no `path` only if the deadline passed before the input was decoded.
    """
    c, radius = at_input, request.radius or 0.0
    labels = [c.label, *(level.label for level in c.levels)]
    refusals: dict[int, str | None] = {}
    trials: list[Trial] = []
    if path:
        cover = _Cover(path, claim, draws, request, unpack(c.readings, c.draws, c.pools)[1])
        for goal, label in enumerate(labels):
            if label is not None:
                refusals[goal] = cover.refusal(goal, label, last=goal == len(labels) - 1)
        trials = cover.trials
    held = {goal for goal, refusal in refusals.items() if refusal is None}
    return replace(
        c,
        certified=0 in held,
        refusal=c.abstention.message if c.abstention else refusals.get(0, DEADLINE),
        radius=radius * (0 in held),
        levels=tuple(
            replace(level, certified=goal in held, radius=radius * (goal in held))
            for goal, level in enumerate(c.levels, 1)
        ),
        balls=tuple(trial.ball(len(labels)) for trial in trials if held & trial.reaches.keys()),
        samples=draws.count,
        requested_radius=request.radius,
        marginal_at_radius=None,
        threat=request.threat,
    )


class _Cover:
    """The balls so far, which every goal may use."""

    def __init__(
        self, path: Path, claim: Claim[Any], draws: Draws, request: Request, pattern: Levels
    ) -> None:
        self.path, self.claim, self.draws, self.request, self.pattern = path, claim, draws, request, pattern
        self.trials: list[Trial] = []
        self._alpha = request.alpha * (1 - AT_INPUT) * (1 - SLACK)
        self._expected = 0  # about how many balls there will be; set before the first is drawn

    def refusal(self, goal: int, label: str, *, last: bool) -> str | None:
        """Cover the path for one goal, and return None, or else the reason."""
        kept = 0 if last else int(LEAVES_LEVELS * (self.request.samples - self.draws.count))
        with self.draws.until_deadline(), self.draws.stop.reasoning():
            try:
                self._expected = self._expected or self._fewest_balls()
                _Search(self, goal, label, self.request.samples - kept).run()
            except _RefusedError as refused:
                return str(refused)
            return None
        return DEADLINE

    def alpha_for(self, count: int) -> float:
        """The level of each of the next `count` balls. The first n together get n / (expected + n) of it."""
        before = self._expected + len(self.trials)
        return self._alpha * self._expected / (before * (before + count))

    def draw(self, slots: list[Slot]) -> list[Trial]:
        if len(self.trials) + len(slots) > MAX_BALLS:
            raise _RefusedError(f"the edits need more than the limit of {MAX_BALLS:,} balls")
        alpha, edits = self.alpha_for(len(slots)), [self.path.edit_at(slot.position) for slot in slots]
        images = [self.path.image(edit) for edit in checking(edits)]
        votes = self.draws.take_at(images, [slot.draws for slot in slots])
        if self.draws.out_of_time:
            raise _RefusedError(DEADLINE)
        fresh = [Trial(self.claim, *each, alpha, self.pattern) for each in zip(edits, votes, strict=True)]
        self.trials += fresh
        return fresh

    def _fewest_balls(self) -> int:
        """About how many balls of the radius sigma cover the path. That size takes the fewest draws."""
        if not (count := self.path.rough_length() / (2 * self.draws.pipeline.sigma)) <= MAX_BALLS:
            raise _RefusedError(f"the edits need about {count:,.0f} balls, and the limit is {MAX_BALLS:,}")
        return math.ceil(count) + len(self.path.stretches) + SCOUTS


class _Search:
    """One goal's rounds. Each takes the hardest gaps first, so that a lost cause is given up early."""

    def __init__(self, cover: _Cover, goal: int, label: str, samples: int) -> None:
        self.cover, self.path, self.goal, self.label, self.samples = cover, cover.path, goal, label, samples
        self.radius = cover.request.radius or 0.0
        self.planner = Planner(cover.draws.pipeline.sigma, self.radius + self.path.slack)
        self.positions: list[float] = []
        self.reaches: list[float] = []
        self.sights: dict[float, _Sight] = {}  # by position

    def run(self) -> None:
        for trial in self.cover.trials:  # where a ball served the label, its reach is enough for a level too
            self._judge(trial, trial.reaches.get(0))
        while len(gaps := self.path.gaps(self.positions, self.reaches, self.radius)):
            scouting = not self.sights
            slots = self._round(self._retries(gaps) or self._fill(gaps, scouting=scouting))
            for slot, trial in zip(slots, self.cover.draw(slots), strict=True):
                self._judge(trial, None if scouting else slot.reach)

    @property
    def _left(self) -> int:
        return self.samples - self.cover.draws.count

    def _judge(self, trial: Trial, enough: float | None) -> None:
        """Note what a ball covers. The search for its largest radius is spared if it proves `enough`."""
        checkpoint()
        proof, position = trial.proof(self.goal), self.path.position(trial.edit)
        if proof.answer != self.label and proof.holds(0.0):
            raise _RefusedError(f"at {self.path.describe(trial.edit)} the label is {proof.answer}")
        if proof.answer == self.label and enough and proof.holds(enough):
            reach = enough
        else:
            reach = (proof.answer == self.label and proof.radius()) or 0.0
            probit = self.planner.probit(reach, trial.votes.draws, trial.alpha)
            self.sights[position] = _Sight(trial, probit if reach > self.planner.margin else None)
        if reach > self.planner.margin:
            trial.reaches[self.goal] = reach
            self.positions.append(position)
            self.reaches.append(reach)

    def _retries(self, gaps: Floats) -> list[Slot]:
        """More draws where a ball covered nothing, first where the most have been spent."""
        unsure = [
            (sight.trial, at)
            for at, sight in self.sights.items()
            if sight.probit is None and ((gaps[:, 0] <= at) & (at <= gaps[:, 1])).any()
        ]
        unsure.sort(key=lambda each: (each[0].proof(self.goal).answer == self.label, -each[0].votes.draws))
        if unsure:
            trial = unsure[0][0]
            proof = trial.proof(0)
            budget = Budget(self._left, proof.evidence.levels)
            if RETRY * trial.votes.draws > self._left or not self.cover.claim.within_reach(
                proof, self.planner.margin, budget
            ):
                raise _RefusedError(
                    f"at {self.path.describe(trial.edit)}, {self.label} is not provably ahead"
                    f"{' within the radius' * (self.radius > 0)} on this many samples"
                )
        return [Slot(at, 0.0, RETRY * trial.votes.draws) for trial, at in unsure[:SCOUTS]]

    def _fill(self, gaps: Floats, *, scouting: bool) -> list[Slot]:
        plans = sorted(self._plans(gaps), key=lambda tiles: -tiles.draws)
        needed = sum(tiles.balls * tiles.draws for tiles in plans)
        if needed > HOPELESS * self._left or plans[0].draws > self._left:
            more = (self.cover.draws.count + needed) * self.cover.request.samples / self.samples
            raise _RefusedError(
                f"the samples are too few to cover every edit; about {more:,.0f} may be enough"
                if math.isfinite(more)
                else "the votes leave no room to cover every edit with this radius"
            )
        slots = [slot for tiles in plans for slot in tiles.slots()]
        if scouting:
            return [slots[i] for i in np.linspace(0, len(slots) - 1, min(SCOUTS, len(slots))).astype(int)]
        return slots

    def _plans(self, gaps: Floats) -> Iterator[Tiles]:
        """Each gap is taken to be as hard as the harder of the sights on either side."""
        known = sorted((at, sight.probit) for at, sight in self.sights.items() if sight.probit is not None)
        places, probits = [at for at, _ in known], [probit for _, probit in known]
        alpha = self.cover.alpha_for(ROUND_BALLS)
        for start, end in checking(gaps.tolist()):
            first, last = np.searchsorted(places, [start, end])
            yield self.planner.tiles(
                start, end, min(probits[max(first - 1, 0) : last + 1], default=self.planner.best), alpha
            )

    def _round(self, slots: list[Slot]) -> list[Slot]:
        """The first few slots, as many as one round allows, and at least one."""
        most = min(ROUND_BALLS, ROUND_VALUES // self.cover.draws.pipeline.smoothing.size)
        totals = np.cumsum([slot.draws for slot in slots[:most]])
        return slots[: max(1, int((totals <= min(ROUND_DRAWS, self._left)).sum()))]
