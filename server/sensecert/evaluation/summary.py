"""The figures of a run. Every example is in every denominator, certified or not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sensecert.certification.confidence import Levels, clopper_pearson
from sensecert.datasets.answers import TRUTH_VALUES
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import BASELINES, KNOWLEDGE
from sensecert.request import Request
from sensecert.results import PipelineInfo
from sensecert.sampling.votes import Votes
from sensecert_reasoning.arrays import Bools, Floats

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
    wrong: list[float]  # certified that far, but with another label than the true one
    wrong_low: list[float]
    wrong_high: list[float]


@dataclass(frozen=True)
class EditScores:
    """One variant's figures under an edit, as fractions of the examples. They are named as in `Scores`."""

    accuracy: float
    accuracy_low: float
    accuracy_high: float
    wrong: float
    wrong_low: float
    wrong_high: float
    clean_accuracy: float  # with the true label, certified or not
    classes: dict[str, float]  # `accuracy`, by true class


@dataclass(frozen=True)
class Summary:
    """The figures of an evaluation, as in summary.json. `variants[KNOWLEDGE]` holds the pipeline's own.

    If only edits were measured, `radii`, `variants` and `classes` are empty.
    """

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
    edits: dict[str, dict[str, EditScores]] = field(default_factory=dict)  # by edit, then `LABEL` or a level


def summarise(
    info: PipelineInfo, request: Request, radii: Sequence[float], trials: Sequence[Trial]
) -> Summary:
    records = [record for trial in trials for record in trial.records]
    truths = np.array([record.truth for record in trials[0].records])
    classes = {c: truths == c for c in (TRUTH_VALUES if request.query else info.classes) if c in truths}
    outcomes = {
        name: _Outcomes(trial, name, radii)
        for trial in trials
        if not trial.threat.edit
        for name in trial.verdicts
    }
    alone = next(filter(None, map(outcomes.get, BASELINES)), None)
    gains = outcomes[KNOWLEDGE].accurate.astype(int) - alone.accurate if alone else None
    failures = {(record.row, record.error): record for record in records if record.error}.values()
    return Summary(
        pipeline=info.name,
        digest=info.digest,
        sigma=info.sigma,
        samples=request.samples,
        alpha=request.alpha,
        examples=len(truths),
        seconds=sum(record.certificate.seconds for record in records if record.certificate),
        radii=list(radii) if outcomes else [],
        variants={name: each.scores(np.ones(len(truths), bool)) for name, each in outcomes.items()},
        only_with_knowledge=None if gains is None else (gains > 0).sum(axis=0).tolist(),
        only_alone=None if gains is None else (gains < 0).sum(axis=0).tolist(),
        classes={
            truth: {name: each.scores(among) for name, each in outcomes.items()}
            for truth, among in classes.items()
            if outcomes
        },
        failures=[{"input": record.input, "error": str(record.error)} for record in failures],
        query=request.query,
        notes=[]
        if request.query
        else list(_notes(info, set(truths), unmatched=bool(outcomes) and not alone)),
        edits={
            trial.name: {name: _Outcomes(trial, name, [0]).under_edit(classes) for name in trial.verdicts}
            for trial in trials
            if trial.threat.edit
        },
    )


def _notes(info: PipelineInfo, truths: set[str], *, unmatched: bool) -> Iterator[str]:
    if unmatched and info.answer:
        yield f"Only the rules tell {info.answer}, so there is no answer without them to compare with."
    elif unmatched:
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
    def __init__(self, trial: Trial, variant: str, radii: Sequence[float]) -> None:
        verdicts, records = trial.verdicts[variant], trial.records
        holds = np.array([verdict.holds for verdict in verdicts])
        radius = np.array([verdict.radius for verdict in verdicts])
        self.right = np.array([v.is_right(r.truth) for v, r in zip(verdicts, records, strict=True)])
        self.certified = holds[:, None] & (radius[:, None] >= np.array(radii))  # [examples, radii]
        self.accurate = self.certified & self.right[:, None]
        self.wrong = self.certified & ~self.accurate
        self.radius = radius * self.right
        self.abstained = ~holds & np.array([record.certificate is not None for record in records])

    def scores(self, among: Bools) -> Scores:
        accuracy, accuracy_low, accuracy_high = _shares(self.accurate[among]).tolist()
        wrong, wrong_low, wrong_high = _shares(self.wrong[among]).tolist()
        return Scores(
            examples=int(among.sum()),
            accuracy=accuracy,
            accuracy_low=accuracy_low,
            accuracy_high=accuracy_high,
            ratio=self.certified[among].mean(axis=0).tolist(),
            average_radius=float(self.radius[among].mean()),
            abstentions=int(self.abstained[among].sum()),
            wrong=wrong,
            wrong_low=wrong_low,
            wrong_high=wrong_high,
        )

    def under_edit(self, classes: Mapping[str, Bools]) -> EditScores:
        accuracy, accuracy_low, accuracy_high = _shares(self.accurate).ravel().tolist()
        wrong, wrong_low, wrong_high = _shares(self.wrong).ravel().tolist()
        by_class = {truth: float(self.accurate[among].mean()) for truth, among in classes.items()}
        return EditScores(
            accuracy,
            accuracy_low,
            accuracy_high,
            wrong,
            wrong_low,
            wrong_high,
            float(self.right.mean()),
            by_class,
        )


def _shares(flags: Bools) -> Floats:
    """The share of the examples in each column of `flags`, then the two ends of its 95% interval."""
    counts = flags.sum(axis=0).astype(np.float64)
    tails = np.full(len(counts), TAIL)
    interval = clopper_pearson(Votes(counts, len(flags)), Levels(tails, tails))
    return np.array([counts / len(flags), interval.low, interval.high])
