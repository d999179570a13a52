"""The model card that goes with a road-sign pipeline."""

from sensecert_export.dataset import Dataset
from sensecert_export.training import Training
from sensecert_export.validation import ALPHA, IGNORED, Trust, Validation

RADII = (0.0, 0.12, 0.25, 0.5, 1.0)
# About as far as 10,000 draws can certify, in units of sigma.
REACH = 3


def model_card(
    name: str,
    data: Dataset,
    held_out: Dataset,
    training: Training,
    validation: Validation,
    samples: int,
    trust: Trust,
) -> str:
    sigma = training.sigma
    radii = [radius for radius in RADII if radius <= REACH * sigma]

    def percentages(attribute_trust: Trust) -> str:
        return " | ".join(
            f"{100 * validation.certified_accuracy(attribute_trust, r / sigma):.1f}" for r in radii
        )

    return f"""\
# {name}

Sensors for 12 German road signs and 13 of their attributes, smoothed at sigma {sigma}. The input is one sign that
fills the picture, as [3, 32, 32] RGB in [0, 1]. Any other picture is also taken for one of the 12 signs: a
certificate says that the label is stable, not that it is right.

## Data

{len(data):,} training images of {len(data.groups.unique())} physical signs from the German Traffic Sign Recognition Benchmark (Stallkamp,
Schlipsing, Salmen and Igel, IJCNN 2011), which is free to use with a request to cite it. The attribute labels follow
from the class, by `rules.mln`.

## Recipe

    python -m sensecert_export.roadsign train.npz {name} --sigma {sigma} --steps {training.steps}

`train.npz` holds `images` (uint8 [N, 32, 32, 3], the whole photograph resized bilinearly), `labels`, `classes` (the
names, in the order of `pipeline.toml`) and `groups` (the physical sign in each image).

All 25 sensors share one trunk: a linear 4x4 stem, three convolutions and two dense layers. A step takes {training.batch} images
with varied pose, background and lighting, and {training.draws} noisy copies of each. The loss is cross-entropy, plus terms for
consistency between the copies and for the estimated radius.

## Validation

The recipe trains twice. The first run holds out {len(held_out.groups.unique())} signs ({len(held_out):,} images), which choose the attributes' trust and
give the figures below. The model in this folder is the second run, on all the signs.

| certified and correct, %, at L2 radius | {" | ".join(f"{radius:g}" for radius in radii)} |
|---|{"---|" * len(radii)}
| pipeline | {percentages(trust)} |
| class sensor alone | {percentages(IGNORED)} |

Both rows use the same {samples:,} draws an image and the same intervals, at alpha {ALPHA}. The recipe's settings were
chosen on these signs too, so expect lower figures on new ones.
"""
