"""From the votes of one masked pass to its label at each level."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from sensecert.certification.label.choice import Choice
from sensecert.certification.sticker.double_masking import Labels
from sensecert.errors import InvalidRequestError
from sensecert.pipeline.load import Pipeline
from sensecert.sampling.votes import Ballots
from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.timing import checkpoint

# A vote counts as this probit either way: about what unanimous draws prove. Being finite, it leaves the
# hard rules a world when votes contradict them.
CERTAINTY = 4.0
REMEMBERED = 1024  # ballots


class Labelling:
    """Each ballot is decided alone, so its labels do not depend on which others come with it."""

    def __init__(self, pipeline: Pipeline, query: str | None) -> None:
        self._pipeline = pipeline
        self.levels = list(pipeline.levels) if query is None else []
        self.answers: dict[str, tuple[str, ...] | None] = {}  # the atoms that a label stands for
        decide: Callable[[Ballots], tuple[str, ...]]
        if pipeline.masking.has_model:
            if query is not None:
                raise InvalidRequestError(
                    "a query cannot be certified on sticker.model, which gives only a class"
                )
            decide = self._by_class
        elif pipeline.decides_by_world:
            self._deciding, decide = pipeline.deciding.asking(query), self._by_world
        else:
            self._choices = [Choice.of(pipeline, query), *Choice.levels_of(pipeline, query).values()]
            decide = self._by_marginals
        self._decide = lru_cache(REMEMBERED)(lambda ballot: decide(np.frombuffer(ballot, np.int32)))

    def labels(self, ballots: Ballots) -> Labels:
        """The label of each pass, followed by its label at each of the `levels`."""
        keys = ballots.ravel() if ballots.shape[1] == 1 else ballots.view(f"V{ballots[0].nbytes}").ravel()
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        return np.array([self._decide(ballots[first].tobytes()) for first in firsts], object)[which]

    def _by_class(self, ballot: Ballots) -> tuple[str, ...]:
        info = self._pipeline.info
        return tuple(labels[ballot[0]] for labels in (info.classes, *(level.labels for level in info.levels)))

    def _by_world(self, ballot: Ballots) -> tuple[str, ...]:
        world = self._deciding.best(self._probits(ballot))
        self.answers[label := self._deciding.label_of(world)] = self._deciding.answer_of(world)
        return (label,)

    def _by_marginals(self, ballot: Ballots) -> tuple[str, ...]:
        weights = self._pipeline.trust.weights(self._probits(ballot))
        return tuple(choice.names[choice.decision.marginals(weights).argmax()] for choice in self._choices)

    def _probits(self, ballot: Ballots) -> Floats:
        checkpoint()
        probits = np.full(len(self._pipeline.atoms), -CERTAINTY)
        for atoms, vote in zip(self._pipeline.units, ballot.tolist(), strict=True):
            if len(atoms) > 1:
                probits[atoms[vote]] = CERTAINTY
            elif vote:
                probits[atoms[0]] = CERTAINTY
        return probits
