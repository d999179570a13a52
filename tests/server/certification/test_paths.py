"""Turns, gains and shifts: the bound on distance, the cover, and what `verify` makes of it."""

import json
from dataclasses import replace
from itertools import product
from math import fsum
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import ndimage
from scipy.spatial.distance import cdist

from sensecert import Certifier, Client, Threat
from sensecert.certification.certify import certify
from sensecert.certification.path import covering
from sensecert.certification.path.edits import path_of
from sensecert.certification.verify import faults_in, unchecked_in
from sensecert.cli import main
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, StoppedError
from sensecert.inputs import InputSpec
from sensecert.request import Request
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings
from sensecert.smoothing.gaussian import Gaussian
from sensecert.storage import read_certificate, write_certificate
from tests.pipelines import save_manifest, save_model

SIGMA = 0.02
SHAPE = (1, 11, 11)
TURN, GAIN, SHIFT = Threat(rotate=45), Threat(gain=(0.5, 2)), Threat(translate=1)


def path_for(x, threat, limits=(0.0, 1.0)):
    pipeline = SimpleNamespace(input=InputSpec(x.shape, limits), smoothing=Gaussian(SIGMA, x.size))
    return path_of(pipeline, x, threat)


def turned(x, degrees):
    def plane(each):
        return ndimage.rotate(each, degrees, order=1, mode="nearest", reshape=False)

    if x.ndim == 2:
        return plane(x)
    axis = 0 if len(x) in (1, 3) else 2
    return np.stack([plane(each) for each in np.moveaxis(x, axis, 0)], axis)


def picture(kind, shape, seed=0):
    rng, grid = np.random.default_rng(seed), np.indices(shape)
    images = {
        "random": rng.random(shape),
        "smooth": ndimage.gaussian_filter(rng.random(shape), 1.5),
        "checkers": grid.sum(axis=0) % 2,
        "stripes": grid[1] % 2,
        "pixel": np.arange(np.prod(shape)).reshape(shape) == rng.integers(np.prod(shape)),
        "corner": grid.sum(axis=0) == 0,
    }
    return images[kind].astype(np.float32)


def assert_bounded(path, parameters, images):
    """Returns the true length over the bound."""
    positions = np.array([path.position((each,)) for each in parameters])
    moved = np.linalg.norm(np.diff(np.reshape(images, (len(images), -1)).astype(np.float64), axis=0), axis=1)
    assert (moved <= np.diff(positions) + path.slack).all()
    assert [positions[0], positions[-1]] == path.stretches[0].tolist()
    return moved.sum() / max(positions[-1], 1e-9)


@pytest.mark.parametrize("kind", ["random", "smooth", "checkers", "stripes", "pixel", "corner"])
@pytest.mark.parametrize(
    ("shape", "degrees"),
    [((1, 9, 9), 50), ((6, 13), 180), ((12, 7, 3), 10), ((3, 16, 16), 3), ((1, 1, 5), 95)],
)
def test_no_turn_moves_an_image_further_than_the_bound(kind, shape, degrees):
    x, angles = picture(kind, shape), np.linspace(-degrees, degrees, 2001 if degrees > 10 else 301)
    path = path_for(x, Threat(rotate=degrees))
    images = [turned(x, angle) for angle in angles]
    tightness = assert_bounded(path, angles, images)
    assert tightness > 0.8 or kind not in ("random", "smooth") or 1 in shape[1:]
    assert all((path.image((angles[i],)) == images[i]).all() for i in (0, 77, -1))


@pytest.mark.parametrize("limits", [(0, 1), (-1, 2), (0.25, 1), (-3, -1), (-1, 0), None])
@pytest.mark.parametrize("ends", [(0.7, 1.4), (0, 1), (1, 40)])
def test_the_bound_for_a_gain_is_the_length_of_its_path(limits, ends):
    low, high = limits or (-2, 2)
    x = np.float32([low, high, np.clip(0, low, high), *np.random.default_rng(0).uniform(low, high, 30)])
    gains = np.linspace(*ends, 4001)
    images = [(x * np.float32(gain)).clip(*limits or (-np.inf, np.inf)) for gain in gains]
    assert assert_bounded(path_for(x, Threat(gain=ends), limits), gains, images) > 0.995


