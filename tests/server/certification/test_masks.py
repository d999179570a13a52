"""Masks: the test's error rate, the forms of a segmenter's output, and the certificate end to end."""

import json
import math
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, stats

from sensecert import Certifier, Threat
from sensecert.certification.certify import certify
from sensecert.certification.pixels import candidates
from sensecert.certification.verify import faults_in
from sensecert.deadline import Stop
from sensecert.errors import InvalidRequestError, PipelineError, SensorError, StoppedError
from sensecert.images.masks import NO_LABEL, PixelMask
from sensecert.pipeline.load import load_pipeline
from sensecert.request import Request
from sensecert.results import Reason
from sensecert.smoothing.gaussian import Gaussian
from sensecert.storage import read_certificate, write_certificate
from tests.pipelines import SCENE, SIGMA, STREET_RULES, replace_in, street

RADIUS = 0.34
RATE = stats.norm.cdf(RADIUS / SIGMA)


@pytest.fixture(scope="module")
def certifier(tmp_path_factory):
    with Certifier(street(tmp_path_factory.mktemp("masks") / "street"), workers=2) as opened:
        yield opened


@pytest.fixture(scope="module")
def certificate(certifier):
    return certifier.certify(SCENE)


class Simulated:
    """Independent pixels with known probabilities [pixels, classes]. It may run out of time."""

    def __init__(self, probabilities, calls=math.inf):
        self.edges, self.rng, self.calls = np.cumsum(probabilities, axis=1), np.random.default_rng(0), calls

    def pixel_votes(self, x, draws, stop):
        if (calls := self.calls) == 0:
            raise StoppedError("the deadline passed")
        self.calls = calls - 1
        return (self.rng.random((draws, len(self.edges), 1)) > self.edges[:, :-1]).sum(axis=2, dtype=np.uint8)


def test_a_steady_pixel_gets_its_class_an_unsteady_one_its_group_and_the_rest_abstain(certificate):
    c, mask = certificate, certificate.mask
    assert mask.names == ("road", "car", "bus", "vehicle")
    assert mask.array().tolist() == [[0, 0, 1, 2, 3, NO_LABEL]] * 4
    assert (c.label, c.abstention, c.radius, c.samples, c.draws) == (None, None, RADIUS, 1000, 984)
    assert mask.shares() == pytest.approx(
        {"road": 1 / 3} | dict.fromkeys(["car", "bus", "vehicle", None], 1 / 6)
    )
    assert "16 have a class, 4 have a group of classes and 4 abstain" in c.statement
    colours = [mask.picture().getpixel((40 + 85 * column, 40)) for column in range(1, 6)]
    assert (len(set(colours)), colours[-1]) == (5, (0, 0, 0))


def test_no_pixel_is_certified_past_its_true_radius(certifier):
    # Between road and car, a pixel's true radius is its distance to the plane where they tie.
    distances = RADIUS * np.repeat([0.97, 2.0], 12).reshape(4, 6)
    x = np.stack([np.zeros((4, 6)), distances * math.sqrt(2), np.full((4, 6), -9)])
    found = certifier.certify(x, samples=3000, alpha=1e-6).mask.array()
    assert found.ravel().tolist() == [NO_LABEL] * 12 + [1] * 12


@pytest.mark.parametrize("deadline", [None, 1000])
def test_false_pixels_stay_within_alpha(certifier, deadline):
    """Two thirds of the pixels sit on the boundary, with their class or with their group."""
    edge, alpha, runs = RATE - 1e-9, 0.2, 150
    rows = [[1 - edge, edge, 0], [1 - edge, edge / 2, edge / 2], [0, edge, 1 - edge], [0, 1, 0]]
    sampler = Simulated(np.repeat(rows, [6, 6, 4, 8], axis=0))
    true = [[NO_LABEL]] * 12 + [[NO_LABEL, 3]] * 4 + [[NO_LABEL, 1, 3]] * 8
    request, false, groups = Request(samples=216, alpha=alpha, radius=RADIUS), 0, 0
    for _ in range(runs):
        found = certify(certifier.pipeline, sampler, SCENE, request, Stop(deadline)).mask.array().ravel()
        false += any(label not in allowed for label, allowed in zip(found, true, strict=True))
        groups += (found[12:16] == 3).sum()
    assert false <= stats.binom.ppf(0.999, runs, alpha if deadline is None else alpha / 8)
    assert deadline or false > runs * alpha / 3  # so the test would notice a looser threshold
    assert groups > 0.9 * 4 * runs


