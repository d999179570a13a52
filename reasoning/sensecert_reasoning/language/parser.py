"""Files and text to programs, rules, evidence and queries."""

from os import PathLike
from pathlib import Path

from sensecert_reasoning.errors import RulesError
from sensecert_reasoning.language.database import Database, Evidence
from sensecert_reasoning.language.dialects.detection import program_of
from sensecert_reasoning.language.dialects.evidence import evidence_of
from sensecert_reasoning.language.dialects.files import read_text
from sensecert_reasoning.language.grammar import parse_trees
from sensecert_reasoning.language.grounding import Grounder
from sensecert_reasoning.language.program import Program
from sensecert_reasoning.language.rules import Formula, Rules, closed_query, lower
from sensecert_reasoning.language.sentences import SentenceReader


def read_program(path: str | PathLike[str], dialect: str | None = None) -> Program:
    """Parses a rules file, which must be UTF-8, and the files beside it that it includes."""
    return parse_program(read_text(path), str(path), dialect, folder=Path(path).parent)


def parse_program(
    text: str,
    source: str = "<rules>",
    dialect: str | None = None,
    *,
    folder: Path | None = None,
    may_be_psl: bool | None = None,
) -> Program:
    """Parses the text of a rules file. A `RulesError` gives `source`, the line and the column at fault.

    `dialect` names the tool that the text is for. Without it, text in our own syntax is ours, unless it
    `may_be_psl`, as by default a `source` that ends with .psl may: then text valid in both is refused.
    Other text must mean the same in all the tools that can read it. `#include` needs the file's `folder`.
    """
    may_be_psl = source.lower().endswith(".psl") if may_be_psl is None else may_be_psl
    return program_of(text, source, dialect, folder, may_be_psl)


def read_rules(path: str | PathLike[str]) -> Rules:
    """Parses and grounds a rules file that needs no further constants or evidence."""
    return read_program(path).ground()


def parse_rules(text: str, source: str = "<rules>") -> Rules:
    """Parses and grounds the text of a rules file that needs no further constants or evidence."""
    return parse_program(text, source).ground()


def read_evidence(path: str | PathLike[str]) -> Evidence:
    """Reads a UTF-8 file of evidence, such as a .db file, and the files beside it that it includes."""
    return evidence_of(read_text(path), str(path), Path(path).parent)


def parse_evidence(text: str, source: str = "<evidence>") -> Evidence:
    """Reads one atom a line, and maps it to True, to False after `!`, to None after `?`, or to its number."""
    return evidence_of(text, source, None)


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
