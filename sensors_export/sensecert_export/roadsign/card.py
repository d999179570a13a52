"""The model card that goes with a road-sign pipeline."""

from importlib import resources

from sensecert_export.dataset import Dataset
from sensecert_export.training import Training
from sensecert_export.validation import ALPHA, IGNORED, Trust, Validation

RADII = (0.0, 0.12, 0.25, 0.5, 1.0)
REACH = 3  # about as far as 10,000 draws can certify, in units of sigma


def model_card(
    name: str,
    data: Dataset,
    held_out: Dataset,
    training: Training,
    validation: Validation,
    samples: int,
    trust: Trust,
) -> str:
    radii = [radius for radius in RADII if radius <= REACH * training.sigma]

    def row(attribute_trust: Trust) -> str:
        shares = (validation.certified_accuracy(attribute_trust, radius / training.sigma) for radius in radii)
        return " | ".join(f"{100 * share:.1f}" for share in shares)

    correct = validation.certified(trust, 0).double()
    by_class = sorted(
        (float(correct[validation.labels == label].mean()), data.classes[label])
        for label in set(validation.labels.tolist())
    )
    template = resources.files(__package__).joinpath("card.md").read_text(encoding="utf-8")
    return template.format(
        name=name,
        training=training,
        images=len(data),
        signs=data.group_count,
        held_out_images=len(held_out),
        held_out_signs=held_out.group_count,
        radii=" | ".join(f"{radius:g}" for radius in radii),
        rule="---|" * len(radii),
        pipeline=row(trust),
        alone=row(IGNORED),
        samples=samples,
        alpha=ALPHA,
        weakest=", ".join(f"`{sign}` ({share:.0%})" for share, sign in by_class[:3]),
    )
