"""From labelled inputs, rules and a network to a finished pipeline folder."""

import copy
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from sensecert.datasets import Dataset, DatasetError
from sensecert.errors import InvalidRequestError
from sensecert.files.folders import require_free, scratch_in, writing_to
from sensecert.files.printing import printable
from sensecert.fitting import HOLD_OUT_ONE_IN, Fit, FitSettings, fit_pipeline, require_reach
from sensecert.inputs import Tensor
from sensecert.pipeline.load import load_pipeline
from sensecert.writing import write_pipeline
from sensecert_export.finishing.fold_fitting import fit_folded_trust
from sensecert_export.finishing.onnx_export import export_pipeline
from sensecert_export.finishing.publishing import publish
from sensecert_export.folding import fold_pipeline, listed_worlds
from sensecert_export.identity import fingerprint, run_identity
from sensecert_export.knowledge import Knowledge
from sensecert_export.logic.weak_labels import train_in_stages
from sensecert_export.losses import ThroughGroups
from sensecert_export.networks import output_shape
from sensecert_export.pairing import pair_pipeline, require_few_classes
from sensecert_export.steps.checkpoint import RUNS, Checkpoint, resumable
from sensecert_export.stickers.trainer import add_sticker_model, require_room
from sensecert_export.training import Training, best_device, train
from sensecert_reasoning import MarkovNetwork, canonical_atom, parse_program
from sensecert_reasoning.arrays import Bools
from sensecert_reasoning.learning import assign_folds

log = logging.getLogger(__name__)

HELD_BACK = 3000  # about the most examples to hold back: enough to fit three numbers an atom


@dataclass(frozen=True)
class Finishing:
    """What `train_pipeline` does with the network once it is trained."""

    fit: bool = True
    """Hold some examples out of training, and fit the sensors' trust on them."""
    samples: int = 2000
    """The noisy samples for each held-out example. A folded or paired pipeline ignores this."""
    radii: tuple[float, ...] = FitSettings.radii
    """The radii to fit the trust for, in sigmas."""
    retrain: bool = False
    """After fitting, train again on all the data, and keep the trust."""
    fold: bool = False
    """Put the reasoner inside the model, as `fold_pipeline` does."""
    pair: bool = False
    """Fold, and add a sensor for each pair of classes, as `pair_pipeline` does."""
    sticker: int | None = None
    """Then train a second network, on masked images, to certify against stickers of up to this side."""
    int8: bool | None = None
    """Write int8 if that loses nothing. None means yes, unless a GPU trains, since int8 is slow on one."""

    @property
    def identity(self) -> dict[str, object]:
        """What a run must keep to resume. The precision is chosen afresh at its end."""
        return {name: value for name, value in asdict(self).items() if name != "int8"}


