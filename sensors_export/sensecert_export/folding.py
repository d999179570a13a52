"""The reasoner inside the graph: one categorical sensor, so that the whole pipeline is smoothed at once.

For each draw, every sensor's probability passes through its trust, and the graph sums over the worlds to
give the log marginal of each class. The result is another classifier, and its certificates are about it.
"""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sensecert.errors import PipelineError
from sensecert.pipeline.load import Pipeline, load_pipeline
from sensecert.pipeline.sensors import Sensor
from sensecert.transforms.graphs import Graph, write_derived
from sensecert_reasoning import MarkovNetwork, Trust, Worlds
from sensecert_reasoning.arrays import Floats

FILE, OUTPUT = "folded.onnx", "log_marginals"
NEVER = -1e30  # the log of 0, kept finite so that no difference is NaN
TINY = 1e-30  # what a sensor's probability of exactly 0 counts as


def fold_pipeline(location: str | Path, out: Path, trust: Trust | None = None) -> None:
    """Writes to `out` a copy of a pipeline whose one model also does the reasoning, on every noisy sample.

    The copy is checked to agree with the original, unless `trust` replaces the original's.
    """
    pipeline = load_foldable(location)
    graph = Graph(pipeline.sensors, pipeline.input.shape)
    graph.expose(log_marginals(graph, pipeline, trust or pipeline.trust), OUTPUT, len(pipeline.classes))
    sensor = {"model": FILE, "kind": "categorical", "scores": "logits", "atoms": pipeline.classes}
    write_derived(pipeline, out, graph, FILE, {"sensors": [sensor]}, compare=trust is None)


def load_foldable(location: str | Path) -> Pipeline:
    pipeline = load_pipeline(location)
    if pipeline.decides_by_world:
        raise PipelineError(f'{pipeline.name}: a pipeline with decide = "world" cannot be folded or paired')
    return pipeline


def log_marginals(graph: Graph, pipeline: Pipeline, trust: Trust) -> str:
    """Adds the reasoner to a graph of the pipeline's sensors. The value is [batch, classes]."""
    network = pipeline.reasoner
    if not isinstance(network, MarkovNetwork):
        raise PipelineError(f"{pipeline.name}: only a pipeline with Markov logic rules can be folded")
    worlds = listed_worlds(network, pipeline.name)
    logs = [_log_probabilities(graph, sensor) for sensor in pipeline.sensors]
    true, false = (graph.add("Concat", *side, axis=1) for side in zip(*logs, strict=True))

    span = _log(trust.ceiling - trust.floor)
    held_true = _log_add(graph, _log(trust.floor), graph.add("Add", true, span))
    held_false = _log_add(graph, _log(1 - trust.ceiling), graph.add("Add", false, span))
    # Where floor and ceiling meet at 0 or 1 the weight is infinite, and would swamp the sums.
    logits = graph.add("Clip", graph.add("Sub", held_true, held_false), -1e4, 1e4)
    holds = worlds.values[:, : len(network.sensed)] * trust.scale
    scores = graph.add("LogSoftmax", graph.add("Gemm", logits, holds.T, worlds.penalty), axis=1)
    classes = [network.atoms.index(name) for name in pipeline.classes]
    return _log_sums(graph, scores, worlds.values[:, classes].T)


def listed_worlds(network: MarkovNetwork, name: str) -> Worlds:
    if network.worlds is None:
        raise PipelineError(
            f"{name}: the rules allow too many worlds to list in a graph; folding takes 256, "
            "or four for each atom"
        )
    return network.worlds


def _log_add(graph: Graph, constant: Floats, value: str) -> str:
    gap = graph.add("Neg", graph.add("Abs", graph.add("Sub", value, constant)))
    return graph.add("Add", graph.add("Max", value, constant), graph.add("Softplus", gap))


def _log_sums(graph: Graph, values: str, members: ArrayLike) -> str:
    """From [batch, n] to [batch, sets]: the log-sum-exp over each row of the mask `members` [sets, n]."""
    second, last = (graph.constant([axis], np.int64) for axis in (1, 2))
    masked = graph.add("Add", graph.add("Unsqueeze", values, second), np.where(members, 0, NEVER))
    peak = graph.add("ReduceMax", masked, last)
    total = graph.add("ReduceSum", graph.add("Exp", graph.add("Sub", masked, peak)), last)
    return graph.add("Squeeze", graph.add("Add", peak, graph.add("Log", total)), last)


def _log_probabilities(graph: Graph, sensor: Sensor) -> tuple[str, str]:
    """log g and log (1 - g), each [batch, the sensor's atoms]."""
    scores = graph.scores(sensor)
    if sensor.probabilities:
        sides = (scores, graph.add("Sub", 1, scores))
        true, false = (graph.add("Log", graph.add("Clip", side, TINY)) for side in sides)
    elif sensor.categorical:
        true = graph.add("LogSoftmax", scores, axis=1)
        false = _log_sums(graph, true, 1 - np.eye(sensor.atoms.stop - sensor.atoms.start))
    else:
        sides = (graph.add("Neg", scores), scores)
        true, false = (graph.add("Neg", graph.add("Softplus", side)) for side in sides)
    return true, false


def _log(x: Floats) -> Floats:
    return np.log(x, out=np.full_like(x, NEVER), where=x > 0)
