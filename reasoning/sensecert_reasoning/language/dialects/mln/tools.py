"""How the Markov logic tools differ: in what they can write, and in what it means."""

from dataclasses import dataclass

from sensecert_reasoning.language.syntax import Closure


@dataclass(frozen=True)
class Tool:
    closure: Closure = Closure.NEVER  # of a predicate that is declared without Tuffy's star
    or_binds_tighter: bool = False
    short_quantifiers: bool = False  # they reach only to the end of the next bracket
    divides_weights: bool = False  # among the clauses of a formula
    marks_variables: bool = False  # with `?`, so that all other names are constants


# pracmln has two grammars. Its standard one is ProbCog's, and `prac` is the other.
TOOLS = {
    "alchemy": Tool(Closure.BY_EVIDENCE, divides_weights=True),
    "tuffy": Tool(),
    "probcog": Tool(or_binds_tighter=True, short_quantifiers=True),
    "pracmln": Tool(or_binds_tighter=True, short_quantifiers=True),
    "prac": Tool(short_quantifiers=True, marks_variables=True),
}

_PRACMLN = frozenset({"pracmln", "prac"})
_PYTHON = _PRACMLN | {"probcog"}
_NOT_TUFFY = _PYTHON | {"alchemy"}
_ALCHEMY, _TUFFY = frozenset({"alchemy"}), frozenset({"tuffy"})

# The parts of the grammar that not every tool has, each with its name and the tools that have it.
CONSTRUCTS = {
    "AND": ("'^'", _NOT_TUFFY),
    "IFF": ("'<=>'", _NOT_TUFFY),
    "STAR": ("a '*' atom", _NOT_TUFFY),
    "each": ("a '+' variable", _NOT_TUFFY),
    "INCLUDE": ("#include", _NOT_TUFFY),
    "unweighted": ("a rule with neither a weight nor a final period", _ALCHEMY),
    "UTILITY": ("a utility", _ALCHEMY),
    "bracketed": ("square brackets around an atom or a function", _ALCHEMY | _TUFFY),
    "arithmetic": ("arithmetic", _ALCHEMY | _TUFFY),
    "EXPRESSION": ("a computed weight", _PYTHON),
    "equation": ("a constraint on a probability", _PYTHON),
    "ASSIGNMENT": ("a '$' variable", _PYTHON),
    "HINT": ("a directive", _PYTHON),
    "UNIQUE": ("#unique", _PRACMLN),
    "optional": ("a '?' argument", _PRACMLN),
    "remarked": ("'!' after the declaration", frozenset({"probcog"})),
    "marked": ("a '?' variable", frozenset({"prac"})),
    "group": ("a group of predicates", frozenset({"prac"})),
    "closed": ("a '*' declaration", _TUFFY),
    "named": ("a named argument", _TUFFY),
    "comma": ("',' between atoms", _TUFFY),
    "condition": ("a test in square brackets", _TUFFY),
}
# Our own syntax has these too, so they do not show that a file is another tool's.
SHARED = frozenset({"AND", "IFF", "arithmetic"})
