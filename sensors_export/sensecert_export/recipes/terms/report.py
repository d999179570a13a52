"""What one run measures, and the tables over all seeds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

import numpy as np

from sensecert.evaluation.tables import Table, percents
from sensecert_export.recipes.terms.certifying import SHIFTS, Tagging
from sensecert_export.recipes.terms.reviews import KINDS
from sensecert_reasoning.arrays import Bools


class Result(TypedDict):
    sentences: dict[str, int]  # how many served each purpose
    f1: dict[str, list[float]]  # by method, a score for each kind
    certified: dict[
        str, dict[str, list[float]]
    ]  # by reasoning and by what is counted, a share for each shift


def certified_shares(taggings: Sequence[Tagging], true_tags: Sequence[Bools]) -> dict[str, list[float]]:
    """Most words are in no term and easy to tag, so those in true terms are also counted apart."""
    kept = [tagging.certified for tagging in taggings]
    right = [
        certified & (tags == true).all(axis=(1, 2))[:, None]
        for (tags, certified), true in zip(taggings, true_tags, strict=True)
    ]
    counted = {
        "tags": np.concatenate(kept),
        "sentences": np.array([each.all(axis=0) for each in kept]),
        "right tags": np.concatenate(right),
        "right tags in terms": np.concatenate(right)[np.concatenate(true_tags).any(axis=(1, 2))],
        "right sentences": np.array([each.all(axis=0) for each in right]),
    }
    return {name: (each.sum(axis=0) / max(len(each), 1)).tolist() for name, each in counted.items()}


def tables(results: Mapping[int, Sequence[Result]]) -> Iterator[Table]:
    """`results` has each seed's, by the percentage of labels. F1 is a mean, with its least and greatest."""
    for percent, runs in results.items():
        first, title = runs[0], f"{percent}% of the labels"
        yield Table([title, *first["sentences"]], [["sentences", *map(str, first["sentences"].values())]])
        scores = {method: 100 * np.array([run["f1"][method] for run in runs]).T for method in first["f1"]}
        yield Table(
            [f"{title}, F1", *map(str.lower, KINDS)],
            [
                [method, *(f"{cell.mean():.1f} ({cell.min():.1f} to {cell.max():.1f})" for cell in cells)]
                for method, cells in scores.items()
            ],
        )
        yield Table(
            [f"{title}, alternating, certified % at shift", *map("{:g}".format, SHIFTS)],
            [
                [f"{name}, {way}", *percents(np.mean([run["certified"][way][name] for run in runs], axis=0))]
                for way, shares in first["certified"].items()
                for name in shares
            ],
        )
