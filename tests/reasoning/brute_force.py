"""Random rules and boxes, answered without the engine by listing every world and corner."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from sensecert_reasoning import Box, MarkovNetwork, parse_rules

CONNECTIVES = {"^": np.logical_and, "v": np.logical_or, "=>": np.less_equal, "<=>": np.equal}


@dataclass
class Problem:
    """Atoms x0, x1, ..., the first `sensed` of which have sensors."""

    rng: np.random.Generator
    size: int
    sensed: int

    def __post_init__(self):
        self.names = [f"x{i}" for i in range(self.size)]
        self.worlds = np.array(list(product([False, True], repeat=self.size)))
        self.scores = np.zeros(len(self.worlds), dtype=np.longdouble)
        self.lines = []

    def literal(self, atom):
        negated = self.rng.random() < 0.3
        return "!" * negated + self.names[atom], self.worlds[:, atom] ^ negated

    def join(self, left, right):
        word = self.rng.choice(list(CONNECTIVES))
        return f"({left[0]} {word} {right[0]})", CONNECTIVES[word](left[1], right[1])

    def formula(self, depth):
        """Its text, and its truth in each world."""
        kind = self.rng.random()
        if depth == 0 or kind < 0.1:
            return self.literal(self.rng.integers(self.size))
        if kind < 0.2:
            text, truth = self.formula(depth - 1)
            return f"!{text}", ~truth
        if kind < 0.35:
            texts, truths = zip(*(self.formula(depth - 1) for _ in range(3)), strict=True)
            name, least = [("at_most_one", 0), ("exactly_one", 1)][self.rng.integers(2)]
            return f"{name}({', '.join(texts)})", np.isin(np.sum(truths, axis=0), [least, 1])
        return self.join(self.formula(depth - 1), self.formula(depth - 1))

    def add(self, formula, weight=None):
        """Adds a rule, unless it is hard and would leave no world."""
        text, truth = formula
        if weight is not None:
            self.lines.append(f"{weight} {text}")
            # Shifting by the most that the rule can add keeps the likeliest worlds' scores precise.
            self.scores = self.scores + (weight * truth - max(weight, 0))
        elif np.isfinite(self.scores[truth]).any():
            self.lines.append(f"{text}.")
            self.scores = np.where(truth, self.scores, -np.inf)

    def network(self, **options):
        rules = parse_rules("\n".join(self.lines))
        return MarkovNetwork(rules, self.names[: self.sensed], self.names[self.sensed :], **options)

    def box(self, kind):
        shape = (2, self.sensed)
        ends = self.rng.normal(0, 2, self.sensed) + self.rng.normal(0, self.rng.choice([0.2, 2]), shape)
        if kind == "huge":
            ends = np.where(self.rng.random(shape) < 0.4, self.rng.choice([-500, 500], shape), ends)
        low, high = np.sort(ends, axis=0)
        if kind in ("open", "evidence"):
            low[self.rng.random(self.sensed) < 0.3] = -np.inf
            high[self.rng.random(self.sensed) < 0.3] = np.inf
        if kind == "evidence":
            world = self.worlds[self.rng.choice(np.flatnonzero(np.isfinite(self.scores)))]
            for atom in self.rng.choice(self.sensed, 2):
                low[atom] = high[atom] = np.inf if world[atom] else -np.inf
        return Box(low, high)

    def log_sums(self, truth, weights):
        """The log weight [points] of the worlds where `truth` holds, at weights [points, n]."""
        keep = truth & np.isfinite(self.scores)
        if not keep.any():
            return np.full(len(weights), -np.inf)
        # Extended precision keeps this reference's rounding below the engine's allowance for its own.
        weights, values = weights.astype(np.longdouble)[:, None], self.worlds[keep, : self.sensed]
        factors = np.where(values, -np.logaddexp(0, -weights), -np.logaddexp(0, weights))
        return np.logaddexp.reduce(factors.sum(axis=2) + self.scores[keep], axis=1)

    def log_ratios(self, top, bottom, box):
        """log P(top) - log P(bottom) at each corner where it is not 0/0."""
        corners = np.array(list(product(*zip(box.low, box.high, strict=True))))
        above, below = self.log_sums(top, corners), self.log_sums(bottom, corners)
        defined = np.isfinite(above) | np.isfinite(below)
        return (above[defined] - below[defined]).astype(float)


def random_problem(seed):
    """By turns: any formulas, a tree of pairwise rules, classes with hard and with soft attributes."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(5, 11))
    problem = Problem(rng, size, int(rng.integers(3, min(size, 7) + 1)))

    def weight(hard):
        if rng.random() < hard:
            return None
        return float(rng.choice([-500, 500])) if rng.random() < 0.05 else round(rng.normal(0, 2), 3)

    if seed % 4 == 0:
        for _ in range(rng.integers(1, 8)):
            problem.add(problem.formula(2), weight(hard=0.3))
    elif seed % 4 == 1:
        links = [(atom, rng.integers(atom)) for atom in range(1, size)]
        for a, b in links + [rng.integers(size, size=2) for _ in range(rng.integers(3))]:
            problem.add(problem.join(problem.literal(a), problem.literal(b)), weight(hard=0.15))
    else:
        problem.add(("exactly_one(x0, x1, x2)", problem.worlds[:, :3].sum(axis=1) == 1))
        for label, atom in product(range(3), range(3, size)):
            text, truth = problem.literal(atom)
            rule = (f"x{label} => {text}", problem.worlds[:, label] <= truth)
            problem.add(rule, weight(hard=1 if seed % 4 == 2 else 0.2))
    return problem
