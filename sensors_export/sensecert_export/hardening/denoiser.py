"""A network that cleans a noisy input before the original models read it.

Those models are ONNX files, which give no gradients. The student has learnt their answers, so it stands in
for them in the loss. Its features also tell the denoiser what the input shows, which no local filter can.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensecert_export.hardening.student import Course
from sensecert_export.hardening.view import View
from sensecert_export.losses import CrossEntropy
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.training import Training, best_device, minimise

ANSWER_WEIGHT = 0.5  # beside the squared error, in units of the noise's variance
TEMPERATURE = 3  # the student is content with a faint likeness, so its logits are divided by this
FEATURE_SCALE = 0.1  # so that one learning rate suits both of the decoder's paths


class Decoder(nn.Module):
    """Estimates a clean view from the student's features of a noisy one, and from its nearby pixels."""

    def __init__(self, view: View, features: int) -> None:
        super().__init__()
        self.shape, channels = view.shape, view.shape[0]
        self.whole = nn.Linear(features, math.prod(self.shape))
        nn.init.zeros_(self.whole.weight)
        nn.init.zeros_(self.whole.bias)
        self.local: nn.Module = nn.Identity()
        if view.spec.is_image:
            self.local = nn.Sequential(
                nn.Conv2d(channels, 24, 6, 2, 3),
                nn.ReLU(),
                nn.Conv2d(24, 4 * channels, 1),
                nn.PixelShuffle(2),
            )

    def forward(self, noisy: Tensor, features: Tensor) -> Tensor:
        local = self.local(noisy)[:, *map(slice, self.shape)]  # an odd side comes back a pixel longer
        estimate: Tensor = local + self.whole(FEATURE_SCALE * features).reshape(-1, *self.shape)
        return estimate


class Denoiser(nn.Module):
    """From a noisy input of the pipeline to a valid one that is nearer to the clean input."""

    def __init__(self, view: View, trunk: nn.Module, decoder: Decoder) -> None:
        super().__init__()
        self.view, self.trunk, self.decoder = view, trunk, decoder

    def forward(self, inputs: Tensor) -> list[Tensor]:
        noisy = self.view.shrink(inputs)
        return [self.view.restore(self.decoder(noisy, self.trunk(noisy)))]


def train_denoiser(
    student: nn.Sequential, view: View, course: Course, teaching: Training, checkpoint: Checkpoint
) -> Denoiser:
    """`student` is a trunk and its head, which `teaching` has trained. It stays as it is."""
    trunk, head = student.requires_grad_(False)
    assert isinstance(head, nn.Linear)
    decoder = Decoder(view, head.in_features)
    steps, terms = math.ceil(teaching.steps / 2), (CrossEntropy(),)
    training = Training(
        teaching.sigma, steps, batch=64, draws=1, terms=terms, weight_decay=0.01, optimiser="adamw"
    )

    def loss(_: float) -> Tensor:
        rows = torch.randint(len(course.views), (training.batch,), device=best_device())
        noisy = training.copies(clean := course.views[rows])
        estimate = decoder(noisy[:, 0], trunk(noisy[:, 0]))
        wrongness = course.loss(training, noisy, student(estimate)[:, None] / TEMPERATURE, rows)
        return functional.mse_loss(estimate, clean) / training.sigma**2 + ANSWER_WEIGHT * wrongness

    minimise(loss, decoder, training, checkpoint, images=course.views.ndim == 4, recordable=True)
    return Denoiser(view, trunk, decoder)
