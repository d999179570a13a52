"""Soft logic on 100,000 ground rules, beside the reference implementation of PSL. It needs Java."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from benchmarks.measuring import median_seconds, table
from sensecert_reasoning import parse_program
from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.soft import Effort, SoftLogic

REPEATS = 3
# Each rule in our syntax and in PSL's, with the relation that grounds it and that relation's size.
RULES = [
    ("0.3 Link(x, y) ^ On(x) => On(y)", "0.3: Link(X, Y) & On(X) -> On(Y)", "Link", 2, 40_000),
    ("0.5 Foe(x, y) ^ On(x) => !On(y) ^2", "0.5: Foe(X, Y) & On(X) -> ~On(Y) ^2", "Foe", 2, 30_000),
    (
        "0.8 Trio(x, y, z) ^ On(x) ^ On(y) => On(z)",
        "0.8: Trio(X, Y, Z) & On(X) & On(Y) -> On(Z)",
        "Trio",
        3,
        30_000,
    ),
]
# PSL logs from Java, so it runs in a process whose output can be read. Its first run warms the JVM.
PSL = f"""
import json, sys, pslpython.runtime
config = json.load(sys.stdin)
for _ in range({REPEATS + 1}):
    result = pslpython.runtime.run(config)
print("RESULT", json.dumps(result["atoms"]), flush=True)
"""


@dataclass(frozen=True)
class Graph:
    readings: Floats
    relations: dict[str, Ints]


def random_graph(nodes: int = 20_000) -> Graph:
    rng = np.random.default_rng(0)
    relations = {}
    for _, _, name, arity, count in RULES:
        rows = np.unique([rng.choice(nodes, arity, replace=False) for _ in range(count + 100)], axis=0)
        relations[name] = rng.permutation(rows)[:count]
    return Graph(rng.uniform(0.01, 0.99, nodes), relations)


def time_psl(graph: Graph) -> tuple[float, Floats]:
    """The median of the optimisation times that PSL's ADMM reports, which leave out grounding; its state."""
    config = {
        "options": {
            "runtime.log.level": "INFO",
            "runtime.inference": True,
            "runtime.inference.method": "ADMMInference",
            "runtime.inference.output.results": False,
            "inference.normalize": False,
        },
        "rules": [*(rule[1] for rule in RULES), "0.5: On(X) = Seen(X) ^2"],
        "predicates": {
            "On/1": {"targets": [[str(node)] for node in range(len(graph.readings))]},
            "Seen/1": {"observations": [[str(node), value] for node, value in enumerate(graph.readings)]},
            **{
                f"{name}/{rows.shape[1]}": {"observations": rows.astype(str).tolist()}
                for name, rows in graph.relations.items()
            },
        },
    }
    log = subprocess.run(
        [sys.executable, "-c", PSL], input=json.dumps(config), stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    state = np.full(len(graph.readings), np.nan)
    for atom in json.loads(re.findall(r"RESULT (.*)", log)[0]):
        state[int(atom["arguments"][0])] = atom["value"]
    milliseconds = [int(found) for found in re.findall(r"Total Optimization Time: (\d+)", log)]
    return float(np.median(milliseconds[1:])) / 1e3, state


def compare(graph: Graph) -> Iterator[tuple[object, ...]]:
    start = time.perf_counter()
    sensed = [f"On({node})" for node in range(len(graph.readings))]
    declared = [f"{name}({', '.join(['node'] * arity)})" for _, _, name, arity, _ in RULES]
    program = parse_program("\n".join(["On(node)", *declared, *(rule[0] for rule in RULES)]))
    facts = [f"{name}({','.join(map(str, row))})" for name, rows in graph.relations.items() for row in rows]
    rules = program.ground(evidence=dict.fromkeys(facts, True), sensed=sensed)
    logic = SoftLogic(rules, sensed)
    print(f"\nGrounding and compiling {len(rules):,} rules took {time.perf_counter() - start:.1f} s.")
    weights = logit(graph.readings)
    best = logic.most_probable(weights).states
    theirs, their_state = time_psl(graph)

    def row(name: str, seconds: float, state: Floats, proved: object) -> tuple[object, ...]:
        objective = logic.model.solver.hinges.energy(state[:, None], graph.readings[:, None]).item()
        return name, seconds, theirs / seconds, f"{objective:.4f}", np.linalg.norm(state - best), proved

    yield row("pslpython, ADMM", theirs, their_state, "")
    matched = Effort(tolerance=float(np.linalg.norm(their_state - best)))
    for name, each in (
        ("ours, until it proves PSL's accuracy", SoftLogic(rules, sensed, effort=matched)),
        ("ours, default", logic),
    ):
        seconds = median_seconds(lambda each=each: each.most_probable(weights), REPEATS)
        found = each.most_probable(weights)
        yield row(name, seconds, found.states, float(found.errors))


def run() -> None:
    table(
        "The most probable state of 100,000 ground rules over 20,000 atoms",
        ["solver", "seconds", "PSL's time over it", "objective", "L2 from our default", "proven L2 error"],
        list(compare(random_graph())),
    )
