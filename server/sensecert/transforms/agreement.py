"""The check that a pipeline made from another still answers as its source does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sensecert.certification.tentative import tentative_proof
from sensecert.certifier import Certifier
from sensecert.datasets.sensor_labels import answer_shares
from sensecert.deadline import Stop
from sensecert.errors import PipelineError, SensorError, blaming
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.progress import counted
from sensecert.sampling.votes import Votes

DRAWS, PROBES = 64, 48
# The source counts as sure of a label that it certifies this far, in sigmas, and of a vote this frequent.
SURE_RADIUS, SURE_VOTE = 0.25, 0.9
# The share of sure answers that may change. Made-up inputs and single sensors are given more room.
STRICT, LOOSE = 0.05, 0.25


def require_agreement(source: Certifier, folder: Path, examples: Sequence[Tensor] = (), **where: Any) -> None:
    """Refuses `folder` unless it runs, and keeps the answers that `source` is sure of.

    Without `examples`, the inputs are made up. Sensors are compared too, where both have the same ones.
    """
    pipeline = source.pipeline
    votes: list[tuple[Votes, Votes]] = []
    with Certifier(folder, **where) as result:
        for x in counted("comparing with the source", examples if len(examples) else _probes(pipeline)):
            try:
                before = source.sampler.count_votes(x, DRAWS, Stop())
            except SensorError:
                continue
            with blaming("the result fails where its source does not", SensorError, raising=PipelineError):
                votes.append((before, result.sampler.count_votes(x, DRAWS, Stop())))

    changed = [
        tentative_proof(result.pipeline, after).answer != proof.answer
        for before, after in votes
        if (proof := tentative_proof(pipeline, before)).holds(SURE_RADIUS * pipeline.sigma)
    ]
    inputs = "examples" if len(examples) else "made-up inputs"
    _require_few(changed, STRICT if len(examples) else LOOSE, "the label", inputs)
    if (result.pipeline.atoms, result.pipeline.rules_text) == (pipeline.atoms, pipeline.rules_text):
        for unit in pipeline.units:
            answers = [[answer_shares(each, unit) for each in pair] for pair in votes]
            changed = [old.argmax() != new.argmax() for old, new in answers if old.max() >= SURE_VOTE]
            _require_few(changed, LOOSE, f"the sensor of {pipeline.atoms[unit[0]]!r}", inputs)


def _require_few(changed: list[bool], share: float, what: str, inputs: str) -> None:
    if sum(changed) > max(share * len(changed), len(changed) >= 4):  # one change in several may be chance
        raise PipelineError(
            f"the result disagrees with its source, so nothing was written: {what} changes on "
            f"{sum(changed)} of the {len(changed)} {inputs} on which the source is sure"
        )


def _probes(pipeline: Pipeline) -> list[Tensor]:
    """Random inputs of fine and coarse grain, within the input's range or else around the sensors' mean."""
    rng, shape, sensor = np.random.default_rng(0), pipeline.input.shape, pipeline.sensors[0]
    probes, bounds = [], pipeline.input.bounds
    for _ in range(PROBES):
        grain = [rng.integers(1, size + 1) if len(shape) > 1 else size for size in shape]
        cells = np.ix_(*(np.arange(size) * count // size for size, count in zip(shape, grain, strict=True)))
        if pipeline.input.range:
            x = rng.uniform(*pipeline.input.range, grain)
        else:
            spread = rng.choice([float(np.mean(sensor.std or 1)), 4 * pipeline.sigma, 16 * pipeline.sigma])
            x = rng.normal(np.mean(sensor.mean or 0), spread, grain)
        probes.append(x[cells].astype(np.float32).clip(*bounds))
    return probes
