"""Files and text in Alchemy's syntax to programs, rules, evidence and queries."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from sensecert_reasoning.errors import Place, RulesError, require_at_most
from sensecert_reasoning.language.canonical import is_variable, join_atom
from sensecert_reasoning.language.database import MAX_CONSTANTS, Database, check_name, merge_facts
from sensecert_reasoning.language.grammar import Node, parse_trees, text_of
from sensecert_reasoning.language.grounding import Grounder
from sensecert_reasoning.language.program import Program
from sensecert_reasoning.language.rules import Formula, Rules, closed_query, lower
from sensecert_reasoning.language.sentences import COUNTS, SentenceReader, kind, parts, spelling
from sensecert_reasoning.language.syntax import (
    Application,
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


def read_program(path: str | PathLike[str]) -> Program:
    """Parses a rules file, which must be UTF-8."""
    return parse_program(_read_text(path), str(path))


def parse_program(text: str, source: str = "<rules>") -> Program:
    """Parses the text of a rules file. A `RulesError` gives `source`, the line and the column at fault."""
    return _ProgramReader(text, source).read()


def read_rules(path: str | PathLike[str]) -> Rules:
    """Parses and grounds a rules file that needs no further constants or evidence."""
    return read_program(path).ground()


def parse_rules(text: str, source: str = "<rules>") -> Rules:
    """Parses and grounds the text of a rules file that needs no further constants or evidence."""
    return parse_program(text, source).ground()


def read_evidence(path: str | PathLike[str]) -> dict[str, bool | None]:
    """Reads a UTF-8 file of evidence, such as an Alchemy .db file, as `parse_evidence` does."""
    return parse_evidence(_read_text(path), str(path))


def parse_evidence(text: str, source: str = "<evidence>") -> dict[str, bool | None]:
    """Reads one atom a line, and maps it to True, to False if it follows `!`, or to None after `?`."""
    reader = SentenceReader(text, source, {})
    facts: list[Fact] = []
    for line in parse_trees(text, source, "lines"):
        prefix, body, end = parts(line)
        fact = None if _is_square(end) else _marked_fact(prefix, reader.read(body)[0])
        if fact is None:
            raise reader.unexpected(line, "an atom or a negated atom, or '?' and an atom")
        facts.append(fact)
    return {atom: fact.holds for atom, fact in merge_facts(facts).items()}


def parse_formula(text: str, source: str = "<query>", rules: Rules | None = None) -> Formula:
    """Parses a query, which has no weight and no period, using the domains and evidence of `rules`."""
    database = (rules.database if rules is not None else None) or Database({}, {})
    if rules is not None and (closed := rules.closed_in(text)):
        raise closed_query(closed)
    [tree] = parse_trees(text, source, "query")
    sentence, free = SentenceReader(text, source, database.predicates, database.tables).read(tree)
    if free:
        raise RulesError(
            f"{sentence.place}: found the free variable {free[0][0]!r}; bind it with EXIST or FORALL"
        )
    return lower(Grounder(database).query(sentence), {})


def _read_text(path: str | PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RulesError(f"{path}: cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        place = Place(str(path), len(lines), len(lines[-1]) + 1)
        raise RulesError(f"{place}: found bytes that are not UTF-8; save the file as UTF-8") from None


def _is_square(end: Node | None) -> bool:
    return end is not None and kind(end) == "SQUARED"


def _is_table(node: Node) -> bool:
    return kind(node) == "list" or (kind(node) == "set" and "entry" in map(kind, parts(node)))


def _marked_fact(prefix: Node | None, sentence: Sentence) -> Fact | None:
    fact = _fact(sentence)
    if fact is None or prefix is None:
        return fact
    return replace(fact, holds=None) if kind(prefix) == "UNKNOWN" and fact.holds else None


def _fact(sentence: Sentence, holds: bool = True) -> Fact | None:
    match sentence:
        case Connective(Op.NOT, (operand,)):
            return _fact(operand, not holds)
        case Proposition(name, place):
            return Fact(name, holds, place)
        case Application(predicate, arguments, place):
            constants = [argument.name for argument in arguments if isinstance(argument, Constant)]
            if len(constants) == len(arguments):
                return Fact(join_atom(predicate, constants), holds, place)
    return None


class _ProgramReader:
    """Sorts the lines of one text into declarations, facts and rules."""

    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._domains: dict[str, list[str]] = {}
        self._predicates: dict[str, Predicate] = {}
        self._tables: dict[str, Table] = {}
        self._constants = 0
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
                self._domains.setdefault(spelling(name), []).extend(self._members(members))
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
                    self._predicates[spelling(name)] = Predicate(
                        spelling(name), tuple(map(spelling, names)), marked, prefix is not None, place, text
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

    def _members(self, members: Node) -> list[str]:
        nodes = parts(members)
        constants: list[str] = []
        for index, node in enumerate(nodes):
            if kind(node) == "ELLIPSIS":
                constants += map(str, self._between(nodes[max(index - 1, 0) : index + 2 : 2], node))
            else:
                constants.append(self._reader.constant(node))
        return constants

    def _between(self, ends: list[Node], ellipsis: Node) -> range:
        names = [self._reader.constant(end) for end in ends if end is not ellipsis]
        whole = [int(name) for name in names if name.removeprefix("-").isdecimal()]
        if len(whole) != 2 or whole[0] > whole[1]:
            raise self._reader.unexpected(ellipsis, "it between two rising whole numbers, as in {1, ..., 5}")
        self._constants += whole[1] - whole[0] + 1
        require_at_most(MAX_CONSTANTS, self._constants, "constants in ranges", self._reader.place(ellipsis))
        return range(whole[0] + 1, whole[1])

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
        fact = _fact(sentence)
        if weight is None and fact and isinstance(next(leaves(sentence)), Application):
            return fact
        found = "neither a weight nor" if weight is None else "both a weight and"
        raise RulesError(
            f"{place}: found a rule with {found} a final period; "
            "start a soft rule with its weight, or end a hard rule with a period"
        )
