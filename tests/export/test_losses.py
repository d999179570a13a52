import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Categorical, kl_divergence
from torch.nn import functional

from sensecert_export.knowledge import Knowledge
from sensecert_export.losses import (
    ATTRIBUTE_LOSS,
    Batch,
    Consistency,
    CrossEntropy,
    Radius,
    ThroughGroups,
    ThroughRules,
    estimated_radii,
)
from sensecert_export.recipes.roadsign import KNOWLEDGE
from sensecert_reasoning import MarkovNetwork, parse_rules

WORLDS = torch.tensor(KNOWLEDGE.truth, dtype=torch.float32)


def batch_of(logits, truth=WORLDS):
    return Batch(torch.empty(0), logits, truth, WORLDS)


@pytest.fixture
def logits():
    return torch.randn(12, 4, 25)


def test_gaussian_training_is_cross_entropy(logits):
    labels, flat = torch.arange(12).repeat_interleave(4), logits.flatten(0, 1)
    attribute_loss = 13 * functional.binary_cross_entropy_with_logits(flat[:, 12:], WORLDS[labels, 12:])
    expected = functional.cross_entropy(flat[:, :12], labels) + ATTRIBUTE_LOSS * attribute_loss
    torch.testing.assert_close(CrossEntropy()(batch_of(logits)), expected)


def test_an_unknown_truth_teaches_nothing(logits):
    truth = WORLDS.clone()
    truth[0], truth[1, 20] = torch.nan, torch.nan
    CrossEntropy()(batch_of(logits.requires_grad_(), truth)).backward()
    assert torch.equal((logits.grad == 0).all(1), truth.isnan())


def test_consistency_is_the_divergence_from_the_mean_prediction(logits):
    def divergence(each):
        return kl_divergence(type(each)(each.probs.mean(1, keepdim=True).expand_as(each.probs)), each)

    classes = divergence(Categorical(logits=logits[..., :12]))
    attributes = divergence(Bernoulli(logits=logits[..., 12:])).sum(-1)
    torch.testing.assert_close(
        Consistency(1)(batch_of(logits)), (classes + ATTRIBUTE_LOSS * attributes).mean()
    )


def test_through_the_rules_each_class_is_as_likely_as_the_reasoner_finds_it():
    knowledge = Knowledge.of("abc", "exactly_one(a, b, c).\na => p ^ q.\nb => !p.\nc => !q.")
    worlds, logits = torch.tensor(knowledge.truth), torch.randn(3, 4, 5, dtype=torch.float64)
    network = MarkovNetwork(parse_rules(knowledge.rules), knowledge.attributes)
    marginals = network.decision("abc").marginals(logits[..., 3:].numpy())
    found = ThroughRules((CrossEntropy(),))(Batch(torch.empty(0), logits, worlds, worlds))
    assert found.item() == pytest.approx(-np.log(marginals[range(3), :, range(3)]).mean())


@pytest.mark.parametrize("distance", [0.0, 0.5, 1.5])
def test_sensors_at_one_distance_from_their_boundaries_give_that_radius(distance):
    rates = torch.special.ndtr(distance * (2 * WORLDS - 1))
    assert estimated_radii(rates, WORLDS, WORLDS).tolist() == pytest.approx([distance] * 12, abs=0.02)


@pytest.mark.parametrize("term", [CrossEntropy(), Consistency(), Radius(8)])
def test_saturated_sensors_have_finite_gradients(logits, term):
    saturated = (1000 * logits[:, :1]).requires_grad_()
    term(batch_of(saturated)).backward()
    assert saturated.grad.isfinite().all()


def test_the_loss_on_groups_ignores_confusion_within_one():
    logits = torch.tensor([[[0.1, 0.6, 0.3]], [[0.1, 0.6, 0.3]]]).log()
    batch = Batch(torch.zeros(2, 1, 1), logits, torch.eye(3)[[0, 2]], torch.eye(3))
    assert ThroughGroups((1, 1, 0), (CrossEntropy(),))(batch) == pytest.approx(-np.log([0.7, 0.3]).mean())
