"""A small network that learns under noise to give every sensor's clean answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sensecert.pipeline.sensors import Sensor
from sensecert_export.losses import Batch
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.training import Training, best_device, minimise, precision_for, score


@dataclass(frozen=True, eq=False)
class Course:
    """What there is to learn: the `answers` [inputs, atoms] of `sensors` on `views` [inputs, *shape]."""

    views: Tensor
    answers: Tensor
    sensors: Sequence[Sensor]

    def loss(self, training: Training, noisy: Tensor, logits: Tensor, rows: Tensor) -> Tensor:
        """The terms of `training`, for each sensor in turn. A batch with no classes is a binary sensor's."""
        batches = (
            Batch(
                noisy,
                logits[..., each.atoms],
                self.answers[rows, each.atoms],
                worlds=torch.empty(len(each.names) * each.categorical, 0),
            )
            for each in self.sensors
        )
        return torch.stack([training.loss(batch) for batch in batches]).sum()


def teach(student: nn.Module, course: Course, training: Training, checkpoint: Checkpoint) -> None:
    """Fits `student` in place. `course` is on the best device."""
    precision = precision_for(course.views, training)

    def loss(_: float) -> Tensor:
        rows = torch.randint(len(course.views), (training.batch,), device=best_device())
        noisy = training.copies(course.views[rows])
        with precision:
            logits = score(student, noisy)
        return course.loss(training, noisy, logits, rows)

    minimise(loss, student, training, checkpoint, images=course.views.ndim == 4, recordable=True)
