"""From a sensor's scores to what it adds to its atoms' counts, on any device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensecert.errors import SensorError
from sensecert.pipeline.reading.ranges import SLACK
from sensecert.pipeline.sensors import Sensor

ScoreArray = NDArray[np.floating]  # [draws, atoms], or [draws, tiles, atoms]


def tally(sensor: Sensor, scores: ScoreArray, runs: Sequence[slice]) -> list[Any]:
    """For each run of the draws: its votes [atoms] or [tiles, atoms], or its sums of probabilities."""
    if sensor.soft and not sensor.probabilities:
        scores = _probabilities(scores.astype(np.float64), categorical=sensor.categorical)
    check_scores(sensor, scores)
    votes = scores.clip(0, 1) if sensor.soft else hard_votes(sensor, scores)
    if sensor.soft or not sensor.categorical:
        return [votes[run].sum(axis=0, dtype=np.float64) for run in runs]
    if (cells := scores[0].size) > scores.shape[-1]:
        votes += np.arange(0, cells, scores.shape[-1], like=scores)
    return [np.bincount(votes[run].ravel(), minlength=cells).reshape(scores.shape[1:]) for run in runs]


def hard_votes(sensor: Sensor, scores: ScoreArray) -> Any:
    """The column with the largest score, or for a binary sensor whether each column votes true."""
    return scores.argmax(axis=-1) if sensor.categorical else scores > (0.5 if sensor.probabilities else 0)


def check_scores(sensor: Sensor, scores: ScoreArray) -> None:
    if math.isnan(most := float(scores.max())):
        raise SensorError(f"output {sensor.output!r} was NaN for an altered copy of this input")
    # Rounding may take a softmax a little past 1. Anything more is a logit, which would always vote one way.
    if sensor.probabilities and (most > 1 + SLACK or scores.min() < -SLACK):
        raise SensorError(
            f"output {sensor.output!r} left [0, 1], though its scores are read as probabilities"
        )


def _probabilities(logits: ScoreArray, *, categorical: bool) -> Any:
    if not categorical:
        return (1 + np.tanh(logits / 2)) / 2
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
