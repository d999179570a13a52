"""What the rules say about an input's tiles: where they lie, what each can be, and what an answer implies."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from sensecert.datasets import Dataset, DatasetError
from sensecert.errors import InvalidRequestError, as_invalid_request, blaming, suggest
from sensecert_export.trunks import Shape
from sensecert_reasoning import Answers, MarkovNetwork, Program, Rules, RulesError, parse_program
from sensecert_reasoning.arrays import Bools, Floats

# The weight that fixes an atom of an answer. It outweighs all else, but unlike infinity it lets the
# reasoner go on where no world has the answer, so that the example at fault can be found.
GIVEN = 1e12


@dataclass(frozen=True, eq=False)
class Reading:
    """Rules by which the values of an input's tiles give its answer. Build it with `of`.

    `tiles` and `answer` name predicates. `grid` is (tiles,) for a row, or (rows, columns). `reasoner` has
    weights for `atoms`, and after them for the answer's other atoms.
    """

    rules: str
    tiles: str
    answer: str
    grid: tuple[int, ...]
    values: tuple[str, ...]
    atoms: tuple[str, ...]
    """The sensed atoms: each tile's values in turn."""
    reasoner: MarkovNetwork
    answers: Answers

    @classmethod
    def of(cls, rules: str, tiles: str, answer: str | None = None, source: str = "rules.mln") -> Self:
        """From the text of `rules`. The domains of `tiles` give the grid. By default it is the answer too."""
        answer = answer or tiles
        with as_invalid_request():
            program = parse_program(rules, source)
            *places, values = _domains(program, tiles)
            atoms = tuple(f"{tiles}({','.join(row)})" for row in product(*places, values))
            answers = Answers(Rules((), source, program.database({}, {}, atoms)), answer)
            weighted = tuple(dict.fromkeys((*atoms, *answers.atoms)))
            reasoner = MarkovNetwork(program.ground(sensed=weighted, stay_closed=True), weighted)
        return cls(rules, tiles, answer, tuple(map(len, places)), values, atoms, reasoner, answers)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.atoms, self.rules, self.answer

    @property
    def interior(self) -> tuple[str, ...]:
        """The atoms that a pipeline must list: those of no declared predicate."""
        predicates = parse_program(self.rules).predicates
        return tuple(atom for atom in self.reasoner.interior if atom.partition("(")[0] not in predicates)

    def without_rules(self) -> Self:
        """The same tiles with nothing to join them, as a baseline whose answer is their values."""
        if self.answer != self.tiles:
            raise InvalidRequestError(f"without the rules, nothing leads from {self.tiles} to {self.answer}")
        program = parse_program(self.rules)
        predicate = program.predicates[self.tiles]
        lines = [f"{name} = {{{', '.join(program.domains[name])}}}" for name in predicate.domains]
        return self.of("\n".join([*dict.fromkeys(lines), predicate.text, ""]), self.tiles)

    def tile_shape(self, shape: Shape) -> Shape:
        """The shape of each tile of an input. The grid divides its last axes."""
        kept, cut = shape[: -len(self.grid)], shape[-len(self.grid) :]
        if len(cut) < len(self.grid) or np.remainder(cut, self.grid).any():
            raise InvalidRequestError(
                f"the input, {list(shape)}, does not divide into the {' x '.join(map(str, self.grid))} "
                f"equal tiles of {self.tiles}"
            )
        return *kept, *(side // count for side, count in zip(cut, self.grid, strict=True))

    def answers_in(self, data: Dataset) -> Bools:
        """Which of `answers.atoms` each of the data's labels makes true. Some world must have each label."""
        _, firsts = np.unique(data.labels, return_index=True)
        given = np.zeros((len(data.classes), len(self.answers.atoms)), np.bool_)
        for row in firsts:
            with blaming(data.names[row], RulesError):
                true = set(self.answers.parse(data.label(row)))
            given[data.labels[row]] = [atom in true for atom in self.answers.atoms]
        used = given[data.labels[firsts]]
        # One confident reading for all: at even weights, a check digit would seem to say nothing.
        scores = np.random.default_rng(0).normal(0, 10, len(self.atoms))
        found = self._marginals(scores, used)
        if not (allowed := np.isclose(found[:, self._answer_columns], used).all(axis=1)).all():
            row = firsts[allowed.argmin()]
            raise DatasetError(
                f"{data.names[row]}: the hard rules allow no world whose {self.answer} is {data.label(row)!r}"
            )
        if np.ptp(found[:, : len(self.atoms)], axis=0).max() < 1e-9:
            raise DatasetError(
                f"all the labels say the same about {self.tiles}; training needs different labels, "
                f"and rules that link {self.answer} to the tiles"
            )
        return given

    def explain(self, scores: Floats, given: Bools) -> Floats:
        """Each value's probability [examples, tiles, values], from its logit and its example's answer.

        A tile has one value in each world, so its logits serve as weights without their softmax.
        """
        marginals = self._marginals(scores.reshape(len(scores), -1), given)
        return marginals[:, : len(self.atoms)].reshape(scores.shape)

    def _marginals(self, scores: Floats, given: Bools) -> Floats:
        weights = np.zeros((len(given), len(self.reasoner.sensed)))
        weights[:, : len(self.atoms)] = scores
        weights[:, self._answer_columns] = np.where(given, GIVEN, -GIVEN)
        return self.reasoner.marginals(weights)

    @cached_property
    def _answer_columns(self) -> list[int]:
        columns = {atom: column for column, atom in enumerate(self.reasoner.sensed)}
        return [columns[atom] for atom in self.answers.atoms]


def _domains(program: Program, name: str) -> list[tuple[str, ...]]:
    """The places along each axis of the grid, and then the values."""
    if name not in program.predicates:
        raise RulesError(
            f"{program.source}: found no predicate {name!r}; {suggest(name, program.predicates)}"
        )
    predicate = program.predicates[name]
    *axes, last = predicate.domains
    if len(axes) not in (1, 2) or predicate.exclusive != (len(axes),):
        raise RulesError(
            f"{predicate.place}: found {predicate.text}; the tiles need a predicate such as "
            f"{name}(place, value!) or {name}(row, column, value!)"
        )
    if len(values := program.domains.get(last, ())) < 2:
        raise RulesError(f"{predicate.place}: list two or more values for a tile, as in {last} = {{A, B}}")
    places = [tuple(map(str, range(len(program.domains.get(axis, ()))))) for axis in axes]
    for axis, counted in zip(axes, places, strict=True):
        if not counted or set(program.domains[axis]) != set(counted):
            raise RulesError(
                f"{predicate.place}: list the tiles' places, counting from 0, as in {axis} = {{0, ..., 3}}"
            )
    return [*places, values]
