from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy.optimize import nnls

from sensecert_reasoning import MarkovNetwork, RulesError, TooLargeError, WorldPredictor, parse_rules
from sensecert_reasoning.worlds import questions, search
from tests.reasoning.brute_force import Problem

CAP = 4.0


def predictor(rules, sensed, parts=None, scale=1.0):
    network = MarkovNetwork(parse_rules(rules), sensed)
    parts = parts or [[atom] for atom in range(len(sensed))]
    return WorldPredictor(network, parts, scale * np.ones(len(sensed)), np.full(len(sensed), CAP))


def distance(model, question, z, **threat):
    z = np.array(z, float)
    return model.standing(question, model.best(question, z), np.array([z, z]), **threat).distance


class Case:
    """Random rules, parts, scales and intervals, with every world listed."""

    def __init__(self, seed, *, all_sensed=False, apart=False, cap=CAP, vote=False):
        self.rng = rng = np.random.default_rng(seed)
        self.cap = cap
        size = rng.integers(3, 8)
        problem = Problem(rng, size, sensed := size - (0 if all_sensed else rng.integers(3)))
        if rng.random() < 0.5:
            group = rng.choice(size, 3, replace=False)
            problem.add(
                (f"exactly_one(x{', x'.join(map(str, group))})", problem.worlds[:, group].sum(1) == 1)
            )
        if vote:  # the last atom says whether most of the others are true
            others, most = ", ".join(f"x{i}" for i in range(size - 1)), (size + 1) // 2
            agrees = problem.worlds[:, -1] == (problem.worlds[:, :-1].sum(1) >= most)
            problem.add((f"x{size - 1} <=> COUNT({others}) >= {most}", agrees))
        for _ in range(rng.integers(2 if vote else 5)):
            problem.add(problem.formula(2), None if rng.random() < 0.5 else round(rng.normal(0, 1.5), 2))
        allowed = np.isfinite(problem.scores)
        self.worlds, self.soft = problem.worlds[allowed], problem.scores[allowed].astype(float)
        self.part = np.unique(rng.integers(rng.integers(1, 7), size=sensed), return_inverse=True)[1]
        self.part = np.arange(sensed) if apart else self.part
        self.members = self.part[:, None] == np.arange(self.part.max() + 1)
        self.scale = rng.choice([0, 0.3, 1, 1, 1, 2.5], sensed)
        self.z = rng.normal(0, 1.5, sensed).clip(-3.5, 3.5)
        self.bounds = self.z + rng.choice([0, 0.2]) * rng.random((2, sensed)) * [[-1], [1]]
        self.moving, self.replaced = rng.random(sensed) < 0.9, int(rng.choice([0, 0, 1, 2]))
        parts = [np.flatnonzero(each).tolist() for each in self.members.T]
        self.model = WorldPredictor(problem.network(), parts, self.scale, np.full(sensed, cap))
        if rng.random() < 0.5 and not all_sensed:
            text, truth = problem.formula(2)
            self.question, self.answers = self.model.whether(text), truth[allowed, None]
        else:
            asked = np.flatnonzero((rng.random(size) < 0.4) | all_sensed)
            asked = [size - 1] if vote else asked
            self.question, self.answers = self.model.which([f"x{i}" for i in asked]), self.worlds[:, asked]
        self.best = self.model.best(self.question, self.z)
        self.own = (self.worlds == self.best.values).all(axis=1).argmax()
        self.rivals = (self.answers != self.answers[self.own]).any(axis=1)
        self.sensed = self.worlds[:, :sensed].astype(float)

    def scores(self, z):
        return (self.scale * z.clip(-self.cap, self.cap)) @ self.sensed.T + self.soft

    def distance(self):
        return self.model.standing(self.question, self.best, self.bounds, self.moving, self.replaced).distance

    def attacks(self):
        """For each rival and each choice of parts to replace: its probits before any move, and its sides."""
        choices = combinations(range(self.members.shape[1]), min(self.replaced, self.members.shape[1]))
        for rival, chosen in product(np.flatnonzero(self.rivals), choices):
            side, gone = 2 * self.sensed[rival] - 1, np.isin(self.part, chosen)
            start = np.where(gone, side * CAP, np.where(side > 0, *self.bounds[::-1]))
            yield rival, start, side * self.moving * ~gone

    def against_one_witness(self):
        """The least movement that takes a rival level with the best world, without the clamp."""
        least = np.inf
        for rival, start, side in self.attacks():
            gap = self.scores(start) @ (np.eye(len(self.worlds))[self.own] - np.eye(len(self.worlds))[rival])
            rates = (self.scale * side * (self.sensed[rival] - self.sensed[self.own])) @ self.members
            least = min(least, 0 if gap <= 1e-9 else gap / (np.linalg.norm(rates) or 1e-30))
        return least


