"""From a pipeline and inputs without labels to a finished folder."""

import logging
import math
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from sensecert.certification.tentative import label_of_clean
from sensecert.certifier import Certifier
from sensecert.datasets import Dataset
from sensecert.datasets.dataset import load_unlabelled
from sensecert.errors import DatasetError, InvalidRequestError, PipelineError
from sensecert.files.folders import require_free, scratch_in, staged_folder, writing_to
from sensecert.files.printing import printable
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline, load_pipeline
from sensecert.progress import counted
from sensecert.request import DEFAULT_ALPHA, DEFAULT_SAMPLES
from sensecert.sampling.votes import Votes
from sensecert.smoothing.gaussian import Gaussian
from sensecert_export.finishing.publishing import publish
from sensecert_export.hardening.denoiser import train_denoiser
from sensecert_export.hardening.folder import export_denoised, export_student, original_models, write_settings
from sensecert_export.hardening.holding_back import hold_back
from sensecert_export.hardening.outcome import Outcome, measure, subject
from sensecert_export.hardening.student import Course, teach
from sensecert_export.hardening.teacher import clean_answers, tolerated
from sensecert_export.hardening.view import View, Viewing
from sensecert_export.identity import fingerprint
from sensecert_export.losses import Consistency, CrossEntropy
from sensecert_export.networks import headed
from sensecert_export.steps.checkpoint import ANSWERS, RUNS, Checkpoint, resumable
from sensecert_export.training import Training, best_device
from sensecert_export.trunks import TRUNKS
from sensecert_reasoning.arrays import Ints

log = logging.getLogger(__name__)

LEAST_INPUTS = 20
TERMS = (CrossEntropy(), Consistency(3))
SIGMAS_A_RADIUS = 2  # more noise loses accuracy, and less needs nearly unanimous votes


@dataclass(frozen=True)
class Hardening:
    """The settings of `harden`, which are the options of the same names of its command."""

    keep_model: bool = False
    radius: float | None = None
    sigma: float | None = None
    network: str = "small"
    side: int = 32
    steps: int = 3000
    seed: int = 0
    examples: int = 500
    int8: bool | None = None

    def __post_init__(self) -> None:
        for name in ("radius", "sigma"):
            if (value := getattr(self, name)) is not None and not 1e-9 <= value <= 1e9:
                raise InvalidRequestError(f"{name} is {value}; it must be from 1e-9 to 1e9")
        if self.keep_model and self.int8:
            raise InvalidRequestError("int8 would change the model that --keep-model keeps; choose one")

    def noise_for(self, source: Pipeline) -> tuple[float, float]:
        """Sigma, and the radius to report on."""
        sigma = self.sigma or (self.radius / SIGMAS_A_RADIUS if self.radius else source.sigma)
        ceiling = Gaussian(sigma, 1).ceiling(DEFAULT_SAMPLES, DEFAULT_ALPHA)
        if (radius := self.radius or sigma) > ceiling:
            raise InvalidRequestError(
                f"sigma {sigma:g} proves radii up to {ceiling:.3g}, not {radius:g}; raise it or leave it out"
            )
        return sigma, radius


