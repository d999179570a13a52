"""Whether a model's outputs, when it runs, are what its sensors declare."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensecert.errors import PipelineError
from sensecert.inputs import Tensor
from sensecert.pipeline.reading.labels import Label, counts_from_zero
from sensecert.pipeline.reading.ranges import SLACK
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.probing import Row, Run, spread, spread_to_boundaries

TIE, COARSE_TIE = 1e-5, 1e-2  # of the scores' size; rounding may decide a closer vote either way
CROPS = (
    "A detector cannot be certified: certify a classifier on its crops, with regions() and certify_batch()"
)
NEITHER = "export its logits or its probabilities"


def check_outputs(sensors: Sequence[Sensor], probe: Tensor, run: Run) -> None:
    """Refuse sensors of one model that misread it. `probe` holds a few inputs."""
    if sensors[0].segments:
        return  # `PixelReader` checks it
    for sensor, scores in zip(sensors, run(probe[0], [sensor.output for sensor in sensors]), strict=True):
        place, output, atoms = sensor.place, sensor.output, sensor.atoms.stop - sensor.atoms.start
        if scores.dtype.kind != "f":
            raise PipelineError(f"{place}.output: {output!r} is {scores.dtype}, not scores")
        if (sensor.categorical or sensor.gives_classes) and (fault := why_no_classes(sensor, scores)):
            raise PipelineError(f"{place}.output: {output!r} {fault}")
        if scores.size != atoms:
            raise PipelineError(f"{place}.atoms: {output!r} has {scores.size} columns for {atoms} atoms")
        if fault := doubt_about_scores(sensor, probe, run):
            raise PipelineError(f"{place}.scores: {output!r} {fault}")
        for name in sensor.model.labels:
            if fault := quarrel_with_label(sensor, name, probe, run):
                raise PipelineError(f"{place}: {output!r} {fault}")


def why_no_classes(sensor: Sensor, scores: NDArray[Any]) -> str | None:
    """Why one input's `scores` are no list of classes, if they are not."""
    if sensor.output in sensor.model.ranked and scores.size > 1:
        return "holds the top scores in order of size; export one score for each class"
    if scores.squeeze().ndim < 2:
        return None
    return (
        f"has the shape {list(scores.shape)} for one input, as a segmenter's or a detector's output has; "
        f'a segmenter needs decide = "pixel", which `init` writes if given --classes. {CROPS}'
    )


def doubt_about_scores(sensor: Sensor, probe: Tensor, run: Run, setting: str = "scores") -> str | None:
    """Why the scores may not be the logits or probabilities that they are read as, where that matters."""
    if sensor.categorical and not sensor.soft:
        return None  # the largest score is the largest on any scale
    span, rows = sensor.model.ranges[sensor.output], (row for (row,) in spread(run, probe, [sensor.output]))
    binary, unsettled = not sensor.categorical, f'set {setting} to "logits" or "probabilities"'
    if sensor.probabilities:
        if binary and span.high <= 0.5 and not sensor.scores_declared:
            return f"is never above 0.5, so its scores may not be probabilities; {unsettled}"
        if span.in_unit_interval or all(within_unit_interval(row).all() for row in rows):
            return None
        if sensor.scores_declared:
            return "leaves [0, 1], so its scores are no probabilities"
        return f"is made from probabilities, but leaves [0, 1] as percentages do; {NEITHER}"
    if binary and not span.signed:
        if span.squashed and span.in_unit_interval:
            return f"holds probabilities, which as logits would always vote true; set {setting} to say so"
        if span.squashed or (span.origin == "other" and not span.low <= 0 < span.high):
            return f"never changes sign, as with percentages and log-probabilities; {NEITHER}"
    if sensor.scores_declared:
        return None
    if binary and not span.signed:
        return f"never changes sign, so its scores may not be logits; {unsettled}"
    if _look_like_logits(rows, from_layer=sensor.categorical or span.origin == "linear"):
        return None
    return f"is not shown by its graph or its values to hold logits; {unsettled}"


def _look_like_logits(rows: Iterable[Row], *, from_layer: bool) -> bool:
    """A linear layer's outputs look like logits once any of them leaves [0, 1].

    Of other outputs, every column that is ever positive must leave it, and both signs must occur.
    """
    outside, positive, negative = np.zeros(1, bool), np.zeros(1, bool), False
    for row in rows:
        outside, positive = outside | ~within_unit_interval(row), positive | (row > 0)
        negative |= bool(row.min() < 0)
        if outside.any() if from_layer else (outside | ~positive).all() and positive.any() and negative:
            return True
    return from_layer and not positive.any()  # zeros vote the same either way


def within_unit_interval(scores: Row) -> NDArray[np.bool_]:
    return np.abs(scores - 0.5) <= 0.5 + SLACK


def quarrel_with_label(sensor: Sensor, name: str, probe: Tensor, run: Run) -> str | None:
    """How the sensor's vote differs from the model's own decision in the output `name`, if it does.

    Atoms that all have the label's own names are matched to its classes by name, and others by position.
    """
    label, atoms = sensor.model.labels[name], sensor.names
    if sensor.output not in (name, *label.scores):
        return None
    fault = f"does not vote as the model's own label {name!r} does"
    named = not label.is_index and set(atoms) <= set(label.names)
    if len(atoms) == len(label.names):
        moved = any(a != b and a in label.names for a, b in zip(atoms, label.names, strict=True))
        if moved and (
            sensor.output == name if named else not (label.is_index or counts_from_zero(label.names))
        ):
            return f"{fault}; its atoms are {list(label.names)}, in this order"
    if sensor.output == name:
        return None
    remedy = f'set output = "{name}", kind = "categorical" and atoms = {json.dumps(label.names)}'
    if sensor.output in label.pairs and (sensor.categorical or named):
        return f"has a column for each pair of classes, and {fault}; {remedy}"
    tie = COARSE_TIE if sensor.model.low_precision else TIE
    for decided, scores in spread_to_boundaries(run, probe, name, sensor.output):
        finite = scores.clip(-1e38, 1e38)
        leads = finite - (finite.max() if sensor.categorical else 0.5 * sensor.probabilities)
        if (truth := _atoms_that_hold(sensor, label, decided, leads, named=named)) is None:
            return None
        slack = tie * max(abs(finite.max()), 1)
        if (leads[truth] < -slack).any() or (not sensor.categorical and (leads[~truth] > slack).any()):
            single = decided.size == len(label.values)
            return f"{fault}; {remedy if single else 'export scores from which that label follows'}"
    return None


def _atoms_that_hold(
    sensor: Sensor, label: Label, decided: Row, leads: Row, *, named: bool
) -> NDArray[np.bool_] | None:
    """The atoms that the model's label says should get a vote. None if the label is about something else."""
    width = len(leads)
    if not label.values:
        return np.arange(width) == decided if sensor.categorical and decided.size == 1 else None
    hot = decided.reshape(-1, len(label.values)) > 0
    if hot.shape == (width, 2) and not sensor.categorical and not (named and width == 1):
        return hot[:, 1]  # a decision for each column
    if len(hot) > 1 or not (named or width == hot.size):
        return None
    truth: NDArray[np.bool_] = hot[0, [label.names.index(each) for each in sensor.names]] if named else hot[0]
    if sensor.categorical or hot.size == 2 > width:
        return truth
    # One-against-the-rest columns determine the label only where exactly one of them votes true.
    return truth if (leads > 0).sum() == 1 and width == hot.size else leads > 0
