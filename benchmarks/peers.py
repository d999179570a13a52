"""What people use today. Each runs in a process of its own: python -m benchmarks.peers PEER WORKLOAD"""

import json
import sys
import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from benchmarks.measuring import median_seconds, peak_megabytes
from benchmarks.workloads import SIGMA, WORKLOADS, Workload


@torch.inference_mode()
def pytorch_loop(networks: Sequence[nn.Module], x: torch.Tensor, draws: int, batch: int) -> list[list[int]]:
    """Cohen et al.'s loop, with one batch of noise for all networks and votes counted on the device."""
    counts: dict[int, torch.Tensor] = {}
    for start in range(0, draws, batch):
        noisy = torch.randn(min(batch, draws - start), *x.shape, device=x.device).mul_(SIGMA).add_(x)
        for i, scores in enumerate(scores for network in networks for scores in network(noisy)):
            votes = (scores > 0).sum(0) if i else scores.argmax(1).bincount(minlength=scores.shape[1])
            counts[i] = counts.get(i, 0) + votes
    return [count.tolist() for count in counts.values()]


def time_pytorch(workload: Workload, draws: int, batches: Sequence[int], device: str = "cpu") -> dict:
    networks = [network.to(device) for network in workload.networks()]
    x = torch.from_numpy(workload.inputs(1)[0]).to(device)

    def pace(batch: int) -> float:
        trial = max(batch, draws // 25 // batch * batch)
        return median_seconds(lambda: pytorch_loop(networks, x, trial, batch), 2) / trial

    # Short trials are noisy, so the three that look best are each run in full.
    trials = sorted(batches, key=pace)[: 3 if device == "cpu" else 1]
    full = {b: median_seconds(lambda b=b: pytorch_loop(networks, x, draws, b), 2, warm=False) for b in trials}
    return {"seconds": min(full.values()), "batch": min(full, key=full.get)}


def time_art(workload: Workload) -> dict:
    """ART smooths one classifier, so it runs only the first network's first output."""
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    class First(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = workload.networks()[0]

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.network(x)[0]

    model, x = First(), workload.inputs(1)
    classes = model(torch.from_numpy(x)).shape[1]
    smoothed = PyTorchRandomizedSmoothing(
        model, nn.CrossEntropyLoss(), workload.shape, classes, sample_size=100, scale=SIGMA, device_type="cpu"
    )
    start = time.perf_counter()
    smoothed.certify(x, n=workload.draws, batch_size=128)
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    peer, chosen = sys.argv[1], WORKLOADS[sys.argv[2]]
    sizes = 2 ** np.arange(5, 12) if chosen.draws > 10_000 else 2 ** np.arange(2, 7)
    result = time_art(chosen) if peer == "art" else time_pytorch(chosen, chosen.draws, sizes.tolist())
    print(json.dumps(result | {"megabytes": peak_megabytes()}))
