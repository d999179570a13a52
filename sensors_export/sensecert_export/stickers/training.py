"""Training on each image's hardest pair of masks, since one wrong pair in thousands loses its certificate."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sensecert_export.losses import group_scores
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.stickers.masks import FILL
from sensecert_export.training import Training, best_device, frozen, minimise, precision_for, score

CANDIDATES = 6  # pairs to try on each image
RANDOM_START = 0.1  # share of the steps that take any pair, while the network finds all of them hard
# After this share of the steps, an image's loss is bounded (Zhang and Sabuncu, 2018). Where two classes look
# alike under some pair, only one can be certified, and an unbounded loss would have both lose now and then.
PLAIN_START, BOUND = 0.8, 2.0
REMEMBERED = 64  # hard pairs for each class
NEIGHBOURS = 12
# A candidate's mask is new with the first chance, and a neighbour of the remembered one with the second.
EXPLORE, NUDGE = 0.2, 0.35


class _Search(nn.Module):
    """Proposes pairs of masks near those that were lately hardest for the same class.

    It holds the network, so that a checkpoint keeps both.
    """

    hidden: Tensor
    neighbours: Tensor
    hard: Tensor

    def __init__(self, network: nn.Module, hidden: Tensor, classes: int) -> None:
        super().__init__()
        self.network = network
        middles = torch.stack([each[0].nonzero().float().mean(0) for each in hidden])
        nearest = torch.cdist(middles, middles).argsort(dim=1, stable=True)
        self.register_buffer("hidden", hidden, persistent=False)
        self.register_buffer("neighbours", nearest[:, : NEIGHBOURS + 1], persistent=False)
        self.register_buffer("hard", torch.randint(len(hidden), (classes, REMEMBERED, 2)))

    def propose(self, labels: Tensor) -> Tensor:
        """[labels, CANDIDATES, 2]"""
        slots = torch.randint(REMEMBERED, (len(labels), CANDIDATES), device=labels.device)
        pairs = self.hard[labels[:, None], slots]
        nudged = self.neighbours[pairs, torch.randint_like(pairs, self.neighbours.shape[1])]
        chance = torch.rand(pairs.shape, device=labels.device)
        pairs = torch.where(chance < EXPLORE + NUDGE, nudged, pairs)
        return torch.where(chance < EXPLORE, torch.randint_like(pairs, len(self.hidden)), pairs)

    def remember(self, labels: Tensor, pairs: Tensor) -> None:
        self.hard[labels, torch.randint_like(labels, REMEMBERED)] = pairs

    def masked(self, images: Tensor, pairs: Tensor) -> Tensor:
        """From images [N, *shape] and pairs [N, M, 2] to [N, M, *shape]."""
        return torch.where(self.hidden[pairs[..., 0]] | self.hidden[pairs[..., 1]], FILL, images[:, None])


def train_on_masks(
    network: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    groupings: Sequence[Tensor],
    hidden: Tensor,
    training: Training,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Fit `network` in place. Of `training` it takes the schedule and the augmentation, and adds no noise.

    `hidden` [masks, 1, H, W] has the masks. The loss sums a cross-entropy for each of `groupings`
    [classes, groups], of which one should give each class a group of its own.
    """
    device = best_device()
    inputs, labels, groupings = inputs.to(device), labels.to(device), [each.to(device) for each in groupings]
    symmetric, precision = (
        torch.isin(labels, labels.new_tensor(training.symmetric)),
        precision_for(inputs, training),
    )
    search = _Search(network, hidden, len(groupings[0]))

    def losses(masked: Tensor, truth: Tensor) -> Tensor:
        """[images, pairs, groupings]"""
        with precision:
            logits = score(network, masked)
        each = [group_scores(logits, members).log_softmax(-1) * members[truth, None] for members in groupings]
        return -torch.stack([logs.sum(-1) for logs in each], dim=-1)

    def loss(progress: float) -> Tensor:
        rows = torch.randint(len(inputs), (training.batch,), device=device)
        images, truth = training.varied(inputs[rows], symmetric[rows]), labels[rows]
        pairs = torch.randint(len(hidden), (training.batch, 1, 2), device=device)
        if progress > RANDOM_START:
            candidates = search.propose(truth)
            with torch.no_grad(), frozen(network):
                hardest = losses(search.masked(images, candidates), truth).sum(-1).argmax(1)
            pairs = candidates.take_along_dim(hardest[:, None, None], dim=1)
            search.remember(truth, pairs[:, 0])
        found = losses(search.masked(images, pairs), truth)
        return (-BOUND * (-found / BOUND).expm1() if progress > PLAIN_START else found).sum(-1).mean()

    minimise(loss, search, training, checkpoint, images=True, recordable=False)
