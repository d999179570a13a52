"""A full certificate against the peers and against the networks alone, and through each interface."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.measuring import median_seconds, peak_megabytes, table
from benchmarks.peers import PLAIN
from benchmarks.workloads import WORKLOADS, Workload
from sensecert import Certifier, Client
from tests.processes import COMMAND, serving

ART_RUNS_ON = ("mlp", "roadsign", "small-cnn")  # it takes one network, and holds every noisy copy at once


def peer(name: str, workload: Workload) -> dict:
    command = [sys.executable, "-m", "benchmarks.peers", name, workload.name]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])


def networks_alone(folder: Path, draws: int) -> dict:
    """The limit: only the networks, on every worker, with no noise, voting, scheduling or statistics."""
    with Certifier(folder, provider="cpu") as certifier:
        sampler, workers = certifier.sampler, certifier.sampler.device.workers.count
        (shape,) = {network.shape for network in sampler.networks}
        batch = np.random.default_rng(0).random((sampler.batch, *shape), np.float32)
        steps = max(1, draws // (20 * len(batch) * workers))

        def work(_: int) -> None:
            for network in sampler.networks * steps:
                network.scores(batch)

        with ThreadPoolExecutor(workers) as pool:
            seconds = median_seconds(lambda: list(pool.map(work, range(workers))), 1, 0.5, warm=False)
    return {"seconds": seconds * draws / (steps * len(batch) * workers), "batch": len(batch)}


def through_grpc(workload: Workload, *arguments: object) -> dict:
    x = workload.inputs(1)[0]
    with serving(*arguments) as service, Client(service.address) as client:
        client.certify("", x, samples=workload.draws // 20)
        seconds = median_seconds(lambda: client.certify("", x, samples=workload.draws), 1, 3, warm=False)
        return {"seconds": seconds, "megabytes": peak_megabytes(service.process.pid)}


def through_cli(workload: Workload, folder: Path, root: Path) -> float:
    np.save(root / "x.npy", workload.inputs(1)[0])
    start = time.perf_counter()
    command = [*COMMAND, "certify", folder, root / "x.npy", "--samples", str(workload.draws)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(workload: Workload, root: Path) -> Iterator[list[object]]:
    folders = {precision: workload.folder(root, precision) for precision in ("float32", "int8")}
    peers = peer("pytorch", workload)
    loop, best = peers[PLAIN]["seconds"], min(each["seconds"] for each in peers.values())

    def row(name: str, seconds: float, batch: object = "", megabytes: float | None = None) -> list[object]:
        speeds = (f"{other / seconds:.2f}x" for other in (loop, best))
        return [name, seconds, *speeds, batch, f"{megabytes:.0f}" if megabytes else ""]

    for form, found in peers.items():
        yield row(form, **found)
    for precision, folder in folders.items():
        yield row(f"gRPC, {precision}", **through_grpc(workload, folder))
        yield row(f"its networks alone, {precision}", **networks_alone(folder, workload.draws))


def compare_interfaces(workload: Workload, root: Path) -> list[object]:
    folder, x = workload.folder(root), workload.inputs(1)[0]
    with Certifier(folder, provider="cpu") as certifier:
        library = median_seconds(lambda: certifier.certify(x, samples=workload.draws), warm=False)
    one = through_grpc(workload, folder)
    with serving(folder, "--role", "sensor") as sensors:
        two = through_grpc(workload, folder, "--sensors", sensors.address)
    art = peer("art", workload)
    seconds = [library, one["seconds"], two["seconds"], through_cli(workload, folder, root), art["seconds"]]
    return [workload.name, *seconds, f"{art['megabytes'] / one['megabytes']:.0f}x"]


def run(root: Path, names: Sequence[str]) -> None:
    for name in names:
        columns = ["", "seconds", "against the loop", "against the best PyTorch", "batch", "peak MB"]
        table(f"{name}: {WORKLOADS[name].draws:,} draws", columns, measure(WORKLOADS[name], root))


def run_interfaces(root: Path) -> None:
    columns = ["", "library", "gRPC", "gRPC, two processes", "CLI", "ART", "ART's memory against gRPC"]
    rows = (compare_interfaces(WORKLOADS[name], root) for name in ART_RUNS_ON)
    table("Seconds for a full certificate in float32", columns, rows)
