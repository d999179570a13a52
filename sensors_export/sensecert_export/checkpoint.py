"""The state of a training run on disk, from which it can go on after an interruption."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.optim import Optimizer

from sensecert.errors import InvalidRequestError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: str  # of the data, the network and the settings; a state saved under another is refused

    def restore(self, network: nn.Module, optimisers: Sequence[Optimizer]) -> int:
        """The number of steps already taken."""
        if not self.path.exists():
            return 0
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        if state["identity"] != self.identity:
            raise InvalidRequestError(
                f"{self.path.parent} holds an unfinished run with other data or settings; "
                "repeat that run's command, or delete the folder"
            )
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
            "identity": self.identity,
            "steps": steps,
            "network": network.state_dict(),
            "optimisers": [optimiser.state_dict()["state"] for optimiser in optimisers],
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state_all(),
        }
        self.path.parent.mkdir(exist_ok=True)
        torch.save(state, staged := self.path.with_suffix(".new"))
        staged.replace(self.path)
