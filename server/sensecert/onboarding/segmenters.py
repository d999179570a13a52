"""Decides, for `sensecert init`, whether a model is a segmenter and which of its outputs is the mask."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sensecert.errors import PipelineError
from sensecert.inputs import InputSpec
from sensecert.onboarding.class_names import as_atoms, listed_names
from sensecert.onboarding.heads import BOXES, DENSE_TASKS, Head, start
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.segmenting import layout_of


def mask_head(template: Sensor, spec: InputSpec, scores: str, names: Sequence[str]) -> Head | None:
    """The first output that is a mask, if the model gives nothing but maps of its image.

    A shape alone might be a feature map's or a detector's, so the classes must be known: from `names`, or
    from what comes with the model. `scores` is as in `read_heads`.
    """
    model, lists = template.model, [names] if names else list(listed_names(template.model))
    detects = model.detects or model.metadata.get("task") in DENSE_TASKS
    if detects or not (spec.is_image and lists) or any(map(BOXES.search, model.outputs)):
        return None
    size = tuple(spec.shape[axis] for axis in spec.image_axes("a mask"))
    _, results = start(template, np.full(spec.shape, np.mean(spec.range or 0), np.float32))
    if any(result.squeeze().ndim < 2 for result in results.values()):
        return None
    faults = []
    for output in model.outputs:
        span = model.ranges[output]
        shown = "probabilities" if span.squashed and span.in_unit_interval else scores
        for atoms in map(as_atoms, lists):
            sensor = replace(template, output=output, names=tuple(atoms), scores_declared=bool(shown))
            try:
                layout_of(sensor, results[output], size)
            except PipelineError as fault:
                faults.append(fault)
            else:
                reason = "This matters only where one score stands for two classes."
                return Head(template.place, output, True, shown == "probabilities", reason, atoms)
    raise PipelineError(f"{model.path.name}: output {faults[0]}")
