"""Levels that follow the votes, against the exact chance of every outcome."""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom, multinomial

from sensecert.certification.confidence import confidence_intervals
from sensecert.certification.evidence import Evidence
from sensecert.certification.splitting import among_pools, among_sensors
from sensecert.sampling.votes import Votes
from sensecert.smoothing.gaussian import Gaussian


def sensing(atoms, groups=(), soft=False):
    names = tuple(f"a{i}" for i in range(atoms))
    return SimpleNamespace(atoms=names, groups=groups, soft=np.full(atoms, soft), smoothing=Gaussian(1.0, 1))


@pytest.mark.parametrize("draws", [1, 2, 9, 30])
@pytest.mark.parametrize("alpha", [0.4, 0.01])
@pytest.mark.parametrize("pooled", [False, True])
def test_no_truth_leaves_a_sensors_intervals_more_often_than_alpha(draws, alpha, pooled):
    sensor, pools = sensing(3, [slice(0, 3)]), [(0, 1), (2,)]
    split = (
        among_sensors(sensor) * 0.1 + among_pools(sensor, pools) * 0.9 if pooled else among_sensors(sensor)
    )
    counts = np.array([(a, b, draws - a - b) for a in range(draws + 1) for b in range(draws + 1 - a)], float)
    ends = []
    for votes in (Votes(row, draws) for row in counts):
        evidence = Evidence(sensor, votes, levels := (split * alpha).levels(votes))
        assert levels.ends.min() > 0
        assert math.fsum(levels.ends) <= alpha
        ends.append([(each.low, each.high) for each in evidence.readings() + evidence.pool_readings()])
    (low, high), worst = np.transpose(ends, (2, 0, 1)), 0
    # The chance of a miss peaks just outside an interval.
    for first, part in product(np.unique(low[low > 0])[-40:] - 1e-9, [0, 0.3, 0.5]):
        truth = np.array([part * (1 - first), (1 - part) * (1 - first), first])[
            [2, 0, 1] if part else [0, 1, 2]
        ]
        every = np.append(truth, [truth[:2].sum()] * pooled)
        missed = ((every < low) | (every > high + 1e-12)).any(axis=1)
        worst = max(worst, multinomial.pmf(counts[missed], draws, truth).sum())
    assert worst <= alpha
    assert draws < 9 or worst > alpha / 2, "so loose a bound would hide an error"


@pytest.mark.parametrize(("soft", "size"), [(False, 1.0), (True, 1.0), (True, 0.7)])
def test_no_truth_leaves_a_binary_atoms_interval_more_often_than_alpha(soft, size):
    """A draw adds `size` or nothing."""
    atom, draws, hits = sensing(1, soft=soft), 25, np.arange(26)
    each = (Votes(np.array([hit * size]), draws) for hit in hits)
    split = among_sensors(atom) * 0.1
    low, high = np.hstack([confidence_intervals(votes, split.levels(votes), atom.soft) for votes in each])
    truths = np.linspace(0, size, 2001)[:, None]
    misses = (binom.pmf(hits, draws, truths / size) * ((truths < low) | (truths > high))).sum(axis=1)
    assert 0.09 * (not soft) <= misses.max() <= 0.1


def test_a_thousand_classes_cost_the_leader_about_one_draw():
    sensor = sensing(1000, [slice(0, 1000)])
    votes = Votes(np.eye(1000)[7] * 42, 42)
    assert Evidence(sensor, votes, (among_sensors(sensor) * 0.001).levels(votes)).probits[0, 7] > 1


def test_the_classes_get_half_and_unused_sensors_next_to_nothing():
    split = among_sensors(sensing(100), np.arange(100) < 90, chief=[0, 1])
    assert split.most.low[:2].sum() == pytest.approx(0.5, rel=0.01)
    assert split.most.low[90:].sum() < 0.001
    assert split.least == pytest.approx(0.5 / 88, rel=0.01)
