"""One grammar for the Markov logic tools. Formulas stay flat, since the tools group them differently."""

import re

from sensecert_reasoning.errors import Place, RulesError
from sensecert_reasoning.language.canonical import NUMBER, STRING
from sensecert_reasoning.language.dialects.files import INCLUDE
from sensecert_reasoning.language.grammar import COMMENT, SPELLINGS, Grammar, Node, UnreadableError

# The group is atomic, since backtracking into a long run of digits would take quadratic time.
_WEIGHT = r"[+-]?(?>[0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
# A computed weight has no spaces, and what follows it starts a formula.
_EXPRESSION = (
    rf"(?!{_WEIGHT}\s)(?=[-+(]*([0-9.$]|(log\w?\w?|exp|sqrt|pow|float|domSize)\())[\w.$+*\/(),'-]+"
    r"(?=[ \t]+(?!v\s)[\w!*(?])"
)

# A line runs on where it cannot end, and where the next starts with a connective.
_GRAMMAR = Grammar(
    rf"""
lines: (_line? _NEWLINE)* _line?
_line: line | domain | INCLUDE | UNIQUE | HINT | ASSIGNMENT
line: [WEIGHT | EXPRESSION | UTILITY] formula [PERIOD]
domain: NAME _EQUALS _OPEN_SET ((NAME | NUMBER | STRING | minus | ELLIPSIS) _COMMA?)* _CLOSE_SET

formula: _unit ((IFF | IMPLIES | OR | AND | BOTH | comma) _unit)*
comma: _COMMA
_unit: (NEGATION | STAR | quantifier)* (call | group | comparison | condition | _OPEN formula _CLOSE)
quantifier: QUANTIFIER NAME (_COMMA NAME)*
condition: _OPEN_LIST formula _CLOSE_LIST
call: NAME _OPEN argument (_COMMA argument)* _CLOSE
group: NAME ("|" NAME)+ arguments
arguments: _OPEN argument (_COMMA argument)* _CLOSE
?argument: sum | call | NAME NEGATION -> exclusive | NAME "?" -> optional | NAME NAME NEGATION? -> named
comparison: (sum | call) (COMPARE | equals) sum
equals: _EQUALS
?sum: product | sum (PLUS | MINUS) product -> arithmetic
?product: term | product (STAR | DIVIDE) term -> arithmetic
?term: NAME | NUMBER | STRING | minus | PLUS NAME -> each | _OPEN sum _CLOSE
minus: MINUS NUMBER

IFF.3: "<=>"
IMPLIES.3: "=>"
OR.2: /(v|OR)(?![\w'-])|\|\|/
AND: "^"
BOTH.2: /AND(?![\w'-])|&&/
NEGATION.2: /!(?!=)|NOT(?=[ (])/
STAR: "*"
QUANTIFIER.2: /(?i:exist|forall)(?=[ \t]+[\w?])/
COMPARE.2: /=\/=|<>|[<>!]=|[<>]/
_EQUALS: "="
PLUS: "+"
MINUS: "-"
DIVIDE: /%|\/(?![\/*])/
PERIOD: "."
ELLIPSIS.3: "..."
NAME: /((?<=[^\n])\?|\?(?!\w+\())?\w[\w\u0300-\u036f'-]*(\.\w[\w'-]*)*/
NUMBER.2: /{NUMBER}(?![\w'])/
STRING: /{STRING}/
WEIGHT.4: /@?{_WEIGHT}/
EXPRESSION.5: /{_EXPRESSION}/
UTILITY.6: /({_WEIGHT})?:{_WEIGHT}/
ASSIGNMENT.6: /\$\w+[ \t]*=((?!\/[\/*]).)+/
INCLUDE: /{INCLUDE}/
UNIQUE: /#unique[ \t]*\{{[^}}\n]*\}}/
HINT: /#(fixweight|fuzzy|group\.?)(?!\w)/
_OPEN: "("
_CLOSE: ")"
_OPEN_SET: "{{"
_CLOSE_SET: "}}"
_OPEN_LIST: /\[(?!\+?Label)/
_CLOSE_LIST: "]"
_COMMA: ","
_NEWLINE.2: /\n\s*+(?![,^]|<?=>|v\s)/
%ignore /[^\S\n]+|\n\s*/
%ignore /{COMMENT}/
%ignore /\[\+?Label\+?\]\s*{STRING}/
""",
    ("lines",),
    {"NEGATION": "'!'", **SPELLINGS},
    "one of ! ^ v => <=>",
)

_FUNCTIONS = "declare a predicate whose last argument is marked with ! and holds the value"
# What the grammar leaves out: how a line with it looks, its name, and what to write instead.
_UNSUPPORTED = [
    (r".*\)\s*\*\s*-?\(", "a real-valued term", "use a predicate for each range of values"),
    (r"\s*(P|R|SE)\(.*\)\s*=\s*[\d.]", "a constraint on a probability", "give the formula a weight"),
    (r"\s*#fixWeightFreq|\s*#fixUnitary", "a weight fixed to a frequency", "learn the weights first"),
    (r".*:-\s*!?[A-Za-z]", "a Datalog rule", "write a hard rule with <=>, or give its results as evidence"),
    (r".*:=", "a scoping rule", "write a hard rule from the head to the body, with => and a period"),
    (r"\s*(FD|FUNCTIONAL DEPENDENCY)\s*:", "a functional dependency", "mark the dependent argument with !"),
    (r"\s*@?[a-z]\w*\s*:\s*!?\w+\(", "a weight taken from a variable", "write a rule for each weight"),
    (r".*\bcount\(.*\)\s*[<>]?=", "a count constraint", "write COUNT(x: P(x)) in sensecert's own syntax"),
    (r"\s*(?!(?i:exists?|forall)\s)[a-z]\w*[ \t]+\w+\([\w\s,]*\)\s*(//|$)", "a function", _FUNCTIONS),
]


def parse_lines(text: str, source: str) -> list[Node]:
    return _GRAMMAR.parse(text, source, "lines")


def line_of(error: UnreadableError, text: str) -> str:
    """The start of the line at fault, short enough for any pattern to be quick."""
    return "".join(text.split("\n", error.line)[error.line - 1 : error.line])[:300]


def unsupported(error: UnreadableError, text: str, source: str) -> RulesError | None:
    """A better error for the line that could not be read, if it has a construct that we know by name."""
    line = line_of(error, text)
    for pattern, name, instead in _UNSUPPORTED if str(error).startswith(f"{source}:") else ():
        if re.match(pattern, line):
            return not_supported(Place(source, error.line), name, instead)
    return None


def not_supported(place: Place, name: str, instead: str = _FUNCTIONS) -> RulesError:
    return RulesError(f"{place}: found {name}, which is not supported; {instead}")
