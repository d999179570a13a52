"""Double masking on images so small that every sticker can be tried."""

import json
import tracemalloc
from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from click.testing import CliRunner

from sensecert import Certifier, Client, Threat
from sensecert.certification.certify import certify
from sensecert.certification.verify import faults_in, unchecked_in
from sensecert.cli import main
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, PipelineError, SensorError, StoppedError
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.results import Ball, Reason
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.storage import read_certificate
from sensecert.writing import write_pipeline
from tests.pipelines import halfspace, save_manifest, save_model

CLASSES = ["a", "b", "c", "d"]
GROUP = {"a": "early", "b": "early", "c": "late", "d": "late"}
RULES = "exactly_one(a, b, c, d).\nearly <=> a | b.\nlate <=> c | d.\n"
SENSOR = {"model": "m.onnx", "kind": "categorical", "atoms": CLASSES}
TWO = Threat(sticker=2)


def save_network(path, shape, seed=0, **details):
    """Class i likes the brightness i / 3, with random whole weights, so NumPy gets the very same scores."""
    rng, size = np.random.default_rng(seed), np.prod(shape)
    w = (rng.integers(-2, 3, (size, 4)) + 3 * np.arange(4)).astype(np.float32)
    b = (-size * np.arange(4) ** 2 / 2 + np.arange(4) / 64).astype(np.float32)
    nodes = [("Flatten", "x", "f"), ("MatMul", "f w", "p"), ("Add", "p b", "y")]
    save_model(path, nodes, ["y"], shape, w=w, b=b, **details)
    return lambda x: CLASSES[(x.ravel() @ w + b).argmax()]


def save_pipeline(folder, shape=(1, 7, 6), table="", sensors=(SENSOR,), rules=RULES, **top):
    top = {"format": 2, "classes": CLASSES, "interior": ["early", "late"] if "early" in rules else None} | top
    save_manifest(folder, sensors, shape=shape, rules=rules, input_range=[0.0, 1.0], **top)
    with (folder / "pipeline.toml").open("a") as file:
        file.write('[levels]\ngroup = ["early", "late"]\n' * (rules == RULES) + table)
    return folder


def images(shape, count, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.random(shape) < share).astype(np.float32) for share in np.linspace(0, 1, count)]


def hide(x, fill, *masks):
    x = x.copy()
    for rows, columns in masks:
        x[(rows, columns) if x.shape[0] > 3 else (..., rows, columns)] = fill
    return x


def as_in_the_paper(classify, x, masks, fill):
    """The label by Algorithm 1, how it was found, and the verdict of Algorithm 2."""
    first = [classify(hide(x, fill, mask)) for mask in masks]
    label, case = Counter(first).most_common(1)[0][0], "majority" if len(set(first)) > 1 else "agreed"
    for mask, own in zip(masks, first, strict=True):
        if own != label and all(classify(hide(x, fill, mask, other)) == own for other in masks):
            label, case = own, "disagreer"
            break
    pairs = combinations_with_replacement(masks, 2)
    return label, case, all(classify(hide(x, fill, *pair)) == label for pair in pairs)


def stick(x, top, left, content):
    x = x.copy()
    x[..., top : top + 2, left : left + 2] = content
    return x


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = save_pipeline(tmp_path_factory.mktemp("stickers") / "plain")
    save_network(folder / "m.onnx", (1, 7, 6))
    with Certifier(folder) as certifier:
        yield folder, certifier


