"""Pooled votes, levels and queries, against sensors whose probabilities are known everywhere."""

from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from sensecert import Certifier, Client, Threat
from sensecert.certification.certify import certify
from sensecert.certification.claim import Budget
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.forecast import within_reach
from sensecert.certification.label.proof import LabelProof
from sensecert.certification.verify import faults_in
from sensecert.cli.report import Rows
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, PipelineError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.sampling.votes import Votes
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from tests.pipelines import SIGMA, SimulatedSampler, at, save_linear, save_manifest
from tests.server.random_pipelines import random_pipeline

LEAVES = [f"c{i}" for i in range(10)]
GROUPS = ["animal", "vehicle"]
RULES = f"""exactly_one({", ".join(LEAVES)}).
animal <=> {" v ".join(LEAVES[:5])}.
vehicle <=> {" v ".join(LEAVES[5:])}.
"""
ANY_ANIMAL = [0.2] * 5 + [0] * 5


def zoo(folder, classes=LEAVES, levels=None, rules=RULES, **sensor):
    save_linear(folder / "model.onnx", np.eye(10))
    sensor = {"model": "model.onnx", "kind": "categorical", "atoms": LEAVES} | sensor
    save_manifest(folder, [sensor], classes, [10], rules, interior=GROUPS, format=2 if levels else 1)
    if levels:
        with (folder / "pipeline.toml").open("a", encoding="utf-8") as file:
            file.write(f"[levels]\ngroup = {levels}\n")
    return load_pipeline(folder)


def runner(pipeline, truth, seed=0):
    sampler, x = SimulatedSampler(pipeline, truth, seed), np.zeros(pipeline.input.shape, np.float32)
    return lambda timeout=None, **options: certify(pipeline, sampler, x, Request(**options), Stop(timeout))


def random_hierarchy(folder, rng):
    """Groups as classes, with soft links, attributes, a sensor for the groups and any trust, by chance."""
    groups = [f"g{i}" for i in range(rng.integers(2, 5))]
    group_of = np.sort([0, *range(len(groups)), *rng.integers(len(groups), size=rng.integers(5))])
    leaves = [f"c{i}" for i in range(len(group_of))]
    lines = [f"{rng.choice(['exactly_one', 'exactly_one', 'at_most_one'])}({', '.join(leaves)})."]
    for index, group in enumerate(groups):
        link = f"{group} <=> {' v '.join(np.array(leaves)[group_of == index])}"
        lines.append(f"{rng.uniform(2, 6):.2f} {link}" if rng.random() < 0.25 else f"{link}.")
    sensors = [("categorical", leaves)]
    if rng.random() < 0.5:
        sensors.append(("binary", ["u", "w"]))
        for cause in rng.choice(leaves + groups, 3, replace=False):
            rule = f"{cause} => {rng.choice(['u', '!u', 'w', 'u v w'])}"
            lines.append(f"{rng.uniform(0.2, 2):.2f} {rule}" if rng.random() < 0.6 else f"{rule}.")
    if sensed := rng.random() < 0.3:
        sensors.append(("categorical", groups))
    tables, truth = [], []
    for index, (kind, atoms) in enumerate(sensors):
        save_linear(folder / f"{index}.onnx", np.ones((4, len(atoms))))
        tables.append({"model": f"{index}.onnx", "kind": kind, "atoms": atoms, "scores": "logits"})
        for key, span in {"scale": (0.1, 2), "floor": (0, 0.1), "ceiling": (0.6, 1)}.items():
            if rng.random() < 0.4:
                tables[-1][key] = rng.uniform(*span, len(atoms)).tolist()
        first = group_of == 0 if atoms is leaves else np.arange(len(atoms)) == 0
        truth += [*(rng.random(2) if kind == "binary" else rng.dirichlet(np.where(first, 3, 0.1)))]
    save_manifest(folder, tables, groups, rules="\n".join(lines), interior=[] if sensed else groups)
    return load_pipeline(folder), np.array(truth)


