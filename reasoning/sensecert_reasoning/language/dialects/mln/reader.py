"""A file of Alchemy, Tuffy, ProbCog or pracmln to a program, as one of them reads it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import isinf

from sensecert_reasoning.errors import Place, RulesError, require_at_most
from sensecert_reasoning.language.database import check_name
from sensecert_reasoning.language.dialects.files import Line
from sensecert_reasoning.language.dialects.members import ConstantReader, Members
from sensecert_reasoning.language.dialects.mln.clauses import divided
from sensecert_reasoning.language.dialects.mln.formulas import FormulaReader
from sensecert_reasoning.language.dialects.mln.tools import Tool
from sensecert_reasoning.language.dialects.mln.weights import computed
from sensecert_reasoning.language.dialects.own import as_fact
from sensecert_reasoning.language.grammar import Node, text_of
from sensecert_reasoning.language.program import Program, one_value
from sensecert_reasoning.language.sentences import kind, nodes_in, parts, spelling
from sensecert_reasoning.language.syntax import (
    Application,
    Closure,
    Comparison,
    Connective,
    Constant,
    Fact,
    Op,
    Predicate,
    Statement,
    Variable,
    leaves,
)
from sensecert_reasoning.timing import checking, checkpoint

# The parts of all the formulas that templates and the division into clauses add, which both grow fast.
MAX_EXPANSION = 100_000

_DECLARED = ("NAME", "exclusive", "optional", "named")


def declarations(lines: Sequence[Line]) -> set[int]:
    """The indices of the lines that declare a predicate: each is the first to be a bare atom of its name.

    ProbCog can also mark arguments with `!` on a later line.
    """
    first: dict[tuple[str, bool], int] = {}
    for index, line in enumerate(checking(lines)):
        match parts(line.node) if kind(line.node) == "line" else []:
            case [None, formula, None] if [*map(kind, parts(formula))] in (["call"], ["STAR", "call"]):
                name, *arguments = parts(parts(formula)[-1])
                if all(kind(argument) in _DECLARED for argument in arguments):
                    is_later = (spelling(name), False) in first and "exclusive" in map(kind, arguments)
                    first.setdefault((spelling(name), is_later), index)
    return set(first.values())


def constructs(lines: Sequence[Line]) -> dict[str, Place]:
    """Where the file first uses each part of the grammar, or each of the other `tools.CONSTRUCTS`."""
    found: dict[str, Place] = {}
    declared, names = declarations(lines), set[str]()
    for index, line in enumerate(checking(lines)):
        nodes = nodes_in(line.node)
        kinds = ["marked" if kind(node) == "NAME" and str(node)[0] == "?" else kind(node) for node in nodes]
        if index in declared:
            kinds = ["closed" if name == "STAR" else name for name in kinds]
            predicate = str(parts(parts(parts(line.node)[1])[-1])[0])
            kinds += ["remarked"] * (predicate in names)
            names.add(predicate)
        elif kind(line.node) == "line":
            if not any(kind(n) == "formula" and "STAR" in map(kind, parts(n)) for n in nodes):
                kinds = [name for name in kinds if name != "STAR"]
            weight, formula, period = parts(line.node)
            if weight is None and period is None and not _is_ground(line.node):
                kinds.append("equation" if [*map(kind, parts(formula))] == ["comparison"] else "unweighted")
        if any(kind(node) == "condition" and "call" in map(kind, nodes_in(node)) for node in nodes):
            kinds = ["bracketed" if name == "condition" else name for name in kinds]
        for name in kinds:
            found.setdefault(name, line.place)
    return found


def _is_ground(line: Node) -> bool:
    """Whether a line is a literal that has no variable in any of the tools."""
    *signs, atom = parts(parts(line)[1])
    if kind(atom) != "call" or any(kind(sign) != "NEGATION" for sign in signs):
        return False
    return not any(kind(n) == "each" or str(n)[0].islower() or str(n)[0] == "?" for n in parts(atom)[1:])


class MlnReader:
    def __init__(self, lines: Sequence[Line], source: str, tool: Tool) -> None:
        self._lines, self._source, self._tool = lines, source, tool
        self._domains: dict[str, list[str]] = {}
        self._predicates: dict[str, Predicate] = {}
        self._statements: list[Statement] = []
        self._facts: list[Fact] = []
        self._values: dict[str, float] = {}
        self._members, self._expansion = Members(), 0
        self._unique: list[str] = []
        self._unweighted: Place | None = None

    def read(self) -> Program:
        declared = declarations(self._lines)
        for index in sorted(declared):
            self._declare(self._lines[index])
        for index, line in enumerate(checking(self._lines)):
            if index not in declared:
                self._entry(line)
        # These tools let a rule add a constant to a domain that has a list.
        for atom in (atom for statement in self._statements for atom in checking(leaves(statement.sentence))):
            if isinstance(atom, Application):
                for term, domain in zip(
                    atom.arguments, self._predicates[atom.predicate].domains, strict=True
                ):
                    if isinstance(term, Constant) and domain in self._domains:
                        self._domains[domain].append(term.name)
        return Program(
            {name: tuple(dict.fromkeys(constants)) for name, constants in self._domains.items()},
            self._predicates,
            tuple(self._statements),
            tuple(self._facts),
            self._source,
            unweighted=self._unweighted,
        )

    def _declare(self, line: Line) -> None:
        *star, call = parts(parts(line.node)[1])
        name, *arguments = parts(call)
        check_name(spelling(name), line.place)
        domains = tuple(spelling((parts(argument) or [argument])[0]) for argument in arguments)
        if earlier := self._predicates.get(spelling(name)):
            if len(earlier.domains) != len(domains):
                raise RulesError(f"{line.place}: found {len(domains)} arguments, expected {earlier.text}")
            domains = earlier.domains
        exact = tuple(i for i, argument in enumerate(arguments) if "NEGATION" in map(kind, parts(argument)))
        optional = tuple(i for i, argument in enumerate(arguments) if kind(argument) == "optional")
        closure = Closure.ALWAYS if star else self._tool.closure
        predicate = Predicate(spelling(name), domains, (), closure, line.place, text_of(line.node, line.text))
        if optional:
            self._statements.append(one_value(replace(predicate, exclusive=exact + optional), Op.AT_MOST_ONE))
        self._predicates[predicate.name] = replace(predicate, exclusive=() if optional or star else exact)

    def _entry(self, line: Line) -> None:
        match kind(line.node):
            case "domain":
                name, *listed = parts(line.node)
                constants = self._members.read(listed, ConstantReader(line.text, line.source))
                self._domains.setdefault(spelling(name), []).extend(constants)
            case "ASSIGNMENT":
                variable, _, expression = str(line.node).partition("=")
                self._values[variable.strip()] = computed(expression, self._values, line.place)
            case "UNIQUE":
                self._unique = re.findall(r"\+\s*([^\s,}]+)", str(line.node))
            case "line":
                self._statements += self._rule(line)
                self._unique = []

    def _rule(self, line: Line) -> Iterator[Statement]:
        written, formula, period = parts(line.node)
        reader, place = FormulaReader(line, self._predicates, self._tool), line.place
        if written is not None and period is not None:
            raise reader.unexpected(line.node, "a weight or a final period, and not both")
        if written is None and period is None:
            if _is_ground(line.node) and (fact := as_fact(reader.read(formula)[0])):
                self._facts.append(fact)
                return
            self._unweighted = self._unweighted or place
        weight = None if period is not None else self._weight(written, place)
        nodes, text = nodes_in(formula), text_of(line.node, line.text)
        repeated = {spelling(parts(node)[1]) for node in nodes if kind(node) == "each"}
        for count, (sentence, variables) in enumerate(reader.variants(formula)):
            # The formula as written earns the little that it costs when it is already a clause.
            self._charge(len(nodes) if count else -len(nodes), place)
            statement = Statement(sentence, variables, weight, place, text)
            if written is not None and kind(written) == "EXPRESSION" and isinf(weight or 0):
                required = sentence if (weight or 0) > 0 else Connective(Op.NOT, (sentence,), place)
                statement = replace(statement, sentence=required, weight=None)
            if self._tool.divides_weights:
                yield from divided(statement, repeated, lambda size: self._charge(size, place))
            else:
                yield self._in_order(statement)

    def _weight(self, written: Node | None, place: Place) -> float:
        """A utility has no effect on probabilities, and `@` only keeps a weight from being learned."""
        if written is not None and kind(written) == "EXPRESSION":
            return float(computed(str(written), self._values, place))
        return float(str(written or "").removeprefix("@").partition(":")[0] or 0)

    def _in_order(self, statement: Statement) -> Statement:
        """After `#unique`, the variables take each combination of constants in only one order."""
        domains, place = dict(statement.variables), statement.place
        if not self._unique:
            return statement
        if not domains.keys() >= set(self._unique) or len({domains[name] for name in self._unique}) > 1:
            raise RulesError(
                f"{place}: found #unique before it, expected this rule's + variables of one domain"
            )
        self._charge(len(self._unique), place)
        pairs = pairwise(Variable(name, place) for name in self._unique)
        skipped = [Comparison("before", (second, first), place) for first, second in pairs]
        return replace(statement, sentence=Connective(Op.OR, (*skipped, statement.sentence), place))

    def _charge(self, size: int, place: Place) -> None:
        checkpoint()
        self._expansion += size
        require_at_most(MAX_EXPANSION, self._expansion, "parts in expanded templates and clauses", place)
