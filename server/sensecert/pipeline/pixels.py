"""What a pipeline with `decide = "pixel"` can give each pixel: a class, or failing that a group of them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sensecert.errors import InvalidRequestError, PipelineError, blaming
from sensecert.images.masks import NO_LABEL
from sensecert.inputs import InputSpec
from sensecert.pipeline.manifest import Manifest
from sensecert.results import LevelInfo
from sensecert_reasoning import Rule

Labels = NDArray[np.uint8]

MAX_SCORES = 1 << 27  # pixels times classes, which one draw's scores hold at once
MAX_MAPS, MAX_MAP_BYTES = 512, 1 << 25  # in one call to a sampler
_KEYS = {"format", "name", "sigma", "decide", "classes", "rules", "levels", "interior", "input", "sensors"}
_SENSOR_KEYS = {"model", "output", "constants", "kind", "atoms", "scores", "mean", "std"}


@dataclass(frozen=True, eq=False)
class Pixels:
    shape: tuple[int, int]  # of the mask, which is that of the decoded image
    names: tuple[str, ...]  # the classes, and then their groups
    # [levels, classes]: each class's place in `names` at each level. The first level is the classes' own, and
    # each of the others joins groups of the one before.
    ladder: Labels

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def classes(self) -> int:
        return len(self.ladder[0])

    @property
    def most_draws(self) -> int:
        """How many a sampler may be asked for at once."""
        return min(MAX_MAPS, MAX_MAP_BYTES // self.count)


def pixels_of(
    manifest: Manifest,
    spec: InputSpec,
    classes: Sequence[str],
    rules: Iterable[Rule],
    levels: Sequence[LevelInfo],
) -> Pixels:
    """A segmenter's labels. A key that would have no effect is refused, so that nobody relies on it."""
    sensor, *others = manifest.sensors
    if idle := (manifest.model_fields_set - _KEYS) | (sensor.model_fields_set - _SENSOR_KEYS):
        raise PipelineError(f'{min(idle)}: this key does not go with decide = "pixel"')
    if others or sensor.kind != "categorical" or sensor.names != manifest.classes:
        raise PipelineError(
            "sensors: a mask needs one categorical sensor, whose atoms are the classes in order"
        )
    if soft := [rule for rule in rules if rule.weight is not None]:
        raise PipelineError(
            f"{soft[0].place}: a mask takes only its hierarchy from the rules, so none is soft"
        )
    with blaming("input", InvalidRequestError, raising=PipelineError):
        height, width = (spec.shape[axis] for axis in spec.image_axes("a mask"))
    rungs = nested_labels(classes, levels)
    names = tuple(dict.fromkeys(name for rung in rungs for name in rung))
    if len(names) > NO_LABEL:
        raise PipelineError(f"classes: found {len(names)} with their groups; a mask's limit is {NO_LABEL}")
    if height * width * len(classes) > MAX_SCORES:
        raise PipelineError(f"input.shape: its pixels times the classes exceed the limit of {MAX_SCORES:,}")
    return Pixels(
        (height, width), names, np.array([list(map(names.index, rung)) for rung in rungs], np.uint8)
    )


def nested_labels(classes: Sequence[str], levels: Sequence[LevelInfo]) -> list[Sequence[str]]:
    """Each class's label at each level, the finest first. One that a level leaves open keeps its last."""
    rungs = [classes]
    for level in sorted(levels, key=_pairs_joined):
        rung = [label or last for label, last in zip(level.labels, rungs[-1], strict=True)]
        if not any(level.labels):
            raise PipelineError(f"levels.{level.name}: the hard rules put no class in just one of its groups")
        joined = dict(zip(rungs[-1], rung, strict=True))
        if split := [last for last, label in zip(rungs[-1], rung, strict=True) if joined[last] != label]:
            raise PipelineError(f"levels.{level.name}: it splits {split[0]!r}, and a mask's levels must nest")
        rungs.append(rung)
    return rungs


def _pairs_joined(level: LevelInfo) -> int:
    return sum(level.labels.count(label) - 1 for label in level.labels if label)
