"""The state of a training run on disk, from which it can go on after an interruption."""

import io
import logging
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.optim import Optimizer

from sensecert.files.folders import OutputError, claimed_folder, remove_if_empty, replacing

log = logging.getLogger(__name__)

MARKER = "training.json"
ANSWERS = "answers.npy"  # of the pipeline that is being hardened
RUNS = ("first", "second", "sticker")  # the second is on all the data, or of a denoiser


@contextmanager
def resumable(out: Path, identity: Mapping[str, object]) -> Iterator[Path]:
    """Claims `out`.partial for a run's checkpoints, and removes them once the block has succeeded."""
    states = out.with_name(f"{out.name}.partial")
    with claimed_folder(states, MARKER, identity):
        yield states
        for run in RUNS:
            for state in (states / f"{run}.pt", *states.glob(f"{run}-[0-9].pt")):
                state.unlink(missing_ok=True)
        (states / ANSWERS).unlink(missing_ok=True)
        (states / MARKER).unlink()
    remove_if_empty(states)


@dataclass(frozen=True)
class Checkpoint:
    path: Path  # in a folder that the run has claimed

    def stage(self, index: int) -> "Checkpoint":
        return Checkpoint(self.path.with_stem(f"{self.path.stem}-{index}"))

    def restore(self, network: nn.Module, optimisers: Sequence[Optimizer]) -> int:
        """The number of steps already taken."""
        if not self.path.exists():
            return 0
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (EOFError, OSError, RuntimeError, pickle.UnpicklingError):
            raise OutputError(f"cannot read the saved state {self.path}; remove it to train afresh") from None
        network.load_state_dict(state["network"])
        # The groups' settings depend on the device, which may have changed.
        for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": saved})
        torch.set_rng_state(state["random"])
        torch.cuda.set_rng_state_all(state["cuda_random"][: torch.cuda.device_count()])
        log.info("resuming after step %d", state["steps"])
        return int(state["steps"])

    def save(self, network: nn.Module, optimisers: Sequence[Optimizer], steps: int) -> None:
        state = {
            "steps": steps,
            "network": network.state_dict(),
            "optimisers": [optimiser.state_dict()["state"] for optimiser in optimisers],
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state_all(),
        }
        torch.save(state, content := io.BytesIO())  # given a file, it hides a full disk in a RuntimeError
        with replacing(self.path.parent) as staged:
            (staged / self.path.name).write_bytes(content.getbuffer())
