"""A file of PSL to a program. Every unquoted argument is a variable, and all constants share one domain."""

import re
from collections import Counter

from sensecert_reasoning.errors import Place, RulesError, require_at_most
from sensecert_reasoning.language.canonical import canonical_constant
from sensecert_reasoning.language.database import check_name
from sensecert_reasoning.language.dialects.psl.grammar import GRAMMAR
from sensecert_reasoning.language.dialects.psl.grounding import PslProgram, literals_of, required_atoms
from sensecert_reasoning.language.grammar import (
    MAX_DEPTH,
    Node,
    text_of,
    too_deep,
)
from sensecert_reasoning.language.sentences import SentenceReader, kind, nodes_in, parts
from sensecert_reasoning.language.syntax import (
    Aggregate,
    Application,
    Arithmetic,
    Closure,
    Comparison,
    Connective,
    Constant,
    Op,
    Predicate,
    Sentence,
    Statement,
    Term,
    Variable,
    unplaced,
)
from sensecert_reasoning.timing import checkpoint

_DOMAIN = "constant"
_COMPARISONS = {"==": "=", "%": "before", "^": "before"}
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}


def psl_program(text: str, source: str) -> PslProgram:
    reader = _PslReader(text, source)
    # PSL skips a rule that repeats an earlier one's literals, whatever its weight and its order.
    distinct: dict[object, Statement] = {}
    for rule in map(reader.statement, GRAMMAR.parse(text, source, "rules")):
        literals = frozenset((unplaced(literal), sign) for literal, sign in literals_of(rule.sentence, True))
        distinct.setdefault((literals, rule.weight is None, rule.squared), rule)
    predicates = {predicate.name: predicate for predicate in reader.predicates.values()}
    return PslProgram({}, predicates, tuple(distinct.values()), (), source, dialects=frozenset({"psl"}))


def has_variables(text: str, source: str) -> bool:
    """Whether the text is valid in PSL, with an argument that PSL takes for a variable."""
    try:
        return any(statement.variables for statement in psl_program(text, source).statements)
    except RulesError:
        return False


def _is_regrouped(node: Node) -> bool:
    """Whether PSL would join the numbers on both sides of this operator, against the rules of arithmetic."""

    def is_number(term: Node) -> bool:
        return "atom" not in map(kind, nodes_in(term))

    def is_quotient(term: Node) -> bool:
        return kind(term) == "arithmetic" and parts(term)[1] == "/" and not is_number(term)

    last, operator, following = parts(node)
    sign: Node | str = "+"
    if operator in ("*", "/"):
        return is_quotient(last)
    if kind(last) == "arithmetic" and parts(last)[1] in ("+", "-"):
        _, sign, last = parts(last)
    if is_number(following):
        return is_quotient(last) or (is_number(last) and sign == "-" and not is_number(node))
    while kind(following) in ("arithmetic", "scaled"):
        following = parts(following)[0]
    return is_number(last) and is_number(following)


