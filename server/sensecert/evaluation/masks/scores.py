"""The figures of an evaluation of masks. Each counts only the pixels that the data labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sensecert.evaluation.records import Record
from sensecert.evaluation.tables import Table, percents
from sensecert.images.masks import NO_LABEL
from sensecert.pipeline.pixels import Labels
from sensecert.results import PipelineInfo

COLUMNS = ("right", "wrong", "right group", "wrong group", "abstains")


@dataclass(frozen=True)
class PixelScores:
    """Shares of some pixels, by what they were certified as. The first five add up to 1."""

    right: float  # the certified pixel accuracy
    wrong: float
    right_group: float
    wrong_group: float
    abstains: float
    pixels: int


@dataclass(frozen=True)
class MaskSummary:
    pipeline: str
    digest: str
    examples: int
    radius: float  # 0 if no pixel was certified
    overall: PixelScores
    by_class: dict[str, PixelScores]  # of those that the data has
    mean_iou: float  # over those classes; a pixel without a certified class is missed
    rescued: float  # the share of the pixels without a certified class that have a certified group
    failures: list[dict[str, str]]  # examples without a certificate, whose pixels abstain

    @property
    def table(self) -> Table:
        rows = [("all", self.overall), *self.by_class.items()]
        shares = ([name, *percents(list(vars(each).values())[: len(COLUMNS)])] for name, each in rows)
        return Table(["% of pixels", *COLUMNS], list(shares))

    @property
    def text(self) -> str:
        return (
            f"{self.examples:,} masks, certified at radius {self.radius:g}. "
            f"The mean IoU is {self.mean_iou:.1%}. Groups remove {self.rescued:.1%} of the abstentions."
        )


def summarise(info: PipelineInfo, records: Sequence[Record], truths: Iterable[Labels]) -> MaskSummary:
    count, values = len(info.classes), NO_LABEL + 1
    confusion, names = np.zeros((values, values), np.int64), info.classes
    for record, truth in zip(records, truths, strict=True):
        mask = record.certificate.mask if record.certificate else None
        names, found = (mask.names, mask.array()) if mask else (names, NO_LABEL)
        cells = truth.astype(np.intp) * values + found
        confusion += np.bincount(cells.ravel(), minlength=values**2).reshape(values, values)

    columns = np.full((count, values), COLUMNS.index("wrong group"))
    for index in range(count):
        groups = {level.labels[index] for level in info.levels}.intersection(names)
        columns[index, [names.index(group) for group in groups]] = COLUMNS.index("right group")
    columns[:, :count], columns[:, NO_LABEL] = 1 - np.eye(count), COLUMNS.index("abstains")
    totals = np.stack(
        [(confusion[:count] * (columns == each)).sum(axis=1) for each in range(len(COLUMNS))], 1
    )

    def scores(pixels: Sequence[int]) -> PixelScores:
        right, wrong, right_group, wrong_group, abstains = (each / max(sum(pixels), 1) for each in pixels)
        return PixelScores(right, wrong, right_group, wrong_group, abstains, sum(pixels))

    overall, present = scores(totals.sum(axis=0).tolist()), np.flatnonzero(totals.sum(axis=1))
    unions = totals.sum(axis=1) + confusion[:count, :count].sum(axis=0) - totals[:, 0]
    grouped = overall.right_group + overall.wrong_group
    return MaskSummary(
        info.name,
        info.digest,
        len(records),
        max((record.certificate.radius for record in records if record.certificate), default=0.0),
        overall,
        {info.classes[index]: scores(totals[index].tolist()) for index in present},
        float((totals[present, 0] / unions[present]).sum() / max(len(present), 1)),
        grouped and grouped / (grouped + overall.abstains),
        [{"input": record.input, "error": record.error} for record in records if record.error],
    )