@pytest.mark.parametrize(
    ("shape", "table", "fill", "batch"),
    [
        ((1, 7, 6), "", 0.5, "N"),
        ((6, 7), "[sticker]\nfill = 0.25\nsize = 3", 0.25, 1),
        ((5, 6, 3), "[sticker]\ngrids = [[2, 3, 4], { rows = [0, 2, 5], columns = [0, 1, 3, 9] }]", 0.5, 4),
        ((3, 7, 7), '[sticker]\nmodel = "own.onnx"\nfill = -0.25', -0.25, "N"),
    ],
)
def test_labels_and_verdicts_are_those_of_the_paper(tmp_path, shape, table, fill, batch):
    classify = save_network(tmp_path / "m.onnx", shape, batch=batch)
    if "own" in table:
        classify = save_network(tmp_path / "own.onnx", shape, seed=1)
    seen = set()
    with Certifier(save_pipeline(tmp_path, shape, table)) as certifier:
        masks = certifier.pipeline.masking.masks(2).each
        for x in images(shape, 25):
            c = certifier.certify(x, threat=TWO)
            for found, read in ((c, classify), (c.levels[0], lambda x: GROUP[classify(x)])):
                label, case, certified = as_in_the_paper(read, x, masks, fill)
                assert (found.label, found.certified) == (label, certified)
                seen.add(case)
            seen.add((c.certified, c.levels[0].certified))
            assert (c.refusal is None) == c.certified
            assert not faults_in(c, certifier.pipeline)
    assert seen >= {"agreed", "majority", (False, True), (False, False)}


def test_no_sticker_changes_a_certified_label(plain):
    """A value of 0 or 1 is the worst for linear scores, so these are all the stickers that matter."""
    certifier, kept, changed = plain[1], 0, 0
    for x in images((1, 7, 6), 6, seed=3):
        clean = certifier.certify(x, threat=TWO)
        contents = product([0, 1], repeat=4) if clean.certified and not kept else [[0] * 4, [1] * 4]
        for content, top, left in product(contents, range(6), range(5)):
            c = certifier.certify(stick(x, top, left, np.reshape(content, (2, 2))), threat=TWO)
            for before, after in ((clean, c), (clean.levels[0], c.levels[0])):
                assert after.label == before.label or not before.certified
            kept, changed = kept + clean.certified, changed + (c.label != clean.label)
    assert kept >= 480
    assert changed


def test_a_sticker_that_fools_the_network_under_most_masks_does_not_fool_the_predictor(tmp_path):
    nodes = [
        ("Flatten", "x", "f"),
        ("ReduceMax", "f axes", "top"),
        ("MatMul", "top w", "p"),
        ("Add", "p b", "y"),
    ]
    weights = {"w": np.float32([[0, 0, 0, 1]]), "b": np.float32([0.9, 0, 0, 0]), "axes": np.int64([1])}
    save_model(tmp_path / "m.onnx", nodes, ["y"], (1, 7, 6), **weights)
    with Certifier(save_pipeline(tmp_path)) as certifier:
        dark = np.zeros((1, 7, 6), np.float32)
        assert certifier.certify(dark, threat=TWO).certified
        for top, left in product(range(6), range(5)):
            c = certifier.certify(stick(dark, top, left, 1), threat=TWO)
            assert (c.label, c.levels[0].label, c.certified) == ("a", "early", False)
            assert c.refusal.endswith("gives d")
        # Two stickers are more than it claims to withstand.
        assert certifier.certify(stick(stick(dark, 0, 0, 1), 5, 4, 1), threat=TWO).label == "d"


@pytest.mark.parametrize("batch", ["N", 4])
def test_a_hidden_sticker_cannot_reach_a_pass_through_the_rest_of_its_batch(tmp_path, batch):
    """Dynamic int8 takes its scale from the whole batch, so one bright pixel would round a dim image to 0."""
    nodes = [
        ("Flatten", "x", "f"),
        ("DynamicQuantizeLinear", "f", "q scale zero"),
        ("DequantizeLinear", "q scale zero", "d"),
        ("Gemm", "d w b", "y"),
    ]
    x = np.full((1, 7, 6), 1e-3, np.float32)
    w, b = np.outer(stick(x, 3, 2, 0) > 0, np.float32([0, 1, 0, 0])), np.float32([1e-3, 0, -1, -1])
    save_model(tmp_path / "m.onnx", nodes, ["y"], (1, 7, 6), batch, w=w, b=b)
    with Certifier(save_pipeline(tmp_path, table="[sticker]\nfill = 0.0\n")) as certifier:
        clean, attacked = (certifier.certify(each, threat=TWO) for each in (x, stick(x, 3, 2, 1)))
    assert (clean.label, clean.certified, attacked.label, attacked.certified) == ("b", True, "b", False)


