"""From labelled inputs to a pipeline whose trust and rule weights suit its sensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sensecert.certification.confidence import Levels
from sensecert.certification.evidence import Evidence
from sensecert.certification.label.choice import estimated_weights
from sensecert.certifier import Certifier
from sensecert.datasets import Dataset, DatasetError
from sensecert.datasets.sensor_labels import votes_on
from sensecert.errors import InvalidRequestError, PipelineError
from sensecert.files.folders import require_free
from sensecert.pipeline.load import Pipeline, load_pipeline
from sensecert.progress import counted
from sensecert.request import DEFAULT_ALPHA, Request
from sensecert.sampling.devices.choice import Provider
from sensecert.sampling.votes import Votes
from sensecert.smoothing.gaussian import Gaussian
from sensecert.writing import write_pipeline
from sensecert_reasoning import MarkovNetwork, Place, parse_program
from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.learning import (
    Examples,
    FitMethod,
    Selection,
    TrustFitter,
    assign_folds,
    fit_rule_weights,
    reweighted,
    select_trust,
)

HOLD_OUT_ONE_IN = 5


@dataclass(frozen=True)
class FitSettings:
    """The options of `sensecert fit`."""

    radii: tuple[float, ...] = (0.0, 1.0, 2.0)  # in sigmas
    method: FitMethod = "margin"
    rule_weights: bool = False
    alpha: float = DEFAULT_ALPHA

    def __post_init__(self) -> None:
        Request(alpha=self.alpha)
        if not self.radii or not all(0 <= radius < math.inf for radius in self.radii):
            raise InvalidRequestError(f"radii is {list(self.radii)}; each must be finite and not negative")


@dataclass(frozen=True, eq=False)
class Fit:
    """The fitted trust and rule weights, and certified accuracy at each radius on the `held_out` rows.

    Accuracy is judged by the box alone, so a pipeline with pools may certify more.
    """

    selection: Selection
    rule_weights: dict[Place, float]
    held_out: Ints
    before: Floats
    after: Floats
    class_sensor_alone: Floats | None


def fit_pipeline(
    location: str | Path,
    data: Dataset,
    out: Path,
    settings: FitSettings,
    *,
    samples: int,
    provider: Provider = "auto",
    workers: int | None = None,
) -> Fit:
    """Count votes on `samples` draws of each example, fit, and write the new pipeline to the folder `out`."""
    # Sampling is the slow part, so all that can be refused is refused before it.
    pipeline = load_pipeline(location)
    require_free(out)
    require_reach(len(pipeline.atoms), samples, settings)
    _network_of(pipeline, settings)
    _hold_out(data.labels, data.groups)
    if (data.spec, data.classes) != (pipeline.input, pipeline.classes):
        raise DatasetError("load the dataset with the pipeline's own input and classes")
    for index in counted("reading the examples", range(len(data))):
        data.input(index)

    with Certifier(pipeline, provider=provider, workers=workers) as certifier:
        votes = votes_on(certifier, data, range(len(data)), samples)
    fit = fit_votes(pipeline, votes, data.labels, settings, data.groups)
    write_pipeline(location, out, fit.selection.trust, fit.rule_weights)
    return fit


def fit_votes(
    pipeline: Pipeline,
    votes: Sequence[Votes],
    labels: Ints,
    settings: FitSettings,
    groups: Ints | None = None,
) -> Fit:
    """Fit to votes already counted, on inputs that the sensors were not trained on, and write nothing."""
    network = _network_of(pipeline, settings)
    # Alpha is split evenly over both ends of every interval, so that one box serves every candidate trust.
    even = np.full(len(pipeline.atoms), settings.alpha / (2 * len(pipeline.atoms)))
    low, high = np.stack([Evidence(pipeline, row, Levels(even, even)).probits for row in votes], axis=1)
    examples = Examples(low, high, labels)
    held_out, rows = _hold_out(labels, groups)

    before, weights = network.decision(pipeline.classes), {}
    if settings.rule_weights:
        weights = _rule_weights(pipeline, network, [votes[row] for row in rows], labels[rows])
        network = MarkovNetwork(
            reweighted(network.rules, weights), network.sensed, network.interior, budget=network.budget
        )
    fitter = TrustFitter(network, pipeline.classes)
    selection = select_trust(
        fitter,
        examples[rows],
        settings.radii,
        pipeline.trust,
        method=settings.method,
        groups=None if groups is None else groups[rows],
    )
    test, radii, alone = examples[held_out], settings.radii, fitter.class_sensor_alone()
    return Fit(
        selection,
        weights,
        held_out,
        before=test.certified(before, pipeline.trust, radii).mean(axis=1),
        after=test.certified(fitter.decision, selection.trust, radii).mean(axis=1),
        class_sensor_alone=test.certified(fitter.decision, alone, radii).mean(axis=1) if alone else None,
    )


def _hold_out(labels: Ints, groups: Ints | None) -> tuple[Ints, Ints]:
    """The rows to report on, and the rows to fit."""
    try:
        held = assign_folds(labels, groups, HOLD_OUT_ONE_IN) == 0
    except ValueError as error:
        raise DatasetError(f"too little data to fit: {error}") from None
    return np.flatnonzero(held), np.flatnonzero(~held)


def require_reach(atoms: int, samples: int, settings: FitSettings) -> None:
    """Refuse radii that not even unanimous votes could prove."""
    reach = Gaussian(1, 1).ceiling(Request(samples).samples, settings.alpha / (2 * atoms))
    if max(settings.radii) >= reach:
        raise InvalidRequestError(
            f"{samples:,} unanimous votes prove only {max(reach, 0):.2f} sigma, short of the radius "
            f"{max(settings.radii):g}; draw more samples or fit to smaller radii"
        )


def _network_of(pipeline: Pipeline, settings: FitSettings) -> MarkovNetwork:
    if pipeline.decides_by_world:
        raise PipelineError(f'{pipeline.name}: only a pipeline with decide = "marginal" can be fitted')
    if not isinstance(network := pipeline.reasoner, MarkovNetwork):
        raise PipelineError(f"{pipeline.name}: only a pipeline with Markov logic rules can be fitted")
    if settings.rule_weights and all(rule.weight is None for rule in network.rules):
        raise PipelineError(f"{pipeline.name}: the pipeline has no soft rules, so no rule weights to fit")
    if settings.rule_weights and "sensecert" not in parse_program(pipeline.rules_text).dialects:
        raise PipelineError(
            f"{pipeline.name}: fitted rule weights can be written only in sensecert's own syntax"
        )
    return network


def _rule_weights(
    pipeline: Pipeline, network: MarkovNetwork, votes: Sequence[Votes], labels: Ints
) -> dict[Place, float]:
    """The maximum-likelihood weights at the sensors' present trust, where only the classes are observed."""
    observed = np.full((len(labels), len(network.atoms)), np.nan)
    classes = [network.atoms.index(name) for name in pipeline.classes]
    observed[:, classes] = labels[:, None] == np.arange(len(classes))
    sensors = np.stack([estimated_weights(pipeline, row) for row in counted("fitting rule weights", votes)])
    try:
        weights = fit_rule_weights(network, observed, sensors)
    except ValueError as error:
        raise PipelineError(f"cannot fit the rule weights to these labels: {error}") from None
    return {place: round(weight, 3) for place, weight in weights.items()}
