"""Decides, for `sensecert init`, which of a model's outputs become sensors and how each is read."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensecert.errors import PipelineError, blaming
from sensecert.inputs import InputSpec, Tensor
from sensecert.onboarding.class_names import as_atoms, listed_names
from sensecert.pipeline.onnx_files import Model, declared_sizes
from sensecert.pipeline.reading.labels import counts_from_zero
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.adapting import adapt
from sensecert.sampling.batching.trace import needed_for
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.outputs import (
    CROPS,
    doubt_about_scores,
    quarrel_with_label,
    why_no_classes,
    within_unit_interval,
)
from sensecert.sampling.probing import Run, spread

DENSE_TASKS = ("detect", "obb", "pose", "segment")  # as Ultralytics names them
BOXES = re.compile(r"(^|[^a-z]|b)box(es)?$", re.IGNORECASE)


@dataclass
class Head:
    """One output of a model, and how `init` reads it as a sensor."""

    file: str
    output: str
    categorical: bool
    probabilities: bool
    reason: str  # why it is read as logits or as probabilities, in a sentence
    atoms: list[str] = field(default_factory=list)
    negation: str = ""  # of a single atom, if the model names that class too


def read_heads(
    template: Sensor, spec: InputSpec, scores: str, taken: set[str]
) -> tuple[list[Head], list[str]]:
    """The heads of the model that `template` runs, and the names of the feature maps that it also outputs.

    `scores` is "logits" or "probabilities" if the user has said which. `taken` has the atoms named so far.
    """
    model = template.model
    if model.detects or model.metadata.get("task") in DENSE_TASKS:
        raise PipelineError(f"{model.path.name} is a detector, which picks out objects. {CROPS}")
    low, high = spec.range or (-1.0, 1.0)
    probe = np.random.default_rng(0).uniform(low, high, (3, *spec.shape)).astype(np.float32)
    run, results = start(template, probe[0])
    sensors = {
        name: replace(template, output=name, names=("",) * result.size) for name, result in results.items()
    }
    unread = [name for name in results if results[name].dtype.kind == "f" and name not in model.labels]
    maps = _feature_maps(model, {name: results[name] for name in unread})
    unread = [name for name in unread if name not in maps]
    for name in unread:
        boxes = BOXES.search(name) and f"holds a detector's boxes. {CROPS}"
        if fault := boxes or why_no_classes(sensors[name], results[name]):
            raise PipelineError(f"{model.path.name}: output {name!r} {fault}")

    # A model's own label is read in place of its scores, unless they are sure to give the same votes.
    heads: dict[str, Head] = {}
    for name, label in model.labels.items():
        width = len(label.values)
        if width < 2 or results[name].size != width or not {*label.scores} <= {*unread}:
            continue
        widest = max((results[each].size for each in label.scores), default=0)
        if label.is_index and width == 2 and unread and widest not in (1, 2):
            continue  # a flag beside the scores, such as whether they are confident
        head = Head(template.place, name, True, True, "The model's own label, as a column for each class.")
        for output in label.largest_of:
            if results[output].size == width and not quarrel_with_label(sensors[output], name, probe, run):
                head = _read_scores(sensors[output], scores, probe, run, categorical=True)
                break
        head.atoms, heads[head.output] = list(label.names), head
        unread = [each for each in unread if each not in label.scores]
    # If a head is output as both logits and probabilities, read the latter, which also show its kind.
    by_source = {model.sources[n]: n for n in sorted(unread, key=lambda n: model.ranges[n].in_unit_interval)}
    for name in by_source.values():
        sizes = [
            (results[n].size, len(each.values)) for n, each in model.labels.items() if name in each.scores
        ]
        decided_apart = (2 * results[name].size, 2) in sizes  # by a label for each column
        heads[name] = _read_scores(sensors[name], scores, probe, run, False if decided_apart else None)
        heads[name].atoms = list(model.column_names[name])
    if not heads:
        for name, result in results.items():
            if fault := why_no_classes(sensors[name], result):
                raise PipelineError(f"{model.path.name}: output {name!r} {fault}")
        raise PipelineError(f"{model.path.name} has no output of scores; export its logits or probabilities")

    ordered, listed = [heads[name] for name in results if name in heads], list(listed_names(model))
    for head in sorted(ordered, key=lambda head: not head.categorical):
        own = tuple(head.atoms)
        lists = [*listed, own] if counts_from_zero(own) else [own, *listed]
        stem = model.path.stem if len(heads) == 1 else head.output
        _name_atoms(head, results[head.output].size, lists, stem, taken)
    return ordered, maps


def _feature_maps(model: Model, results: dict[str, NDArray[Any]]) -> list[str]:
    """The outputs of several axes from which a list of scores is computed. A detector's boxes are not."""
    dense = [name for name, result in results.items() if result.squeeze().ndim > 1]
    if not dense:
        return []
    nodes = needed_for(results.keys() - dense, model.load().graph)
    used = {value for node in nodes for value in node.input}
    return [name for name in dense if {name, model.sources[name]} & used and not BOXES.search(name)]