@pytest.mark.parametrize(("width", "kind"), [(1, {}), (48, {}), (48, {"cap": 1.0, "vote": True})])
def test_no_split_of_the_budget_changes_the_answer_within_the_distance(monkeypatch, width, kind):
    monkeypatch.setattr(search, "WIDTHS", (width,))
    proved = 0
    for seed in range(120):
        case = Case(seed, **kind)
        assert case.scores(case.z)[case.own] == pytest.approx(case.scores(case.z).max())
        if not (reach := min(case.distance(), 20)):
            continue
        proved += case.rivals.any()
        for rival, start, side in case.attacks():
            # The splits that are best against each other world, the nearest that beats all, and random ones.
            rates = (case.scale * side * (case.sensed[rival] - case.sensed)) @ case.members
            gaps = case.scores(start) - case.scores(start)[rival]
            nearest = nnls(np.vstack([rates.T, gaps]), np.eye(rates.shape[1] + 1)[-1])[0] @ rates
            splits = np.vstack([rates, nearest, case.rng.random((8, rates.shape[1])) ** 3])
            splits *= reach / np.linalg.norm(splits, axis=1, keepdims=True).clip(1e-30)
            scores = case.scores(start + side * splits[:, case.part])
            assert (scores[:, case.rivals].max(axis=1) < scores[:, ~case.rivals].max(axis=1)).all(), seed
    assert proved > 30


def test_the_distance_is_exact_where_the_answer_is_the_whole_world():
    for seed in range(80):
        case = Case(seed, all_sensed=True)
        assert min(case.distance(), 8) == pytest.approx(min(case.against_one_witness(), 8), rel=0.016), seed


def test_the_distance_is_at_least_that_of_one_witness_and_the_runner_up_is_right():
    for seed in range(80):
        case = Case(seed)
        assert min(case.distance(), 8) >= 0.984 * min(case.against_one_witness(), 8), seed
        scores = case.scores(case.z)
        rival, lead = case.model.runner_up(case.question, case.z, case.best)
        assert lead == pytest.approx(scores[case.own] - scores[case.rivals].max(initial=-np.inf))
        assert (rival is not None and rival.answer != case.best.answer) == case.rivals.any()


def test_the_distance_is_mostly_the_true_one_for_separate_parts():
    ratios = []
    for case in (Case(seed, apart=True) for seed in range(120)):
        scores, true = case.scores(case.z), np.inf
        for rival in np.flatnonzero(case.rivals):
            # The shortest move after which this rival beats every world, by Lawson and Hanson's reduction.
            system = np.vstack([((case.sensed[rival] - case.sensed) * case.scale).T, scores - scores[rival]])
            unit = np.eye(len(system))[-1]
            *move, weight = system @ nnls(system, unit)[0] - unit
            true = min(true, np.linalg.norm(move) / -weight) if weight < -1e-9 else true
        if 1e-3 < true < 8:
            ratios.append(distance(case.model, case.question, case.z) / true)
    assert max(ratios) < 1
    assert np.mean(np.greater(ratios, 0.9)) > 0.9
    assert np.median(ratios) == pytest.approx(1)


