"""Parse trees to syntax trees, with each variable's domain inferred."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeVar

from lark import Token, Tree

from sensecert_reasoning.cache import CACHE
from sensecert_reasoning.errors import Place, RulesError, excerpt, suggestion
from sensecert_reasoning.language.canonical import (
    MAX_NUMBER_LENGTH,
    canonical_atom,
    canonical_constant,
    is_number,
    is_variable,
    join_atom,
    split_atom,
    unquote,
)
from sensecert_reasoning.language.grammar import MAX_DEPTH, Node, parse_trees, place_of, text_of, too_deep
from sensecert_reasoning.language.syntax import (
    Aggregate,
    Application,
    Arithmetic,
    Comparison,
    Connective,
    Constant,
    Lookup,
    Op,
    Predicate,
    Proposition,
    Quantifier,
    Sentence,
    Table,
    Term,
    Variable,
    Variables,
)
from sensecert_reasoning.timing import checkpoint

COUNTS = {op.value: op for op in (Op.EXACTLY_ONE, Op.AT_MOST_ONE)}
_INFIX = {"equivalence": Op.IFF, "implication": Op.IMPLIES, "disjunction": Op.OR, "conjunction": Op.AND}
_FUNCTIONS = ("abs", "floor")

_Read = TypeVar("_Read")


def kind(node: Node) -> str:
    return node.type if isinstance(node, Token) else str(node.data)


def parts(node: Node) -> list[Node]:
    return node.children if isinstance(node, Tree) else []


def nodes_in(node: Node) -> list[Node]:
    """The node and all that it holds."""
    nodes = [node]
    for each in nodes:
        checkpoint()
        nodes += [part for part in parts(each) if part is not None]
    return nodes


def spelling(node: Node) -> str:
    return unquote(str(node))


def _is_count(node: Node) -> bool:
    return kind(node) == "call" and parts(node)[0] in COUNTS


def _is_listed_count(node: Node) -> bool:
    return kind(node) == "call" and str(parts(node)[0]).upper() == "COUNT"


def _conditions(comparison: Node) -> list[Node]:
    """The formulas that a comparison's sums and counts range over."""
    terms, found = list(parts(comparison)), []
    for term in terms:
        checkpoint()
        if kind(term) == "aggregate":
            found.append(parts(term)[-1])
        elif _is_listed_count(term):
            found += parts(term)[1:]
        else:
            terms += parts(term)
    return found


def predicates_in(query: str) -> frozenset[str]:
    """The names that a query applies to arguments. Text that is no formula may be an atom's name: none."""

    def find() -> frozenset[str]:
        try:
            nodes = parse_trees(query, "<query>", "query")
        except RulesError:
            return frozenset()
        names = set()
        for node in nodes:
            checkpoint()
            if kind(node) in (*_INFIX, "negation", "quantifier") or _is_count(node):
                nodes += parts(node)
            elif kind(node) == "comparison":
                nodes += _conditions(node)
            elif kind(node) == "call":
                names.add(spelling(parts(node)[0]))
            elif kind(node) == "STRING" and (atom := split_atom(spelling(node))):
                names.add(atom[0])
        return frozenset(names)

    return CACHE.get((predicates_in, query), find) if "(" in query or '"' in query else frozenset()


