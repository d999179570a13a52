"""Training through the reasoner.

The loss is minus the log probability that an example's tiles obey the rules and give its answer. Its
gradient in a tile's logits is the tile's own probabilities less their marginals given the answer, which is
also the gradient of the cross-entropy with those marginals. So they serve as the tile's label, and the usual
terms of the loss apply. Where an answer settles a tile's value, that is ordinary training on the value.
"""

import torch
from torch import Tensor, nn

from sensecert_export.losses import Batch
from sensecert_export.reading import Reading
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.training import Training, best_device, minimise, precision_for, score


def train_on_answers(
    network: nn.Module,
    inputs: Tensor,
    given: Tensor,
    reading: Reading,
    training: Training,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Fits `network`, which reads one tile, in place. `given` [examples, atoms] is each input's answer."""
    tiles = cut(inputs, reading.grid).to(best_device())
    precision = precision_for(tiles, training)

    def loss(_: float) -> Tensor:
        rows = torch.randint(len(tiles), (training.batch,))
        noisy = training.copies(tiles[rows].flatten(0, 1))
        with precision:
            logits = score(network, noisy)
        return training.loss(explained(noisy, logits, given[rows], reading))

    # The reasoner runs on the CPU, outside any CUDA graph.
    minimise(loss, network, training, checkpoint, images=tiles.ndim == 5, recordable=False)


def explained(noisy: Tensor, logits: Tensor, given: Tensor, reading: Reading) -> Batch:
    """A batch of tiles, labelled by their marginals. A tile's weights are its logits' mean over the draws."""
    scores = logits.detach().mean(1).nan_to_num().view(len(given), -1, len(reading.values))
    marginals = reading.explain(scores.double().cpu().numpy(), given.numpy())
    truth = torch.from_numpy(marginals).flatten(0, 1).to(logits)
    return Batch(noisy, logits, truth, torch.eye(len(reading.values)).to(logits))


def cut(inputs: Tensor, grid: tuple[int, ...]) -> Tensor:
    """[N, *shape] to [N, tiles, *the tile's shape], a row of the grid at a time."""
    tiles = inputs[:, None]
    for axis, count in enumerate(grid, -len(grid)):
        tiles = torch.stack(tiles.chunk(count, axis), dim=2).flatten(1, 2)
    return tiles
