"""The closed forms for one categorical sensor, against the general proof."""

import numpy as np
import pytest

from sensecert.certification.claim import Budget
from sensecert.certification.evidence import Evidence
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.claim import LabelClaim
from sensecert.certification.label.plurality import proof_of
from sensecert.certification.label.proof import LabelProof
from sensecert.request import Request
from sensecert.sampling.votes import Votes
from tests.pipelines import SIGMA
from tests.server.certification.test_pools import GROUPS, RULES, zoo


@pytest.fixture(scope="module")
def claim(tmp_path_factory):
    return LabelClaim(zoo(tmp_path_factory.mktemp("zoo"), levels=GROUPS), Request())


def random_evidence(claim, seed, draws):
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.repeat(rng.choice([0.02, 0.1, 1], 2), 5))
    votes = Votes(rng.multinomial(draws, truth).astype(float), draws)
    return truth, Evidence(claim.choice.pipeline, votes, (claim.split() * 0.001).levels(votes))


@pytest.mark.parametrize("draws", [2, 47, 1000, 10**7])
def test_a_class_gets_the_general_radius_and_marginals(claim, draws):
    for seed in range(25):
        _, evidence = random_evidence(claim, seed, draws)
        quick, general = proof_of(claim.choice, evidence, thorough=False), LabelProof(claim.choice, evidence)
        assert type(quick) is not LabelProof
        assert (quick.answer, quick.radius()) == (general.answer, pytest.approx(general.radius(), abs=2e-5))
        assert quick.radius() is None or general.holds(quick.radius())
        levels = (claim.split() * 0.001).most
        assert quick.would_hold(4000, levels) == general.would_hold(4000, levels)
        for ours, theirs in zip(*(p.marginals([0, SIGMA, 8 * SIGMA]) for p in (quick, general)), strict=True):
            assert -1e-12 <= theirs.lower - ours.lower < 5e-10
            assert -1e-12 <= ours.upper - theirs.upper < 5e-10
            assert ours.exact == theirs.exact


@pytest.mark.parametrize("draws", [47, 1000, 10**7])
def test_a_group_gets_no_more_than_the_general_radius_and_mostly_nearly_that(claim, draws):
    choice, gaps = claim.hierarchy["group"], []
    for seed in range(20):
        _, evidence = random_evidence(claim, seed, draws)
        quick, general = proof_of(choice, evidence, thorough=False), LabelProof(choice, evidence)
        assert quick.answer == general.answer
        if (radius := quick.radius()) is not None:
            assert general.holds(radius)
            gaps.append(general.radius() - radius)
    assert np.median(gaps) < 0.07 * SIGMA
    assert proof_of(choice, evidence, thorough=True).radius() == pytest.approx(general.radius(), abs=2e-5)


def test_a_radius_that_the_budget_would_prove_is_not_given_up(claim):
    split = claim.split() * 0.001
    for seed in range(60):
        truth, evidence = random_evidence(claim, seed, [20, 200, 2000][seed % 3])
        full, budget = Votes(truth * 100_000, 100_000), Budget(100_000, split.most)
        for choice in (claim.choice, claim.hierarchy["group"]):
            proof = proof_of(choice, evidence, thorough=False)
            best = proof.given(full, split.levels(full)).radius()
            assert best is None or proof.could_reach(best, budget)
            assert not proof.could_reach((best or 0) + 4 * SIGMA, budget)


@pytest.mark.parametrize(
    "change",
    [
        {"scale": 0.5},
        {"floor": 0.01},
        {"ceiling": 0.9},
        {"kind": "binary"},
        {"smoothing": "soft"},
        {"rules": RULES + "0.1 c3"},
        {"rules": RULES + "!c3."},
        {"rules": RULES.replace("exactly_one", "at_most_one")},
        {"rules": RULES.replace("animal <=>", "animal =>")},
    ],
)
def test_any_other_pipeline_has_no_closed_form(tmp_path, change):
    assert Choice.of(zoo(tmp_path, scores="logits", **change)).owners is None
