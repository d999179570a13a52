"""The flat formulas of the Markov logic tools, grouped as one of the tools does."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import product

from lark import Token, Tree

from sensecert_reasoning.language.dialects.files import Line
from sensecert_reasoning.language.dialects.mln.grammar import not_supported
from sensecert_reasoning.language.dialects.mln.tools import Tool
from sensecert_reasoning.language.grammar import MAX_DEPTH, Node, too_deep
from sensecert_reasoning.language.sentences import SentenceReader, kind, nodes_in, parts
from sensecert_reasoning.language.syntax import Predicate, Sentence, Term, Variables

# Each level of grouping, from the loosest, with the tokens that it joins.
_LEVELS = {
    "equivalence": {"IFF"},
    "implication": {"IMPLIES"},
    "disjunction": {"OR"},
    "conjunction": {"AND", "BOTH", "comma"},
}
_COMPARISONS = {"=/=": "!=", "<>": "!="}


class FormulaReader(SentenceReader):
    """Rearranges each formula into the trees of our own grammar, which its base class reads."""

    def __init__(self, line: Line, predicates: Mapping[str, Predicate], tool: Tool) -> None:
        super().__init__(line.text, line.source, predicates)
        self._tool, self._levels = tool, list(_LEVELS)
        if tool.or_binds_tighter:
            self._levels[2:] = reversed(self._levels[2:])
        self._chosen: dict[int, int] = {}

    def variants(self, formula: Node) -> Iterator[tuple[Sentence, Variables]]:
        """A template's formulas: one for each sign of a `*` atom, and each predicate of a group `a|b(x)`."""
        choices = {
            id(item): range(2 if kind(item) == "STAR" else len(parts(item)) - 1)
            for node in nodes_in(formula)
            for item in parts(node)
            if kind(node) == "formula" and kind(item) in ("STAR", "group")
        }
        for chosen in product(*choices.values()):
            self._chosen = dict(zip(choices, chosen, strict=True))
            yield self.read(formula)

    def _is_variable(self, name: str) -> bool:
        return name[0] == "?" if self._tool.marks_variables else super()._is_variable(name)

    def _sentence(self, node: Node, depth: int) -> Sentence:
        children = parts(node)
        match kind(node):
            case "formula":
                while kind(node) == "formula":
                    node = self._grouped(deque(parts(node)), node, 0, depth)
                return self._sentence(node, depth)
            case "condition":
                self._require_comparisons(node)
                return self._sentence(children[0], depth + 1)
            case "group":
                node = _tree("call", [children[self._chosen[id(node)]], *parts(children[-1])], node)
            case "comparison":
                if kind(children[0]) == "call" and parts(children[0])[0] in ("P", "R", "SE"):
                    raise not_supported(self.place(node), "a constraint on a probability", "give a weight")
                relation = "=" if kind(children[1]) == "equals" else str(children[1])
                token = Token("COMPARE", _COMPARISONS.get(relation, relation))
                node = _tree("comparison", [children[0], token, children[2]], node)
        if kind(node) == "call" and (name := parts(node)[0]) not in self._predicates:
            raise self._undeclared(str(name), self.place(node))
        return super()._sentence(node, depth)

    def _term(self, node: Node, depth: int, may_count: bool = False) -> Term:
        match kind(node), parts(node):
            case "each", [_, name]:
                node = name
            case "call", [name, *_]:
                raise not_supported(self.place(node), f"the function {str(name)!r}")
            case "arithmetic", [_, "/" | "%", _]:
                instead = "write floor(a / b) or a % b in sensecert's own syntax"
                raise not_supported(self.place(node), "another tool's whole division", instead)
        if kind(node) == "NAME" and self._is_variable(str(node)) and re.search(r"-\d+$", str(node)):
            raise self.unexpected(
                node, "spaces around '-', or another name: these tools read it as one variable"
            )
        return super()._term(node, depth, may_count)

    def _require_comparisons(self, condition: Node) -> None:
        for node in nodes_in(condition):
            if kind(node) == "call" and parts(node)[0] in self._predicates:
                instead = "leave them out, and name the formula with a hard rule to keep its weight whole"
                raise not_supported(self.place(condition), "square brackets around a formula", instead)
            if kind(node) == "call":
                name = f"the built-in function {str(parts(node)[0])!r}"
                raise not_supported(self.place(node), name, "give its values as evidence")

    def _grouped(self, items: deque[Node], formula: Node, level: int, depth: int) -> Node:
        """Takes from `items` as much as this level of grouping reaches."""
        if level == len(self._levels):
            return self._unit(items, formula, depth)
        name = self._levels[level]
        children = [self._grouped(items, formula, level + 1, depth)]
        while items and kind(items[0]) in _LEVELS[name]:
            children += [items.popleft(), self._grouped(items, formula, level + 1, depth)]
            if name in ("equivalence", "implication"):  # they group to the left
                children = [_tree(name, children, formula)]
        return _tree(name, children, formula) if len(children) > 1 else children[0]

    def _unit(self, items: deque[Node], formula: Node, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise too_deep(self.place(formula))
        item = items.popleft()
        match kind(item):
            case "STAR" if not self._chosen[id(item)]:
                return self._unit(items, formula, depth + 1)
            case "NEGATION" | "STAR":
                return _tree("negation", [item, self._unit(items, formula, depth + 1)], formula)
            case "quantifier":
                word, *names = parts(item)
                level = len(self._levels) if self._tool.short_quantifiers else 0
                body = self._grouped(items, formula, level, depth + 1)
                return _tree("quantifier", [word, _tree("variables", names, item), body], item)
        return item


def _tree(name: str, children: list[Node], around: Node) -> Node:
    return Tree(name, children, around.meta if isinstance(around, Tree) else None)
