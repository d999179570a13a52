"""Text to a parse tree. Terms and formulas share one grammar; the parser tells them apart."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from sensecert_reasoning.errors import Place, RulesError, TooLargeError, excerpt, require_at_most
from sensecert_reasoning.language.canonical import NAME, NUMBER, STRING
from sensecert_reasoning.timing import checkpoint

# Formulas are walked by recursion, so their depth must stay well inside Python's stack.
MAX_DEPTH = 64
MAX_CHARACTERS = 2_000_000

Node = Tree[Token] | Token

COMMENT = r"\/\/[^\n]*|\/\*[\s\S]*?\*\/"

# The lexer offers only the tokens that the parser can take next. So a number is a weight just at the start
# of a line, and `v` and `IF` are operators just after an operand.
_GRAMMAR = rf"""
lines: (line? _NEWLINE)* line?
line: [WEIGHT | UNKNOWN] formula [PERIOD | SQUARED]
query: formula

?formula: implication | formula IFF implication -> equivalence
?implication: disjunction | disjunction IMPLIES implication
?disjunction: conjunction (OR conjunction)*
?conjunction: unary (AND unary)*
?unary: comparison | NOT unary -> negation | QUANTIFIER variables formula -> quantifier
variables: NAME (_COMMA NAME)*
?comparison: sum | sum COMPARE sum
?sum: product | sum (PLUS | MINUS) product -> arithmetic
?product: signed | product TIMES signed -> arithmetic
?signed: power | MINUS signed -> minus
?power: primary | primary POWER signed -> arithmetic
?primary: NAME | NUMBER | STRING
    | _OPEN formula _CLOSE
    | NAME _OPEN argument (_COMMA argument)* _CLOSE -> call
    | NAME _OPEN argument (_COMMA argument)* COLON formula (_IF formula)? _CLOSE -> aggregate
    | NAME (_OPEN_LIST sum _CLOSE_LIST)+ -> lookup
    | _OPEN_SET (member (_COMMA member)* _COMMA?)? _CLOSE_SET -> set
    | _OPEN_LIST signed (_COMMA signed)* _COMMA? _CLOSE_LIST -> list
?argument: formula | NAME NOT -> exclusive
?member: signed | ELLIPSIS | signed COLON signed -> entry

