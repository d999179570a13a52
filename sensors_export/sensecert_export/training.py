"""The training loop. Data stays on the device, and on a GPU a whole step is one CUDA graph."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor, nn

from sensecert.errors import InvalidRequestError
from sensecert.inputs import InputSpec
from sensecert_export.losses import Batch, Consistency, CrossEntropy, LossTerm
from sensecert_export.steps.augmentation import Augmentation
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.steps.optimisers import Kind, optimisers_for

log = logging.getLogger(__name__)

WARM_UP = 0.03  # share of the steps over which the learning rate rises
REPORT_SECONDS = 10  # between progress lines, each of which comes with a checkpoint
# bfloat16 keeps 8 bits, so it rounds an input of this many sigmas by up to an eighth of the noise.
BFLOAT16_SIGMAS = 32


@dataclass(frozen=True, eq=False)
class Lesson:
    """What `Training.logic` receives at each step. It has no labels, and the loss runs `network` itself.

    `plain` [inputs, *shape] has no augmentation or noise, and `noisy` [inputs, draws, *shape] has both.
    `worlds` is `Knowledge.truth`, and `progress` rises from 0 to 1 over the run.
    """

    network: nn.Module
    plain: Tensor
    noisy: Tensor
    worlds: Tensor
    progress: float


@dataclass(frozen=True)
class Training:
    """The settings of training under Gaussian noise with the standard deviation `sigma`.

    Each of the `steps` takes `batch` inputs and `draws` noisy copies of each. The loss is the sum of `terms`.
    """

    sigma: float
    steps: int = 3000
    batch: int = 128
    draws: int = 4
    learning_rate: float = 6e-3
    weight_decay: float = 0.2
    terms: tuple[LossTerm, ...] = (CrossEntropy(), Consistency())
    augmentation: Augmentation | None = None
    symmetric: tuple[int, ...] = ()
    """The labels whose images augmentation may mirror."""
    cuda_graph: bool = True
    """Replay steps as a CUDA graph. The network and the terms must not branch on a tensor's values."""
    logic: Callable[[Lesson], Tensor] | None = None
    """A further loss that needs no labels, such as `Distillation`. It turns the CUDA graph off."""
    weak_labels: str | None = None
    """"pretrain" or "alternate": how to train on the labels that the rules give to unlabelled inputs."""
    noise: float = 1.0
    """The noise in training, in sigmas. A little more than 1 favours radii of 2.5 sigma and beyond."""
    optimiser: Kind = "muon"
    bfloat16: bool = True
    """Run the network in bfloat16, if the hardware has it and the inputs keep their detail."""

    def __post_init__(self) -> None:
        for name in ("sigma", "steps", "batch", "draws", "noise", "learning_rate"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise InvalidRequestError(f"{name} is {value}; it must be positive and finite")
        if self.optimiser not in (kinds := get_args(Kind)):
            raise InvalidRequestError(f"optimiser is {self.optimiser!r}; it must be one of {list(kinds)}")
        if self.batch * self.draws < 2:
            raise InvalidRequestError("batch and draws are both 1; batch norm needs two copies or more")

    def varied(self, plain: Tensor, may_mirror: Tensor | None = None) -> Tensor:
        if not self.augmentation:
            return plain
        never = plain.new_zeros(len(plain), dtype=torch.bool)
        return self.augmentation(plain, never if may_mirror is None else may_mirror)

    def copies(self, plain: Tensor, may_mirror: Tensor | None = None) -> Tensor:
        """Augmented and noisy copies: [N, *shape] to [N, draws, *shape]."""
        return add_noise(self.varied(plain, may_mirror), self.noise * self.sigma, self.draws)

    def loss(self, batch: Batch) -> Tensor:
        return torch.stack([term(batch) for term in self.terms]).sum()

    def require_suitable(self, spec: InputSpec) -> None:
        if self.augmentation:
            require_images(spec, "augmentation")


def require_images(spec: InputSpec, purpose: str) -> None:
    if spec.shape[:-2] not in ((1,), (3,)) or spec.range != (0, 1):
        raise InvalidRequestError(f"{purpose} needs images [channels, H, W] in [0, 1]; found {spec}")


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train(
    network: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    worlds: Tensor,
    training: Training,
    checkpoint: Checkpoint | None = None,
    unlabelled: Tensor | None = None,
) -> None:
    """Fit `network` in place on the best device, and leave it there in evaluation mode.

    `worlds` [classes, atoms] holds each label's targets, with NaN for an atom that the class leaves open.
    `training.logic` sees a second batch, drawn from `inputs` and `unlabelled` together.
    """
    device = best_device()
    inputs, labels, worlds = inputs.to(device), labels.to(device), worlds.to(device, torch.float32)
    symmetric = torch.isin(labels, labels.new_tensor(training.symmetric))
    truth, precision = worlds[labels], precision_for(inputs, training)
    pool = inputs if unlabelled is None or not training.logic else torch.cat([inputs, unlabelled.to(device)])

    def loss(progress: float) -> Tensor:
        rows = torch.randint(len(inputs), (training.batch,), device=device)
        noisy = training.copies(inputs[rows], symmetric[rows])
        with precision:
            logits = score(network, noisy)
        total = training.loss(Batch(noisy, logits, truth[rows], worlds))
        if training.logic:
            plain = pool[torch.randint(len(pool), (training.batch,), device=device)]
            total = total + training.logic(Lesson(network, plain, training.copies(plain), worlds, progress))
        return total

    recordable = training.cuda_graph and not training.logic
    minimise(loss, network, training, checkpoint, images=inputs.ndim == 4, recordable=recordable)


def minimise(
    loss: Callable[[float], Tensor],
    network: nn.Module,
    training: Training,
    checkpoint: Checkpoint | None,
    *,
    images: bool,
    recordable: bool,
) -> None:
    """Takes the steps of `training`. `loss` draws a batch, and is told the progress, from 0 to 1."""
    device = best_device()
    on_gpu = device.type == "cuda"
    layout = torch.channels_last if images else torch.preserve_format
    network.to(device, memory_format=layout).train()  # type: ignore[call-overload]
    optimisers = optimisers_for(network, training.optimiser, training.weight_decay, on_gpu)
    start = checkpoint.restore(network, optimisers) if checkpoint else 0
    rate = torch.zeros((), device=device)  # a tensor, so that a recorded graph sees it change
    for optimiser in optimisers:
        optimiser.param_groups[0]["lr"] = rate
    progress = 0.0

    def step() -> Tensor:
        found = loss(progress)
        network.zero_grad()
        torch.autograd.backward(found)
        for optimiser in optimisers:
            optimiser.step()
        return found.detach()

    # Recording runs a few steps first. The rate is still 0, so they leave the weights alone.
    record = on_gpu and recordable and start < training.steps
    run_step = _recorded(step) if record else step
    began = reported = time.monotonic()
    for done in range(start + 1, training.steps + 1):
        progress = (done - 0.5) / training.steps
        rate.fill_(training.learning_rate * min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2))
        latest = run_step()
        if done == training.steps or time.monotonic() - reported >= REPORT_SECONDS:
            if not math.isfinite(value := latest.item()):
                raise InvalidRequestError(f"the loss is {value} at step {done}; lower the learning rate")
            if checkpoint:
                checkpoint.save(network, optimisers, done)
            reported = time.monotonic()
            left = (reported - began) * (training.steps - done) / (done - start)
            log.info("step %d of %d: loss %.3f, %.0f s left", done, training.steps, value, left)
    network.eval()


