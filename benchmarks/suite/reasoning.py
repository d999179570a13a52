"""The reasoning engine: bounds, decisions, Algorithm 1, and marginals beside pyAgrum and ProbLog."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product, starmap
from pathlib import Path
from string import ascii_lowercase
from typing import get_args

import numpy as np
from scipy.special import betaincinv, expit

from benchmarks.measuring import median_seconds, table
from sensecert_reasoning import Box, MarkovNetwork, Method, parse_rules
from sensecert_reasoning.language.rules import Atom, Count, Formula, Not, Rules

Row = tuple[object, ...]
seconds = partial(median_seconds, at_least=0.3)


@dataclass(frozen=True)
class Case:
    """Rules in which every atom is sensed."""

    name: str
    lines: list[str]
    query: str
    classes: tuple[str, ...] = ()

    def network(self) -> MarkovNetwork:
        rules = parse_rules("\n".join(self.lines))
        return MarkovNetwork(rules, rules.atoms)


def rule(formula: str, weight: float | None) -> str:
    return f"{formula}." if weight is None else f"{weight} {formula}"


def one_of(names: list[str]) -> str:
    return f"exactly_one({', '.join(names)})."


def signs(attributes: np.ndarray, weight: float | None = None) -> Case:
    """Exclusive classes that imply their `attributes` [classes, attributes]."""
    classes = [f"c{i}" for i in range(len(attributes))]
    lines = [rule(f"c{c} => {'' if has else '!'}a{a}", weight) for (c, a), has in np.ndenumerate(attributes)]
    name = f"{len(classes)} classes, {attributes.shape[1]} {'soft' if weight else 'hard'} attributes"
    return Case(name, [one_of(classes), *lines], "c0", tuple(classes))


def chain(length: int) -> Case:
    lines = [f"1.5 x{i} <=> x{i + 1}" for i in range(length - 1)]
    return Case(f"chain of {length}", lines, f"x{length // 2}")


def hierarchy(fan_out: int, depth: int) -> Case:
    """A tree in which a node implies its parent, and has exactly one child when it holds."""
    lines, level = [], ["n"]
    for _ in range(depth):
        families = {parent: [f"{parent}_{i}" for i in range(fan_out)] for parent in level}
        for parent, children in families.items():
            lines.append(one_of(children if parent == "n" else [f"!{parent}", *children]))
        level = [child for children in families.values() for child in children]
    return Case(f"hierarchy of {len(level)} classes", lines, "n_1", tuple(level))


def lexicon(size: int, query: str) -> Case:
    """Made-up words of five letters."""
    words = np.random.default_rng(0).choice(list(ascii_lowercase), (size, 5))
    classes = [f"word{i}" for i in range(size)]
    lines = [one_of(classes), *(one_of([f"{c}{place}" for c in ascii_lowercase]) for place in range(5))]
    lines += [f"word{w} => {letter}{place}." for (w, place), letter in np.ndenumerate(words)]
    return Case(f"lexicon of {size} words", lines, query, tuple(classes))


def random_box(*shape: int) -> Box:
    centre = np.random.default_rng(0).normal(0, 2, shape)
    return Box(centre - 0.5, centre + 0.5)


def time_bounds(case: Case) -> Row:
    start = time.perf_counter()
    network = case.network()
    box = random_box(len(network.sensed))
    bounds = network.bounds(case.query, box)
    first = time.perf_counter() - start
    again = seconds(lambda: network.bounds(case.query, box))
    return f"{case.name}, {case.query}", first, again * 1e3, bool(bounds.exact)


def time_decision(case: Case) -> Row:
    start = time.perf_counter()
    network = case.network()
    decision = network.decision(case.classes)
    decision.sides(0)
    loaded = time.perf_counter() - start
    many, one = random_box(32, len(network.sensed)), random_box(len(network.sensed))
    margin, bounds = seconds(lambda: decision.margin(0, many)), seconds(lambda: decision.bounds(0, one))
    sign = seconds(lambda: decision.margin(0, one, sign_only=True))
    return case.name, loaded * 1e3, margin * 1e3, sign * 1e3, bounds * 1e3


def time_method(case: Case, method: Method) -> Row:
    network = case.network()
    work = partial(network.bounds, case.query, random_box(len(network.sensed)))
    taken, bounds = seconds(partial(work, method)), work(method)
    return case.name, method, taken * 1e3, taken / seconds(work), float(bounds.lower), float(bounds.upper)


def time_votes(path: Path) -> Row:
    data = np.load(path)
    votes, samples, labels = data["votes"].astype(float), int(data["samples"]), data["labels"]
    low = np.where(votes > 0, betaincinv(votes, samples - votes + 1, 0.001 / 50), 0)
    high = np.where(votes < samples, betaincinv(votes + 1, samples - votes, 1 - 0.001 / 50), 1)
    network = signs(data["worlds"][:, 12:]).network()

    def certified() -> int:
        boxes = (Box.from_probabilities(low[labels == c], high[labels == c]) for c in range(12))
        return sum(int((network.bounds(f"c{c}", box).lower > 0.5).sum()) for c, box in enumerate(boxes))

    return len(votes), seconds(certified) * 1e3, certified()


def holds(formula: Formula, world: dict[str, bool]) -> bool:
    match formula:
        case Atom(name):
            return world[name]
        case Not(operand):
            return not holds(operand, world)
        case Count(operands, least, most):
            return least <= sum(holds(operand, world) for operand in operands) <= most


def pyagrum_marginal(rules: Rules, query: str) -> Callable[[np.ndarray], float]:
    """A junction tree built once, with the sensors as soft evidence."""
    import pyagrum

    field, atoms, factors = pyagrum.MarkovRandomField(), rules.atoms, {}
    for name in atoms:
        field.add(name, 2)
    for each in rules:
        scope = tuple(sorted(each.atoms))
        worlds = [dict(zip(scope[::-1], v, strict=True)) for v in product([False, True], repeat=len(scope))]
        table = np.exp([(each.weight or 0) * holds(each.formula, world) for world in worlds])
        table *= [each.weight is not None or holds(each.formula, world) for world in worlds]
        factors[scope] = factors.get(scope, 1) * table
    for scope, table in factors.items():
        field.addFactor(list(scope)).fillWith(table.tolist())
    engine = pyagrum.ShaferShenoyMRFInference(field)
    engine.setNumberOfThreads(1)
    engine.setEvidence({name: [0.5, 0.5] for name in atoms})
    engine.addTarget(query)

    def marginal(weights: np.ndarray) -> float:
        for name, p in zip(atoms, expit(weights).tolist(), strict=True):
            engine.chgEvidence(name, [1 - p, p])
        return engine.posterior(query)[1]

    return marginal


def problog_marginal(rules: Rules, query: str) -> Callable[[np.ndarray], float]:
    """A circuit compiled once, and evaluated with new probabilities for the sensors' facts."""
    from problog import get_evaluatable
    from problog.logic import Term
    from problog.program import PrologString

    def goal(formula: Formula) -> str:
        match formula:
            case Atom(name):
                return name
            case Not(operand):
                return f"(\\+ {goal(operand)})"
            case Count(operands, least, most):
                cases = [c for c in product([0, 1], repeat=len(operands)) if least <= sum(c) <= most]
                terms = ([goal(o if v else Not(o)) for o, v in zip(operands, c, strict=True)] for c in cases)
                return "(" + " ; ".join(", ".join(term) for term in terms) + ")"

    atoms = rules.atoms
    program = [f"0.5::{name}." for name in atoms] + [f"query({query})."]
    for i, each in enumerate(rules):
        program.append(f"r{i} :- {goal(each.formula)}. evidence(r{i}).")
        if each.weight is not None:
            program.append(f"{np.exp(-each.weight)}::waived{i}. r{i} :- waived{i}.")
    circuit = get_evaluatable("sdd").create_from(PrologString("\n".join(program)))
    nodes = {str(node.name): index for index, node, kind in circuit if kind == "atom"}

    def marginal(weights: np.ndarray) -> float:
        facts = {nodes[name]: p for name, p in zip(atoms, expit(weights).tolist(), strict=True)}
        return circuit.evaluate(weights=facts)[Term(query)]

    return marginal