def start(sensor: Sensor, x: Tensor) -> tuple[Run, dict[str, NDArray[Any]]]:
    """The model behind the layers that a pipeline puts before it, and all its outputs for `x`."""
    model, device = sensor.model, Device(workers=1)
    proto, rows = model.load(), next(iter(declared_sizes(model.input)), None) or 1
    try:
        name = adapt(proto, sensor)
    except PipelineError as error:
        raise PipelineError(f"{model.path.name} {error}") from None

    def run(x: Tensor, outputs: list[str]) -> list[NDArray[Any]]:
        results = map(np.asarray, device.run(session, name, np.stack([x] * rows), outputs))
        return [np.asarray(each[0]) if each.shape[:1] == (rows,) else each for each in results]

    outputs = list(dict.fromkeys([*model.outputs, *model.labels]))
    fault = f"{model.path.name} does not run on an input of shape {list(x.shape)}"
    with blaming(fault, Exception, raising=PipelineError):  # onnxruntime's errors share no other base
        session = device.open_session(proto)
        return run, dict(zip(outputs, run(x, outputs), strict=True))


def _read_scores(sensor: Sensor, told: str, probe: Tensor, run: Run, categorical: bool | None) -> Head:
    """Decides what the scores are. By default a head is categorical unless its columns are independent."""
    model, width = sensor.model, len(sensor.names)
    span = model.ranges[sensor.output]
    rows = np.array([row for (row,) in spread(run, probe, [sensor.output])]).reshape(-1, width)
    bounded, totals = bool(within_unit_interval(rows).all() and rows.any()), rows.sum(axis=1)
    slack = 0.05 + model.low_precision * width / 512  # each quantised score is off by up to half a step
    shares = width > 1 and bounded and bool(np.all(np.abs(totals - 1) <= 0.05))

    if told and not (span.squashed and span.in_unit_interval):
        probabilities, reason = told == "probabilities", f"Its scores were declared to be {told}."
    elif span.in_unit_interval:
        probabilities, reason = True, "The graph keeps these scores between 0 and 1."
    elif shares or (bounded and span.squashed and span.low >= 0):
        probabilities, reason = True, "These scores stayed between 0 and 1 on every trial input."
    else:
        probabilities, reason = False, "Nothing keeps these scores between 0 and 1."
    # Columns stand alone if they are, or are made from, probabilities that do not share one whole.
    alone = span.origin == "sigmoid" and not span.signed and not shares
    if probabilities and not shares:
        alone = span.origin != "softmax" or bool(np.any(totals > 1 + slack))
    if categorical is None:
        categorical = width > 1 and not alone

    # The kind of an unlabelled head follows from its scores, so they are checked as for soft votes.
    trial = replace(sensor, categorical=categorical, probabilities=probabilities, scores_declared=bool(told))
    if fault := doubt_about_scores(replace(trial, soft=probabilities or bounded), probe, run, "--scores"):
        raise PipelineError(f"{model.path.name}: output {sensor.output!r} {fault}")
    return Head(sensor.place, sensor.output, categorical, probabilities, reason)


def _name_atoms(head: Head, width: int, lists: list[tuple[str, ...]], stem: str, taken: set[str]) -> None:
    """Names a head's atoms from the first list that fits, or by `stem` and a number, and updates `taken`."""
    stem = re.sub(r"\W+", "_", stem).strip("_") or "sensor"
    while taken & {stem, f"{stem}_0"}:
        stem += "_"
    fitting = (as_atoms(each) for each in lists if len(each) in (width, max(width, 2)))
    numbered = [stem] if width == 1 else [f"{stem}_{i}" for i in range(width)]
    names = next((each for each in fitting if not taken & set(each)), numbered)
    head.negation, head.atoms = "".join(names[:-width]), names[-width:]
    taken.update(names)
