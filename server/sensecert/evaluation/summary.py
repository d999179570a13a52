"""The figures of a run. Every example is in every denominator, certified or not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sensecert.certification.confidence import Levels, clopper_pearson
from sensecert.datasets.answers import TRUTH_VALUES
from sensecert.evaluation.records import Record
from sensecert.evaluation.variants import BASELINES, KNOWLEDGE, Verdict
from sensecert.request import Request
from sensecert.results import PipelineInfo
from sensecert.sampling.votes import Votes
from sensecert_reasoning.arrays import Bools

TAIL = 0.025  # on each side of a 95% interval


@dataclass(frozen=True)
class Scores:
    """One variant's figures on a set of examples. Each list holds a fraction of them for each radius."""

    examples: int
    accuracy: list[float]  # certified that far, with the true label
    accuracy_low: list[float]  # with `accuracy_high`, a 95% interval, if the examples are independent
    accuracy_high: list[float]
    ratio: list[float]  # certified that far, with any label
    average_radius: float  # where anything but the true label counts as 0
    abstentions: int


@dataclass(frozen=True)
class Summary:
    """The figures of an evaluation, as in summary.json. `variants[KNOWLEDGE]` holds the pipeline's own."""

    pipeline: str
    digest: str
    sigma: float
    samples: int
    alpha: float
    examples: int
    seconds: float  # of certification, in all
    radii: list[float]
    variants: dict[str, Scores]
    only_with_knowledge: list[int] | None  # at each radius, the examples that only this variant gets right
    only_alone: list[int] | None  # those that only the variant without rules gets right
    classes: dict[str, dict[str, Scores]]  # by true class, then by variant; empty for answers
    failures: list[dict[str, str]]
    query: str | None = None  # the formula whose truth was certified, in place of the label
    notes: Sequence[str] = ()  # what a reader must know of the rows, or of those that are missing


def summarise(
    info: PipelineInfo,
    request: Request,
    radii: Sequence[float],
    records: Sequence[Record],
    verdicts: Mapping[str, Sequence[Verdict]],
) -> Summary:
    truths = np.array([record.truth for record in records])
    failed = np.array([record.certificate is None for record in records])
    outcomes = {name: _Outcomes(each, truths, failed, radii) for name, each in verdicts.items()}
    ours, alone = outcomes[KNOWLEDGE], next(filter(None, map(outcomes.get, BASELINES)), None)
    return Summary(
        pipeline=info.name,
        digest=info.digest,
        sigma=info.sigma,
        samples=request.samples,
        alpha=request.alpha,
        examples=len(records),
        seconds=sum(record.certificate.seconds for record in records if record.certificate),
        radii=list(radii),
        variants={name: each.scores(np.ones_like(failed)) for name, each in outcomes.items()},
        only_with_knowledge=(ours.accurate & ~alone.accurate).sum(axis=0).tolist() if alone else None,
        only_alone=(alone.accurate & ~ours.accurate).sum(axis=0).tolist() if alone else None,
        classes={
            truth: {name: each.scores(truths == truth) for name, each in outcomes.items()}
            for truth in (TRUTH_VALUES if request.query else info.classes)
            if truth in truths
        },
        failures=[{"input": record.input, "error": record.error} for record in records if record.error],
        query=request.query,
        notes=[] if request.query else list(_notes(info, set(truths), compared=alone is not None)),
    )


def _notes(info: PipelineInfo, truths: set[str], *, compared: bool) -> Iterator[str]:
    if not compared and info.answer:
        yield f"Only the rules tell {info.answer}, so there is no answer without them to compare with."
    elif not compared:
        yield "Some classes have no sensor of their own, so there is no class sensor to compare with."
    for level in info.levels:
        open_in = [
            c for c, label in zip(info.classes, level.labels, strict=True) if not label and c in truths
        ]
        if not any(level.labels):
            yield f"No hard rule of Markov logic ties the level {level.name} to a class, so it has no row."
        elif open_in:
            yield f"Counted as wrong, since no hard rule gives their {level.name}: {', '.join(open_in)}."


class _Outcomes:
    def __init__(
        self, verdicts: Sequence[Verdict], truths: NDArray[np.str_], failed: Bools, radii: Sequence[float]
    ) -> None:
        answered = np.array([verdict.label is not None for verdict in verdicts])
        right = np.array([verdict.is_right(truth) for verdict, truth in zip(verdicts, truths, strict=True)])
        radius = np.array([verdict.radius for verdict in verdicts])
        self.certified = answered[:, None] & (radius[:, None] >= np.array(radii))  # [examples, radii]
        self.accurate = self.certified & right[:, None]
        self.radius, self.abstained = radius * right, ~answered & ~failed

    def scores(self, among: Bools) -> Scores:
        examples, counts = int(among.sum()), self.accurate[among].sum(axis=0).astype(np.float64)
        tails = np.full(len(counts), TAIL)
        interval = clopper_pearson(Votes(counts, examples), Levels(tails, tails))
        return Scores(
            examples=examples,
            accuracy=(counts / examples).tolist(),
            accuracy_low=interval.low.tolist(),
            accuracy_high=interval.high.tolist(),
            ratio=self.certified[among].mean(axis=0).tolist(),
            average_radius=float(self.radius[among].mean()),
            abstentions=int(self.abstained[among].sum()),
        )