IFF.2: "<=>"
IMPLIES.2: "=>"
OR.2: /v(?![\w\u0300-\u036f])|\|/
AND: "^" | "&"
NOT: /!(?!=)/
QUANTIFIER.2: /(?i:exists?|forall)(?=[ \t]+(?!v(?![\w,]))[^\W\d])/
COMPARE: /[<>!]=|[<>=]/
PLUS: "+"
MINUS: /-(?!>)/
TIMES: /[*%]|\/(?![\/*])/
POWER.2: "**"
_IF.2: /(?i:if)(?![\w\u0300-\u036f])/
COLON: ":"
UNKNOWN: "?"
ELLIPSIS.2: "..."
PERIOD: "."
SQUARED.2: /\^[ \t]*2(?=[^\S\n]*(\/[\/*]|\n|$))/
_OPEN: "("
_CLOSE: ")"
_OPEN_SET: "{{"
_CLOSE_SET: "}}"
_OPEN_LIST: "["
_CLOSE_LIST: "]"
_COMMA: ","
NAME: /{NAME}/
NUMBER: /{NUMBER}/
STRING: /{STRING}/
WEIGHT.2: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
_NEWLINE: "\n"
%ignore /[^\S\n]+/
%ignore /{COMMENT}/
"""

SPELLINGS = {
    "NAME": "an atom",
    "NOT": "'!'",
    "_OPEN": "'('",
    "AND": "'^'",
    "OR": "'v'",
    "IMPLIES": "'=>'",
    "IFF": "'<=>'",
    "_COMMA": "','",
    "_CLOSE": "')'",
    "_CLOSE_SET": "'}'",
    "_CLOSE_LIST": "']'",
    "PERIOD": "'.'",
    "WEIGHT": "a weight",
    "_NEWLINE": "the end of the line",
    "$END": "the end of the text",
}
_UNCLOSED = {
    '"': "a quoted name that is not closed, or has a bad escape",
    "/": "a comment that is not closed",
}
_NESTING = {"_OPEN": 1, "_OPEN_SET": 1, "_OPEN_LIST": 1, "_CLOSE": -1, "_CLOSE_SET": -1, "_CLOSE_LIST": -1}
# From loosest to tightest. An operator ends the chains of those that are tighter.
_PRECEDENCE = {
    name: rank
    for rank, names in enumerate(
        ["_NEWLINE _COMMA", "IFF", "IMPLIES", "OR AND", "NOT", "PLUS MINUS", "TIMES", "POWER"]
    )
    for name in names.split()
}
# Each link of these chains nests once more. A chain of signs can count each level once for every term.
_CHAINED = {"IFF", "IMPLIES", "NOT", "PLUS", "MINUS", "TIMES", "POWER"}
_MAX_CHAIN = MAX_DEPTH**2
_STRING_OR_GAP = re.compile(rf"({STRING})|(?:\s|{COMMENT})+")


class UnreadableError(RulesError):
    """Text that a grammar does not have. `line` says how far the grammar got."""

    line = 0


@dataclass(frozen=True)
class Grammar:
    """A Lark grammar, with what its errors call each token, and their advice about a stray character.

    With `every_newline`, a line may end only where the grammar says, or inside brackets.
    """

    rules: str
    starts: tuple[str, ...]
    spellings: Mapping[str, str]
    advice: str
    every_newline: bool = False

    def parse(self, text: str, source: str, start: str) -> list[Node]:
        """The children of `start`."""
        require_at_most(MAX_CHARACTERS, len(text), "characters", Place(source))
        try:
            return self._lark.parse(text, start).children
        except _TooDeepError as error:
            raise too_deep(place_of(error.args[0], source)) from None
        except UnexpectedCharacters as error:
            place = Place(source, error.line, error.column)
            found = _UNCLOSED.get(error.char, f"{error.char!r}, expected {self.advice}")
        except UnexpectedToken as error:
            place, token = place_of(error.token, source), error.token
            accepted = error.accepts or error.expected
            expected = " or ".join(word for name, word in self.spellings.items() if name in accepted)
            found = repr(excerpt(str(token))) if token.strip() else SPELLINGS[token.type]
            found += f", expected {expected or self.advice}"
        unreadable = UnreadableError(f"{place}: found {found}")
        unreadable.line = place.line
        raise unreadable

    @cached_property
    def _lark(self) -> Lark:
        joiner = _JoinBracketedLines()
        joiner.always_accept = ("_NEWLINE",) if self.every_newline else ()
        return Lark(
            self.rules, parser="lalr", start=list(self.starts), postlex=joiner, propagate_positions=True
        )


_OWN = Grammar(
    _GRAMMAR, ("lines", "query"), SPELLINGS, "one of ! ^ v => <=>, or double quotes around the name", True
)


def parse_trees(text: str, source: str, start: str) -> list[Node]:
    """The children of `start`, which is "lines" or "query", in the language's own syntax."""
    return _OWN.parse(text, source, start)


def place_of(node: Node, source: str) -> Place:
    start = node.meta if isinstance(node, Tree) else node
    return Place(source, start.line or 1, start.column or 1)


def text_of(node: Node, text: str) -> str:
    """A node's part of `text`, on one line and without comments."""
    span = node.meta if isinstance(node, Tree) else node
    return _STRING_OR_GAP.sub(lambda match: match[1] or " ", text[span.start_pos : span.end_pos])


def too_deep(place: Place) -> TooLargeError:
    return TooLargeError(
        f"{place}: found a formula nested more than {MAX_DEPTH} deep; name a part of it with an interior atom"
    )


class _TooDeepError(Exception):
    """Carries the bracket or operator that is one too many out of the lexer."""


class _JoinBracketedLines(PostLex):
    """Lets a rule run over several lines while a bracket is open, and stops early at deep nesting."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = 0
        chains: list[tuple[int, int]] = []  # the depth and precedence of each operator that is still open
        for token in stream:
            checkpoint()
            depth += _NESTING.get(token.type, 0)
            if depth > 0 and token.type == "_NEWLINE":
                continue
            if token.type in _PRECEDENCE:
                level = (depth, _PRECEDENCE[token.type])
                del chains[bisect_right(chains, level) :]
                chains += [level] if token.type in _CHAINED else []
            if depth > MAX_DEPTH or len(chains) > _MAX_CHAIN:
                raise _TooDeepError(token)
            yield token