def test_classes_are_just_those_of_holm_and_groups_cost_them_nothing():
    rng, draws, alpha = np.random.default_rng(0), 100, 0.05
    for _ in range(30):
        votes = rng.binomial(draws, rng.uniform(0.8, 1, 40))
        counts = np.stack([votes, np.minimum(votes + rng.integers(0, 9, 40), draws)]).astype(np.uint32)
        tails, expected = stats.binom.sf(counts.astype(int) - 1, draws, RATE), np.full(40, NO_LABEL)
        for left, pixel in zip(range(40, 0, -1), tails[0].argsort(), strict=True):
            if tails[0, pixel] > alpha / left:
                expected[(expected != 0) & (tails[1] <= alpha / left)] = 1
                break
            expected[pixel] = 0
        chosen = np.repeat([[0], [1]], 40, axis=1).astype(np.uint8)
        assert (candidates.settle(chosen, counts, draws, RATE, alpha)[0] == expected).all()


def test_a_group_is_chosen_by_its_total_and_counted_by_its_members(certifier):
    pixels = certifier.pipeline.pixels
    maps = np.repeat(np.array([0, 0, 0, 0, 1, 1, 2, 2, 2] * 4, np.uint8)[:, None], 24, axis=1)
    chosen = candidates.choose(pixels, [maps[:5], maps[5:]])
    assert (chosen.T == [2, 3]).all()
    assert (candidates.count(pixels, chosen, maps).T == [12, 20]).all()


def test_the_threshold_pays_for_the_grid():
    noise = Gaussian(0.25, 3 << 20)
    rate = noise.rate_to_prove(0.17)
    assert 0 < noise.within(noise.probits([rate], [1.0]), 0.17)[0, 0] < 1e-9
    assert rate > stats.norm.cdf(0.17 / 0.25) + 1e-4


def test_a_deadline_keeps_the_last_whole_look_and_pays_for_the_choice(certifier):
    def after(calls):
        return certify(certifier.pipeline, Simulated([[0, 1, 0]] * 24, calls), SCENE, Request(), Stop(1000))

    some, none = after(6), after(1)
    assert (some.mask.shares(), some.mask.alpha) == ({"car": 1.0}, some.alpha / 14)
    assert 36 < some.draws == some.samples - 16 < 200
    assert (none.abstention.reason, none.radius, none.mask.shares()) == (Reason.DEADLINE, 0, {None: 1.0})
    started, real = time.monotonic(), certifier.certify(SCENE, samples=10_000_000, timeout=0.2)
    assert time.monotonic() - started < 5
    assert [faults_in(c, certifier.pipeline) for c in (some, none, real)] == [[]] * 3


def test_too_few_samples_draw_nothing_and_say_how_many_would_do(certifier):
    short = certifier.certify(SCENE, samples=30)
    assert (short.samples, short.abstention.reason) == (0, Reason.TOO_FEW_SAMPLES)
    needed = short.abstention.samples_needed
    assert certifier.certify(SCENE, samples=needed - 1).abstention
    assert not certifier.certify(SCENE, samples=needed).abstention
    assert certifier.certify(SCENE, radius=1e9).abstention.samples_needed is None


def test_memory_does_not_grow_with_the_draws(certifier):
    def peak(samples):
        tracemalloc.start()
        certify(certifier.pipeline, Simulated([[0.2, 0.7, 0.1]] * 24), SCENE, Request(samples), Stop())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(40_000) < 1.2 * peak(2000)


