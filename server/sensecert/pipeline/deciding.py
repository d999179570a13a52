"""How a pipeline with `decide = "world"` reads its label from the most probable world."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sensecert.errors import as_invalid_request
from sensecert_reasoning import Answers, Question, World, WorldPredictor
from sensecert_reasoning.arrays import Floats


@dataclass(frozen=True, eq=False)
class Deciding:
    """A predictor, and what is asked of it: a `query`'s truth, a predicate's `answers`, or else a class."""

    predictor: WorldPredictor
    question: Question
    answers: Answers | None
    query: str | None = None

    @staticmethod
    def of(predictor: WorldPredictor, classes: Sequence[str], answers: Answers | None) -> "Deciding":
        if answers is None:
            return Deciding(predictor, predictor.which_class(classes), None)
        unsettled = [atom for atom in answers.atoms if atom in predictor.network.index]
        return Deciding(predictor, predictor.which(unsettled), answers)

    def asking(self, query: str | None) -> "Deciding":
        """The same predictor, whose label is the truth of `query` if there is one."""
        if query is None:
            return self
        with as_invalid_request():
            return replace(self, question=self.predictor.whether(query), query=query)

    @cached_property
    def undecided(self) -> World:
        """The best world when no sensor leans either way."""
        return self.best(np.zeros(len(self.predictor.network.sensed)))

    def best(self, probits: Floats) -> World:
        return self.predictor.best(self.question, probits)

    def label(self, probits: Floats) -> str:
        """The label if the sensors' probits were exactly these [atoms]."""
        return self.label_of(self.best(probits))

    def label_of(self, world: World) -> str:
        if self.query is not None:
            return "true" if world.answer[0] else "false"
        if self.answers is None:
            return self.predictor.network.atoms[world.answer[0]]
        return self.answers.text(self.answer_of(world) or ())

    def can_give(self, label: str) -> bool:
        """Whether some world has this label, which must be one of its classes or a well-formed answer."""
        if self.answers is None:
            return self.predictor.allows([label], [])
        true, known = set(self.answers.parse(label)), self.predictor.network.index.keys()
        false = set(self.answers.atoms) - true
        agrees_with_facts = true - known == self.answers.facts - known
        return agrees_with_facts and self.predictor.allows(list(true & known), list(false & known))

    def answer_of(self, world: World) -> tuple[str, ...] | None:
        """The predicate's true atoms, with any that are given as facts, if the label stands for them."""
        if self.query is not None or self.answers is None:
            return None
        true = {self.predictor.network.atoms[atom] for atom in world.answer} | self.answers.facts
        return tuple(atom for atom in self.answers.atoms if atom in true)
