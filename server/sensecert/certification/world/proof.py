"""What a set of votes proves about the answer of the most probable world."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from sensecert.certification.evidence import Evidence
from sensecert.certification.proof import Proof
from sensecert.errors import InvalidRequestError, as_invalid_request
from sensecert.pipeline.deciding import Deciding
from sensecert.pipeline.load import Pipeline
from sensecert.results import Change, RadiusExplanation
from sensecert.sampling.votes import Votes
from sensecert.threat import EVERY_SENSOR, Threat
from sensecert_reasoning import Standing, World
from sensecert_reasoning.arrays import Bools, Floats


def best_world(deciding: Deciding, votes: Votes) -> World:
    return deciding.best(ndtri(votes.frequencies)) if votes.draws else deciding.undecided


def moving_atoms(pipeline: Pipeline, threat: Threat) -> Bools:
    """The atoms whose sensors see the input move."""
    if threat.shift:
        raise InvalidRequestError(f'shift: {pipeline.name} has decide = "world", and this needs "marginal"')
    reached = threat.reached(pipeline.atoms, pipeline.units)
    return np.isin(np.arange(len(pipeline.atoms)), reached or (), invert=reached is None)


def favourites(pipeline: Pipeline, shares: Floats) -> Bools:
    """The atoms that sensors with these shares of the votes would each choose alone."""
    chosen = shares > 0.5
    for atoms in (sensor.atoms for sensor in pipeline.sensors if sensor.categorical):
        chosen[atoms] = np.arange(atoms.stop - atoms.start) == shares[atoms].argmax()
    return chosen


class WorldProof(Proof):
    """That no world with another answer becomes the best, however the threat splits its movement.

    `deciding` is by default the pipeline's own.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        evidence: Evidence,
        threat: Threat = EVERY_SENSOR,
        deciding: Deciding | None = None,
    ) -> None:
        self.pipeline, self.threat, self.deciding = pipeline, threat, deciding or pipeline.deciding
        self.world = best_world(self.deciding, evidence.votes)
        self._standing: Standing | None = None
        super().__init__(evidence, self.deciding.label_of(self.world))

    @property
    def standing(self) -> Standing:
        # Not a `cached_property`, whose lock on Python 3.11 would make every other request wait.
        if self._standing is None:
            moving, replaced = moving_atoms(self.pipeline, self.threat), self.threat.worst or 0
            with as_invalid_request():
                self._standing = self.deciding.predictor.standing(
                    self.deciding.question, self.world, self.evidence.probits, moving, replaced
                )
        return self._standing

    @property
    def rival(self) -> str | None:
        """The nearest other label, if the threat can bring any about."""
        return None if self.standing.rival is None else self.deciding.label_of(self.standing.rival)

    def lead(self, radius: float) -> float:
        return self.standing.distance * self.evidence.smoothing.sigma - radius

    def radius(self, proved: float = 0.0) -> float | None:
        """The lead is known in closed form, so this needs no search."""
        return self._on_grid(self.lead(0.0), proved)

    def explanation(self) -> RadiusExplanation:
        _, witness, rival, replaced = self.standing
        return RadiusExplanation(
            rival=self.rival or "",
            corner=(),
            tensions=(),
            differences=tuple(self._changes(witness.values, (rival or witness).values, replaced)),
            corrections=self.corrections(),
        )

    def corrections(self) -> tuple[Change, ...]:
        """Where the best world differs from what each sensor would say alone."""
        votes = self.evidence.votes
        read = favourites(self.pipeline, votes.frequencies)
        return tuple(self._changes(read, self.world.values)) if votes.draws else ()

    def _changes(self, before: Bools, after: Bools, replaced: tuple[int, ...] = ()) -> Iterator[Change]:
        names = self.pipeline.atoms
        for part, atoms in enumerate(self.pipeline.parts):
            lost = tuple(names[atom] for atom in atoms if before[atom] > after[atom])
            gained = tuple(names[atom] for atom in atoms if before[atom] < after[atom])
            if lost or gained:
                yield Change(part, lost, gained, part in replaced)
