"""Training objectives. Logits are [images, draws, ...]: several noisy copies of each image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sensecert_export.networks import Logits

# One attribute against the class sensor: in the cross-entropy, and in the estimate of the radius.
ATTRIBUTE_LOSS = 0.25
ATTRIBUTE_SCALE = 0.5
# A few draws say nothing about rates nearer to 0 or 1 than this, where the probit's slope explodes.
SMALLEST_RATE = 0.002
# Of the sigmoid that stands in for "not certified at the target", per sigma of radius.
SLOPE = 3.0


@dataclass(frozen=True)
class Objective:
    """Cross-entropy under noise, which alone is Gaussian training, plus two optional terms."""

    consistency: float = 0.0  # weight on the copies of one image disagreeing
    radius: float = 0.0  # weight on the estimated radius falling short of the targets
    targets: tuple[float, ...] = (1.0, 2.0)  # in units of sigma

    def __call__(self, logits: Logits, labels: Tensor, worlds: Tensor) -> Tensor:
        """`labels` is [images] and `worlds` [classes, atoms]."""
        loss = _cross_entropy(logits, worlds[labels][:, None])
        rates = _probabilities(logits).mean(1)
        if self.consistency:
            divergence = _cross_entropy(logits, rates[:, None]) - _entropy(rates, len(worlds))
            loss = loss + self.consistency * divergence
        if self.radius:
            radii = estimated_radii(rates, labels, worlds)
            shortfall = torch.stack([target - radii for target in self.targets])
            loss = loss + self.radius * (SLOPE * shortfall).sigmoid().mean()
        return loss


def distillation_loss(logits: Logits, teacher: Logits) -> Tensor:
    return _cross_entropy(logits, _probabilities(teacher))


def estimated_radii(rates: Tensor, labels: Tensor, worlds: Tensor) -> Tensor:
    """A differentiable stand-in for each image's certified radius, in sigmas, from rates [images, atoms].

    An attack of one sigma moves each probit by at most one. With probits for weights, a rival therefore
    catches up at the weighted mean of the signed probits of the atoms that tell the two worlds apart.
    """
    probits = math.sqrt(2) * torch.erfinv((1 - 2 * SMALLEST_RATE) * (2 * rates - 1))
    is_class = torch.arange(worlds.shape[1], device=worlds.device) < len(worlds)
    signs = (worlds[labels][:, None] - worlds) * torch.where(is_class, 1.0, ATTRIBUTE_SCALE)
    totals = signs.abs().sum(-1)  # [images, worlds]; 0 for the true world and 2 or more for a rival
    radii = (signs * probits[:, None]).sum(-1) / totals.clamp(min=1)
    return radii.masked_fill(totals == 0, torch.inf).amin(1)


def _probabilities(logits: Logits) -> Tensor:
    """[images, draws, atoms]"""
    return torch.cat([logits.class_logits.softmax(-1), logits.attribute_logits.sigmoid()], dim=-1)


def _cross_entropy(logits: Logits, probabilities: Tensor) -> Tensor:
    class_logits, attribute_logits = logits
    classes, attributes = probabilities.tensor_split([class_logits.shape[-1]], dim=-1)
    class_loss = -(classes * class_logits.log_softmax(-1)).sum(-1)
    attribute_loss = (functional.softplus(attribute_logits) - attributes * attribute_logits).sum(-1)
    return (class_loss + ATTRIBUTE_LOSS * attribute_loss).mean()


def _entropy(rates: Tensor, class_count: int) -> Tensor:
    rates = rates.clamp(1e-6, 1 - 1e-6)
    classes, attributes = rates.tensor_split([class_count], dim=-1)
    return _cross_entropy(Logits(classes.log(), attributes.logit()), rates)
