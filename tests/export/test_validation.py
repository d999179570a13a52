import numpy as np
import torch
from scipy import stats

from sensecert_export.roadsign import KNOWLEDGE
from sensecert_export.validation import IGNORED, Box, Trust, Validation

WORLDS = KNOWLEDGE.worlds()


def test_the_box_is_clopper_pearson_with_alpha_split_over_all_sides():
    votes = [0, 1, 50, 99, 100]
    box = Box.from_votes(torch.tensor([votes]), 100)
    expected = [tuple(stats.binomtest(k, 100).proportion_ci(1 - 0.001 / 5)) for k in votes]
    np.testing.assert_allclose(stats.norm.cdf(np.c_[box.lower[0], box.upper[0]]), expected, atol=1e-9)


def test_the_papers_votes_give_the_known_counts(shared_data):
    with np.load(shared_data / "roadsign_votes.npz") as file:
        votes, labels, worlds = (
            torch.from_numpy(file[name]).long() for name in ("votes", "labels", "worlds")
        )
    validation = Validation(Box.from_votes(votes, 100_000), labels, worlds)
    counts = [int(validation.certified(Trust(), radius).sum()) for radius in (0, 1, 2, 3, 3.5, 4)]
    assert counts == [3304, 3205, 2994, 2685, 2290, 0]


def validation_of(class_rates, attribute_rates):
    votes = (1000 * torch.cat([class_rates, attribute_rates], dim=1)).round().long()
    return Validation(Box.from_votes(votes, 1000), torch.arange(12), WORLDS)


def test_attributes_are_trusted_where_they_help():
    validation = validation_of(torch.full((12, 12), 1 / 12), WORLDS[:, 12:])
    assert validation.certified_accuracy(IGNORED, 0) == 0
    assert validation.certified_accuracy(validation.best_attribute_trust(), 0) == 1


def test_attributes_are_ignored_where_they_mislead():
    validation = validation_of(0.45 * WORLDS[:, :12] + 0.045, 1 - WORLDS[:, 12:])
    assert validation.best_attribute_trust() == IGNORED
