import pytest
import torch
from torch.distributions import Bernoulli, Categorical, kl_divergence
from torch.nn import functional

from sensecert_export.losses import ATTRIBUTE_LOSS, Objective, estimated_radii
from sensecert_export.networks import Logits
from sensecert_export.roadsign import KNOWLEDGE

WORLDS = KNOWLEDGE.worlds()
LABELS = torch.arange(12)


@pytest.fixture
def logits():
    return Logits(torch.randn(12, 4, 12), torch.randn(12, 4, 13))


def test_gaussian_training_is_cross_entropy(logits):
    labels = LABELS.repeat_interleave(4)
    classes, attributes = (x.flatten(0, 1) for x in logits)
    attribute_loss = 13 * functional.binary_cross_entropy_with_logits(attributes, WORLDS[labels, 12:])
    expected = functional.cross_entropy(classes, labels) + ATTRIBUTE_LOSS * attribute_loss
    torch.testing.assert_close(Objective()(logits, LABELS, WORLDS), expected)


def test_consistency_is_the_divergence_from_the_mean_prediction(logits):
    def divergence(each):
        return kl_divergence(type(each)(each.probs.mean(1, keepdim=True).expand_as(each.probs)), each)

    classes = divergence(Categorical(logits=logits.class_logits))
    attributes = divergence(Bernoulli(logits=logits.attribute_logits)).sum(-1)
    added = Objective(consistency=1)(logits, LABELS, WORLDS) - Objective()(logits, LABELS, WORLDS)
    torch.testing.assert_close(added, (classes + ATTRIBUTE_LOSS * attributes).mean())


@pytest.mark.parametrize("distance", [0.0, 0.5, 1.5])
def test_sensors_at_one_distance_from_their_boundaries_give_that_radius(distance):
    rates = torch.special.ndtr(distance * (2 * WORLDS - 1))
    assert estimated_radii(rates, LABELS, WORLDS).tolist() == pytest.approx([distance] * 12, abs=0.02)


def test_saturated_sensors_have_finite_gradients(logits):
    saturated = Logits(*((1000 * x[:, :1]).requires_grad_() for x in logits))
    Objective(consistency=3, radius=8)(saturated, LABELS, WORLDS).backward()
    assert all(x.grad.isfinite().all() for x in saturated)