class SentenceReader:
    """Reads the formulas and terms of one text. With no predicates declared, any ground atom is allowed."""

    def __init__(
        self,
        text: str,
        source: str,
        predicates: Mapping[str, Predicate],
        tables: Mapping[str, Table] = MappingProxyType({}),
    ) -> None:
        self.text, self._source, self._predicates, self._tables = text, source, predicates, tables
        # The variables in scope; a domain is None until the variable is seen as an argument.
        self._domains: dict[str, str | None] = {}

    def read(self, node: Node) -> tuple[Sentence, Variables]:
        """A formula and its free variables."""
        self._domains = {}
        sentence = self._sentence(node, 0)
        return sentence, self._typed(list(self._domains), node)

    def constant(self, node: Node) -> str:
        term = self._term(node, 0)
        if not isinstance(term, Constant):
            raise self.unexpected(node, "a constant: a capitalised name, a number or a quoted string")
        return term.name

    def place(self, node: Node) -> Place:
        return place_of(node, self._source)

    def unexpected(self, node: Node, expected: str) -> RulesError:
        found = excerpt(text_of(node, self.text), 60)
        return RulesError(f"{self.place(node)}: found {found!r}, expected {expected}")

    def _is_variable(self, name: str) -> bool:
        return is_variable(name)

    def _sentence(self, node: Node, depth: int) -> Sentence:
        checkpoint()
        place, children = self.place(node), parts(node)
        if children and depth >= MAX_DEPTH:
            raise too_deep(place)
        match kind(node):
            case "NAME" | "STRING":
                return self._named(spelling(node), place)
            case "negation":
                op, operands = Op.NOT, children[1:]
            case infix if infix in _INFIX:
                op, operands = _INFIX[infix], children[::2]
            case "call" if _is_count(node):
                op, operands = COUNTS[str(children[0])], children[1:]
            case "call":
                arguments = children[1:]
                return self._call(spelling(children[0]), arguments, place, depth + 1)
            case "comparison":
                sides = self._terms(children[::2], depth + 1, may_count=True)
                return Comparison(str(children[1]), sides, place)
            case "aggregate":
                raise self.unexpected(node, "it compared with a number, as in COUNT(x: P(x)) >= 2")
            case "quantifier":
                return self._quantifier(node, depth + 1)
            case _:
                raise self.unexpected(node, "a formula; an atom with such a name goes in double quotes")
        return Connective(op, tuple([self._sentence(operand, depth + 1) for operand in operands]), place)

    def _named(self, name: str, place: Place) -> Sentence:
        predicate, constants = split_atom(name) or (name, ())
        if predicate not in self._predicates:
            return Proposition(canonical_atom(name), place)
        return self._apply(predicate, tuple(Constant(constant, place) for constant in constants), place)

    def _call(self, name: str, arguments: list[Node], place: Place, depth: int) -> Sentence:
        if name in self._predicates:
            return self._apply(name, self._terms(arguments, depth), place)
        if not self._predicates and all(kind(a) in ("NAME", "NUMBER", "STRING", "minus") for a in arguments):
            terms = self._terms(arguments, depth)
            constants = [term.name for term in terms if isinstance(term, Constant)]
            if len(constants) == len(terms):
                return Proposition(join_atom(name, constants), place)
        raise self._undeclared(name, place)

    def _undeclared(self, name: str, place: Place) -> RulesError:
        otherwise = f"declare it first, on a line such as {name}(domain), or capitalise its constants"
        advice = suggestion(name, [*COUNTS, *self._predicates], otherwise)
        return RulesError(f"{place}: found {name!r} with arguments; {advice}")

    def _apply(self, name: str, arguments: tuple[Term, ...], place: Place) -> Application:
        predicate = self._predicates[name]
        if len(arguments) != len(predicate.domains):
            raise RulesError(
                f"{place}: found {name!r} with {len(arguments)} arguments, expected {predicate.text}"
            )
        for argument, domain in zip(arguments, predicate.domains, strict=True):
            if isinstance(argument, Variable):
                known = self._domains[argument.name] = self._domains[argument.name] or domain
                if known != domain:
                    raise RulesError(
                        f"{argument.place}: found {argument.name!r} as a {domain!r} after its use as a "
                        f"{known!r}; a variable has one domain"
                    )
        return Application(name, arguments, place)

    def _quantifier(self, node: Node, depth: int) -> Quantifier:
        word, listed, body = parts(node)
        variables, sentence = self._bound(parts(listed), node, lambda: self._sentence(body, depth))
        op = Op.AND if str(word).upper() == "FORALL" else Op.OR
        return Quantifier(op, variables, sentence, self.place(node))

    def _aggregate(self, node: Node, depth: int) -> Aggregate:
        place, (word, *rest) = self.place(node), parts(node)
        one = Constant("1", place)
        if kind(node) == "call":
            return Aggregate((), one, tuple([self._sentence(part, depth) for part in rest]), place)
        colon = [kind(part) for part in rest].index("COLON")
        *values, condition = rest[colon + 1 :]
        if (str(word).upper(), len(values)) not in (("COUNT", 0), ("SUM", 1)):
            raise self.unexpected(node, "the form COUNT(x: P(x)) or SUM(x, n: n IF P(x, n))")
        variables, (value, sentence) = self._bound(
            rest[:colon],
            node,
            lambda: (self._term(values[0], depth) if values else one, self._sentence(condition, depth)),
        )
        return Aggregate(variables, value, (sentence,), place)

    def _bound(self, listed: list[Node], node: Node, read: Callable[[], _Read]) -> tuple[Variables, _Read]:
        """The variables that `node` binds, and what is `read` in their scope."""
        names: dict[str, None] = {}
        for token in listed:
            if kind(token) != "NAME" or not self._is_variable(spelling(token)) or spelling(token) in names:
                raise self.unexpected(token, "a new variable, in lower case")
            names[spelling(token)] = None
        shadowed = {name: self._domains[name] for name in names if name in self._domains}
        self._domains.update(names)
        inside = read()
        variables = self._typed(list(names), node)
        for name in names.keys() - shadowed.keys():
            del self._domains[name]
        self._domains.update(shadowed)
        return variables, inside

    def _typed(self, names: list[str], node: Node) -> Variables:
        typed = {name: domain for name in names if (domain := self._domains[name])}
        for name in names:
            if name not in typed:
                advice = suggestion(name, [*typed, *self._tables], "use it as an argument of a predicate")
                raise RulesError(f"{self.place(node)}: found the variable {name!r} with no domain; {advice}")
        return tuple(typed.items())

    def _terms(self, nodes: list[Node], depth: int, may_count: bool = False) -> tuple[Term, ...]:
        return tuple([self._term(node, depth, may_count) for node in nodes])

    def _term(self, node: Node, depth: int, may_count: bool = False) -> Term:
        checkpoint()
        place, children = self.place(node), parts(node)
        if children and depth >= MAX_DEPTH:
            raise too_deep(place)
        match kind(node):
            case "NAME" if self._is_variable(spelling(node)):
                self._domains.setdefault(spelling(node), None)
                return Variable(spelling(node), place)
            case "NAME" | "STRING":
                return Constant(canonical_constant(str(node)), place)
            case "NUMBER":
                return self._number(str(node), node)
            case "minus" if kind(children[1]) == "NUMBER":
                return self._number(f"-{children[1]}", node)
            case "minus":
                return Arithmetic("neg", self._terms(children[1:], depth + 1, may_count), place)
            case "call" if children[0] in _FUNCTIONS and len(children) == 2:
                return Arithmetic(str(children[0]), self._terms(children[1:], depth + 1, may_count), place)
            case "arithmetic":
                return Arithmetic(str(children[1]), self._terms(children[::2], depth + 1, may_count), place)
            case "lookup":
                return self._lookup(children[0], self._terms(children[1:], depth + 1), depth)
            case "aggregate" | "call" if kind(node) == "aggregate" or _is_listed_count(node):
                if not may_count:
                    raise self.unexpected(node, "SUM and COUNT only on the sides of a comparison")
                return self._aggregate(node, depth + 1)
        raise self.unexpected(node, "a variable, a constant or arithmetic with + - * / % ** abs floor")

    def _lookup(self, word: Node, indices: tuple[Term, ...], depth: int) -> Lookup:
        name, place = spelling(word), self.place(word)
        if name in self._tables:
            return Lookup(name, self._tables[name], indices, place)
        if isinstance(variable := self._term(word, depth), Variable):
            return Lookup(name, variable, indices, place)
        advice = suggestion(name, self._tables, f"declare it first, on a line such as {name} = [1, 2, 3]")
        raise RulesError(f"{place}: found the unknown table {name!r}; {advice}")

    def _number(self, text: str, node: Node) -> Constant:
        name = canonical_constant(text)
        if not is_number(name):
            raise self.unexpected(
                node, f"a number of at most {MAX_NUMBER_LENGTH} characters when written out"
            )
        return Constant(name, self.place(node))
