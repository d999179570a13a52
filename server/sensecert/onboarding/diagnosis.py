"""What a loaded pipeline can do, and which of its sensors the noise destroys: `sensecert check`."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import eq, ne

import numpy as np

from sensecert.certification.tentative import label_of_clean, largest_radius, tentative_proof
from sensecert.certifier import Certifier
from sensecert.datasets import Dataset
from sensecert.datasets.sensor_labels import answer_shares, votes_on
from sensecert.deadline import Stop
from sensecert.pipeline.sensors import Sensor
from sensecert.request import Request
from sensecert.sampling.adapting import adapt
from sensecert.sampling.narrowing import narrow
from sensecert_reasoning import MarkovNetwork

TIMING_SECONDS = 0.3
DRAWS_AN_EXAMPLE = 64


@dataclass(frozen=True)
class Capacity:
    name: str
    digest: str
    sigma: float
    shape: tuple[int, ...]
    inputs: dict[str, tuple[int, ...]]  # the shapes of the named ones
    parts: int
    provider: str
    workers: int
    batch: int
    noise_values: dict[str, int]  # for each model and noisy copy; fewer than the input has if narrowed
    tiles: dict[str, int]  # for each model: on how many slices of the input it runs
    unbatched: dict[str, str]  # the models that must run one draw at a time, and why
    faster_with_range: bool  # whether setting input.range could let a model draw fewer noise values
    classes: int
    answer: str | None
    gives_masks: bool
    atoms: int
    log10_worlds: float | None  # for Markov logic
    max_radius: float  # from unanimous votes
    seconds: float  # to draw all the samples, estimated from a short run


@dataclass(frozen=True)
class NoiseEffect:
    examples: int
    clean_accuracy: float | None  # None if the examples have no labels
    noisy_accuracy: float | None
    changed: int  # the examples whose smoothed label seems to differ from their clean one
    # For each sensor whose clean answers vary: how often a noisy draw keeps the clean answer, averaged over
    # those answers, and scaled so that 0 is chance and 1 is always.
    kept: dict[str, float]

    @property
    def collapsed(self) -> list[str]:
        return [name for name, share in self.kept.items() if share < 0.25]


def capacity(certifier: Certifier, request: Request) -> Capacity:
    pipeline, sampler = certifier.pipeline, certifier.sampler
    x = np.full(pipeline.input.shape, np.mean(pipeline.input.range or 0), np.float32)
    draw = sampler.pixel_votes if pipeline.pixels else sampler.count_votes
    draws, seconds = sampler.batch * sampler.device.workers.count // 2, 0.0
    while seconds < TIMING_SECONDS / 2:
        draws, start = max(2 * draws, 1), time.perf_counter()
        draw(x, draws, Stop())
        seconds = time.perf_counter() - start
    reasoner, runs = pipeline.reasoner, dict.fromkeys((s.model, s.window) for s in pipeline.sensors)
    return Capacity(
        name=pipeline.name,
        digest=pipeline.digest,
        sigma=pipeline.sigma,
        shape=pipeline.input.shape,
        inputs={name: spec.shape for name, spec in pipeline.input.named.items()},
        parts=len(pipeline.parts),
        provider=sampler.device.name,
        workers=sampler.device.workers.count,
        batch=sampler.batch,
        noise_values={network.name: math.prod(network.shape) for network in sampler.networks},
        tiles=Counter(model.path.name for model, _ in runs),
        unbatched={network.name: network.obstacle for network in sampler.networks if network.obstacle},
        faster_with_range=any(_would_narrow(network.sensors[0]) for network in sampler.networks),
        classes=len(pipeline.classes),
        answer=pipeline.answer,
        gives_masks=pipeline.pixels is not None,
        atoms=len(pipeline.atoms),
        log10_worlds=reasoner.log_worlds / math.log(10) if isinstance(reasoner, MarkovNetwork) else None,
        max_radius=largest_radius(pipeline, request),
        seconds=seconds * request.samples / draws,
    )


def _would_narrow(sensor: Sensor) -> bool:
    """Whether only its input's missing range keeps the noise from being narrowed."""
    if sensor.window.source.range:
        return False
    proto = sensor.model.load()
    return narrow(proto, adapt(proto, sensor), sensor.window.shape) is not None


def noise_effect(
    certifier: Certifier, dataset: Dataset, rows: Sequence[int], *, labelled: bool = True
) -> NoiseEffect:
    pipeline, sampler = certifier.pipeline, certifier.sampler
    clean = [sampler.clean_votes(dataset.input(row)) for row in rows]
    noisy = votes_on(certifier, dataset, rows, DRAWS_AN_EXAMPLE)

    before = [label_of_clean(pipeline, each) for each in clean]
    after = [tentative_proof(pipeline, each).answer for each in noisy]

    def accuracy(labels: list[str]) -> float | None:
        return float(np.mean(list(map(eq, labels, map(dataset.label, rows))))) if labelled else None

    kept = {}
    for unit in pipeline.units:
        ours, theirs = (np.array([answer_shares(each, unit) for each in votes]) for votes in (clean, noisy))
        answers = ours.argmax(axis=1)
        if len(seen := np.unique(answers)) > 1:
            share = np.mean([theirs[answers == answer, answer].mean() for answer in seen])
            name = pipeline.atoms[unit[0]] + (f" ... {pipeline.atoms[unit[-1]]}" if len(unit) > 1 else "")
            kept[name] = float((share - 1 / len(seen)) / (1 - 1 / len(seen)))
    return NoiseEffect(len(rows), accuracy(before), accuracy(after), sum(map(ne, before, after)), kept)
