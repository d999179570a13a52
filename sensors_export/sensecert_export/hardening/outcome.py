"""What a hardened pipeline's certificates are about, and how well it follows the original."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from sensecert.certifier import Certifier
from sensecert.datasets import Dataset
from sensecert.errors import SensecertError
from sensecert.files.printing import printable
from sensecert.pipeline.load import Pipeline
from sensecert.progress import in_batches
from sensecert.request import DEFAULT_ALPHA, DEFAULT_SAMPLES
from sensecert.results import Certificate
from sensecert_export.hardening.view import View

LEAST_SAMPLES = 2000
SPARE_SAMPLES = 8  # times the unanimous votes that would prove the radius


@dataclass(frozen=True)
class Agreement:
    """The shares of the held-back inputs whose smoothed label is the original's clean one."""

    inputs: int
    sigma: float
    radius: float
    samples: int
    plain: float
    certified: float  # and is proved within `radius`

    def __str__(self) -> str:
        return (
            f"On {self.inputs:,} held-back inputs, the smoothed label agrees with the original's clean one "
            f"on {self.plain:.1%}. It agrees and is certified at radius {self.radius:g} on "
            f"{self.certified:.1%}, with sigma {self.sigma:g} and up to {self.samples:,} samples."
        )


@dataclass(frozen=True)
class Outcome:
    subject: str  # what the certificates are about
    reported: Mapping[str, bool]  # for each atom, whether it was ever among the answers that were taught
    agreement: Agreement

    def paragraphs(self) -> Iterator[str]:
        yield self.subject
        yield str(self.agreement)
        if unseen := [atom for atom, seen in self.reported.items() if not seen]:
            yield (
                f"On the inputs that were taught, the original never reported {len(unseen):,} of its "
                f"{len(self.reported):,} atoms, such as {unseen[0]!r}. The new network has not learnt those."
            )


def measure(folder: Path, held: Dataset, radius: float) -> Agreement:
    """`held` is labelled by the original."""
    with Certifier(folder, workers=torch.get_num_threads()) as certifier:
        noise = certifier.pipeline.smoothing
        needed = noise.draws_to_prove(radius, DEFAULT_ALPHA)
        samples = min(max(LEAST_SAMPLES, SPARE_SAMPLES * math.ceil(needed)), DEFAULT_SAMPLES)

        def agreeing(rows: Sequence[int], radius: float) -> list[int]:
            found: list[Certificate] = []
            for batch in in_batches("measuring agreement", rows, lambda _: 4 * math.prod(held.spec.shape)):
                for each in certifier.certify_batch(map(held.input, batch), radius=radius, samples=samples):
                    if isinstance(each, SensecertError):
                        raise each
                    found.append(each)
            return [
                row for row, c in zip(rows, found, strict=True) if c.certified and c.label == held.label(row)
            ]

        plain = agreeing(range(len(held)), 0)
        certified = agreeing(plain, radius)
    return Agreement(
        len(held), noise.sigma, radius, samples, len(plain) / len(held), len(certified) / len(held)
    )


def subject(source: Pipeline, view: View, *, keep_model: bool) -> str:
    """Which network the certificates are about, and what their radius is measured on."""
    original = f"{printable(source.name)} ({source.digest})"
    text = (
        f"Certificates are about the models of {original} behind a denoiser, and not about those models "
        "alone. Their weights are unchanged."
        if keep_model
        else f"Certificates are about a student network that learnt the answers of {original}, and not about "
        "that pipeline's own models."
    )
    text += f" A radius is measured on the same input as before, of shape {list(view.spec.shape)}."
    if view.block > 1:
        text += f" The network first averages it down to {view.shape[1]} x {view.shape[2]} pixels."
    return text
