"""Certified accuracy against radius, on axes that run from 0 to 100."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sensecert.certification.issuing.statement import in_grey_levels
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import KNOWLEDGE
from sensecert.inputs import InputSpec

POINTS = 400  # on each curve, however many examples there are
MOST_STEPS = 6  # between the ticks


@dataclass(frozen=True)
class Chart:
    ticks: list[tuple[float, float | None]]  # evenly spaced radii, each also in grey levels
    right: dict[str, str]  # by variant, the points of an SVG polyline
    wrong: str  # the same for the pipeline's labels that are certified but wrong


def chart(trial: Trial, spec: InputSpec) -> Chart:
    ticks = _ticks(max(v.radius for verdicts in trial.verdicts.values() for v in verdicts) or 1.0)

    def curve(variant: str, *, right: bool) -> str:
        pairs = zip(trial.verdicts[variant], trial.records, strict=True)
        radii = np.sort([v.radius for v, r in pairs if v.holds and v.is_right(r.truth) == right])
        across = np.linspace(0, 1, POINTS + 1)
        shares = (len(radii) - np.searchsorted(radii, across * ticks[-1])) / len(trial.records)
        return " ".join(f"{100 * x:g},{100 - 100 * y:.2f}" for x, y in zip(across, shares, strict=True))

    return Chart(
        [(tick, in_grey_levels(tick, spec)) for tick in ticks],
        {name: curve(name, right=True) for name in trial.verdicts},
        curve(KNOWLEDGE, right=False),
    )


def _ticks(largest: float) -> Sequence[float]:
    """Round numbers from 0 to just past `largest`."""
    unit = 10.0 ** math.floor(math.log10(largest / MOST_STEPS))
    step = next(unit * each for each in (1, 2, 2.5, 5, 10, 20) if unit * each * MOST_STEPS > largest)
    return [float(f"{step * i:.6g}") for i in range(math.floor(largest / step) + 2)]