@pytest.mark.parametrize("noise", [0, 0.1, 1.5])
def test_a_long_check_digit_agrees_with_counting_the_places_that_differ(noise):
    places, rng = 40, np.random.default_rng(0)
    rules = "place = {0, ..., 39}\nvalue = {0, ..., 9}\nD(place, value!)\nSUM(p, d: d IF D(p, d)) % 10 = 0."
    names = [f"D({place},{value})" for place in range(places) for value in range(10)]
    model = predictor(rules, names, np.arange(10 * places).reshape(-1, 10).tolist())
    z = rng.normal([2] + [-2] * 9, noise, (places, 10)).clip(-3.9, 3.9)
    best = model.best(question := model.which(names), z.ravel()).values[: z.size].reshape(z.shape)
    gaps = np.full((10, places + 1), np.inf)  # by the sum so far, and by the places that differ
    gaps[0, 0] = 0
    for row, own in zip(z, best.argmax(axis=1), strict=True):
        gaps = np.min([np.roll(gaps, (d, d != own), (0, 1)) + row[own] - row[d] for d in range(10)], axis=0)
    expected = (gaps[0, 1:] / (2 * np.sqrt(np.arange(1, places + 1)))).min()
    assert distance(model, question, z.ravel()) == pytest.approx(expected)


def test_views_with_a_class_and_attributes_each_need_no_wide_search(monkeypatch):
    rules = "view = {0, ..., 3}\nc = {0, ..., 7}\na = {0, 1, 2}\nSeen(view, c!)\nHas(view, a)\nSign(c!)\n"
    rules += "Seen(v, c) => Sign(c).\n2 Sign(c) => (Has(v, a) <=> c % 2 ** (a + 1) < 2 ** a)"
    atoms = [f"Seen({{}},{c})" for c in range(8)] + [f"Has({{}},{a})" for a in range(3)]
    names = [atom.format(view) for view in range(4) for atom in atoms]
    model = predictor(rules, names, np.arange(44).reshape(4, 11).tolist())
    z = np.random.default_rng(0).normal([2] + [-2] * 7 + [1.5] * 3, 0.4, (4, 11)).ravel()
    found = []
    for width in (1, 5000):
        monkeypatch.setattr(search, "WIDTHS", (width,))
        found.append(distance(model, model.which([f"Sign({c})" for c in range(8)]), z))
    assert 0 < 0.95 * found[1] < found[0] <= found[1]


def test_a_replaced_view_costs_only_the_weight_of_its_soft_rule():
    names = [f"v{i}" for i in range(5)]
    model = predictor("".join(f"2 sign <=> {name}\n" for name in names), names)
    # The four others must fall from 3 until together they no longer make up for its weight of 2.
    assert distance(model, model.which(["sign"]), [3] * 5, replaced=1) == pytest.approx(4**0.5 * (3 - 2 / 4))


def test_neither_tiny_scales_nor_weights_that_differ_by_rounding_add_distance():
    model = predictor("", ["a"], scale=1e-162)
    assert distance(model, model.which(["a"]), [3]) < 3
    for weights in permutations([0.1, 0.2, 0.1 + 0.2 + 1e-16, 0.3], 2):
        model = predictor(
            "exactly_one(x, y).\n{} x\n{} y\n0.2 y\n0.1 a".format(*weights), ["a", "b"], scale=1e3
        )
        assert distance(model, model.which(["a", "b"]), [1, 2]) == pytest.approx(1, abs=1e-3)


def test_a_query_may_count_many_exclusive_atoms():
    names = [f"x{i}" for i in range(150)]
    model = predictor(f"exactly_one({', '.join(names)}).", names)
    z = np.linspace(-3, 3, 150)[np.random.default_rng(0).permutation(150)]
    low = [name for name, each in zip(names, z, strict=True) if each <= 1]
    for query in (" v ".join(low), f"COUNT({', '.join(low)}) = 1"):
        assert distance(model, model.whether(query), z) == pytest.approx((3 - z[z <= 1].max()) / 2**0.5)