def test_a_stored_mask_verifies_and_a_forged_one_does_not(certifier, certificate):
    c, mask, pipeline = certificate, certificate.mask, certifier.pipeline
    assert read_certificate(json.loads(write_certificate(c))) == c
    assert faults_in(c, pipeline) == []

    def relabelled(value, votes):
        labels, counts = mask.array(), mask.counts().copy()
        labels[0, 5], counts[0, 5] = value, votes
        return replace(c, statement="", mask=PixelMask.of(mask.names, labels, counts, mask.alpha))

    forgeries = {
        "fewer than the": [relabelled(1, 760), relabelled(3, 760), replace(c, radius=1.9, statement="")],
        "none of its labels": [relabelled(4, 984)],
        "not counts": [relabelled(1, 985)],
        "within its alpha": [replace(c, alpha=1e-9)],
        "cannot decode": [
            replace(c, mask=replace(mask, png=b"x")),
            replace(c, mask=replace(mask, votes=b"x")),
        ],
        "size and labels": [replace(c, mask=None), replace(c, mask=replace(mask, names=mask.names[::-1]))],
        "claims nothing but": [replace(c, label="car"), replace(c, threat=Threat(sticker=2))],
        "statement": [replace(c, statement="All is well.")],
    }
    for fault, forged in forgeries.items():
        assert all(fault in " ".join(faults_in(each, pipeline)) for each in forged), fault


FORMS = {
    "channels last": [("Transpose", "x", "y", {"perm": [0, 2, 3, 1]})],
    "probabilities": [("Softmax", "x", "y", {"axis": 1})],
    "labels": [("ArgMax", "x", "y", {"axis": 1, "keepdims": 0})],
    "labels with an axis": [("ArgMax", "x", "y", {"axis": 1})],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_output_gives_the_same_mask(tmp_path, certificate, form):
    with Certifier(street(tmp_path / "p", FORMS[form]), workers=1) as other:
        assert (other.certify(SCENE).mask.array() == certificate.mask.array()).all()


@pytest.mark.parametrize(
    ("labels", "stride", "spare"), [(False, 2, 0), (False, 3, 0), (False, 4, 3), (True, 3, 2)]
)
def test_a_coarse_output_is_enlarged(tmp_path, labels, stride, spare):
    def padded(cells):
        return np.pad(cells, [(0, 0), (0, spare), (0, spare)], "edge")

    nodes = [("AveragePool", "x", "a", {"kernel_shape": [stride] * 2, "strides": [stride] * 2})]
    nodes += [("ArgMax", "a", "y", {"axis": 1}) if labels else ("Identity", "a", "y")]
    coarse = 1e6 * np.random.default_rng(0).standard_normal((3, 8, 9))
    x = padded(coarse.repeat(stride, 1).repeat(stride, 2))
    smooth = ndimage.zoom(coarse, (1, stride, stride), order=1, mode="nearest", grid_mode=True)
    expected = x if labels else padded(smooth)
    with Certifier(street(tmp_path / "p", nodes, shape=x.shape), workers=1) as coarser:
        assert (coarser.certify(x, samples=100).mask.array() == expected.argmax(axis=0)).all()


def test_a_nan_fails_its_input_alone(tmp_path):
    with Certifier(street(tmp_path / "p", [("Exp", "x", "e"), ("Div", "e e", "y")]), workers=1) as risky:
        bad, good = risky.certify_batch([SCENE + 200, SCENE], samples=100)
    assert (type(bad), good.mask.shares()) == (SensorError, {"road": 1.0})  # a tie goes to the first class


@pytest.mark.parametrize(
    "options",
    [{"query": "car"}, {"explain": True}, {"threat": Threat(worst=0)}, {"threat": Threat(sticker=1)}],
)
def test_what_needs_one_label_is_refused(certifier, options):
    for ask in (lambda x: certifier.certify(x, **options), certifier.predict, certifier.clean_label):
        with pytest.raises(InvalidRequestError, match="street gives a mask, and"):
            ask(SCENE)


@pytest.mark.parametrize(
    ("file", "old", "new", "fault"),
    [
        ("pipeline.toml", 'kind = "', 'scale = 2.0\nkind = "', "scale: this key does not go"),
        ("pipeline.toml", 'atoms = ["road", "car"', 'atoms = ["car", "road"', "the classes in order"),
        ("pipeline.toml", "[levels]", '[levels]\nlow = ["flat", "bus"]', "levels must nest"),
        ("rules.mln", "vehicle <=>", "1.5 car => road\nvehicle <=>", "none is soft"),
    ],
)
def test_a_manifest_that_promises_more_than_a_mask_does_is_refused(tmp_path, file, old, new, fault):
    folder = street(tmp_path / "p", rules=STREET_RULES + "flat <=> road v car.\n")
    replace_in(folder / file, old, new)
    with pytest.raises(PipelineError, match=fault):
        load_pipeline(folder, masks=True)