def compare(case: Case) -> Row:
    network = case.network()
    weights = random_box(1000, len(network.sensed)).low
    ours = network.marginal(case.query, weights)
    single = seconds(lambda: network.marginal(case.query, weights[0]))
    batched = seconds(lambda: network.marginal(case.query, weights)) / len(weights)
    theirs = []
    for build in (pyagrum_marginal, problog_marginal):
        marginal = build(network.rules, case.query)
        np.testing.assert_allclose([marginal(row) for row in weights[:3]], ours[:3], atol=1e-9)
        theirs.append(seconds(lambda marginal=marginal: [marginal(row) for row in weights[:3]]) / 3)
    return case.name, *(taken * 1e6 for taken in (single, batched, *theirs)), min(theirs) / single


def run(votes: Path | None) -> None:
    """`votes` holds the road-sign vote counts of the paper's authors."""
    if votes:
        table("Bounds on road-sign votes", ["rows", "ms", "above 0.5"], [time_votes(votes)])
    attributes = np.random.default_rng(0).random((12, 13)) < 0.25
    table(
        "Exact bounds",
        ["rules, query", "text to first answer, s", "each later answer, ms", "exact"],
        map(
            time_bounds, [chain(300), chain(3000), hierarchy(10, 3), lexicon(50, "word0"), lexicon(50, "q0")]
        ),
    )
    table(
        "Bounds at 15 sensors",
        ["rules", "method", "ms", "times the exact method", "lower", "upper"],
        starmap(time_method, product([signs(attributes[:7, :8]), chain(15)], get_args(Method))),
    )
    table(
        "Decisions, in ms",
        ["rules", "loading", "margins of 32 boxes", "sign of one margin", "bounds of one box"],
        map(
            time_decision,
            [signs(attributes), signs(attributes, 2.0), signs(np.zeros((1000, 0))), hierarchy(10, 3)],
        ),
    )
    table(
        "One marginal, in µs",
        ["rules", "alone", "in a batch of 1,000", "pyAgrum", "ProbLog", "the faster of those over alone"],
        map(compare, [signs(attributes), chain(100), hierarchy(4, 3)]),
    )
