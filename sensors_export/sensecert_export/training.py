"""The training loop. Data stays on the device, and on a GPU a whole step is one CUDA graph."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from sensecert_export.augmentation import Augmentation
from sensecert_export.dataset import Dataset
from sensecert_export.knowledge import Knowledge
from sensecert_export.losses import Objective, distillation_loss
from sensecert_export.networks import Logits

log = logging.getLogger(__name__)

WARM_UP = 0.03  # share of the steps over which the learning rate rises
REPORTS = 10  # progress lines in a run


@dataclass(frozen=True)
class Training:
    sigma: float
    steps: int
    batch: int = 128  # images in a step
    draws: int = 16  # noisy copies of each
    learning_rate: float = 6e-3
    weight_decay: float = 0.2
    objective: Objective = field(default_factory=Objective)
    augmentation: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        if not 0 < self.sigma < math.inf:
            raise ValueError(f"sigma is {self.sigma}; it must be positive and finite")


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train(
    network: nn.Module,
    data: Dataset,
    knowledge: Knowledge,
    training: Training,
    teacher: nn.Module | None = None,
) -> None:
    """Fit `network` in place on the device that holds `data`, and leave it there in evaluation mode.

    A trained `teacher` on that device sees the same noisy copies, and the network also learns its answers.
    """
    device = data.images.device
    on_gpu = device.type == "cuda"
    worlds, symmetric = knowledge.worlds().to(device), knowledge.symmetry().to(device)
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    # A tensor, so that a recorded graph sees it change.
    rate = torch.zeros((), device=device)
    optimiser = torch.optim.AdamW(
        network.parameters(), rate, weight_decay=training.weight_decay, fused=True, capturable=on_gpu
    )

    def step() -> Tensor:
        chosen = torch.randint(len(data), (training.batch,), device=device)
        labels = data.labels[chosen]
        images = training.augmentation(data.images[chosen], symmetric[labels])
        noisy = add_noise(images, training.sigma, training.draws)
        logits = _score(network, noisy)
        loss = training.objective(logits, labels, worlds)
        if teacher is not None:
            with torch.no_grad():
                taught = _score(teacher, noisy)
            loss = loss + distillation_loss(logits, taught)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        return loss.detach()

    # Recording runs a few steps first. The rate is still 0, so they leave the weights alone.
    run_step = _recorded(step) if on_gpu else step
    for done in range(1, training.steps + 1):
        progress = (done - 0.5) / training.steps
        rate.fill_(training.learning_rate * min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2))
        loss = run_step()
        if done % math.ceil(training.steps / REPORTS) == 0:
            log.info("step %d of %d: loss %.3f", done, training.steps, loss.item())
    network.eval()


def add_noise(images: Tensor, sigma: float, draws: int) -> Tensor:
    """Unclipped Gaussian copies: [N, C, H, W] to [N, draws, C, H, W]."""
    noise = torch.randn(len(images), draws, *images.shape[1:], device=images.device)
    return images[:, None].add(noise, alpha=sigma)


def _score(network: nn.Module, noisy: Tensor) -> Logits:
    """Float32 logits [N, draws, ...], computed in bfloat16 on a GPU."""
    with torch.autocast("cuda", torch.bfloat16, enabled=noisy.is_cuda, cache_enabled=False):
        outputs = network(noisy.flatten(0, 1))
    return Logits(*(output.float().view(*noisy.shape[:2], -1) for output in outputs))


def _recorded(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record `step` as a CUDA graph: launching its many small kernels takes longer than running them.

    PyTorch advances its generator at each replay, so every step still gets fresh images and noise.
    """
    # Recording needs cuDNN's plans and the optimiser's state to exist, made on a side stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay
