"""Train with some signs held out, choose the trust on those, then train again on all of them."""

import logging
from pathlib import Path

import torch

from sensecert_export.dataset import Dataset
from sensecert_export.losses import Objective
from sensecert_export.networks import Convolution, SensorNetwork
from sensecert_export.pipeline_folder import write_pipeline
from sensecert_export.roadsign.card import model_card
from sensecert_export.roadsign.signs import KNOWLEDGE
from sensecert_export.training import Training, best_device, train
from sensecert_export.validation import Box, Validation, count_votes

log = logging.getLogger(__name__)

SHAPE = (3, 32, 32)
STEPS = 28_000
SAMPLES = 10_000
HOLD_OUT_EVERY = 5
# More weight on the radius gains little at 2 sigma and costs several points below 1 sigma.
OBJECTIVE = Objective(consistency=3.0, radius=8.0)


def network() -> SensorNetwork:
    """The road-sign network with random weights. `network().folded()` is the form that is exported."""
    # Channels come in sixteens, the width of an AVX-512 register.
    return SensorNetwork(
        side=SHAPE[-1],
        patch=4,
        stem_channels=16,
        convolutions=[Convolution(48, padding=1), Convolution(64), Convolution(96)],
        dense=[192, 128],
        classes=len(KNOWLEDGE.classes),
        attributes=len(KNOWLEDGE.attributes),
    )


def build(
    data: Dataset,
    folder: Path,
    sigma: float,
    *,
    steps: int = STEPS,
    samples: int = SAMPLES,
    checkpoints: Path | None = None,
) -> None:
    """Write a pipeline to `folder`, and both networks' weights and the validation votes to `checkpoints`."""
    if data.classes != KNOWLEDGE.classes:
        raise ValueError(f"the data's classes are {data.classes}; the recipe needs {KNOWLEDGE.classes}")
    if (shape := tuple(data.images.shape[1:])) != SHAPE:
        raise ValueError(f"the images have shape {shape}; the recipe needs {SHAPE}")
    training = Training(sigma, steps, objective=OBJECTIVE)
    for destination in filter(None, (folder, checkpoints)):
        destination.mkdir(parents=True, exist_ok=True)
    data = data.to(best_device())

    kept, held_out = data.split(HOLD_OUT_EVERY)
    trial = _trained(kept, training)
    log.info("validating on %d images", len(held_out))
    votes, labels = count_votes(trial.folded(), held_out.images, sigma, samples).cpu(), held_out.labels.cpu()
    validation = Validation(Box.from_votes(votes, samples), labels, KNOWLEDGE.worlds())
    trust = validation.best_attribute_trust()

    final = _trained(data, training)
    if checkpoints:
        torch.save(trial.cpu().state_dict(), checkpoints / "trial.pt")
        torch.save(final.cpu().state_dict(), checkpoints / "final.pt")
        torch.save({"votes": votes, "samples": samples, "labels": labels}, checkpoints / "votes.pt")
    write_pipeline(folder, final, KNOWLEDGE, shape=SHAPE, sigma=sigma, attribute_trust=trust)
    card = model_card(folder.resolve().name, data, held_out, training, validation, samples, trust)
    (folder / "README.md").write_text(card, encoding="utf-8")


def _trained(data: Dataset, training: Training) -> SensorNetwork:
    log.info("training on %d images (%s)", len(data), data.images.device)
    torch.manual_seed(0)
    trained = network()
    train(trained, data, KNOWLEDGE, training)
    return trained
