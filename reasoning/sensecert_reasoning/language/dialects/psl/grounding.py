"""Grounding as PSL does it: only the listed atoms exist, and each instance is a linear inequality."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product
from math import lcm
from sys import intern

from sensecert_reasoning.errors import Place, RulesError
from sensecert_reasoning.language import terms
from sensecert_reasoning.language.canonical import canonical_atom, join_atom, split_atom
from sensecert_reasoning.language.database import Database, Row, capped_product
from sensecert_reasoning.language.grounding import Work
from sensecert_reasoning.language.program import Program
from sensecert_reasoning.language.syntax import (
    Aggregate,
    Application,
    Arithmetic,
    Comparison,
    Connective,
    Op,
    Proposition,
    Sentence,
    Statement,
    Tally,
    Term,
    Variable,
    aggregates,
    leaves,
)
from sensecert_reasoning.language.terms import Binding
from sensecert_reasoning.timing import checking

# The factor of each atom whose value is to be found. The key None has the constant.
_Sum = dict[str | None, Fraction]
_ZERO, _ONE = Fraction(0), Fraction(1)


class PslProgram(Program):
    """Evidence gives the observed atoms. Those that are sensed or marked with `?` are PSL's targets."""

    def instances(
        self, database: Database, sensed: Sequence[str] = ()
    ) -> Iterator[tuple[Statement, Sentence]]:
        grounder = _Grounder(database, sensed)
        for statement, bindings in [(each, grounder.bindings(each)) for each in self.statements]:
            names = [name for name, _ in statement.variables]
            for values in checking(bindings):
                if instance := grounder.instance(statement, dict(zip(names, values, strict=True))):
                    yield statement, instance
        for name, value in grounder.values.items():
            atom = Proposition(name, Place(self.source))
            if value is None:  # a rule of weight 0 keeps it in the model
                yield Statement(atom, (), 0.0, atom.place, name), atom


def required_atoms(rule: Sentence) -> list[Application]:
    """The atoms that must be listed for an instance to exist: a sum's all, and a clause's negated ones."""
    if isinstance(rule, Comparison) and (sums := list(aggregates(*rule.operands))):
        found = [next(leaves(total.conditions[0])) for total in sums]
    else:
        return [
            atom for atom, holds in literals_of(rule, True) if isinstance(atom, Application) and not holds
        ]
    return [atom for atom in found if isinstance(atom, Application)]


def literals_of(sentence: Sentence, holds: bool) -> list[tuple[Sentence, bool]]:
    """The literals of a clause, each with its sign. A comparison is one literal."""
    match sentence, holds:
        case Connective(Op.NOT, (operand,)), _:
            return literals_of(operand, not holds)
        case Connective(Op.IMPLIES, (body, head)), True:
            return literals_of(body, False) + literals_of(head, True)
        case (Connective(Op.OR, operands), True) | (Connective(Op.AND, operands), False):
            return [literal for operand in operands for literal in literals_of(operand, holds)]
        case Connective(place=place), _:
            raise RulesError(f"{place}: found a rule that is no clause, expected the form A & B -> C | D")
    return [(sentence, holds)]