@pytest.mark.parametrize("pixels", [0, 2, 50])
def test_every_shift_is_on_the_path_with_its_edges_repeated(pixels):
    x = picture("random", (4, 6, 3))
    path, moves = path_for(x, Threat(translate=pixels)), range(-min(pixels, 7), min(pixels, 7) + 1)
    expected = {
        ndimage.shift(x, (*move, 0), order=0, mode="nearest").tobytes() for move in product(moves, moves)
    }
    assert {path.image(path.edit_at(start)).tobytes() for start, _ in path.stretches} == expected


def planes(folder, weights, biases, classes=("near", "far"), **top):
    """Votes for the class with the highest linear score, so two classes split the inputs by a plane."""
    matrix = np.float32(weights).reshape(len(classes), -1).T
    nodes = [("Flatten", "x", "f"), ("Gemm", "f w b", "y")]
    save_model(folder / "m.onnx", nodes, ["y"], shape=SHAPE, w=matrix, b=np.float32(biases))
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": list(classes)}
    return save_manifest(folder, [sensor], list(classes), SHAPE, input_range=[0, 1], sigma=SIGMA, **top)


def spot(values):
    x = np.zeros(SHAPE, np.float32)
    for place, value in values.items():
        x[0, *place] = value
    return x


# Along each path, direction . x peaks sharply at one edit, with the value given. The turn takes the pixel
# (3, 4) from the centre to (0, 5), and the gain clips one pixel while another still rises.
PEAKS = {
    "rotate": (TURN, spot({(8, 9): 1}), spot({(5, 10): 1}), 1.0),
    "gain": (GAIN, spot({(0, 0): 0.64, (0, 1): 0.32}), spot({(0, 0): 0.8, (0, 1): -0.6}), 0.5),
    "translate": (SHIFT, spot({(5, 5): 1}), spot({(6, 4): 1}), 1.0),
}


def grazing(folder, edit, clearance, **top):
    """A half-space that the path misses by `clearance` sigmas, or enters if that is negative."""
    _, _, direction, peak = PEAKS[edit]
    return planes(folder, [0 * direction, direction], [0, -peak - clearance * SIGMA], **top)


@pytest.mark.parametrize("edit", PEAKS)
@pytest.mark.parametrize("depth", [0.001, 0.3, 3])
def test_a_half_space_that_the_path_enters_only_briefly_is_never_certified(tmp_path, edit, depth):
    threat, x, *_ = PEAKS[edit]
    with Certifier(grazing(tmp_path, edit, -depth), workers=1) as certifier:
        for _ in range(3):
            c = certifier.certify(x, threat=threat, alpha=1e-6, samples=30_000)
            assert (c.label, c.certified, c.radius, c.balls) == ("near", False, 0, ())
            assert c.samples <= 30_000
            assert not faults_in(c, certifier.pipeline, x) + unchecked_in(c)
        assert depth < 3 or c.refusal.endswith("the label is far")


@pytest.mark.parametrize("edit", ["rotate", "gain"])
@pytest.mark.parametrize("radius", [None, SIGMA / 2])
def test_a_path_that_stays_clear_is_covered_at_every_parameter(tmp_path, edit, radius):
    threat, x, direction, peak = PEAKS[edit]
    with Certifier(grazing(tmp_path, edit, 1.2), workers=1) as certifier:
        c = certifier.certify(x, threat=threat, radius=radius, alpha=1e-6)
        too_wide = certifier.certify(x, threat=threat, radius=1.21 * SIGMA, alpha=1e-6)
    assert (c.label, c.certified, c.radius, c.refusal) == ("near", True, radius or 0, None)
    assert (too_wide.label, too_wide.certified, too_wide.radius) == ("near", False, 0)
    assert not faults_in(c, certifier.pipeline, x)

    def images(parameters):
        edited = (turned(x, each) if threat.rotate else (x * each).clip(0, 1) for each in parameters)
        return np.array([image.ravel() for image in edited])

    centres, reaches = images(ball.edit[0] for ball in c.balls), np.array([b.reaches[0] for b in c.balls])
    every = images(np.linspace(*threat.gain or (-45, 45), 3000))
    assert (cdist(every, centres) + c.radius <= reaches).any(axis=1).all()
    assert (centres @ direction.ravel() + reaches < peak + 1.2 * SIGMA).all()


@pytest.fixture(scope="module")
def clear(tmp_path_factory):
    folder = grazing(tmp_path_factory.mktemp("clear"), "rotate", 2)
    with Certifier(folder, workers=2) as certifier:
        x = PEAKS["rotate"][1]
        yield SimpleNamespace(folder=folder, certifier=certifier, x=x, c=certifier.certify(x, threat=TURN))


