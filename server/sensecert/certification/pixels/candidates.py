"""The labels that each pixel will try to prove, and the votes for them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensecert.certification.pixels.holm import votes_needed
from sensecert.images.masks import NO_LABEL
from sensecert.pipeline.pixels import Labels, Pixels

Counts = NDArray[np.uint32]  # [levels, pixels]
_AT_ONCE = 32  # draws that are counted together, so that a byte holds their sum


def choose(pixels: Pixels, maps: Iterable[Labels]) -> Labels:
    """Each pixel's labels [levels, pixels], from fewer than 256 draws, in batches [draws, pixels].

    It takes the best of the coarsest groups, and then the best within that. So its labels nest, and any
    label with most of the votes is among them.
    """
    votes = np.zeros((pixels.classes, pixels.count), np.uint8)
    for batch in maps:
        for index, row in enumerate(votes):
            row += (batch == index).sum(axis=0, dtype=np.uint8)
    ladder, allowed = pixels.ladder, np.ones(votes.shape, np.bool_)
    for rung in ladder[::-1]:
        totals = {label: votes[rung == label].sum(axis=0, dtype=np.uint8) for label in set(rung.tolist())}
        best = (np.stack([totals[label] for label in rung.tolist()]) * allowed).argmax(axis=0)
        allowed = rung[:, None] == rung[best]
    return ladder[:, best]


def count(pixels: Pixels, chosen: Labels, maps: Labels) -> Counts:
    """The draws of `maps` [draws, pixels] that vote for each of the `chosen` labels."""
    counts = np.zeros(chosen.shape, np.uint32)
    for first in range(0, len(maps), _AT_ONCE):
        some = maps[first : first + _AT_ONCE]
        differs = some != chosen[0]
        counts += len(some) - differs.view(np.uint8).sum(axis=0, dtype=np.uint8)
        if len(chosen) == 1:
            continue
        # Most votes are for the chosen class, and so for all its groups. Only the others are looked up.
        places = np.flatnonzero(differs)
        votes, where = some.take(places), places % pixels.count
        for rung, labels, row in zip(pixels.ladder[1:], chosen[1:], counts[1:], strict=True):
            row += np.bincount(where[rung[votes] == labels[where]], minlength=len(row)).astype(np.uint32)
    return counts


def settle(
    chosen: Labels, counts: Counts, draws: int, rate: float, alpha: float
) -> tuple[Labels, NDArray[Any]]:
    """Each pixel's finest label that the votes prove, and that label's votes."""
    labels, votes = np.full(chosen.shape[1], NO_LABEL, np.uint8), np.zeros_like(counts[0])
    needed = votes_needed(counts[0], draws, rate, alpha)
    for its_labels, its_votes in zip(chosen[::-1], counts[::-1], strict=True):
        np.copyto(labels, its_labels, where=its_votes >= needed)
        np.copyto(votes, its_votes, where=its_votes >= needed)
    return labels, votes