class _PslReader:
    def __init__(self, text: str, source: str) -> None:
        self._text, self._own = text, SentenceReader(text, source, {})
        self.predicates: dict[str, Predicate] = {}  # by name in capitals, since PSL ignores a name's case
        self._named: set[str] = set()
        self._sums: dict[str, Aggregate] = {}
        self._filters: dict[str, Sentence] = {}

    def statement(self, rule: Node) -> Statement:
        is_hard, place = kind(rule) == "hard", self._own.place(rule)
        *_, body, end, filters = parts(rule)
        self._named, self._sums, self._filters = set(), {}, {}
        for variable, test in zip(parts(filters)[::2], parts(filters)[1::2], strict=True):
            self._filters[str(variable)] = self._sentence(test, 0)
        if kind(body) == "relation":
            left, relation, right = parts(body)
            for node in nodes_in(body):
                if kind(node) == "atom" and "summed" in map(kind, parts(node)):
                    self._sum(node)
            sentence: Sentence = Comparison(str(relation), (self._term(left, 0), self._term(right, 0)), place)
        else:
            sentence = self._sentence(body, 0)
        for name in self._filters.keys() - self._sums.keys():
            raise RulesError(f"{place}: found a filter on {name}, expected one on a variable marked with +")
        variables = self._variables(sentence, place)
        weight = None if is_hard else float(str(parts(rule)[0]).rstrip(":"))
        squared = not is_hard and str(end).endswith("2")
        return Statement(sentence, variables, weight, place, text_of(rule, self._text), squared)

    def _variables(self, sentence: Sentence, place: Place) -> tuple[tuple[str, str], ...]:
        atoms = required_atoms(sentence)
        require_at_most(MAX_DEPTH, len(atoms), "atoms to join in one rule", place)
        bound = {term.name for atom in atoms for term in atom.arguments if isinstance(term, Variable)}
        for name in sorted(self._named - bound):
            raise RulesError(
                f"{place}: found the variable {name}, which no unnegated atom of the body binds; "
                f"add such an atom, or write the constant as '{name}'"
            )
        return tuple((name, _DOMAIN) for name in sorted(bound - self._sums.keys()))

    def _sentence(self, node: Node, depth: int) -> Sentence:
        place, children = self._checked(node, depth), parts(node)
        match kind(node):
            case "atom" if "summed" not in map(kind, children):
                return self._atom(node)
            case "bracket":
                return self._sentence(children[0], depth + 1)
            case "comparison":
                sides = tuple(map(self._argument, children[::2]))
                return Comparison(_COMPARISONS.get(str(children[1]), "!="), sides, place)
            case "implication":
                op, operands = Op.IMPLIES, children[::2] if kind(children[1]) == "THEN" else children[::-2]
            case "negation" | "conjunction" | "disjunction" as name:
                op, operands = {"negation": Op.NOT, "conjunction": Op.AND}.get(name, Op.OR), children
            case _:
                raise self._own.unexpected(node, "a logical rule, or two sums compared with =, <= or >=")
        return Connective(op, tuple([self._sentence(operand, depth + 1) for operand in operands]), place)

    def _term(self, node: Node, depth: int) -> Term:
        place, children = self._checked(node, depth), parts(node)
        match kind(node):
            case "atom":
                return self._sum(node)
            case "bracket":
                return self._term(children[0], depth + 1)
            case "NUMBER" | "minus":
                return Constant(self._own.constant(node), place)
            case "SIZE" if (name := str(node).strip("| \t\r\n")) in self._sums:
                return Arithmetic("size", (self._sums[name],), place)
            case "arithmetic":
                name, operands = str(children[1]), children[::2]
            case "scaled":
                name, operands = "*", children
            case "extreme":
                name, operands = str(children[0])[1:].lower(), children[1:]
            case _:
                raise self._own.unexpected(node, "an atom, a number, or |X| for a variable marked with +")
        term = Arithmetic(name, tuple([self._term(operand, depth + 1) for operand in operands]), place)
        if kind(node) == "arithmetic" and _is_regrouped(node):
            expected = "no number next to another's term, as PSL reads 1 - 2 * A(X) as -1 * A(X); move one"
            raise self._own.unexpected(node, expected)
        return term

    def _sum(self, node: Node) -> Aggregate:
        """An atom's truth value, summed over its `+` variables. Their filters are joined to it with AND."""
        atom = self._atom(node)
        names = [str(parts(argument)[1]) for argument in parts(node) if kind(argument) == "summed"]
        tests = tuple(self._filters[name] for name in names if name in self._filters)
        condition = Connective(Op.AND, (atom, *tests), atom.place)
        total = Aggregate(
            tuple((n, _DOMAIN) for n in names), Constant("1", atom.place), (condition,), atom.place
        )
        for name, count in Counter(names).items():
            if self._sums.setdefault(name, total).place != atom.place or count > 1:
                raise self._own.unexpected(node, f"+{name} only once in a rule")
        for argument in parts(node)[1:]:
            if kind(argument) == "NAME" and argument in self._sums:
                raise self._own.unexpected(node, f"+{argument} only once in a rule")
        return total

    def _atom(self, node: Node) -> Application:
        (name, *arguments), place = parts(node), self._own.place(node)
        check_name(str(name), place)
        text = f"{name}({', '.join([_DOMAIN] * len(arguments))})"
        new = Predicate(str(name), (_DOMAIN,) * len(arguments), (), Closure.NEVER, place, text)
        predicate = self.predicates.setdefault(str(name).upper(), new)
        if predicate.domains != new.domains:
            raise self._own.unexpected(node, f"{len(predicate.domains)} arguments, as at {predicate.place}")
        return Application(predicate.name, tuple(map(self._argument, arguments)), place)

    def _argument(self, node: Node) -> Variable | Constant:
        place = self._own.place(node)
        if kind(node) == "STRING":
            text = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), str(node)[1:-1])
            return Constant(canonical_constant(text), place)
        self._named.add(name := str((parts(node) or [node])[-1]))
        return Variable(name, place)

    def _checked(self, node: Node, depth: int) -> Place:
        checkpoint()
        if depth > MAX_DEPTH:
            raise too_deep(self._own.place(node))
        return self._own.place(node)