def attacked(pipeline, truth, sigmas, rng, tries=1500):
    """The probabilities [tries, atoms] that real sensors with this truth can have, `sigmas` away.

    Each sensor cuts the line of the attack into slabs, and gives each slab to an atom.
    """
    moved = ndtr(ndtri(truth) + sigmas * rng.choice([-1, 1], (tries, len(truth))))
    for group in pipeline.groups:
        size, pieces = group.stop - group.start, 6
        atom = np.arange(size).repeat(pieces)
        # Some atoms stay in one piece, and others are shuffled together. Half the tries put the first ahead.
        place = rng.random((tries, size))[:, atom] * rng.choice([0, 1, 30], (tries, 1))
        place += rng.random(place.shape) + 99 * (atom >= rng.integers(-size, size, (tries, 1)))
        order = atom[place.argsort(axis=1)]
        edges = ndtr(ndtri((truth[group][order] / pieces).cumsum(axis=1).clip(0, 1)) - sigmas)
        edges[:, -1] = 1
        slabs = np.diff(edges, axis=1, prepend=0)
        moved[:, group] = np.stack([slabs.sum(axis=1, where=order == each) for each in range(size)], axis=1)
    return moved


def winners(choice, probabilities):
    weights = choice.pipeline.trust.weights(ndtri(probabilities.clip(1e-30, 1 - 1e-16)))
    return choice.decision.marginals(weights).argmax(axis=-1)


def exact_proof(choice, truth, threat=Threat()):  # noqa: B008
    """With so many draws that the intervals hide no error in the bound."""
    votes = Votes(truth * 1e9, 10**9)
    return LabelProof.of(choice, votes, (choice.split() * 0.5).levels(votes), threat)


