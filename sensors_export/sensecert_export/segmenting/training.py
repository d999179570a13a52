"""Training on masks. Each cell of a network's output is an example, so the usual terms of the loss apply."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensecert_export.losses import Batch
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.training import Training, add_noise, best_device, minimise, precision_for

# One scene holds hundreds of cells, so a step needs few of them.
BATCH, DRAWS = 8, 2
FOR_SCENES = Augmentation(rotation=0.05, zoom=0.25, shift=0.2, background=0, gain=0.4)


def train_on_pixels(
    network: nn.Module,
    inputs: Tensor,
    masks: Tensor,
    training: Training,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Fits `network` in place. A value of `masks` [examples, H, W] that is no class adds nothing."""
    inputs, masks = inputs.to(best_device()), masks.to(best_device())
    precision = precision_for(inputs, training)

    def loss(_: float) -> Tensor:
        rows = torch.randint(len(inputs), (training.batch,), device=inputs.device)
        images, labels = inputs[rows], masks[rows]
        if training.augmentation:
            images, labels = training.augmentation.with_masks(images, labels)
        noisy = add_noise(images, training.noise * training.sigma, training.draws)
        with precision:
            logits = network(noisy.flatten(0, 1).contiguous(memory_format=torch.channels_last)).float()
        _, classes, *grid = logits.shape
        by_cell = logits.unflatten(0, noisy.shape[:2]).permute(0, 3, 4, 1, 2).flatten(0, 2)
        worlds = torch.eye(classes, device=logits.device)
        return training.loss(Batch(noisy, by_cell, shares(labels, classes, grid), worlds))

    minimise(loss, network, training, checkpoint, images=True, recordable=False)


def shares(masks: Tensor, classes: int, grid: list[int]) -> Tensor:
    """[cells, classes]: how much of each cell of the `grid` each class covers."""
    covered = masks[..., None] == torch.arange(classes, dtype=masks.dtype, device=masks.device)
    pooled = functional.adaptive_avg_pool2d(covered.float().permute(0, 3, 1, 2), (grid[0], grid[1]))
    return pooled.permute(0, 2, 3, 1).flatten(0, 2)