def test_the_levels_of_all_the_balls_drawn_keep_within_alpha(clear, monkeypatch):
    spent, trial = [], covering.Trial
    monkeypatch.setattr(covering, "Trial", lambda *parts: spent.append(parts[3]) or trial(*parts))
    c = clear.certifier.certify(clear.x, threat=TURN, alpha=0.2)
    assert len(spent) > 100
    assert 0.05 < fsum(spent) + covering.AT_INPUT * 0.2 <= 0.2
    assert fsum(each.alpha_low + each.alpha_high for each in c.readings) <= covering.AT_INPUT * 0.2


def first_ball(**change):
    return lambda c: {"balls": (replace(c.balls[0], **change), *c.balls[1:])}


@pytest.mark.parametrize(
    ("change", "fault", "needs_input"),
    [
        (
            lambda c: {"balls": tuple(b for b in c.balls if not 5 < b.edit[0] < 9)},
            "do not cover a turn",
            True,
        ),
        (lambda c: {"threat": Threat(rotate=50)}, "do not cover", True),
        (lambda c: {"radius": SIGMA / 2, "requested_radius": SIGMA / 2}, "do not cover", True),
        (first_ball(edit=(46.0,)), "does not allow", True),
        (first_ball(edit=()), "does not allow", True),
        (first_ball(reaches=(3 * SIGMA,)), "does not prove", False),
        (first_ball(reaches=()), "a reach for the label", False),
        (first_ball(draws=50, votes=(0.0, 50.0)), "does not prove", False),
        (first_ball(draws=1), "not counts", False),
        (first_ball(alpha=0.001), "within its alpha", False),
        (lambda c: {"balls": ()}, "without a ball", False),
        (lambda c: {"radius": 0.001}, "requested radius", False),
        (lambda c: {"label": "far"}, "favour near", False),
        (lambda c: {"samples": c.draws}, "more balls or draws", False),
    ],
)
def test_verify_finds_a_forged_cover(clear, change, fault, needs_input):
    pipeline, c = clear.certifier.pipeline, read_certificate(json.loads(write_certificate(clear.c)))
    assert c == clear.c
    assert not faults_in(c, pipeline, clear.x)
    forged = replace(c, statement="", grey_levels=None, **change(c))
    assert fault in "; ".join(faults_in(forged, pipeline, clear.x))
    assert bool(faults_in(forged, pipeline)) != needs_input


def test_the_command_line_says_what_it_cannot_check_without_the_input(clear, tmp_path):
    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout

    np.save(image := tmp_path / "x.npy", clear.x)
    (stored := tmp_path / "c.json").write_text(run("certify", clear.folder, image, "--rotate", 9, "--json"))
    assert "Give --input to check that its balls cover" in run("verify", clear.folder, stored)
    assert run("verify", clear.folder, stored, "--input", image).startswith("line 1: valid: ")


def test_replicas_and_streams_certify_each_edit(clear):
    with (
        Server(ServerSettings((clear.folder,), port=0, role="sensor")) as replica,
        Server(ServerSettings((clear.folder,), port=0, role="reasoning", sensors=replica.address)) as front,
        Client(front.address) as client,
    ):
        for threat in (TURN, Threat(gain=(0.8, 1.1)), SHIFT):
            frames = [clear.x, spot({(8, 9): 1, (5, 10): 1})[:, ::-1].copy()]
            for x, c in zip(
                frames, client.certify_stream(clear.folder.name, frames, threat=threat), strict=True
            ):
                assert (c.label, c.certified, c.threat) == ("near", True, threat)
                assert not faults_in(c, clear.certifier.pipeline, x)


def test_a_level_or_a_query_holds_where_the_class_changes(tmp_path):
    threat, x, direction, _ = PEAKS["rotate"]
    rules = "exactly_one(a, b, c).\nlight <=> a v b.\n"
    weights, top = [0 * direction, direction, 0 * direction], {"format": 2, "interior": ["light"]}
    planes(tmp_path, weights, [0, -0.5, -9], ("a", "b", "c"), rules=rules, **top)
    with (tmp_path / "pipeline.toml").open("a") as manifest:
        manifest.write('[levels]\ngroup = ["light", "c"]\n')
    with Certifier(tmp_path, workers=1) as certifier:
        c, asked = certifier.certify(x, threat=threat), certifier.certify(x, threat=threat, query="a v b")
    assert (c.label, c.certified, c.levels[0].label, c.levels[0].certified) == ("a", False, "light", True)
    assert (asked.label, asked.certified) == ("true", True)
    assert not faults_in(c, certifier.pipeline, x) + faults_in(asked, certifier.pipeline, x)
    assert faults_in(replace(c, certified=True, refusal=None, statement=""), certifier.pipeline, x)