class _Grounder:
    def __init__(self, database: Database, sensed: Sequence[str]) -> None:
        given = {atom: fact.holds for atom, fact in {**database.unknown, **database.facts}.items()}
        self.values = {atom: None if v is None else Fraction(str(float(v))) for atom, v in given.items()}
        for atom in map(canonical_atom, sensed):
            if self.values.setdefault(atom, None) is not None:
                raise RulesError(f"{Place('<evidence>')}: found {atom!r} both observed and sensed; keep one")
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        targeted = set()
        for atom, value in checking(self.values.items()):
            name, row = split_atom(atom) or (atom, ())
            self._rows[name].append(row)
            targeted.update([name] * (value is None))
        self._closed = self._rows.keys() - targeted
        self._columns: dict[tuple[str, int], list[str]] = {}
        self._work = Work()

    def bindings(self, statement: Statement) -> list[Row]:
        """The values of the variables for which all the required atoms are listed."""
        atoms, place = required_atoms(statement.sentence), statement.place
        wanted = {name for name, _ in statement.variables}
        names: dict[str, int] = {}  # the place of each variable in the rows found
        found: list[Row] = [()]
        while atoms:
            atoms.sort(key=lambda atom: [name in names for name in _columns(atom, wanted)].count(True))
            columns = _columns(atom := atoms.pop(), wanted)
            known = [(names[name], i) for name, i in columns.items() if name in names]
            fresh = {name: i for name, i in columns.items() if name not in names}
            index: defaultdict[Row, dict[Row, None]] = defaultdict(dict)
            self._work.charge(0, len(self._rows[atom.predicate]) * len(atom.arguments), place)
            for row in checking(self._rows[atom.predicate]):
                if _matches(atom, row):
                    index[tuple(row[i] for _, i in known)][tuple(row[i] for i in fresh.values())] = None
            tails = [index.get(tuple(head[at] for at, _ in known), ()) for head in checking(found)]
            names |= {name: at for at, name in enumerate(fresh, len(names))}
            self._work.charge(0, sum(map(len, tails)) * (len(names) + 1), place)
            found = [head + tail for head, ends in checking(zip(found, tails, strict=True)) for tail in ends]
        self._work.charge(len(found), len(found) * self._size(statement.sentence), place)
        order = [names[name] for name, _ in statement.variables]
        return [tuple(row[i] for i in order) for row in checking(found)]

    def _size(self, node: Sentence | Term) -> int:
        match node:
            case Aggregate(conditions=(condition,)):
                return capped_product([self._size(condition), *map(len, self._ranges(node))])
            case Application(_, parts) | Comparison(_, parts) | Connective(_, parts) | Arithmetic(_, parts):
                return 1 + sum(map(self._size, parts))
        return 1

    def instance(self, statement: Statement, binding: Binding) -> Tally | None:
        """None if it has no atom whose value is to be found, or if it holds whatever the values are."""
        rule, place = statement.sentence, statement.place
        if isinstance(rule, Comparison) and any(aggregates(*rule.operands)):
            relation, total = rule.operator, self._sum(Arithmetic("-", rule.operands, place), binding)
        else:
            relation, total = ">=", self._clause(rule, binding)
        constant = total.pop(None, _ZERO)
        factors = {name: factor for name, factor in total.items() if name and factor}
        scale = lcm(constant.denominator, *(factor.denominator for factor in factors.values()))
        terms.check_bits(scale.bit_length(), place)
        weights, bound = tuple(int(factor * scale) for factor in factors.values()), int(-constant * scale)
        if max(map(abs, [bound, *weights])) > scale * 10**6:
            raise RulesError(f"{place}: found a coefficient or a constant past the limit of ±1,000,000")
        low, high = sum(w for w in weights if w < 0), sum(w for w in weights if w > 0)
        least, most = low if relation == "<=" else bound, high if relation == ">=" else bound
        if not factors or (least <= low and high <= most):
            return None
        atoms = tuple(Proposition(intern(name), place) for name in factors)
        return Tally(atoms, weights, least, most, None, place, scale)

    def _clause(self, rule: Sentence, binding: Binding) -> _Sum:
        """The literals' sum, less 1."""
        literals = literals_of(rule, True)
        if any(isinstance(test, Comparison) and self._passes(test, binding) == s for test, s in literals):
            return {}
        total: _Sum = defaultdict(Fraction, {None: -_ONE})
        for atom, holds in literals:
            if isinstance(atom, Application):
                name = _name(atom, binding)
                if name not in self.values and atom.predicate not in self._closed:
                    raise RulesError(
                        f"{atom.place}: found that the rule needs {name}, which is not listed; give it an "
                        f"interval, or add the evidence ?{name} to infer it or !{name} to make it false"
                    )
                value = self.values.get(name, _ZERO)
                total[name if value is None else None] += (1 if holds else -1) * (
                    1 if value is None else value
                )
                total[None] += not holds
        return total

    def _sum(self, term: Term, binding: Binding) -> _Sum:
        total: _Sum = defaultdict(Fraction)
        match term:
            case Aggregate():
                for name in self._addends(term, binding):
                    value = self.values.get(name, _ZERO)
                    total[name if value is None else None] += 1 if value is None else value
            case Arithmetic("size", (Aggregate() as summed,)):
                total[None] += len(self._addends(summed, binding))
            case Arithmetic("+" | "-" as sign, (left, right)):
                total.update(self._sum(left, binding))
                for key, factor in self._sum(right, binding).items():
                    total[key] += factor if sign == "+" else -factor
            case Arithmetic(operator, (left, right), place):
                first, second = self._sum(left, binding), self._sum(right, binding)
                if operator == "*" and any(second):
                    first, second = second, first
                if any(second) or (operator not in "*/" and any(first)):
                    raise RulesError(f"{place}: found a rule that is not linear; scale an atom by a number")
                for key, factor in ({None: _ZERO} | first).items():
                    total[key] = terms.calculate(operator, (factor, second[None]), place)
            case _:
                total[None] = terms.number(term)(binding)
        return total

    def _addends(self, total: Aggregate, binding: Binding) -> list[str]:
        """Its atoms that pass the filters. As in PSL, an observed predicate has its unlisted ones too."""
        atom, tests = _parts(total)
        inner, names = binding.copy(), []
        for values in checking(product(*self._ranges(total))):
            inner.update(zip(dict(total.variables), values, strict=True))
            name = _name(atom, inner)
            if (name in self.values or atom.predicate in self._closed) and all(
                self._passes(test, inner) for test in tests
            ):
                names.append(name)
        return names

    def _ranges(self, total: Aggregate) -> list[list[str]]:
        """A summed variable ranges over the constants that the predicate has in its place."""
        atom, _ = _parts(total)
        keys = [(atom.predicate, i) for i in _columns(atom, set(dict(total.variables))).values()]
        for name, i in set(keys).difference(self._columns):
            self._columns[name, i] = list(dict.fromkeys(row[i] for row in self._rows[name]))
        return [self._columns[key] for key in keys]

    def _passes(self, test: Sentence, binding: Binding) -> bool:
        """In a filter, an atom is true if its value is above 0."""
        try:
            match test:
                case Application(predicate) if predicate in self._closed or not self._rows[predicate]:
                    return bool(self.values.get(_name(test, binding)))
                case Comparison():
                    return terms.comparison(test)(binding)
                case Connective(Op.NOT | Op.AND | Op.OR as op, operands):
                    passed = [self._passes(operand, binding) for operand in operands]
                    return all(passed) if op is Op.AND else any(passed) == (op is Op.OR)
        except KeyError:
            pass
        raise RulesError(
            f"{test.place}: found a filter that cannot be decided; "
            "use & | ! on observed predicates, with only its own atom's + variables"
        )


def _parts(total: Aggregate) -> tuple[Application, list[Sentence]]:
    match total.conditions:
        case (Connective(operands=(Application() as atom, *tests)),):
            return atom, tests
    raise TypeError(f"{total.place}: found a sum that is not PSL's")


def _name(atom: Application, binding: Binding) -> str:
    return join_atom(atom.predicate, [terms.symbol(term)(binding) for term in atom.arguments])


def _columns(atom: Application, wanted: set[str]) -> dict[str, int]:
    return {t.name: i for i, t in enumerate(atom.arguments) if isinstance(t, Variable) and t.name in wanted}


def _matches(atom: Application, row: Row) -> bool:
    """Whether the row has the atom's constants, and one value for a variable that it repeats."""
    binding = {t.name: value for t, value in zip(atom.arguments, row, strict=True) if isinstance(t, Variable)}
    return _name(atom, binding) == join_atom(atom.predicate, row)
