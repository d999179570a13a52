"""The terms of a training loss. Each sees one batch, with several noisy copies of every input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

# One attribute's weight beside the class sensor's, in the cross-entropy and in the estimate of the radius.
ATTRIBUTE_LOSS = 0.25
ATTRIBUTE_SCALE = 0.5
# A few draws say nothing about rates nearer to 0 or 1 than this, where the probit's slope explodes.
SMALLEST_RATE = 0.002
# The slope of the sigmoid that stands in for "not certified at the target", per sigma of radius.
SLOPE = 3.0


def probabilities(logits: Tensor, classes: int) -> Tensor:
    """A softmax over the first `classes` of the logits [..., atoms], and a sigmoid of each other one."""
    return torch.cat([logits[..., :classes].softmax(-1), logits[..., classes:].sigmoid()], dim=-1)


@dataclass(frozen=True, eq=False)
class Batch:
    """What each of `Training.terms` receives at a step. The atoms are the classes and then the attributes.

    `logits` [inputs, draws, atoms] are the network's outputs on `noisy` [inputs, draws, *shape]. `truth`
    [inputs, atoms] has each input's targets and `worlds` [classes, atoms] each class's, with NaN for unknown.
    """

    noisy: Tensor
    logits: Tensor
    truth: Tensor
    worlds: Tensor

    @cached_property
    def rates(self) -> Tensor:
        """[inputs, atoms]: each atom's probability, averaged over the draws."""
        return probabilities(self.logits, len(self.worlds)).mean(1)

    def split(self, by_atom: Tensor) -> tuple[Tensor, Tensor]:
        return by_atom[..., : len(self.worlds)], by_atom[..., len(self.worlds) :]

    def cross_entropy(self, targets: Tensor, logits: Tensor | None = None) -> Tensor:
        """The mean loss of all draws against `targets` [inputs, atoms]. A target of NaN adds nothing."""
        class_logits, attribute_logits = self.split(self.logits if logits is None else logits)
        classes, attributes = self.split(targets[:, None])
        class_loss = -(classes.nan_to_num() * class_logits.log_softmax(-1)).sum(-1)
        attribute_loss = functional.softplus(attribute_logits) - attributes.nan_to_num() * attribute_logits
        return (class_loss + ATTRIBUTE_LOSS * (attribute_loss * ~attributes.isnan()).sum(-1)).mean()


LossTerm = Callable[[Batch], Tensor]
"""A scalar to minimise. A checkpoint knows its terms by their `repr`, so a frozen dataclass suits."""


@dataclass(frozen=True)
class CrossEntropy:
    """The cross-entropy with the labels. Alone, it is Gaussian training (Cohen et al., 2019)."""

    def __call__(self, batch: Batch) -> Tensor:
        return batch.cross_entropy(batch.truth)


@dataclass(frozen=True)
class Consistency:
    """The divergence of each draw from the mean of its input's draws (Jeong and Shin, 2020)."""

    weight: float = 5.0

    def __call__(self, batch: Batch) -> Tensor:
        rates = batch.rates.clamp(1e-6, 1 - 1e-6)
        classes, attributes = batch.split(rates)
        entropy = batch.cross_entropy(rates, torch.cat([classes.log(), attributes.logit()], dim=-1)[:, None])
        return self.weight * (batch.cross_entropy(batch.rates) - entropy)


@dataclass(frozen=True)
class Radius:
    """A smooth count of the inputs whose estimated radius falls short of the `targets`, in sigmas."""

    weight: float
    targets: tuple[float, ...] = (1.0, 2.0)

    def __call__(self, batch: Batch) -> Tensor:
        radii = estimated_radii(batch.rates, batch.truth, batch.worlds)
        shortfall = torch.stack([target - radii for target in self.targets])
        return self.weight * (SLOPE * shortfall).sigmoid().mean()


@dataclass(frozen=True)
class ThroughRules:
    """A loss that applies `terms` to the class scores that the attributes alone imply. It suits folding."""

    terms: tuple[LossTerm, ...] = (CrossEntropy(), Consistency())

    def __call__(self, batch: Batch) -> Tensor:
        (_, logits), (truth, _) = batch.split(batch.logits), batch.split(batch.truth)
        classes, settled = batch.split(batch.worlds)
        true, false = ((settled == value).T.to(logits) for value in (1, 0))
        scores = functional.logsigmoid(logits) @ true + functional.logsigmoid(-logits) @ false
        implied = Batch(batch.noisy, scores, truth, classes)
        return torch.stack([term(implied) for term in self.terms]).sum()


@dataclass(frozen=True)
class ThroughGroups:
    """A loss that applies `terms` to groups of classes, for a level. `groups` numbers each class's group."""

    groups: tuple[int, ...]
    terms: tuple[LossTerm, ...] = (CrossEntropy(), Consistency())

    def __call__(self, batch: Batch) -> Tensor:
        (logits, _), (truth, _) = batch.split(batch.logits), batch.split(batch.truth)
        # Made on the device, since a CUDA graph can record no copy from the host.
        worlds = torch.eye(max(self.groups) + 1, device=logits.device)
        members = torch.stack([worlds[group] for group in self.groups])
        grouped = Batch(batch.noisy, group_scores(logits, members), truth @ members, worlds)
        return torch.stack([term(grouped) for term in self.terms]).sum()


def group_scores(logits: Tensor, members: Tensor) -> Tensor:
    """From logits [..., classes] to the log-probability of each group in `members` [classes, groups]."""
    return (logits.softmax(-1) @ members + 1e-30).log()


def estimated_radii(rates: Tensor, truth: Tensor, worlds: Tensor) -> Tensor:
    """A differentiable stand-in for each input's certified radius, in sigmas, from rates [inputs, atoms].

    An attack of one sigma moves each probit by at most one. With probits for weights, a rival therefore
    catches up at the weighted mean of the signed probits of the atoms that tell the two classes apart.
    """
    probits = math.sqrt(2) * torch.erfinv((1 - 2 * SMALLEST_RATE) * (2 * rates - 1))
    is_class = torch.arange(worlds.shape[1], device=worlds.device) < len(worlds)
    signs = (truth[:, None] - worlds).nan_to_num() * torch.where(is_class, 1.0, ATTRIBUTE_SCALE)
    totals = signs.abs().sum(-1)  # [inputs, classes]; 0 for the true class and 2 or more for a rival
    radii = (signs * probits[:, None]).sum(-1) / totals.clamp(min=1)
    return radii.masked_fill(totals == 0, torch.inf).amin(1)
