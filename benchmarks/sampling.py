"""A full certificate through each interface, against the peers and against the floor."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.measuring import median_seconds, peak_megabytes, table
from benchmarks.workloads import WORKLOADS, Workload
from sensecert import Certifier, Client
from sensecert.smoothing.noise import WORDS_A_VALUE, Entropy, Noise
from tests.processes import COMMAND, serving

ART_RUNS_ON = ("mlp", "roadsign", "small-cnn")  # it takes one network, and holds every noisy copy at once


def peer(name: str, workload: Workload) -> dict:
    command = [sys.executable, "-m", "benchmarks.peers", name, workload.name]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])


def floor(certifier: Certifier, draws: int) -> float:
    """Only the noise and the networks, on every worker, with no voting, scheduling or statistics."""
    sampler, workers = certifier.sampler, certifier.sampler.device.workers.count
    steps = max(1, draws // (sampler.batch * workers))

    def work(_: int) -> None:
        (shape,) = {network.shape for network in sampler.networks}
        centre, noise = np.zeros((1, *shape), np.int32), Noise(certifier.pipeline.smoothing, Entropy())
        memory = np.zeros(WORDS_A_VALUE * sampler.batch * centre.size, np.uint32)
        for _ in range(steps):
            noisy = noise.around(centre, sampler.batch, memory)
            for network in sampler.networks:
                network.scores(noisy)

    with ThreadPoolExecutor(workers) as pool:
        seconds = median_seconds(lambda: list(pool.map(work, range(workers))), warm=False)
    return seconds * draws / (steps * sampler.batch * workers)


def through_grpc(workload: Workload, *arguments: object) -> dict:
    x = workload.inputs(1)[0]
    with serving(*arguments) as service, Client(service.address) as client:
        client.certify("", x, samples=64)
        found = []
        seconds = median_seconds(
            lambda: found.append(client.certify("", x, samples=workload.draws)), warm=False
        )
        reasoning = float(np.median([certificate.timings.reasoning for certificate in found]))
        return {"seconds": seconds, "megabytes": peak_megabytes(service.process.pid), "reasoning": reasoning}


def through_cli(workload: Workload, folder: Path, root: Path) -> float:
    np.save(root / "x.npy", workload.inputs(1)[0])
    start = time.perf_counter()
    command = [*COMMAND, "certify", folder, root / "x.npy", "--samples", str(workload.draws)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(workload: Workload, root: Path) -> Iterator[list[object]]:
    folder, quantised, x = workload.folder(root), workload.folder(root, "int8"), workload.inputs(1)[0]
    loop = peer("pytorch", workload)

    def row(name: str, seconds: float, megabytes: float | None = None, note: str = "") -> list[object]:
        return [
            name,
            seconds,
            f"{loop['seconds'] / seconds:.2f}x",
            f"{megabytes:.0f}" if megabytes else "",
            note,
        ]

    yield row("PyTorch loop", loop["seconds"], loop["megabytes"], f"best batch {loop['batch']}")
    served = through_grpc(workload, folder)
    yield row(
        "gRPC, one process",
        served["seconds"],
        served["megabytes"],
        f"reasoning {served['reasoning'] * 1e3:.1f} ms",
    )
    with serving(folder, "--role", "sensor") as sensors:
        yield row(
            "gRPC, two processes", through_grpc(workload, folder, "--sensors", sensors.address)["seconds"]
        )
    with Certifier(folder, provider="cpu") as certifier:
        seconds = median_seconds(lambda: certifier.certify(x, samples=workload.draws), warm=False)
        yield row("library", seconds, note=f"batch {certifier.sampler.batch}")
        least = floor(certifier, workload.draws)
    yield row("floor", least, note=f"the library takes {seconds / least:.2f}x")
    yield row("CLI, start to exit", through_cli(workload, folder, root))
    eight = through_grpc(workload, quantised)
    yield row("gRPC, int8", eight["seconds"], eight["megabytes"])
    if workload.name in ART_RUNS_ON:
        art = peer("art", workload)
        slower, larger = (art[key] / served[key] for key in ("seconds", "megabytes"))
        lead = f"{slower:.0f}x the time and {larger:.0f}x the memory of gRPC"
        yield row("ART", art["seconds"], art["megabytes"], lead)


def run(root: Path, names: Sequence[str]) -> None:
    for name in names:
        columns = ["", "seconds", "speed against the loop", "peak MB", "note"]
        table(f"{name}: {WORKLOADS[name].draws:,} draws", columns, measure(WORKLOADS[name], root))
