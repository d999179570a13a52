"""One binary sensor for each pair of classes, and rules by which a class must win all of its own.

With one class sensor, every draw that any rival wins counts against the label. A pair's sensor counts
only the draws in which this one rival leads, so the radius is set by the nearest rival and not by their sum.
The pairs are differences of scores that the graph has already, so they need no training.
"""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from sensecert.errors import PipelineError
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.sensors import Sensor
from sensecert.transforms.graphs import Graph, write_derived
from sensecert.writing import scores_of
from sensecert_export.folding import TINY, load_foldable, log_marginals
from sensecert_reasoning import MarkovNetwork, Trust, exactly_one, quote_atom

FILE, CLASSES, PAIRS = "paired.onnx", "class_scores", "pair_leads"
MAX_CLASSES = 50  # 1,225 pairs; the time to reason grows with the cube of the classes
# So steep that a pair which is won at all counts as won outright, and adds nothing against its winner.
PAIR_TRUST = {"scale": 1e4}
# The class sensor only breaks ties, and stays as the baseline on the same draws.
CLASS_TRUST = {"floor": 0.01, "ceiling": 0.99}
SHARPNESS = 1e4  # on a lead, so that a soft vote is all but whole unless the scores tie
LARGEST = 1e30  # scores are clipped to this, so that two infinite ones tie


def pair_pipeline(
    location: str | Path, out: Path, trust: Trust | None = None, *, rules: bool = True, ties: bool = True
) -> None:
    """Writes to `out` a copy of a pipeline with a sensor for each pair of classes, for larger radii.

    Each compares its classes' probabilities under the rules, or without `rules` the class sensor's scores.
    With `ties`, two equal scores give each class half a vote. Without, the later class gets it whole, which
    would bias a model that gives all its losers one score, but the intervals are a little tighter.
    """
    pipeline = load_foldable(location)
    require_few_classes(len(pipeline.classes))
    own = _class_sensor(pipeline)
    if rules:
        graph = Graph(pipeline.sensors, pipeline.input.shape)
        compared = log_marginals(graph, pipeline, trust or pipeline.trust)
        scores = _in_class_order(graph, pipeline, own) if own else compared
    elif own:
        graph = Graph([own], pipeline.input.shape)
        scores = _in_class_order(graph, pipeline, own)
        compared = graph.add("Log", graph.add("Clip", scores, TINY)) if own.probabilities else scores
    else:
        raise PipelineError(f"{pipeline.name}: found no categorical sensor of just the classes to compare")

    indices = np.transpose(list(combinations(range(len(pipeline.classes)), 2)))
    finite = graph.add("Clip", compared, -LARGEST, LARGEST)
    firsts, seconds = (
        graph.add("Gather", finite, graph.constant(each, np.int64), axis=1) for each in indices
    )
    pairs = _pairs(pipeline.classes)
    graph.expose(scores, CLASSES, len(pipeline.classes))
    graph.expose(graph.add("Mul", graph.add("Sub", firsts, seconds), SHARPNESS), PAIRS, len(pairs))
    of_classes = {"scores": scores_of(own) if own else "logits", **CLASS_TRUST}
    of_pairs = {"scores": "logits", **PAIR_TRUST} | ({"smoothing": "soft"} if ties else {})
    sensors = [
        {"model": FILE, "output": CLASSES, "kind": "categorical", "atoms": pipeline.classes, **of_classes},
        {"model": FILE, "output": PAIRS, "kind": "binary", "atoms": list(pairs), **of_pairs},
    ]
    # A search could tighten only the reported marginals, and would take seconds.
    tables = {"search_budget": 0, "sensors": sensors}
    source = pipeline if rules else _without_rules(pipeline)
    write_derived(source, out, graph, FILE, tables, _rules(pipeline, pairs), compare=trust is None)


def _without_rules(pipeline: Pipeline) -> Pipeline:
    """The pipeline that follows its class sensor alone."""
    network = MarkovNetwork(exactly_one(pipeline.classes), pipeline.atoms)
    trust = Trust.scaled(np.ones(len(pipeline.atoms)))
    return replace(pipeline, trust=trust, reasoner=network)


def _pairs(classes: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    pairs: dict[str, tuple[str, str]] = {}
    for first, second in combinations(classes, 2):
        name = f"{first} beats {second}"
        while name in pairs or name in classes:
            name += "'"
        pairs[name] = first, second
    return pairs


def require_few_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise PipelineError(f"found {count} classes; pairing takes at most {MAX_CLASSES}")


def _class_sensor(pipeline: Pipeline) -> Sensor | None:
    classes = set(pipeline.classes)
    return next(
        (s for s in pipeline.sensors if s.categorical and set(pipeline.atoms[s.atoms]) == classes), None
    )


def _in_class_order(graph: Graph, pipeline: Pipeline, sensor: Sensor) -> str:
    columns = [pipeline.atoms[sensor.atoms].index(name) for name in pipeline.classes]
    return graph.add("Gather", graph.scores(sensor), graph.constant(columns, np.int64), axis=1)


def _rules(pipeline: Pipeline, pairs: dict[str, tuple[str, str]]) -> str:
    lines = [f"exactly_one({', '.join(map(quote_atom, pipeline.classes))}).", ""]
    lines.append("// Pairs: a class wins each of its own, and says nothing of the others.")
    for name, (first, second) in pairs.items():
        lines += [
            f"{quote_atom(first)} => {quote_atom(name)}.",
            f"{quote_atom(second)} => !{quote_atom(name)}.",
        ]
    return "\n".join(lines) + "\n"
