"""The predictor and the certificate of PatchCleanser (Xiang et al. 2022), for several levels at once."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensecert.pipeline.masking import Masks, Pairs

METHOD = "double-masking"
MIN_STRIP = 16  # masks; the workers wait for each other after each strip

Labels = NDArray[np.object_]  # [passes, levels]
Run = Callable[[Pairs], Labels]


class Dissent(NamedTuple):
    """The masks of a pass that gives another label than the predictor's."""

    masks: frozenset[int]
    label: str


@dataclass
class Verdict:
    """What is known so far at one level."""

    label: str | None = None
    certified: bool = False
    dissent: Dissent | None = None

    def compare(self, pairs: Pairs, labels: Labels) -> None:
        if not self.dissent and len(others := np.flatnonzero(labels != self.label)):
            self.dissent = Dissent(frozenset(pairs[others[0]].tolist()), labels[others[0]])


def settle(verdicts: list[Verdict], masks: Masks, run: Run) -> None:
    """Find each level's label, and certify it if every pair of masks gives it.

    The `verdicts` are true at every step, so `run` may raise at a deadline.
    """
    singles = np.arange(len(masks)).repeat(2).reshape(-1, 2)
    first_round = run(singles)
    for verdict, label, labels in zip(
        verdicts, _predict(first_round, masks, run), first_round.T, strict=True
    ):
        verdict.label = label
        verdict.compare(singles, labels)
    for strip in _strips(masks):
        if all(verdict.dissent for verdict in verdicts):
            return
        pairs = _pairs(np.arange(strip[-1]), strip)
        if len(pairs := pairs[pairs[:, 0] < pairs[:, 1]]):
            for verdict, labels in zip(verdicts, run(pairs).T, strict=True):
                verdict.compare(pairs, labels)
    for verdict in verdicts:
        verdict.certified = not verdict.dissent


def _predict(first_round: Labels, masks: Masks, run: Run) -> list[str]:
    """The majority's label, unless a mask that disagrees keeps its own label under every second mask.

    Any two such masks share a pass, and so a label. A tie for the majority goes to the earliest mask.
    """
    majority = np.array([Counter(labels).most_common(1)[0][0] for labels in first_round.T], object)
    standing = first_round != majority  # [masks, levels]
    for strip in _strips(masks):
        if len(disagreeing := np.flatnonzero(standing.any(axis=1))):
            second_round = run(_pairs(disagreeing, strip)).reshape(len(disagreeing), len(strip), -1)
            standing[disagreeing] &= (second_round == first_round[disagreeing, None]).all(axis=1)
    return [
        next(iter(labels[stands]), label)
        for label, labels, stands in zip(majority, first_round.T, standing.T, strict=True)
    ]


def _strips(masks: Masks) -> Iterator[NDArray[np.intp]]:
    """The masks in runs, each of which fills whole batches when it is paired with one other mask."""
    width = masks.rows * -(-MIN_STRIP // masks.rows)
    return (np.arange(first, min(first + width, len(masks))) for first in range(0, len(masks), width))


def _pairs(first: NDArray[np.intp], second: NDArray[np.intp]) -> Pairs:
    return np.column_stack([first.repeat(len(second)), np.tile(second, len(first))])
