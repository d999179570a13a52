"""A first-order program, and its grounding with the constants and evidence of one request."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from math import log
from types import MappingProxyType

from sensecert_reasoning.errors import Place, RulesError, require_at_most, suggestion, unknown_atom
from sensecert_reasoning.language.canonical import canonical_atom, canonical_constant, split_atom
from sensecert_reasoning.language.database import (
    MAX_CONSTANTS,
    NAME_THE_DIALECT,
    Database,
    Evidence,
    Row,
    check_atoms,
    check_name,
    check_undisputed,
    closed_relations,
    merge_facts,
    truth,
)
from sensecert_reasoning.language.grounding import Grounder
from sensecert_reasoning.language.rules import Atom, Rule, Rules, lower
from sensecert_reasoning.language.sentences import predicates_in
from sensecert_reasoning.language.syntax import (
    Application,
    Closure,
    Connective,
    Constant,
    Fact,
    Op,
    Predicate,
    Proposition,
    Quantifier,
    Sentence,
    Statement,
    Table,
    Tally,
    Variable,
    leaves,
)
from sensecert_reasoning.timing import checking, checkpoint


@dataclass(frozen=True)
class Program:
    """A parsed rules file, whose rules may have variables. `ground` turns it into `Rules` for a reasoner."""

    domains: Mapping[str, tuple[str, ...]]  # only those whose constants the file lists
    predicates: Mapping[str, Predicate]
    statements: tuple[Statement, ...]
    facts: tuple[Fact, ...]
    source: str = "<rules>"
    tables: Mapping[str, Table] = field(default_factory=dict)
    dialects: frozenset[str] = frozenset({"sensecert"})  # the tools that the file may be for
    unweighted: Place | None = None  # of the first formula whose weight Alchemy has yet to learn

    def ground(
        self,
        constants: Mapping[str, Sequence[str]] = MappingProxyType({}),
        evidence: Mapping[str, bool | float | None] = MappingProxyType({}),
        sensed: Sequence[str] = (),
        *,
        query: str = "",
        stay_closed: bool = False,
        max_atoms: int | None = None,
    ) -> Rules:
        """The rules with every variable replaced by constants, and the evidence by its truth values.

        `constants` adds to domains, as do the constants in `evidence` and `sensed` atoms. Unlisted atoms of
        a predicate with evidence are false, unless `query` names it, it is sensed, it is declared with `?`,
        or it has a `!` argument that the evidence does not settle everywhere. A later query that names such
        a predicate has the program ground again, unless the predicates are to `stay_closed`. With
        `max_atoms`, predicates that have more atoms than a reasoner takes are refused before any is built.
        """
        database = self.database(constants, evidence, sensed).opened(predicates_in(query))
        check_undisputed(database)
        if max_atoms is not None:
            check_atoms(database, max_atoms)
        return self._ground(tuple(sensed), replace(database, stays_closed=stay_closed))

    def _ground(self, sensed: Sequence[str], database: Database) -> Rules:
        atoms: dict[tuple[str, int], Atom] = {}
        instances = (
            Rule(lower(sentence, atoms), statement.weight, statement.place, statement.text, statement.squared)
            for statement, sentence in self.instances(database, sensed)
        )
        rules = Rules(tuple(instances), self.source, database)
        if database.closed and not database.stays_closed:
            object.__setattr__(rules, "reground", partial(self._ground, sensed))
        return rules

    def instances(
        self, database: Database, sensed: Sequence[str] = ()
    ) -> Iterator[tuple[Statement, Sentence]]:
        """Each ground sentence, with its connectives intact, beside the statement that it comes from."""
        grounder, mentioned = Grounder(database), set(map(canonical_atom, sensed))
        statements = [
            *(one_value(predicate) for predicate in self.predicates.values() if predicate.exclusive),
            *self.statements,
            *(_prior(fact, fact.holds) for fact in database.unknown.values() if fact.holds is not None),
        ]
        counted = [(statement, grounder.instances(statement)) for statement in statements]
        spare = [(statement, grounder.instances(statement)) for statement in self._weightless(database)]
        # A sensor's atom stays in the model, so evidence on it has to be a rule.
        yield from (_pinned(fact) for atom, fact in database.facts.items() if atom in mentioned)
        for statement, sentences in counted:
            for sentence in sentences:
                _add_atoms(sentence, mentioned)
                yield statement, sentence
        for statement, sentences in spare:
            for sentence in sentences:
                if isinstance(sentence, Proposition) and sentence.name not in mentioned:
                    mentioned.add(sentence.name)
                    yield statement, sentence

    def database(
        self,
        constants: Mapping[str, Sequence[str]],
        evidence: Mapping[str, bool | float | None],
        sensed: Sequence[str],
    ) -> Database:
        """The domains and evidence of one request."""
        self.check(evidence)
        domains = self._domains(constants, evidence.constants if isinstance(evidence, Evidence) else {})
        place = Place("<evidence>")
        given = (Fact(canonical_atom(atom), truth(holds), place) for atom, holds in evidence.items())
        always = {name for name, predicate in self.predicates.items() if predicate.closure is Closure.ALWAYS}
        spared = (canonical_atom(atom) for atom in sensed if atom.partition("(")[0].strip() in always)
        facts = {atom: Fact(atom, None, place) for atom in spared} | merge_facts(chain(self.facts, given))
        written = set(self._propositions())
        known = {*written, *map(canonical_atom, sensed)}
        rows = []
        for atom, fact in facts.items():
            if parts := self._declared(atom, fact.place, known):
                rows.append((*parts, fact.holds))
            elif atom not in known:
                raise unknown_atom(atom, known, fact.place, "an atom of the rules")
        sensors = [parts for atom in sensed if (parts := self._declared(atom, Place("<sensed>"), written))]
        for predicate, row in [*(entry[:2] for entry in rows), *sensors]:
            checkpoint()
            for domain, constant in zip(self.predicates[predicate].domains, row, strict=True):
                domains[domain][constant] = None
        self._check_sizes(domains)
        unknown = {atom: fact for atom, fact in facts.items() if not isinstance(fact.holds, bool)}
        settled = {atom: fact for atom, fact in facts.items() if isinstance(fact.holds, bool)}
        database = Database(self.predicates, domains, settled, unknown=unknown, tables=self.tables)
        return replace(database, closed=closed_relations(database, rows, {name for name, _ in sensors}))

    def check(self, evidence: Mapping[str, bool | float | None]) -> None:
        """Refuses a file that has no meaning yet, and evidence that its tool would read in another way."""
        if self.unweighted:
            raise RulesError(
                f"{self.unweighted}: found a rule with neither a weight nor a final period, whose weight "
                "Alchemy would learn; start a soft rule with its weight, or end a hard rule with a period"
            )
        if (
            isinstance(evidence, Evidence)
            and evidence.lower_case
            and self.dialects <= {"sensecert", "alchemy"}
        ):
            raise RulesError(
                f"{evidence.lower_case}: found a name in lower case, which is a variable in these rules; "
                f"capitalise it, put it in double quotes, or {NAME_THE_DIALECT}"
            )
        for atom, value in evidence.items() if self.dialects not in ({"tuffy"}, {"psl"}) else ():
            if isinstance(truth(value), float):
                raise RulesError(
                    f"{Place('<evidence>')}: found the soft evidence {value} on {atom!r}, which is read only "
                    "for the dialects tuffy and psl; for a prior probability, give the atom that interval "
                    "instead. A fixed posterior and a fuzzy value, as in pracmln, are not supported"
                )

    def _domains(self, *constants: Mapping[str, Sequence[str]]) -> dict[str, dict[str, None]]:
        domains: dict[str, dict[str, None]] = {d: {} for p in self.predicates.values() for d in p.domains}
        domains |= {name: dict.fromkeys(listed) for name, listed in self.domains.items()}
        for name, added in chain(*(given.items() for given in constants)):
            if name not in domains:
                advice = suggestion(name, domains, "expected one that the rules declare")
                raise RulesError(f"{Place('<constants>')}: found the unknown domain {name!r}; {advice}")
            if isinstance(added, str):
                raise RulesError(f"{Place('<constants>')}: found one string for {name!r}, expected a list")
            domains[name].update(dict.fromkeys(map(canonical_constant, checking(added))))
        # A rule's own constant joins only a domain that is not listed: elsewhere it is likely misspelt.
        for atom in self._atoms():
            if isinstance(atom, Application):
                for term, domain in zip(atom.arguments, self.predicates[atom.predicate].domains, strict=True):
                    if isinstance(term, Constant) and domain not in self.domains:
                        domains[domain][term.name] = None
        return domains

    def _check_sizes(self, domains: Mapping[str, Mapping[str, None]]) -> None:
        place = Place(self.source)
        require_at_most(MAX_CONSTANTS, sum(map(len, domains.values())), "constants", place)
        for constants in domains.values():
            check_name(max(constants, key=len, default=""), place)

    def _declared(self, atom: str, place: Place, propositions: set[str]) -> tuple[str, Row] | None:
        """The parts of an atom of a declared predicate, or None for a proposition."""
        checkpoint()
        name, row = split_atom(atom) or (atom.partition("(")[0].strip(), ())
        if canonical_atom(atom) in propositions and name not in self.predicates:
            return None
        if name in self.predicates:
            if len(row) != len(self.predicates[name].domains):
                raise RulesError(
                    f"{place}: found {atom!r}, expected {self.predicates[name].text} "
                    "with constants that are capitalised, numeric or quoted"
                )
            return name, row
        if row and self.predicates:
            advice = suggestion(name, self.predicates, "expected one that the rules declare")
            raise RulesError(f"{place}: found the unknown predicate {name!r} in {atom!r}; {advice}")
        return None

    def _atoms(self) -> Iterator[Proposition | Application]:
        return (atom for statement in self.statements for atom in checking(leaves(statement.sentence)))

    def _propositions(self) -> dict[str, Proposition]:
        return {atom.name: atom for atom in self._atoms() if isinstance(atom, Proposition)}

    def _weightless(self, database: Database) -> Iterator[Statement]:
        """Rules of weight 0 that keep each unsettled atom in the model when no other instance names it."""
        for name, predicate in self.predicates.items():
            if name not in database.closed and not predicate.exclusive:
                yield _declaration(predicate, 0.0)
        unknown = {name: Proposition(name, fact.place) for name, fact in database.unknown.items()}
        for name, atom in (self._propositions() | unknown).items():
            yield Statement(atom, (), 0.0, atom.place, name)


def _declaration(predicate: Predicate, weight: float | None) -> Statement:
    """The predicate applied to one variable for each argument."""
    variables = tuple((f"argument {i}", domain) for i, domain in enumerate(predicate.domains, 1))
    arguments = tuple(Variable(name, predicate.place) for name, _ in variables)
    atom = Application(predicate.name, arguments, predicate.place)
    return Statement(atom, variables, weight, predicate.place, predicate.text)


def one_value(predicate: Predicate, op: Op = Op.EXACTLY_ONE) -> Statement:
    """The hard rule on the predicate's `exclusive` arguments."""
    atom, marked = _declaration(predicate, None), set(predicate.exclusive)
    inner = tuple(atom.variables[i] for i in predicate.exclusive)
    outer = tuple(variable for i, variable in enumerate(atom.variables) if i not in marked)
    return replace(atom, sentence=Quantifier(op, inner, atom.sentence, atom.place), variables=outer)


def _prior(fact: Fact, probability: float) -> Statement:
    weight = log(probability / (1 - probability))
    return Statement(Proposition(fact.atom, fact.place), (), weight, fact.place, f"{probability} {fact.atom}")


def _pinned(fact: Fact) -> tuple[Statement, Sentence]:
    atom = Proposition(fact.atom, fact.place)
    literal = atom if fact.holds else Connective(Op.NOT, (atom,), fact.place)
    return Statement(literal, (), None, fact.place, fact.atom if fact.holds else f"!{fact.atom}"), literal


def _add_atoms(sentence: Sentence, names: set[str]) -> None:
    if isinstance(sentence, Proposition):
        names.add(sentence.name)
    elif isinstance(sentence, Connective | Tally):
        checkpoint()
        for operand in sentence.operands:
            _add_atoms(operand, names)
