"""Rules read as constraints on a network's outputs, which comparisons may then name."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sensecert_reasoning.errors import RulesError, unknown_atom
from sensecert_reasoning.language.canonical import canonical_atom, is_number
from sensecert_reasoning.language.grammar import Node, parse_trees, text_of
from sensecert_reasoning.language.parser import parse_program
from sensecert_reasoning.language.rules import MAX_RULE_WEIGHT
from sensecert_reasoning.language.sentences import SentenceReader, kind, parts, spelling
from sensecert_reasoning.language.syntax import (
    ARITHMETIC,
    Arithmetic,
    Connective,
    Constant,
    Op,
    Sentence,
    Tally,
    Term,
    Variable,
    leaves,
)

_OPERATIONS = "only + - * / and abs in a constraint"


@dataclass(frozen=True)
class Constraint:
    """A ground sentence, in whose terms a variable is the output of the atom with that name."""

    text: str
    sentence: Sentence = field(repr=False)
    weight: float = 1.0


def hard_constraints(rules: str, atoms: Sequence[str], source: str = "<rules>") -> tuple[Constraint, ...]:
    """The instances of the hard rules that name only `atoms`."""
    program = parse_program(rules, source)
    return tuple(
        Constraint(statement.text, _without_tallies(sentence))
        for statement, sentence in program.instances(program.database({}, {}, atoms), atoms)
        if statement.weight is None and all(getattr(leaf, "name", None) in atoms for leaf in leaves(sentence))
    )


def _without_tallies(sentence: Sentence) -> Sentence:
    if isinstance(sentence, Tally):
        raise RulesError(
            f"{sentence.place}: found SUM or COUNT, which a constraint cannot have; "
            "write the constraints in a file of their own"
        )
    for operand in sentence.operands if isinstance(sentence, Connective) else ():
        _without_tallies(operand)
    return sentence


def parse_constraints(
    text: str, atoms: Sequence[str], source: str = "<constraints>"
) -> tuple[Constraint, ...]:
    """One formula a line, as in `stop > 0.9 => red >= stop.` A leading weight scales its loss."""
    reader = _OutputReader(text, source, atoms)
    return tuple(map(reader.constraint, parse_trees(text, source, "lines")))


class _OutputReader(SentenceReader):
    def __init__(self, text: str, source: str, atoms: Sequence[str]) -> None:
        super().__init__(text, source, {})
        self._atoms, self._comparing = atoms, False

    def constraint(self, line: Node) -> Constraint:
        weight, body, end = parts(line)
        marks = [kind(mark) for mark in (weight, end) if mark is not None]
        if marks not in (["WEIGHT"], ["PERIOD"]):
            raise self.unexpected(line, "a formula with either a leading weight or a final period")
        scale, sentence = 1.0 if weight is None else float(str(weight)), self.read(body)[0]
        if not abs(scale) <= MAX_RULE_WEIGHT:
            raise RulesError(
                f"{self.place(line)}: found the weight {scale:g}; the limit is {MAX_RULE_WEIGHT:g}"
            )
        if scale < 0:
            sentence = Connective(Op.NOT, (sentence,), sentence.place)
        return Constraint(text_of(line, self.text), sentence, abs(scale))

    def _sentence(self, node: Node, depth: int) -> Sentence:
        self._comparing = kind(node) == "comparison"
        sentence = super()._sentence(node, depth)
        self._comparing = False
        if (name := getattr(sentence, "name", None)) is not None and name not in self._atoms:
            raise unknown_atom(name, self._atoms, sentence.place, "an atom that has a sensor")
        return sentence

    def _term(self, node: Node, depth: int, may_count: bool = False) -> Term:
        if kind(node) in ("aggregate", "lookup"):
            raise self.unexpected(node, _OPERATIONS)
        is_call = kind(node) == "call" and parts(node)[0] != "abs"
        if self._comparing and (is_call or kind(node) in ("NAME", "STRING")):
            self._sentence(node, depth)  # refuses a name that is no output
            self._comparing = True
            name = text_of(node, self.text) if is_call else spelling(node)
            return Variable(canonical_atom(name), self.place(node))
        term = super()._term(node, depth)
        if isinstance(term, Arithmetic) and term.operator not in ARITHMETIC:
            raise self.unexpected(node, _OPERATIONS)
        if isinstance(term, Arithmetic) and term.operator == "/":
            divisor = term.operands[1]
            if not (isinstance(divisor, Constant) and is_number(divisor.name) and float(divisor.name)):
                raise self.unexpected(node, "a divisor that is a number other than 0; multiply instead")
        return term
