"""Files of evidence, whose syntax all the tools share."""

from functools import partial
from pathlib import Path

from sensecert_reasoning.errors import RulesError
from sensecert_reasoning.language.canonical import NUMBER, STRING, canonical_atom, is_variable, join_atom
from sensecert_reasoning.language.database import Evidence, merge_facts, truth
from sensecert_reasoning.language.dialects.files import INCLUDE, Line, lines_of
from sensecert_reasoning.language.dialects.members import ConstantReader, Members
from sensecert_reasoning.language.grammar import COMMENT, SPELLINGS, Grammar, Node, place_of
from sensecert_reasoning.language.sentences import kind, parts, spelling
from sensecert_reasoning.language.syntax import Fact
from sensecert_reasoning.timing import checkpoint

_GRAMMAR = Grammar(
    rf"""
lines: (_line? _NEWLINE)* _line?
_line: fact | domain | INCLUDE | SEPARATOR
fact: [DEGREE] [SIGN] (_atom | _OPEN _atom _CLOSE) [DEGREE] "."?
_atom: (NAME | STRING) [arguments]
arguments: _OPEN _constant (_COMMA _constant)* _CLOSE
domain: NAME "=" _OPEN_SET ((_constant | ELLIPSIS) _COMMA?)* _CLOSE_SET
_constant: NAME | NUMBER | STRING

NAME: /\w([\w\u0300-\u036f'!;$~-]|[.:\/](?=\w))*/
NUMBER.2: /[+-]?{NUMBER}(?![\w'.:\/-])/
DEGREE.2: /[+-]?{NUMBER}(?![\w(])/
STRING: /{STRING}/
SIGN: /[!?]/
INCLUDE: /{INCLUDE}/
SEPARATOR.3: "---"
ELLIPSIS.3: "..."
_OPEN: "("
_CLOSE: ")"
_OPEN_SET: "{{"
_CLOSE_SET: "}}"
_COMMA: ","
_NEWLINE: "\n"
%ignore /[^\S\n]+/
%ignore /{COMMENT}/
""",
    ("lines",),
    SPELLINGS,
    "an atom or a negated atom, or '?' and an atom",
    every_newline=True,
)


def evidence_of(text: str, source: str, folder: Path | None) -> Evidence:
    evidence, members = Evidence(), Members()
    facts: list[Fact] = []
    ended = None
    for line in lines_of(text, source, folder, partial(_GRAMMAR.parse, start="lines")):
        checkpoint()
        reader = ConstantReader(line.text, line.source)
        if kind(line.node) == "SEPARATOR":
            ended = ended or (line.place if facts or evidence.constants else None)
        elif ended:
            raise RulesError(
                f"{ended}: found ---, which separates the independent databases that pracmln learns from; "
                "put each in a file of its own"
            )
        elif kind(line.node) == "domain":
            name, *listed = parts(line.node)
            evidence.constants.setdefault(spelling(name), []).extend(members.read(listed, reader))
            _note_lower_case(listed, line, evidence)
        elif kind(line.node) == "fact":
            facts.append(_fact(line, reader, evidence))
    evidence.update((atom, fact.holds) for atom, fact in merge_facts(facts).items())
    return evidence


def _fact(line: Line, reader: ConstantReader, evidence: Evidence) -> Fact:
    degree, sign, name, arguments, value = parts(line.node)
    if value is not None:
        raise RulesError(
            f"{line.place}: found an atom followed by a number, which is a real value in Alchemy's hybrid "
            "networks; give a true or false atom for each range of values, or a truth value before the atom"
        )
    number = 1.0 if degree is None else float(str(degree))
    if not 0 <= number <= 1 or (sign == "?" and degree is not None):
        raise reader.unexpected(line.node, "an atom or a negated atom, after at most a number from 0 to 1")
    atom = spelling(name)
    if arguments is not None:
        atom = join_atom(atom, map(reader.constant, parts(arguments)))
        _note_lower_case(parts(arguments), line, evidence)
    holds = None if sign == "?" else truth(1 - number if sign == "!" else number)
    return Fact(canonical_atom(atom), holds, line.place)


def _note_lower_case(constants: list[Node], line: Line, evidence: Evidence) -> None:
    for node in () if evidence.lower_case else constants:
        if is_variable(str(node)):
            evidence.lower_case = place_of(node, line.source)
            return