def test_masks_hide_every_square_and_a_pair_keeps_its_row(tmp_path):
    rng = np.random.default_rng(0)
    save_network(tmp_path / "m.onnx", (1, 2, 2))
    for height, width in rng.integers(4, 24, (12, 2)).tolist():
        inner = sorted(rng.choice(24, 4, replace=False).tolist())
        table = f"[sticker]\ngrids = [{inner}, [0, {min(height, width) // 2 + 1}, 30]]" * (height % 2)
        masking = load_pipeline(save_pipeline(tmp_path, (1, height, width), table)).masking
        for size in range(1, min(height, width) - 1):
            masks = masking.masks(size)
            hidden = [hide(np.zeros((height, width), bool), True, mask) for mask in masks.each]
            windows = np.lib.stride_tricks.sliding_window_view(hidden, (size, size), (1, 2))
            assert windows.all(axis=(3, 4)).any(axis=0).all()
        pairs = rng.integers(len(masks), size=(50, 2))
        rows = []
        for order in (pairs, pairs[::-1, ::-1], pairs[:7]):
            batches = masks.batches(order)
            assert sorted(batches[batches >= 0]) == list(range(len(order)))
            rows += [(frozenset(order[i]), row) for (_, row), i in np.ndenumerate(batches) if i >= 0]
        assert len(set(rows)) == len(dict(rows))


@pytest.mark.parametrize("decide", ["marginal", "world"])
def test_rules_settle_votes_that_contradict_them(tmp_path, decide):
    """Seven pixels must agree, so the majority wins. A pair of masks darkens two of them."""
    nodes = [("Flatten", "x", "f"), ("MatMul", "f w", "p"), ("Add", "p b", "y")]
    save_model(tmp_path / "m.onnx", nodes, ["y"], (1, 1, 1), w=np.float32([[0, 1]]), b=np.float32([0.7, 0]))
    sensor = SENSOR | {"tiles": 7, "atoms": "Lit({tile}, {value})", "values": [0, 1]}
    rules = "place = {0, ..., 6}\nvalue = {0, 1}\nLit(place, value!)\nAll(value!)\nAll(v) <=> Lit(p, v).\n"
    top = {"classes": None, "answer": "All"} if decide == "world" else {"classes": ["All(0)", "All(1)"]}
    with Certifier(
        save_pipeline(tmp_path, (1, 1, 7), "", [sensor], rules, decide=decide, **top)
    ) as certifier:
        for lit, label, certified in [(7, 1, True), (5, 1, False), (3, 0, True)]:
            x, one = (np.arange(7) < lit).astype(np.float32).reshape(1, 1, 7), Threat(sticker=1)
            c, asked = certifier.certify(x, threat=one), certifier.certify(x, threat=one, query="Lit(6, 1)")
            assert c.answer == (f"All({label})",) if decide == "world" else c.label == f"All({label})"
            assert (asked.label, asked.certified, c.certified) == (
                json.dumps(bool(label)),
                certified,
                certified,
            )
            assert faults_in(replace(c, answer=(f"All({1 - label})",), statement=""), certifier.pipeline)
            assert not faults_in(c, certifier.pipeline, x) + faults_in(asked, certifier.pipeline, x)


def test_binary_sensors_vote_beside_a_categorical_one(tmp_path):
    nodes = [("Flatten", "x", "f"), ("MatMul", "f w", "p"), ("Add", "p b", "y")]
    save_model(
        tmp_path / "bits.onnx", nodes, ["y"], (1, 7, 6), w=np.float32([[-1, 1]] * 42), b=np.float32([9, -9])
    )
    save_network(tmp_path / "m.onnx", (1, 7, 6))
    bits = {"model": "bits.onnx", "kind": "binary", "atoms": ["early", "late"], "scale": 5}
    with Certifier(save_pipeline(tmp_path, sensors=[bits, SENSOR], interior=None)) as certifier:
        found = [certifier.certify(x, threat=TWO).levels[0] for x in images((1, 7, 6), 4)]
    assert [level.label for level in found] == ["early", "late", "late", "late"]