@pytest.mark.parametrize(
    ("query", "z", "parts", "expected"),
    [
        ("a v b", [2, 0.5, 0], None, np.hypot(2, 0.5)),
        ("a v c", [2, 0, 0.5], None, np.hypot(2, 0.5)),
        ("a v b", [-2, -0.5, 0], None, 0.5),
        ("a ^ b", [-1, -2, 0], None, np.hypot(1, 2)),
        ("a <=> c", [1, 0, -2], None, 1),
        ("b", [0, 1.5, 0], [[0, 1, 2]], 1.5),
        ("a v c", [2, 0, 0.5], [[0, 1, 2]], 2),
        ("a", [0, 1, 1], None, 0),
        ("a v !a", [0, 0, 0], None, np.inf),
    ],
)
def test_the_world_may_change_while_a_query_holds(query, z, parts, expected):
    model = predictor("", ["a", "b", "c"], parts)
    assert distance(model, model.whether(query), z) == pytest.approx(expected)


def test_an_inferred_answer_is_within_a_tenth_of_its_true_distance():
    model = predictor("either <=> a v b.", ["a", "b"])
    for weaker in np.linspace(0, 2, 21):
        assert 0.9 < distance(model, model.which(["either"]), [2, weaker]) / np.hypot(2, weaker) < 1


@pytest.mark.parametrize(("replaced", "turned"), [(0, [0.5, 1, 1.5]), (1, [0.5, 1]), (2, [0.5]), (3, [])])
def test_a_majority_holds_until_its_weakest_voters_are_turned(replaced, turned):
    model = predictor("most <=> COUNT(a, b, c, d, e) >= 3.", list("abcde"))
    found = distance(model, model.which(["most"]), [2, 0.5, 3, 1.5, 1], replaced=replaced)
    assert found == pytest.approx(np.linalg.norm(turned))


@pytest.mark.parametrize("margin", [1e-6, 1e-3, 1])
def test_a_check_digit_needs_no_search_even_in_a_near_tie(monkeypatch, margin):
    monkeypatch.setattr(search, "_Search", None)
    names = [f"x{i}" for i in range(12)]
    model = predictor(f"COUNT({', '.join(names)}) % 2 = 0.", names)
    found = distance(model, model.which(names), [2] * 10 + [margin, 1.5 * margin])
    assert found == pytest.approx(2.5 * margin / 2**0.5, rel=1e-5)


def test_a_probit_past_the_cap_must_first_be_brought_back_to_it():
    model = predictor("", ["a"])
    assert distance(model, model.which(["a"]), [CAP + 1]) == pytest.approx(CAP + 1)


def test_rules_that_keep_worlds_apart_multiply_the_distance_and_outvote_replaced_parts():
    names = [f"v{i}" for i in range(9)]
    model = predictor("".join(f"sign <=> {name}.\n" for name in names), names)
    found = [distance(model, model.which(["sign"]), [2] * 9, replaced=k) for k in range(4)]
    assert found == pytest.approx([18 / 9**0.5, 12 / 8**0.5, 6 / 7**0.5, 0])


@pytest.mark.parametrize(("rules", "found"), [("a v b.", "two classes"), ("at_most_one(a, b).", "no class")])
def test_classes_must_be_one_to_a_world(rules, found):
    with pytest.raises(RulesError, match=rf"{found}.*add the rule exactly_one\(a, b\)\."):
        predictor(rules, ["a", "b"]).which_class(["a", "b"])


def test_a_query_that_must_remember_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(questions, "MAX_ARCS", 5000)
    model = predictor("", [f"x{i}" for i in range(60)])
    with pytest.raises(TooLargeError, match="too entangled"):
        model.whether(" ^ ".join(f"(x{i} <=> x{59 - i})" for i in range(30)))
