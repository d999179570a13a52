"""What people use today. Each runs in a process of its own: python -m benchmarks.peers PEER WORKLOAD"""

import json
import sys
import time
from collections.abc import Sequence

import torch
from torch import nn

from benchmarks.measuring import median_seconds, peak_megabytes
from benchmarks.workloads import SIGMA, WORKLOADS, Workload
from sensecert.sampling.devices.workers import allowed_cores

PLAIN, CHANNELS_LAST, BFLOAT16 = "PyTorch loop", "channels-last", "channels-last, bfloat16"


@torch.inference_mode()
def pytorch_loop(networks: Sequence[nn.Module], x: torch.Tensor, draws: int, batch: int, form: str) -> list:
    """Cohen et al.'s loop, with one batch of noise for all networks and votes counted on the device."""
    counts: dict[int, torch.Tensor] = {}
    x = x if form == PLAIN else x.permute(1, 2, 0).contiguous()
    for start in range(0, draws, batch):
        noisy = torch.randn(min(batch, draws - start), *x.shape, device=x.device).mul_(SIGMA).add_(x)
        noisy = noisy if form == PLAIN else noisy.permute(0, 3, 1, 2).to(_dtype(form))
        for i, scores in enumerate(scores for network in networks for scores in network(noisy)):
            votes = (scores > 0).sum(0) if i else scores.argmax(1).bincount(minlength=scores.shape[1])
            counts[i] = counts.get(i, 0) + votes
    return [count.tolist() for count in counts.values()]


def _dtype(form: str) -> torch.dtype:
    return torch.bfloat16 if form == BFLOAT16 else torch.float32


def time_pytorch(
    workload: Workload, draws: int, batches: Sequence[int], device: str = "cpu", form: str = PLAIN
) -> dict:
    """Every batch costs the same, so a share of the draws is timed. The best of the timings counts."""
    layout = torch.contiguous_format if form == PLAIN else torch.channels_last
    networks = [each.to(device, _dtype(form), memory_format=layout) for each in workload.networks()]
    x = torch.from_numpy(workload.inputs(1)[0]).to(device)

    def seconds(batch: int) -> float:
        trial = max(batch, draws // (100 if device == "cpu" else 1) // batch * batch)
        return median_seconds(lambda: pytorch_loop(networks, x, trial, batch, form), 1, 0.2) * draws / trial

    best, batch = min((seconds(batch), batch) for batch in batches)
    return {"seconds": best, "batch": batch}


def time_forms(workload: Workload) -> dict:
    """Without the processor's help, bfloat16 is several times slower than float32, so it is left out."""
    forms = [PLAIN, CHANNELS_LAST] + [BFLOAT16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return {
        form: time_pytorch(workload, workload.draws, workload.batches, form=form)
        | {"megabytes": peak_megabytes() if form == PLAIN else None}
        for form in forms
    }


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
    return {"seconds": time.perf_counter() - start, "megabytes": peak_megabytes()}


if __name__ == "__main__":
    torch.set_num_threads(allowed_cores())  # as many as we use, whatever OMP_NUM_THREADS says
    print(json.dumps({"art": time_art, "pytorch": time_forms}[sys.argv[1]](WORKLOADS[sys.argv[2]])))