def test_it_stops_once_nothing_can_be_certified_and_memory_does_not_follow_the_pairs(tmp_path):
    save_network(tmp_path / "m.onnx", (1, 22, 22))
    with Certifier(
        save_pipeline(tmp_path, (1, 22, 22), f"[sticker]\ngrids = [{list(range(23))}]")
    ) as certifier:
        tracemalloc.start()
        whole = certifier.certify(np.zeros((1, 22, 22)), threat=TWO)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (whole.certified, whole.samples) == (True, 441 * 442 // 2)
        assert peak < whole.samples * 22 * 22 * 4 / 25
        for lit in range(150, 330):
            x = (np.arange(484) < lit).astype(np.float32).reshape(1, 22, 22)
            if certifier.sampler.clean_votes(x).counts[2]:
                break
        torn = certifier.certify(x, threat=TWO)
        assert not torn.levels[0].certified
        assert torn.samples < whole.samples / 2


class Interrupted:
    """A sampler whose request ends after some calls."""

    def __init__(self, sampler, calls, cancel=False):
        self.sampler, self.calls, self.cancel = sampler, calls, cancel

    def masked_votes(self, x, masks, pairs, stop):
        self.calls -= 1
        if self.calls < 0 and self.cancel:
            stop.cancel()
        return self.sampler.masked_votes(x, masks, pairs, stop.within(0 if self.calls < 0 else None))


def test_a_deadline_certifies_nothing_and_keeps_a_label_that_was_found(plain):
    pipeline, x = plain[1].pipeline, np.full((1, 7, 6), 0.25, np.float32)
    found = [
        certify(pipeline, Interrupted(plain[1].sampler, n), x, Request(threat=TWO), Stop()) for n in range(3)
    ]
    assert [(c.label, c.certified) for c in found] == [(None, False), ("b", False), ("b", True)]
    assert found[0].abstention.reason == Reason.DEADLINE
    assert "deadline" in found[1].refusal
    assert not any(faults_in(c, pipeline, x) for c in found)
    with pytest.raises(StoppedError, match="cancelled"):
        certify(pipeline, Interrupted(plain[1].sampler, 1, cancel=True), x, Request(threat=TWO), Stop())


def test_verify_catches_what_it_says_it_can(plain):
    pipeline, (dark, torn) = (
        plain[1].pipeline,
        np.float32([np.full((1, 7, 6), 0.25), np.indices((1, 7, 6))[2] % 2]),
    )
    good, weak = (plain[1].certify(x, threat=TWO) for x in (dark, torn))
    assert (good.certified, weak.certified) == (True, False)
    good, weak = replace(good, statement=""), replace(weak, statement="")
    for change in [
        {"leader": "a"},
        {"samples": 464},
        {"radius": 0.1},
        {"label": "e"},
        {"levels": ()},
        {"method": "votes"},
        {"balls": (Ball((9.0,), (5.0,), 1, (1.0,), 0.1),)},
    ]:
        assert faults_in(replace(good, **change), pipeline)
    forged = [
        (replace(good, label="c", leader="c"), dark),
        (replace(good, levels=(replace(good.levels[0], label="late"),)), dark),
        (replace(weak, certified=True, refusal=None, samples=465), torn),
    ]
    for c, x in forged:
        assert not faults_in(c, pipeline)
        assert unchecked_in(c)
        assert "running the masks again" in faults_in(c, pipeline, x)[0]


def test_the_command_line_and_replicas_give_the_same_certificates(plain, tmp_path):
    def claim(c):
        return c.label, c.certified, c.levels, c.samples, c.refusal, c.method, c.alpha, c.threat

    folder, certifier = plain
    xs = images((1, 7, 6), 6)
    expected = [claim(certifier.certify(x, threat=TWO)) for x in xs]
    np.save(tmp_path / "x.npy", xs[2])
    printed = CliRunner().invoke(
        main, ["certify", str(folder), str(tmp_path / "x.npy"), "--sticker=2", "--json"]
    )
    assert claim(read_certificate(json.loads(printed.stdout))) == expected[2]
    with (
        Server(ServerSettings((folder,), role="sensor", port=0)) as replica,
        Server(ServerSettings((folder,), role="reasoning", sensors=replica.address, port=0)) as server,
        Client(server.address) as client,
    ):
        assert [claim(client.certify("plain", x, threat=TWO)) for x in xs] == expected


def test_requests_that_make_no_sense_are_refused(plain, tmp_path):
    x = np.zeros((1, 7, 6), np.float32)
    with pytest.raises(InvalidRequestError, match="7 x 7 does not fit the 7 x 6 image"):
        plain[1].certify(x, threat=Threat(sticker=7))
    with pytest.raises(InvalidRequestError, match="sticker and radius"):
        plain[1].certify(x, threat=TWO, radius=0.1)
    with (
        Certifier(halfspace(tmp_path)) as certifier,
        pytest.raises(InvalidRequestError, match="needs one grey"),
    ):
        certifier.certify(np.zeros(4), threat=TWO)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("grids = [[0, 3, 6]]", "no mask hides a 1 x 1 sticker centred on row 6, column 0"),
        ("grids = [[0, 7]]", "would hide the whole image"),
        ("grids = [[0, 4, 4, 7]]", r"sticker.grids\[0\]: .* larger than the one before"),
        ("size = 7", "does not fit"),
        ('output = "y"', "goes with sticker.model"),
        ('model = "random.onnx"', "sticker.model: random.onnx would void the certificate"),
        ('model = "wide.onnx"', "5 columns for 4 atoms"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, table, message):
    save_network(tmp_path / "m.onnx", (1, 7, 6))
    save_model(tmp_path / "random.onnx", [("RandomNormalLike", "x", "y")], ["y"], (1, 7, 6))
    nodes = [("Flatten", "x", "f"), ("MatMul", "f w", "y")]
    save_model(tmp_path / "wide.onnx", nodes, ["y"], (1, 7, 6), w=np.ones((42, 5), np.float32))
    with pytest.raises(PipelineError, match=message):
        Certifier(save_pipeline(tmp_path, table=f"[sticker]\n{table}"))


def test_too_many_masks_and_groups_that_the_model_cannot_give_are_refused(tmp_path):
    save_network(tmp_path / "m.onnx", (1, 7, 6))
    with pytest.raises(PipelineError, match="limit of 512 masks"):
        load_pipeline(save_pipeline(tmp_path, (1, 99, 99), f"[sticker]\ngrids = [{list(range(100))}]"))
    table = '[levels]\ngroup = ["early", "late"]\n[sticker]\nmodel = "m.onnx"'
    with pytest.raises(PipelineError, match=r"do not put 'd' in one of levels\.group"):
        load_pipeline(
            save_pipeline(tmp_path, table=table, rules=RULES.replace("late <=> c | d", "c => late"))
        )


def test_the_tables_model_is_in_the_digest_and_in_copies(tmp_path):
    folder = save_pipeline(tmp_path / "source", table='[sticker]\nmodel = "own.onnx"\nfill = -1.0')
    save_network(folder / "m.onnx", (1, 7, 6))
    save_network(folder / "own.onnx", (1, 7, 6))
    before = load_pipeline(folder)
    nodes = [("Sqrt", "x", "r"), ("Flatten", "r", "f"), ("MatMul", "f w", "y")]
    save_model(folder / "own.onnx", nodes, ["y"], (1, 7, 6), w=np.ones((42, 4), np.float32))
    assert load_pipeline(folder).digest != before.digest
    write_pipeline(folder, tmp_path / "copy", before.trust)
    with Certifier(tmp_path / "copy") as certifier:
        with pytest.raises(SensorError, match="NaN"):
            certifier.certify(np.ones((1, 7, 6)), threat=TWO)
        with pytest.raises(InvalidRequestError, match="query"):
            certifier.certify(np.ones((1, 7, 6)), threat=TWO, query="early")
