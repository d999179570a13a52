"""Text in Alchemy's propositional syntax to rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from sensecert_reasoning.errors import Place, RulesError, TooLargeError, suggestion
from sensecert_reasoning.rules import (
    Atom,
    Count,
    Formula,
    Not,
    Rule,
    Rules,
    all_of,
    any_of,
    equivalent,
    implies,
)

# Formulas are walked by recursion, so their depth must stay well inside Python's stack.
MAX_DEPTH = 64
MAX_CHARACTERS = 2_000_000

_GRAMMAR = r"""
rules: (rule? _NEWLINE)* rule?
rule: [WEIGHT] formula [PERIOD]
query: formula

?formula: implication | formula IFF implication -> equivalence
?implication: disjunction | disjunction IMPLIES implication
?disjunction: conjunction (OR conjunction)*
?conjunction: unary (AND unary)*
?unary: NAME
    | NOT unary -> negation
    | _OPEN formula _CLOSE
    | NAME _OPEN formula (_COMMA formula)* _CLOSE -> call

IFF: "<=>"
IMPLIES: "=>"
OR.2: /v(?![\w\u0300-\u036f])|\|/
AND: "^" | "&"
NOT: "!"
PERIOD: "."
_OPEN: "("
_CLOSE: ")"
_COMMA: ","
NAME: /[^\W\d][\w\u0300-\u036f]*/
WEIGHT.2: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
_NEWLINE: "\n"
%ignore /[^\S\n]+/
%ignore /\/\/[^\n]*/
"""

_CONNECTIVES: dict[str, Callable[..., Formula]] = {
    "equivalence": equivalent,
    "implication": implies,
    "disjunction": any_of,
    "conjunction": all_of,
}
_BUILT_INS = {"exactly_one": (1, 1), "at_most_one": (0, 1)}
_SPELLINGS = {
    "NAME": "an atom",
    "NOT": "'!'",
    "_OPEN": "'('",
    "AND": "'^'",
    "OR": "'v'",
    "IMPLIES": "'=>'",
    "IFF": "'<=>'",
    "_COMMA": "','",
    "_CLOSE": "')'",
    "PERIOD": "'.'",
    "WEIGHT": "a weight",
    "_NEWLINE": "the end of the line",
    "$END": "the end of the text",
}


def read_rules(path: str | PathLike[str]) -> Rules:
    """The rules in a UTF-8 file."""
    try:
        return parse_rules(Path(path).read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        place = Place(str(path), len(lines), len(lines[-1]) + 1)
        raise RulesError(f"{place}: found bytes that are not UTF-8; save the file as UTF-8") from None


def parse_rules(text: str, source: str = "<rules>") -> Rules:
    """One rule a line: `weight formula` when soft, `formula.` when hard."""
    reader = _Reader(source)
    lines = text.split("\n")
    trees = reader.parse(text, "rules").children
    return Rules(tuple(reader.rule(tree, lines) for tree in trees if isinstance(tree, Tree)), source)


def parse_formula(text: str, source: str = "<query>") -> Formula:
    """One formula, with no weight and no period."""
    reader = _Reader(source)
    return reader.formula(reader.parse(text, "query").children[0])


class _TooDeepError(Exception):
    """Carries the bracket that is one too many out of the lexer."""


class _JoinBracketedLines(PostLex):
    """Lets a rule run over several lines while a bracket is open."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = 0
        for token in stream:
            depth += (token.type == "_OPEN") - (token.type == "_CLOSE")
            if depth > MAX_DEPTH:
                raise _TooDeepError(token)
            if depth <= 0 or token.type != "_NEWLINE":
                yield token


@cache
def _lark() -> Lark:
    return Lark(
        _GRAMMAR,
        parser="lalr",
        lexer="basic",
        start=["rules", "query"],
        postlex=_JoinBracketedLines(),
        propagate_positions=True,
    )


@dataclass(frozen=True)
class _Reader:
    """Turns the syntax tree of one source into formulas, and its faults into located errors."""

    source: str

    def parse(self, text: str, start: str) -> Tree[Token]:
        if len(text) > MAX_CHARACTERS:
            raise TooLargeError(
                f"{Place(self.source)}: found {len(text):,} characters, the limit is {MAX_CHARACTERS:,}"
            )
        try:
            return _lark().parse(text, start)
        except _TooDeepError as error:
            raise self.too_deep(error.args[0]) from None
        except UnexpectedCharacters as error:
            place = Place(self.source, error.line, error.column)
            problem = f"found {error.char!r}, expected an atom or one of ! ^ & v | => <=> ( ) , . //"
        except UnexpectedToken as error:
            place = self.place(error.token)
            found = repr(str(error.token)) if error.token.strip() else _SPELLINGS[error.token.type]
            accepted = error.accepts or error.expected
            expected = " or ".join(word for name, word in _SPELLINGS.items() if name in accepted)
            problem = f"found {found}, expected {expected}"
        raise RulesError(f"{place}: {problem}")

    def place(self, node: Tree[Token] | Token) -> Place:
        start = node.meta if isinstance(node, Tree) else node
        return Place(self.source, start.line or 1, start.column or 1)

    def too_deep(self, node: Tree[Token] | Token) -> TooLargeError:
        return TooLargeError(
            f"{self.place(node)}: found a formula nested more than {MAX_DEPTH} deep; "
            "name a part of it with an interior atom"
        )

    def rule(self, tree: Tree[Token], lines: list[str]) -> Rule:
        weight, body, period = tree.children
        place, formula = self.place(tree), self.formula(body)
        if (weight is None) == (period is None):
            found = "neither a weight nor" if weight is None else "both a weight and"
            raise RulesError(
                f"{place}: found a rule with {found} a final period; "
                "start a soft rule with its weight, or end a hard rule with a period"
            )
        own_lines = lines[tree.meta.line - 1 : tree.meta.end_line]
        text = " ".join(word for line in own_lines for word in line.partition("//")[0].split())
        return Rule(formula, None if weight is None else float(str(weight)), place, text)

    def formula(self, node: Tree[Token] | Token, depth: int = 0) -> Formula:
        if isinstance(node, Token):
            return Atom(str(node), self.place(node))
        if depth >= MAX_DEPTH:
            raise self.too_deep(node)
        if node.data == "negation":
            return Not(self.formula(node.children[1], depth + 1))
        if node.data == "call":
            name = str(node.children[0])
            if name not in _BUILT_INS:
                advice = suggestion(name, _BUILT_INS, f"only {' and '.join(_BUILT_INS)} take arguments")
                raise RulesError(f"{self.place(node)}: found {name!r} with arguments; {advice}")
            return Count(tuple(self.formula(c, depth + 1) for c in node.children[1:]), *_BUILT_INS[name])
        return _CONNECTIVES[node.data](*(self.formula(c, depth + 1) for c in node.children[::2]))