@pytest.mark.parametrize("clearance", [2, -2])
def test_a_pipeline_that_decides_by_world_is_covered_too(tmp_path, clearance):
    folder, x = grazing(tmp_path, "gain", clearance, format=2, decide="world"), PEAKS["gain"][1]
    with Certifier(folder, workers=1) as certifier:
        c = certifier.certify(x, threat=GAIN)
    assert (c.label, c.certified) == ("near", clearance > 0)
    assert not faults_in(c, certifier.pipeline, x)


@pytest.mark.parametrize("samples", [1, 2, 40, 300, 1500])
def test_too_few_samples_are_a_refusal_and_are_never_exceeded(clear, samples):
    c = clear.certifier.certify(clear.x, threat=TURN, samples=samples)
    assert c.samples <= samples
    assert (c.certified, bool(c.refusal)) == (False, True)
    assert not faults_in(c, clear.certifier.pipeline, clear.x)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_deadline_keeps_the_label_and_cancellation_raises(clear, cancelled):
    def interrupted(inputs, draws, stop):
        if cancelled:
            stop.cancel()
        raise StoppedError("stopped")

    pipeline, request = clear.certifier.pipeline, Request(threat=TURN)
    sampler = SimpleNamespace(count_votes=clear.certifier.sampler.count_votes, count_votes_at=interrupted)
    if cancelled:
        with pytest.raises(StoppedError):
            certify(pipeline, sampler, clear.x, request, Stop())
        return
    late = certify(pipeline, sampler, clear.x, request, Stop(100))
    at_once = clear.certifier.certify(clear.x, threat=TURN, timeout=0)
    assert (late.label, late.certified, at_once.label, at_once.certified) == ("near", False, None, False)
    assert all("deadline" in c.refusal and not faults_in(c, pipeline, clear.x) for c in (late, at_once))


def test_a_path_past_the_limit_is_refused_before_any_ball_is_drawn(clear):
    c = clear.certifier.certify(picture("checkers", SHAPE), threat=Threat(rotate=180))
    assert "the limit is 2,000" in c.refusal
    assert c.samples < 5000


@pytest.mark.parametrize(
    ("shape", "threat", "message"),
    [
        ((4,), TURN, "rotate needs one grey or colour image"),
        ((5, 5, 5), SHIFT, "translate needs one grey or colour image"),
        ((64, 64), Threat(translate=22), "2,025 images; the limit is 2,000"),
        ((600, 600), Threat(rotate=180), "allows about 50 degrees"),
        ((4,), Threat(gain=(1, 1e39)), "too large for float32"),
    ],
)
def test_an_edit_that_does_not_fit_the_input_is_an_error(shape, threat, message):
    with pytest.raises(InvalidRequestError, match=message):
        path_for(np.ones(shape, np.float32), threat, None)


@pytest.mark.parametrize("threat", [Threat(rotate=0), Threat(gain=(1, 1)), Threat(translate=0), TURN, GAIN])
def test_a_path_of_no_length_takes_one_ball(clear, threat):
    c = clear.certifier.certify(spot({}), threat=threat)
    assert (c.certified, len(c.balls)) == (True, 1)
    assert not faults_in(c, clear.certifier.pipeline, spot({}))


@pytest.mark.parametrize(("batch", "one_shape"), [(1, False), (7, False), (7, True), (500, True)])
def test_inputs_that_share_batches_keep_their_own_votes(clear, monkeypatch, batch, one_shape):
    sampler, draws = clear.certifier.sampler, [3, 1, 20, 7, 1, 14]
    monkeypatch.setattr(sampler, "batch", batch)
    monkeypatch.setattr(sampler.device, "one_shape", one_shape)
    votes = sampler.count_votes_at([spot({(5, 10): 2 * (i % 2)}) for i in range(6)], draws, Stop())
    assert [each.counts.tolist() for each in votes] == [[3, 0], [0, 1], [20, 0], [0, 7], [1, 0], [0, 14]]
