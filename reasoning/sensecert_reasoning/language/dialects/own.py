"""The language's own syntax to a program."""

from dataclasses import replace

from sensecert_reasoning.errors import RulesError
from sensecert_reasoning.language.canonical import is_variable, join_atom
from sensecert_reasoning.language.database import check_name
from sensecert_reasoning.language.dialects.members import Members
from sensecert_reasoning.language.grammar import Node, parse_trees, text_of
from sensecert_reasoning.language.program import Program
from sensecert_reasoning.language.sentences import COUNTS, SentenceReader, kind, parts, spelling
from sensecert_reasoning.language.syntax import (
    Application,
    Closure,
    Connective,
    Constant,
    Fact,
    Op,
    Predicate,
    Proposition,
    Sentence,
    Statement,
    Table,
    leaves,
)
from sensecert_reasoning.timing import checkpoint


def _is_square(end: Node | None) -> bool:
    return end is not None and kind(end) == "SQUARED"


def _is_table(node: Node) -> bool:
    return kind(node) == "list" or (kind(node) == "set" and "entry" in map(kind, parts(node)))


def _marked_fact(prefix: Node | None, sentence: Sentence) -> Fact | None:
    fact = as_fact(sentence)
    if fact is None or prefix is None:
        return fact
    return replace(fact, holds=None) if kind(prefix) == "UNKNOWN" and fact.holds else None


def as_fact(sentence: Sentence, holds: bool = True) -> Fact | None:
    match sentence:
        case Connective(Op.NOT, (operand,)):
            return as_fact(operand, not holds)
        case Proposition(name, place):
            return Fact(name, holds, place)
        case Application(predicate, arguments, place):
            constants = [argument.name for argument in arguments if isinstance(argument, Constant)]
            if len(constants) == len(arguments):
                return Fact(join_atom(predicate, constants), holds, place)
    return None


class OwnReader:
    """Sorts the lines of one text into declarations, facts and rules."""

    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._domains: dict[str, list[str]] = {}
        self._predicates: dict[str, Predicate] = {}
        self._tables: dict[str, Table] = {}
        self._members = Members()
        self._reader = SentenceReader(text, source, self._predicates, self._tables)

    def read(self) -> Program:
        lines = [line for line in parse_trees(self._text, self._source, "lines") if not self._declare(line)]
        entries = [self._rule_or_fact(line) for line in lines]
        return Program(
            {name: tuple(constants) for name, constants in self._domains.items()},
            self._predicates,
            tuple(entry for entry in entries if isinstance(entry, Statement)),
            tuple(entry for entry in entries if isinstance(entry, Fact)),
            self._source,
            self._tables,
        )

    def _declare(self, line: Node) -> bool:
        """Records the line if it is a declaration."""
        checkpoint()
        prefix, body, period = parts(line)
        if period is not None or (prefix is not None and kind(prefix) == "WEIGHT"):
            return False
        match kind(body), parts(body):
            case "comparison", [name, "=", entries] if kind(name) == "NAME" and _is_table(entries):
                if spelling(name) in self._tables:
                    raise self._reader.unexpected(name, "a new name; there is already such a table")
                table = self._tables[spelling(name)] = self._table(entries)
                if kind(entries) == "set":
                    self._domains.setdefault(spelling(name), []).extend(table)
                return True
            case "comparison", [name, "=", members] if kind(name) == "NAME" and kind(members) == "set":
                self._domains.setdefault(spelling(name), []).extend(
                    self._members.read(parts(members), self._reader)
                )
                return True
            case "call", [name, *arguments] if name not in COUNTS and spelling(name) not in self._predicates:
                marked = tuple(i for i, argument in enumerate(arguments) if kind(argument) == "exclusive")
                names = [
                    parts(argument)[0] if kind(argument) == "exclusive" else argument
                    for argument in arguments
                ]
                if all(kind(domain) == "NAME" and self._is_domain(spelling(domain)) for domain in names):
                    place, text = self._reader.place(line), text_of(line, self._text)
                    check_name(spelling(name), place)
                    closure = Closure.BY_EVIDENCE if prefix is None else Closure.NEVER
                    self._predicates[spelling(name)] = Predicate(
                        spelling(name), tuple(map(spelling, names)), marked, closure, place, text
                    )
                    return True
        return False

    def _is_domain(self, name: str) -> bool:
        return is_variable(name) or name in self._domains

    def _table(self, entries: Node) -> Table:
        table: dict[str, str | Table] = {}
        for index, entry in enumerate(parts(entries)):
            if kind(entries) == "list":
                key, value = str(index), entry
            elif kind(entry) == "entry":
                key, value = self._reader.constant(parts(entry)[0]), parts(entry)[2]
            else:
                raise self._reader.unexpected(entry, "a key, ':' and a value, as in the rest of the table")
            if key in table:
                raise self._reader.unexpected(parts(entry)[0], "a key that the table does not have yet")
            table[key] = row = self._table(value) if _is_table(value) else self._reader.constant(value)
            if isinstance(row, str):
                check_name(row, self._reader.place(value))
        return table

    def _rule_or_fact(self, line: Node) -> Statement | Fact:
        weight, body, end = parts(line)
        squared = _is_square(end)
        period = None if squared else end
        if squared and weight is None:
            raise self._reader.unexpected(line, "'^2' only after a rule with a weight")
        place = self._reader.place(line)
        sentence, variables = self._reader.read(body)
        if weight is not None and kind(weight) == "UNKNOWN":
            if end is None and isinstance(sentence, Application) and (fact := _marked_fact(weight, sentence)):
                return fact
            raise self._reader.unexpected(line, "'?' only before a predicate's declaration or a ground atom")
        if (weight is None) != (period is None):
            value = None if weight is None else float(str(weight))
            return Statement(sentence, variables, value, place, text_of(line, self._text), squared)
        # A bare name is more likely a rule that lost its period than a fact.
        fact = as_fact(sentence)
        if weight is None and fact and isinstance(next(leaves(sentence)), Application):
            return fact
        found = "neither a weight nor" if weight is None else "both a weight and"
        raise RulesError(
            f"{place}: found a rule with {found} a final period; "
            "start a soft rule with its weight, or end a hard rule with a period"
        )