@pytest.mark.parametrize("seed", range(40))
def test_no_sensors_change_the_label_inside_a_pooled_radius(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pipeline, truth = random_hierarchy(tmp_path, rng)
    query = "c0 v c1" if seed % 4 == 3 else None
    threat = [Threat(), Threat(), Threat(shift=0.03), Threat(attacked=(pipeline.atoms[-1],))][seed // 10]
    proof = exact_proof(choice := Choice.of(pipeline, query), truth, threat)
    if (radius := proof.radius()) is None:
        assert proof.margin(0.0).value <= 0
        return
    moved = attacked(pipeline, truth, radius / SIGMA, rng)
    moved = moved + threat.shift * np.sign(moved - truth + 1e-9 * rng.normal(size=moved.shape))
    if threat.attacked:
        moved = np.where(
            np.isin(range(len(truth)), threat.reached(pipeline.atoms, pipeline.units)), moved, truth
        )
    assert (winners(choice, moved) == proof.leader).all()


@pytest.mark.parametrize(
    ("trust", "gap"), [({}, 0.01), ({"scale": 2}, 0.04), ({"scale": 0.5}, 0.3), ({"floor": 0.02}, 0.01)]
)
def test_some_sensors_change_the_label_just_past_a_pooled_radius(tmp_path, trust, gap):
    pipeline, truth = zoo(tmp_path, GROUPS, **trust), np.array([0.198] * 5 + [0.01, 0, 0, 0, 0])
    proof = exact_proof(choice := Choice.of(pipeline), truth)
    sigmas = proof.radius() / SIGMA
    assert proof.margin((sigmas - gap) * SIGMA).value < 0, "the box alone proves less"
    for reach, changes in [(sigmas, False), (sigmas + gap, True)]:
        moved = attacked(pipeline, truth, reach, np.random.default_rng(0))
        even = [ndtr(ndtri(0.99) - reach) / 5] * 5 + [ndtr(ndtri(0.01) + reach), 0, 0, 0, 0]
        assert winners(choice, np.vstack([moved, even])).any() == changes


def test_two_groups_over_ten_classes_are_certified_nearly_to_the_ceiling(tmp_path):
    pipeline = zoo(tmp_path, GROUPS)
    with Certifier(tmp_path) as certifier:
        c = certifier.certify(np.float32([30] * 5 + [0] * 5))
    assert (c.label, c.radius > 3.5 * SIGMA) == ("animal", True)
    assert [(pool.atom, pool.votes) for pool in c.pools] == [
        ("c0 v c1 v c2 v c3 v c4", c.draws),
        ("c5 v c6 v c7 v c8 v c9", 0),
    ]
    assert not faults_in(c, pipeline)


@pytest.mark.parametrize(
    "change",
    [
        {"classes": LEAVES},
        {"smoothing": "soft"},
        {"kind": "binary"},
        {"rules": RULES.split("\n", 1)[1] + "exactly_one(animal, vehicle)."},
    ],
)
def test_only_the_votes_of_exclusive_atoms_that_share_a_class_are_pooled(tmp_path, change):
    pipeline = zoo(tmp_path, **{"classes": GROUPS, "scores": "logits"} | change)
    assert not Choice.of(pipeline).poolings


def test_the_label_and_its_level_fail_together_no_more_often_than_alpha(tmp_path):
    pipeline, truth = zoo(tmp_path, levels=GROUPS), np.array([0.85, 0.05, 0, 0, 0, 0.1, 0, 0, 0, 0])
    run, missed = runner(pipeline, truth), 0
    true = dict(zip(LEAVES, truth, strict=True))
    for _ in range(60):
        c = run(samples=400, alpha=0.3)
        total = [sum(map(true.get, each.atom.split(" v "))) for each in c.readings + c.pools]
        missed += not all(e.low <= g <= e.high for e, g in zip(c.readings + c.pools, total, strict=True))
        assert sum(each.alpha_low + each.alpha_high for each in c.readings + c.pools) <= 0.3
    assert 0 < missed <= 0.3 * 60 + 2 * np.sqrt(60 * 0.3 * 0.7)


def test_a_level_is_certified_when_the_class_abstains(tmp_path, capsys):
    pipeline = zoo(tmp_path, levels=GROUPS)
    run = runner(pipeline, ANY_ANIMAL)
    c, asked = run(), run(radius=2 * SIGMA)
    (level,) = c.levels
    assert (c.label, level.name, level.label, level.certified) == (None, "group", "animal", None)
    assert level.radius > 3.4 * SIGMA
    assert (asked.certified, asked.levels[0].certified) == (False, True)
    assert asked.samples < 3000
    assert run(radius=3.9 * SIGMA).samples < 10_000
    assert not faults_in(c, pipeline) + faults_in(asked, pipeline)
    Rows(["x"], (), as_json=False).show("x", asked)
    assert capsys.readouterr().out.splitlines()[2].split() == ["animal", ANY, "(group)", "holds"]


def test_levels_cost_the_class_little(tmp_path):
    plain, levelled = (
        runner(zoo(tmp_path / str(i), levels=levels), np.eye(10)[0])()
        for i, levels in enumerate([None, GROUPS])
    )
    assert plain.radius - 0.01 * SIGMA < levelled.radius <= levelled.levels[0].radius + 1e-4


def test_a_level_with_an_unknown_atom_is_refused_at_load(tmp_path):
    with pytest.raises(PipelineError, match=r"levels\.group.*'vehicel'.*vehicle"):
        zoo(tmp_path, levels=["animal", "vehicel"])


@pytest.mark.parametrize("seed", range(12))
def test_a_radius_that_pooling_would_prove_is_not_given_up(tmp_path, seed):
    pipeline, truth = random_hierarchy(tmp_path, np.random.default_rng(seed))
    sampler, choice = SimulatedSampler(pipeline, truth, seed), Choice.of(pipeline)
    split, full = choice.split() * 0.001, Votes(truth * 100_000, 100_000)
    levels, best = split.most, LabelProof.of(choice, full, split.levels(full)).radius()
    for draws in (20, 200, 2000):
        proof = LabelProof.of(choice, sampler.count_votes(None, draws, None), levels)
        assert best is None or within_reach(proof, best, Budget(100_000, levels))
    assert (best or 0) > 4 * SIGMA or not within_reach(
        proof, (best or 0) + 3 * SIGMA, Budget(100_000, levels)
    )


def test_a_query_is_pooled_explained_and_verified(tmp_path):
    pipeline = zoo(tmp_path, levels=GROUPS)
    run = runner(pipeline, [1 / 3] * 3 + [0] * 7)
    c = run(query="c0 v c1 v c2", explain=True)
    assert (c.label, c.query, c.explanation.rival, c.levels) == ("true", "c0 v c1 v c2", "false", ())
    assert c.radius > 3.5 * SIGMA
    assert all(tension.text in RULES for tension in c.explanation.tensions)
    assert not faults_in(c, pipeline)
    assert faults_in(replace(c, query="c0 v c1"), pipeline)
    assert "cannot be asked" in faults_in(replace(c, query="c0 v"), pipeline)[0]
    quick = run(query="vehicle", radius=SIGMA, timeout=60)
    assert (quick.label, quick.certified, quick.samples < 1000) == ("false", True, True)
    assert run(query="animal v vehicle").radius == 8 * SIGMA
    with pytest.raises(InvalidRequestError, match="unknown atom 'c10'"):
        run(query="c10")


@pytest.mark.parametrize(
    ("seed", "query"), [(0, "c0 => a0 ^ !a1"), (1, "a0 <=> a1"), (2, "c1 v a0"), (3, "c0"), (8, "!c1")]
)
def test_a_query_keeps_its_likelier_value_inside_the_radius(tmp_path, seed, query):
    pipeline, truth, _ = random_pipeline(tmp_path, seed)
    c = runner(pipeline, truth)(query=query)
    moved = attacked(pipeline, np.array(truth), c.radius / SIGMA, np.random.default_rng(seed), 200)
    chances = pipeline.reasoner.marginal(query, pipeline.trust.weights(ndtri(moved.clip(1e-30, 1 - 1e-16))))
    assert c.radius > 0
    assert ((chances > 0.5) == (c.label == "true")).all()
    assert not faults_in(c, pipeline)


def test_soft_logic_refuses_a_query(tmp_path):
    random_pipeline(tmp_path, 4)
    with Certifier(tmp_path) as certifier, pytest.raises(InvalidRequestError, match="degree of truth"):
        certifier.certify(at(1), query="c0")


def test_verify_finds_what_was_changed_in_pools_and_levels(tmp_path):
    pipeline = zoo(tmp_path, levels=GROUPS)
    c = runner(pipeline, [0.7, 0.25, 0, 0, 0, 0.05, 0, 0, 0, 0])()
    (level,), (first, second) = c.levels, c.pools
    for change, fault in [
        ({"levels": (replace(level, radius=level.radius + 1e-3),)}, "at the level group, it claims"),
        ({"levels": (replace(level, label="vehicle"),)}, "favour animal"),
        ({"levels": (replace(level, certified=True),)}, "marked certified"),
        ({"levels": ()}, "levels should be"),
        ({"pools": ()}, "it claims the radius"),
        ({"pools": (first, second, first)}, "listed twice"),
        ({"pools": (replace(first, votes=c.draws), second)}, "not the total"),
        ({"pools": (replace(first, atom=first.atom + " v c99"), second)}, "not the total"),
        ({"pools": (replace(first, atom="animal"), second)}, "not a set"),
        ({"pools": (replace(first, low=0.96), second)}, "tighter"),
        ({"pools": (replace(first, alpha_low=0.001), second)}, "within its alpha"),
    ]:
        assert fault in "; ".join(faults_in(replace(c, **change), pipeline))


@pytest.mark.parametrize(("threat", "moves"), [(Threat(worst=1), True), (Threat(worst=0), False)])
def test_pools_move_only_if_their_sensor_may_be_attacked(tmp_path, threat, moves):
    choice, truth = Choice.of(zoo(tmp_path, GROUPS)), np.array([0.13] * 5 + [0.35, 0, 0, 0, 0])
    expected = exact_proof(choice, truth).radius() if moves else 8 * SIGMA
    assert exact_proof(choice, truth, threat).radius() == expected


def test_a_shift_moves_a_pool_once_for_each_atom(tmp_path):
    choice, truth = Choice.of(zoo(tmp_path, GROUPS)), np.array([0.198] * 5 + [0.01, 0, 0, 0, 0])
    sigmas = exact_proof(choice, truth, Threat(shift=0.02)).radius() / SIGMA
    lefts = ndtr(ndtri(0.99) - np.array([sigmas, sigmas + 0.15]))
    moved = np.array([[left / 5 - 0.02] * 5 + [1 - left + 0.02] + [0.02] * 4 for left in lefts])
    assert winners(choice, moved).tolist() == [0, 1]


def test_a_server_gives_levels_pools_and_queries_that_verify(tmp_path):
    pipeline, x = zoo(tmp_path / "zoo", levels=GROUPS), np.float32([30] * 5 + [0] * 5)
    settings = ServerSettings((tmp_path / "zoo",), port=0, metrics_port=0)
    with Server(settings) as server, Client(server.address) as client:
        plain, asked = (client.certify("zoo", x, samples=2000, query=query) for query in (None, "!vehicle"))
    assert (plain.levels[0].label, asked.label) == ("animal", "true")
    assert min(plain.levels[0].radius, asked.radius) > 2 * SIGMA
    assert not faults_in(plain, pipeline) + faults_in(asked, pipeline)
