"""The grammar of PSL."""

from sensecert_reasoning.language.grammar import COMMENT, Grammar

_NUMBER = r"[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?"
WEIGHT = rf"-?{_NUMBER}\s*:"

# Formulas and sums share one grammar, as in our own. Line ends mean nothing.
GRAMMAR = Grammar(
    rf"""
rules: rule+
rule: WEIGHT formula [EXPONENT] filters | formula PERIOD filters -> hard
filters: (_OPEN_SET NAME ":" formula _CLOSE_SET)*
?formula: disjunction | disjunction (THEN | IF) disjunction -> implication
?disjunction: conjunction (_OR conjunction)*
?conjunction: unary (_AND unary)*
?unary: relation | _NEGATION unary -> negation
?relation: sum | sum RELATION sum | term (COMPARE | SUBTRACT) term -> comparison
?sum: product | sum (ADD | SUBTRACT) product -> arithmetic
?product: factor | product SCALE factor -> arithmetic | number (atom | bracket) -> scaled
?factor: atom | number | bracket | bracket atom -> scaled
?number: NUMBER | SUBTRACT NUMBER -> minus | SIZE | EXTREME _pair -> extreme
_pair: _OPEN sum _COMMA sum _CLOSE | _OPEN_LIST sum _COMMA sum _CLOSE_LIST
bracket: _OPEN formula _CLOSE
atom: PREDICATE _OPEN argument (_COMMA argument)* _CLOSE
?argument: term | ADD NAME -> summed
?term: NAME | STRING

WEIGHT.3: /{WEIGHT}/
EXPONENT.2: /\^\s*[12](?![0-9])/
THEN.2: "->" | ">>"
IF.2: "<-" | "<<"
_OR: /\|\|?/
_AND: /&(\s*&)?/
_NEGATION: /[!~](?!=)/
COMPARE.2: /==|[!~]=|[%^]/
RELATION: /[<>]?=/
ADD: "+"
SUBTRACT: "-"
SCALE: /\*|\/(?![\/*])/
SIZE.2: /\|\s*[A-Za-z_$][\w$]*\s*\|/
EXTREME: "@Max" | "@Min"
PERIOD: "."
PREDICATE.2: /[A-Za-z_$][\w$]*+(?=\s*\()/
NAME: /[A-Za-z_$][\w$]*/
NUMBER: /{_NUMBER}/
STRING: /'([^'\\]|\\.)*'|"([^"\\]|\\.)*"/
_OPEN: "("
_CLOSE: ")"
_OPEN_SET: "{{"
_CLOSE_SET: "}}"
_OPEN_LIST: "["
_CLOSE_LIST: "]"
_COMMA: ","
%ignore /\s+/
%ignore /{COMMENT}|#[^\n]*/
""",
    ("rules",),
    {
        "PREDICATE": "an atom",
        "NAME": "a variable",
        "STRING": "a quoted constant",
        "_AND": "'&'",
        "THEN": "'->'",
        "_COMMA": "','",
        "_CLOSE": "')'",
        "PERIOD": "'.'",
        "WEIGHT": "a weight and ':'",
    },
    "one of PSL's & | ! -> <-",
)