def add_noise(inputs: Tensor, sigma: float, draws: int) -> Tensor:
    """Unclipped Gaussian copies: [N, *shape] to [N, draws, *shape]."""
    noise = torch.randn(len(inputs), draws, *inputs.shape[1:], device=inputs.device)
    return inputs[:, None].add(noise, alpha=sigma)


def score(network: nn.Module, noisy: Tensor) -> Tensor:
    """Float32 logits [N, draws, atoms]."""
    logits: Tensor = network(noisy.flatten(0, 1))
    return logits.float().reshape(*noisy.shape[:2], -1)


def precision_for(inputs: Tensor, training: Training) -> torch.autocast:
    """bfloat16, if the hardware has instructions for it and the inputs would keep their detail."""
    native = inputs.is_cuda or torch.cpu.get_capabilities().get("avx512_bf16", False)
    suits = bool(native and max(inputs.max(), -inputs.min()) <= BFLOAT16_SIGMAS * training.sigma)
    return torch.autocast(
        inputs.device.type, torch.bfloat16, training.bfloat16 and suits, cache_enabled=False
    )


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Evaluation mode, in which inputs affect neither each other nor batch norm's statistics."""
    was_training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)


def _recorded(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record `step` as a CUDA graph: launching its many small kernels takes longer than running them.

    PyTorch advances its generator at each replay, so every step still gets fresh images and noise.
    """
    # Recording needs cuDNN's plans and the optimiser's state to exist, made on a side stream.
    torch.backends.cudnn.benchmark = True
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