def train_pipeline(
    data: Dataset,
    knowledge: Knowledge,
    network: nn.Module,
    training: Training,
    out: str | Path,
    finishing: Finishing | None = None,
    unlabelled: Dataset | None = None,
) -> Fit | None:
    """Trains a copy of `network`, which gives logits [batch, knowledge.atoms], into a pipeline at `out`.

    `out` appears whole or not at all. Until then the state is kept in `out`.partial, and the same call
    resumes from there, given the same initial weights. `unlabelled` serves `training.logic` or
    `training.weak_labels`. Returns the fit of the trust, which only an unfolded pipeline with attributes has.
    """
    out, finishing = Path(out), finishing or Finishing()
    settings, folds = FitSettings(finishing.radii), finishing.fold or finishing.pair
    require_free(out)
    _require_a_match(data, knowledge, network)
    if finishing.pair:
        require_few_classes(len(knowledge.classes))
    if folds and (knowledge.levels or finishing.sticker is not None):
        raise InvalidRequestError("a pipeline with levels or a sticker model cannot be folded or paired")
    if folds and knowledge.rules is not None:
        rules = parse_program(knowledge.rules).ground(sensed=knowledge.atoms)
        listed_worlds(MarkovNetwork(rules, knowledge.atoms), out.name)
    extra = _unlabelled_inputs(unlabelled, data, training)
    training.require_suitable(data.spec)
    if finishing.sticker is not None:
        require_room(data.spec, finishing.sticker)
    for_levels = (ThroughGroups(level.of_class, training.terms) for level in knowledge.levels.values())
    training = replace(training, terms=(*training.terms, *for_levels))
    pooled = {atom for level in knowledge.levels.values() for atom in level.atoms}
    if unsensed := [atom for atom in knowledge.interior if atom not in pooled]:
        log.info(
            "no sensor for %s: the hard rules do not make them true for one class and false for another",
            ", ".join(unsensed),
        )
    everything = np.ones(len(data), dtype=np.bool_)
    held = _hold_back(data) if finishing.fit and knowledge.attributes else ~everything
    if held.any() and not folds:
        require_reach(len(knowledge.atoms), finishing.samples, settings)
    identity = run_identity(data, knowledge, network, training) | finishing.identity
    identity["unlabelled"] = fingerprint(extra)

    def trained(rows: Bools, folder: Path) -> tuple[nn.Module, Path]:
        log.info("training on %d examples (%s)", rows.sum(), best_device())
        fresh, checkpoint = copy.deepcopy(network), Checkpoint(states / f"{folder.name}.pt")
        inputs, labels = torch.from_numpy(data.inputs[rows]), torch.from_numpy(data.labels[rows])
        worlds, method = torch.from_numpy(knowledge.truth), train_in_stages if training.weak_labels else train
        method(fresh, inputs, labels, worlds, training, checkpoint, torch.from_numpy(extra))
        log.debug("exporting the network to ONNX")
        with writing_to(states):
            return fresh, export_pipeline(
                folder, printable(out.name), fresh, knowledge, data.spec, training.sigma
            )

    with resumable(out, identity) as states, scratch_in(states) as scratch:
        fit = None
        fresh, folder = trained(~held, scratch / RUNS[0])
        pipeline = load_pipeline(folder)
        trust = pipeline.trust
        if held.any():
            log.info("fitting trust on %d held-out examples", held.sum())
            examples = subset(data, held, knowledge)
            if folds:
                trust = fit_folded_trust(fresh, pipeline, examples, settings.radii)
            else:
                fit = fit_pipeline(
                    folder,
                    examples,
                    scratch / "fitted",
                    settings,
                    samples=finishing.samples,
                    workers=torch.get_num_threads(),
                )
                trust = fit.selection.trust
            if finishing.retrain:
                _, folder = trained(everything, scratch / RUNS[1])
        if finishing.sticker is not None:
            checkpoint = Checkpoint(states / f"{RUNS[2]}.pt")
            with writing_to(states):
                add_sticker_model(folder, data, knowledge, finishing.sticker, training, checkpoint)
        log.debug("writing the pipeline")
        finished = scratch / "finished"
        if finishing.pair:
            pair_pipeline(folder, finished, trust, rules=knowledge.rules is not None, ties=False)
        else:
            (fold_pipeline if finishing.fold else write_pipeline)(folder, finished, trust)
        publish(finished, out, replace(data, classes=knowledge.classes), finishing.int8, held)
    return fit


def _require_a_match(data: Dataset, knowledge: Knowledge, network: nn.Module) -> None:
    if tuple(map(canonical_atom, data.classes)) != knowledge.classes:
        raise DatasetError(f"the data's classes are {data.classes}; the knowledge has {knowledge.classes}")
    if unseen := [name for label, name in enumerate(data.classes) if label not in data.labels]:
        raise DatasetError(f"found no example of the class {unseen[0]!r}")
    if (found := output_shape(network, data.spec.shape)) != (2, len(knowledge.atoms)):
        raise InvalidRequestError(
            f"for a batch of 2 the network gave {found}; expected one tensor [2, {len(knowledge.atoms)}], "
            f"with the {len(knowledge.classes)} classes and then {list(knowledge.attributes)}"
        )


def _unlabelled_inputs(unlabelled: Dataset | None, data: Dataset, training: Training) -> Tensor:
    if unlabelled is None:
        if training.weak_labels:
            raise InvalidRequestError("weak labelling needs unlabelled inputs")
        return data.inputs[:0]
    if not (training.logic or training.weak_labels):
        raise InvalidRequestError("nothing would learn from the unlabelled inputs; choose a kind of logic")
    if unlabelled.spec != data.spec:
        raise DatasetError(f"the unlabelled inputs are {unlabelled.spec}; the labelled ones are {data.spec}")
    return unlabelled.inputs


def _hold_back(data: Dataset) -> Bools:
    """Chooses the held-out groups. Fitting splits them again, so too few are refused before training."""
    groups = len(data) if data.groups is None else len(np.unique(data.groups))
    if groups < HOLD_OUT_ONE_IN**2:
        raise DatasetError(
            f"found {groups} examples or groups of them; holding some back to fit trust needs "
            f"{HOLD_OUT_ONE_IN**2}, so add data or train without fitting"
        )
    one_in = max(HOLD_OUT_ONE_IN, min(len(data) // HELD_BACK, groups // HOLD_OUT_ONE_IN))
    held: Bools = assign_folds(data.labels, data.groups, one_in) == 0
    return held


def subset(data: Dataset, chosen: Bools, knowledge: Knowledge) -> Dataset:
    rows = np.flatnonzero(chosen)
    return replace(
        data,
        classes=knowledge.classes,
        names=tuple(data.names[row] for row in rows),
        labels=data.labels[rows],
        groups=None if data.groups is None else data.groups[rows],
        _read=lambda index: data.inputs[rows[index]],
    )
