"""The knapsack bounds on a sum of odds, against the probability vectors that they must cover."""

import numpy as np
import pytest
from scipy.special import logsumexp, ndtri

from sensecert_reasoning import Pooling, Trust

POOLS = ((0, 2, 3), (1, 5), (4,))


@pytest.mark.parametrize("seed", range(30))
def test_a_sum_of_odds_lies_between_its_bounds(seed):
    rng = np.random.default_rng(seed)
    floor = rng.choice([0, 0, 0.01, 0.3], 6)
    ceiling = np.where(rng.random(6) < 0.1, floor, rng.choice([0.35, 0.99, 1, 1], 6))
    trust = Trust(rng.choice([0, 0.05, 0.5, 1, 1, 3, 40], 6), floor, ceiling)
    pooling = Pooling(slice(0, 6), POOLS, np.arange(3), None)
    # Every pool keeps its total, while its atoms range over their simplex.
    totals, truths = rng.dirichlet(np.ones(3)), np.empty((4000, 6))
    for pool, total in zip(POOLS, totals, strict=True):
        truths[:, pool] = total * rng.dirichlet(np.full(len(pool), rng.choice([0.1, 1, 20])), len(truths))
    atoms = ndtri([truths.min(axis=0), truths.max(axis=0)])
    shares = pooling.shares(trust, atoms, ndtri([totals, totals]))
    factors = np.where(rng.random((5, 6)) < 0.2, -np.inf, rng.normal(0, 2, (5, 6)))

    with np.errstate(divide="ignore", invalid="ignore"):
        sums = logsumexp(factors[:, None] + trust.weights(ndtri(truths)), axis=2)
        assert (shares.least(factors) <= sums.min(axis=1) + 1e-9).all()
        assert (shares.most(factors) >= sums.max(axis=1) - 1e-9).all()
