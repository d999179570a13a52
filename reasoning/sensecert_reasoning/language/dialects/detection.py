"""Which tool a text is for. Where that is open and it matters, the user is asked."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from sensecert_reasoning.errors import Place, RulesError, TooLargeError, excerpt
from sensecert_reasoning.language.database import NAME_THE_DIALECT
from sensecert_reasoning.language.dialects.files import Line, lines_of
from sensecert_reasoning.language.dialects.mln.grammar import line_of, parse_lines, unsupported
from sensecert_reasoning.language.dialects.mln.reader import MlnReader, constructs
from sensecert_reasoning.language.dialects.mln.tools import CONSTRUCTS, SHARED, TOOLS
from sensecert_reasoning.language.dialects.own import OwnReader
from sensecert_reasoning.language.dialects.psl.grammar import WEIGHT
from sensecert_reasoning.language.dialects.psl.reader import has_variables, psl_program
from sensecert_reasoning.language.grammar import UnreadableError
from sensecert_reasoning.language.program import Program
from sensecert_reasoning.language.syntax import Closure

DIALECTS = ("sensecert", *TOOLS, "psl")

# It is no comment, and stands only on the first line, so no text in our own syntax has it.
_DECLARATION = re.compile(r"#dialect[ \t]+(\w*)")
# A computed weight, a star, an include, or a variable marked with + or ?, in a line that is not PSL's.
_FOREIGN = re.compile(r"\s*(-?logx?\(|\*|#include)|[^:]*[(,]\s*[+?]\??[a-z]")


def program_of(text: str, source: str, dialect: str | None, folder: Path | None, may_be_psl: bool) -> Program:
    if declared := _DECLARATION.match(text):
        if dialect not in (None, declared[1].lower()):
            raise RulesError(f"{Place(source)}: found {excerpt(declared[0])!r}, but {dialect} was asked for")
        dialect, text = declared[1].lower(), " " * declared.end() + text[declared.end() :]
    match dialect:
        case None:
            return _detected(text, source, folder, may_be_psl)
        case "sensecert":
            return OwnReader(text, source).read()
        case "psl":
            return psl_program(text, source)
        case tool if tool in TOOLS:
            try:
                lines = list(lines_of(text, source, folder, parse_lines))
            except UnreadableError as error:
                raise unsupported(error, text, source) or error from None
            return _agreed(lines, source, _tools(constructs(lines), tool))
    raise RulesError(
        f"{Place(source)}: found the dialect {excerpt(dialect)!r}, expected {', '.join(DIALECTS)}"
    )


def other_reading(text: str, source: str) -> str | None:
    """For a text in our own syntax: the first rule on which other tools that can read it disagree."""
    try:
        lines = list(lines_of(text, source, None, parse_lines))
        return _difference(_readings(lines, source, _tools(constructs(lines), None)))
    except RulesError:
        return None


def _detected(text: str, source: str, folder: Path | None, may_be_psl: bool) -> Program:
    try:
        program = OwnReader(text, source).read()
    except TooLargeError:
        raise
    except RulesError as error:
        own = error
    else:
        if may_be_psl and has_variables(text, source):
            raise RulesError(
                f"{Place(source)}: found arguments that are variables in PSL and constants in sensecert; "
                "pass --dialect psl or --dialect sensecert, or start the file with `#dialect` and that name"
            )
        return program
    faults: list[RulesError] = [own]
    try:
        return psl_program(text, source)
    except UnreadableError as error:
        faults.insert(0 if re.search(rf"(?m)^[ \t]*{WEIGHT}(?![-\d])", text) else 1, error)
    except RulesError:
        if may_be_psl or isinstance(own, UnreadableError):
            raise
    try:
        lines = list(lines_of(text, source, folder, parse_lines))
    except UnreadableError as error:
        raise _furthest([*faults, error], text, source) from None
    used = constructs(lines)
    if not isinstance(own, UnreadableError) and SHARED.issuperset(used.keys() & CONSTRUCTS.keys()):
        raise own from None
    return _agreed(lines, source, _tools(used, None))


def _furthest(faults: Sequence[RulesError], text: str, source: str) -> RulesError:
    """The error of the grammar that read the most lines, or of the earliest of those."""
    unreadable = [fault for fault in faults if isinstance(fault, UnreadableError)]
    if len(unreadable) < len(faults):
        return faults[0]
    if not str(last := unreadable[-1]).startswith(f"{source}:"):  # it is in an included file
        return last
    furthest = max(unreadable, key=lambda fault: fault.line)
    if named := last.line == furthest.line and unsupported(last, text, source):
        return named
    if furthest is not last and _FOREIGN.match(line_of(furthest, text)):
        return RulesError(f"{furthest}. This line is another tool's, but those cannot read the file: {last}")
    return furthest


def _tools(used: dict[str, Place], named: str | None) -> list[str]:
    """The tools that have every construct of the file."""
    tools = [name for name, tool in TOOLS.items() if "marked" in used or not tool.marks_variables]
    if named:
        tools = ["prac" if named == "pracmln" and "marked" in used else named]
    for name, place in used.items():
        construct, having = CONSTRUCTS.get(name, ("", frozenset(TOOLS)))
        if having.isdisjoint(tools):
            raise RulesError(
                f"{place}: found {construct}, which {' and '.join(sorted(having))} can read, "
                f"in a file for {' or '.join(tools)}; keep to one tool's syntax"
            )
        tools = [tool for tool in tools if tool in having]
    return tools


def _agreed(lines: Sequence[Line], source: str, tools: Sequence[str]) -> Program:
    """The program, provided that all these tools give its rules the same meaning."""
    readings = _readings(lines, source, tools)
    if difference := _difference(readings):
        raise RulesError(f"{difference}; {NAME_THE_DIALECT}")
    program = next(iter(readings.values()))
    if len({TOOLS[name].closure for name in tools}) > 1:
        disputed = {name: replace(p, closure=Closure.DISPUTED) for name, p in program.predicates.items()}
        program = replace(program, predicates=disputed)
    return replace(program, dialects=frozenset(tools))


def _readings(lines: Sequence[Line], source: str, tools: Sequence[str]) -> dict[str, Program]:
    distinct = {TOOLS[name]: name for name in tools}
    return {name: MlnReader(lines, source, tool).read() for tool, name in distinct.items()}


def _difference(readings: dict[str, Program]) -> str | None:
    (first, program), *others = readings.items()
    for name, other in others:
        for ours, theirs in zip_longest(program.statements, other.statements):
            if ours != theirs:
                place = (ours or theirs).place
                return f"{place}: found a rule that {first} and {name} group or weigh differently"
    return None
