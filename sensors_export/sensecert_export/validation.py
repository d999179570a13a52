"""Certified accuracy on held-out images, quick enough to choose settings by.

These figures guide training; certificates come from the server.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn
from torch.nn import functional

from sensecert_export.training import add_noise

ALPHA = 0.001
COPIES_AT_ONCE = 10_000
CURVE = [quarter / 4 for quarter in range(11)]  # radii up to 2.5 sigma
LARGEST_LOSS = 0.0025  # of certified accuracy, at any radius on the curve


@dataclass(frozen=True)
class Trust:
    """A sensor's weight in the network of rules is scale * logit(floor + (ceiling - floor) * rate)."""

    scale: float = 1.0
    floor: float = 0.0
    ceiling: float = 1.0

    def weight(self, rate: Tensor) -> Tensor:
        return self.scale * (self.floor + (self.ceiling - self.floor) * rate).logit()


IGNORED = Trust(scale=0.0)
# All have a floor and a ceiling, so that no single attribute can overrule everything else.
TRUST_CANDIDATES = [
    Trust(scale, floor, 1 - floor) for scale in (0.1, 0.25, 0.5, 1.0) for floor in (0.02, 0.1)
]


@dataclass(frozen=True)
class Box:
    """Bounds on each atom's vote rate, as probits [images, atoms], that hold together at 1 - ALPHA."""

    lower: Tensor
    upper: Tensor

    @classmethod
    def from_votes(cls, votes: Tensor, samples: int) -> Self:
        """Clopper-Pearson, with ALPHA split over both sides of every atom."""
        level = ALPHA / (2 * votes.shape[1])
        counts = np.arange(1, samples + 1)
        lower = np.append(0.0, stats.beta.ppf(level, counts, samples + 1 - counts))  # by count, from 0
        probits = torch.special.ndtri(torch.tensor(lower, dtype=torch.float64, device=votes.device))
        return cls(lower=probits[votes], upper=-probits[samples - votes])


@torch.no_grad()
def count_votes(network: nn.Module, images: Tensor, sigma: float, samples: int) -> Tensor:
    """Votes [images, atoms] out of `samples` noisy copies of each image."""
    counts = []
    for chunk in torch.split(images, max(1, COPIES_AT_ONCE // samples)):
        class_logits, attribute_logits = network(add_noise(chunk, sigma, samples).flatten(0, 1))
        winners = functional.one_hot(class_logits.argmax(1), class_logits.shape[1])
        counts.append(torch.cat([winners, attribute_logits > 0], dim=1).view(len(chunk), samples, -1).sum(1))
    return torch.cat(counts)


@dataclass(frozen=True)
class Validation:
    """One network's votes on images that it was not trained on."""

    box: Box
    labels: Tensor  # [images]
    worlds: Tensor  # [classes, atoms]

    def certified(self, attribute_trust: Trust, radius: float) -> Tensor:
        """[images]: whether the true class beats every rival within `radius`, in units of sigma.

        The class sensor is trusted in full. A class is a single world, so its worst corner is known
        outright: the atoms that are true in it low, the others high.
        """
        is_true = self.worlds[self.labels] == 1
        rates = torch.special.ndtr(torch.where(is_true, self.box.lower - radius, self.box.upper + radius))
        classes, attributes = rates.tensor_split([len(self.worlds)], dim=1)
        weights = torch.cat([Trust().weight(classes), attribute_trust.weight(attributes)], dim=1)
        # A bound of 0 or 1 has infinite weight, which must outweigh all else yet cancel between two worlds.
        scores = weights.nan_to_num(nan=0, posinf=1e6, neginf=-1e6) @ self.worlds.double().T
        return (scores >= scores.gather(1, self.labels[:, None])).sum(1) == 1

    def certified_accuracy(self, attribute_trust: Trust, radius: float) -> float:
        return float(self.certified(attribute_trust, radius).double().mean())

    def best_attribute_trust(self) -> Trust:
        """The candidate that gains most over the class sensor alone, among those that never trail it far."""

        def curve(trust: Trust) -> Tensor:
            return torch.tensor([self.certified_accuracy(trust, radius) for radius in CURVE])

        alone = curve(IGNORED)
        gains = {trust: curve(trust) - alone for trust in TRUST_CANDIDATES}
        safe = {trust: float(gain.sum()) for trust, gain in gains.items() if gain.min() >= -LARGEST_LOSS}
        return max(safe, key=safe.__getitem__, default=IGNORED)