def harden(location: str | Path, inputs: Path, out: Path, settings: Hardening) -> Outcome:
    """Writes a pipeline at `out` that gives the clean answers of the one at `location`, under noise.

    `out` appears whole or not at all. Until then the state is kept in `out`.partial, for the same call.
    """
    require_free(out)
    source = load_pipeline(location)
    _require_supported(source)
    if settings.keep_model:
        original_models(source)  # so that one that cannot be rewritten fails now
    sigma, radius = settings.noise_for(source)
    view, data = View.of(source.input, settings.side, sigma), load_unlabelled(inputs, source.input)
    torch.manual_seed(settings.seed)
    student, views = headed(TRUNKS[settings.network], view.shape, len(source.atoms)), _views_of(data, view)
    identity = asdict(settings) | {"pipeline": source.digest, "data": fingerprint(views.numpy(), data.groups)}
    del identity["int8"], identity["examples"]  # they bear only on what follows the training

    with resumable(out, identity) as states, scratch_in(states) as scratch:
        with Certifier(source, workers=1) as teacher:
            answers = clean_answers(teacher, data, states / ANSWERS)
            try:
                taught, held = hold_back(
                    views, _first_answers(source, answers), data.groups, settings.examples
                )
            except DatasetError:
                (states / ANSWERS).unlink()  # other data must follow, so there is nothing to resume
                raise
            varying = tolerated(teacher, data, answers, np.flatnonzero(taught).tolist())

        device, rows = best_device(), torch.from_numpy(taught)
        course = Course(views[rows].to(device), torch.tensor(answers)[rows].to(device), source.sensors)
        # Behind a denoiser the student only helps, so it leaves half of the time for that.
        steps = math.ceil(settings.steps / 2) if settings.keep_model else settings.steps
        training = Training(view.sigma(sigma), steps, draws=2, terms=TERMS, augmentation=varying)
        log.info("teaching a student on %d inputs, with sigma %g (%s)", taught.sum(), sigma, device)
        teach(student, course, training, Checkpoint(states / f"{RUNS[0]}.pt"))
        network: nn.Module = Viewing(view, student)
        if settings.keep_model:
            log.info("training the denoiser")
            network = train_denoiser(student, view, course, training, Checkpoint(states / f"{RUNS[1]}.pt"))

        log.debug("exporting the network to ONNX")
        about, folder = subject(source, view, keep_model=settings.keep_model), scratch / "draft"
        with writing_to(states):
            folder.mkdir()
            sensors = (export_denoised if settings.keep_model else export_student)(folder, network, source)
            write_settings(folder, location, source, sensors, about, name=printable(out.name), sigma=sigma)
        labelled = _labelled(source, data, answers, held)
        if not settings.keep_model:
            publish(folder, folder := scratch / "finished", labelled, settings.int8)
        reported = dict(zip(source.atoms, answers[taught].max(axis=0) > 0.5, strict=True))
        outcome = Outcome(about, reported, measure(folder, labelled, radius))
        with staged_folder(out) as staged:
            shutil.copytree(folder, staged, dirs_exist_ok=True)
            (staged / "README.md").write_text("\n\n".join(outcome.paragraphs()) + "\n", "utf-8")
    return outcome


def _require_supported(source: Pipeline) -> None:
    found = {
        "named inputs": bool(source.input.named),
        "a sensor with reads or tiles": not all(sensor.window.is_whole for sensor in source.sensors),
        "a sticker table": bool(source.masking.table.model_fields_set),
    }
    for what in filter(found.get, found):
        raise PipelineError(f"{source.name} has {what}, which hardening cannot keep")


def _views_of(data: Dataset, view: View) -> torch.Tensor:
    """One at a time, since the inputs themselves may not fit in memory."""
    if len(data) < LEAST_INPUTS:
        raise DatasetError(f"found {len(data)} inputs; hardening needs {LEAST_INPUTS}, and thousands suit it")
    views = torch.empty(len(data), *view.shape)
    for row in counted("reading", range(len(data))):
        views[row] = view.shrink(torch.tensor(data.input(row))[None])[0]
    return views


def _first_answers(source: Pipeline, answers: Tensor) -> Ints:
    """The first sensor's, by which to spread what is held back. Answers that never vary are refused."""
    if ((answers > 0.5) == (answers[0] > 0.5)).all():
        raise DatasetError(
            f"{source.name} gives one answer on all {len(answers):,} inputs, and a student would give it on "
            "everything; check its mean, std and channels, or add other inputs"
        )
    first: Ints = answers[:, source.sensors[0].atoms].argmax(axis=1)
    return first


def _labelled(source: Pipeline, data: Dataset, answers: Tensor, rows: Ints) -> Dataset:
    """Some of the `data`, with the labels that the original gives them."""
    found = [label_of_clean(source, Votes(answers[row].astype(np.float64), 1)) for row in rows]
    classes, labels = np.unique(found, return_inverse=True)
    names = tuple(data.names[row] for row in rows)
    return Dataset(data.spec, tuple(classes.tolist()), names, labels, None, lambda at: data.input(rows[at]))
