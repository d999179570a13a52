"""Vote counts, and the interface of anything that produces them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from sensecert.deadline import Stop
from sensecert.inputs import Tensor
from sensecert.pipeline.masking import Masks, Pairs
from sensecert.pipeline.pixels import Labels
from sensecert_reasoning.arrays import Floats

Ballots = NDArray[
    np.int32
]  # [passes, votes]: a column for a categorical sensor, and 0 or 1 for a binary atom


@dataclass(frozen=True)
class Votes:
    counts: Floats  # [atoms]: the draws in which each atom was voted true
    draws: int

    @staticmethod
    def none(atoms: int) -> "Votes":
        return Votes(np.zeros(atoms), 0)

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(self.counts + other.counts, self.draws + other.draws)

    @property
    def frequencies(self) -> Floats:
        """Estimates that stay inside (0, 1). They choose what to try to prove, and prove nothing."""
        return (self.counts + 0.5) / (self.draws + 1)


class Sampler(Protocol):
    def count_votes(self, x: Tensor, draws: int, stop: Stop) -> Votes:
        """Votes on exactly `draws` copies of `x` under fresh Gaussian noise. Raises `StoppedError`."""
        ...

    def count_votes_at(self, inputs: Sequence[Tensor], draws: Sequence[int], stop: Stop) -> list[Votes]:
        """The same for several inputs at once, each with its own positive number of draws."""
        ...

    def clean_votes(self, x: Tensor, stop: Stop) -> Votes:
        """The votes on `x` itself, with no noise. They certify nothing. Raises `StoppedError`."""
        ...

    def pixel_votes(self, x: Tensor, draws: int, stop: Stop) -> Labels:
        """A segmenter's classes [draws, pixels] under fresh Gaussian noise. Raises `StoppedError`."""
        ...

    def masked_votes(self, x: Tensor, masks: Masks, pairs: Pairs, stop: Stop) -> Ballots:
        """The votes on `x` under each pair of masks, with no noise. Raises `StoppedError`."""
        ...
