from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import binom

from sensecert.certification.confidence import Levels, clopper_pearson, share_out
from sensecert.certification.proof import Proof
from sensecert.certification.rounds.looks import plan_looks
from sensecert.request import Request
from sensecert.sampling.votes import Votes
from sensecert.smoothing.gaussian import Gaussian
from sensecert_reasoning import Box, MarkovNetwork, parse_rules


def even(level, atoms):
    return Levels(np.full(atoms, level), np.full(atoms, level))


@pytest.mark.parametrize("draws", [1, 7, 1000, 100_000, 10_000_000])
@pytest.mark.parametrize("level", [0.3, 2e-5, 1e-38])
def test_each_end_leaves_its_level_in_the_tail_and_no_more(draws, level):
    counts = np.unique(np.clip([0, 1, 2, 999, 1000, draws // 3, draws - 1000, draws - 1, draws], 0, draws))
    intervals = clopper_pearson(Votes(counts.astype(float), draws), even(level, len(counts)))
    above = binom.sf(counts - 1, draws, intervals.low)[counts > 0]
    below = binom.cdf(counts, draws, intervals.high)[counts < draws]
    assert (above <= level).all()
    assert (below <= level).all()
    assert above == pytest.approx(level, rel=5e-3)
    assert (intervals.low[0], intervals.high[-1]) == (0, 1)


@pytest.mark.parametrize("samples", [1, 99, 100, 5000, 10_000_000])
@pytest.mark.parametrize("radius", [None, 0.0, 1.0, 30.0])
@pytest.mark.parametrize("has_deadline", [False, True])
def test_looks_share_alpha_and_end_at_the_budget(samples, radius, has_deadline):
    looks = plan_looks(Request(samples, radius=radius), Gaussian(0.5, 1), 0.001, has_deadline=has_deadline)
    assert sum(look.share for look in looks) == pytest.approx(1, abs=1e-14)
    assert min(look.share for look in looks) > 0
    assert looks[-1].draws == samples
    assert (np.diff([0, *(look.draws for look in looks)]) > 0).all()


def test_a_leaders_lower_end_caps_its_rivals_but_not_other_sensors():
    levels = Levels(np.array([0.1, 1e-9, 1e-9]), np.full(3, 1e-9))
    before = clopper_pearson(Votes(np.array([90.0, 10, 10]), 100), levels)
    after = share_out(before, [slice(0, 2)])
    assert 1 - before.low[0] <= after.high[1] < 1 - before.low[0] + 1e-9
    assert after.high[2] == before.high[2] > after.high[1]


def radius_of(lead):
    class Given(Proof):
        def lead(self, radius):
            return lead(radius)

    return Given(SimpleNamespace(smoothing=Gaussian(1.0, 1)), "answer").radius()


def test_a_lead_that_is_not_a_number_proves_nothing():
    assert radius_of(lambda radius: np.nan) is None


@pytest.mark.parametrize("root", [1e-7, 0.123456789, 3.9999999])
@pytest.mark.parametrize("shape", [lambda d: d, lambda d: d**3, lambda d: np.inf if d > 0 else -np.inf])
def test_the_radius_is_rounded_down_whatever_the_margins_shape(root, shape):
    assert root - 1.0001e-5 <= radius_of(lambda radius: shape(root - radius)) < root


def test_the_authors_votes_give_the_published_rows_to_the_image(shared_data):
    data = np.load(shared_data / "roadsign_votes.npz")
    atoms, labels = data["atoms"].tolist(), data["labels"]
    rules = f"exactly_one({', '.join(atoms[:12])}).\n" + "".join(
        f"{atoms[c]} => {'' if world[a] else '!'}{atoms[a]}.\n"
        for world in data["worlds"]
        for c in [int(world[:12].argmax())]
        for a in range(12, 25)
    )
    decision = MarkovNetwork(parse_rules(rules), atoms).decision(atoms[:12])
    intervals = clopper_pearson(
        Votes(data["votes"].astype(float), int(data["samples"])), even(0.001 / 50, 25)
    )

    above_half, beats_all = [], []
    for sigmas in (0, 1, 2, 3, 3.5, 4):
        low, high = ndtr(ndtri(intervals.low) - sigmas), ndtr(ndtri(intervals.high) + sigmas)
        boxes = [Box.from_probabilities(low[labels == c], high[labels == c]) for c in range(12)]
        above_half.append(sum((decision.bounds(c, box).lower > 0.5).sum() for c, box in enumerate(boxes)))
        beats_all.append(sum((decision.margin(c, box).value > 0).sum() for c, box in enumerate(boxes)))
    assert above_half == [3304, 3204, 2985, 2637, 0, 0]
    assert beats_all == [3304, 3205, 2994, 2685, 2290, 0]


def test_many_atoms_get_the_intervals_that_each_would_get_alone():
    counts, level = np.arange(5000.0), np.geomspace(1e-9, 1e-3, 5000)
    together = clopper_pearson(Votes(counts, 5000), Levels(level, level))
    few = clopper_pearson(Votes(counts[::99], 5000), Levels(level[::99], level[::99]))
    assert np.array_equal([together.low[::99], together.high[::99]], [few.low, few.high])
