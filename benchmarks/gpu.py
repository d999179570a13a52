"""Checks the CUDA path for soundness, then times it against PyTorch: python -m benchmarks.gpu

Needs an NVIDIA GPU, the cuda and train extras, and a CUDA build of PyTorch. A failed check exits non-zero.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import torch
from scipy import stats

from benchmarks.measuring import median_seconds, table
from benchmarks.peers import time_pytorch
from benchmarks.workloads import WORKLOADS
from sensecert import Certifier
from sensecert.deadline import Stop
from sensecert.demo.signs import draw_sign
from sensecert.errors import SensorError
from sensecert.sampling.devices.choice import open_device
from sensecert.smoothing.gaussian import Gaussian
from sensecert.smoothing.noise import WORDS_A_VALUE, Noise
from tests.pipelines import SIGMA, at, halfspace, save_manifest, save_model

RARE = 1e-6  # a sound build fails a statistical check about this often
DRAWS = {"roadsign": 100_000, "small-cnn": 100_000, "14-cnns": 10_000, "resnet18": 4096}


def check_noise() -> Iterator[tuple[str, bool]]:
    device = open_device("cuda")
    source, origin = Noise(Gaussian(1.0, 1), device.entropy(), device.xp), device.xp.zeros((1, 1), np.int32)
    memory = device.xp.zeros(WORDS_A_VALUE << 26, np.uint32)
    edges, rounds = (3, 4, 5, 5.5, 6), 150
    beyond, starts = np.zeros((2, len(edges)), int), set()
    for _ in range(rounds):
        noise = source.around(origin, 1 << 26, memory).ravel()
        extreme = device.to_host(noise[abs(noise) > 3])
        beyond += [[(side > edge).sum() for edge in edges] for side in (extreme, -extreme)]
        starts.add(device.to_host(noise[:4]).tobytes())
    yield "noise is normal", stats.kstest(device.to_host(noise[::37]), "norm").pvalue > RARE
    expected = stats.poisson(rounds * noise.size * stats.norm.sf(edges))
    likely = (expected.ppf(RARE) <= beyond) & (beyond <= expected.isf(RARE))
    yield f"both tails have their mass, out to 6 sigma, in {rounds * noise.size:.0e} values", likely.all()
    yield "no batch repeats", len(starts) == rounds


def check_certificates(root: Path) -> Iterator[tuple[str, bool]]:
    direction = np.random.default_rng(0).normal(size=33)
    with Certifier(halfspace(root / "plane", direction), provider="cuda") as plane:
        unit = direction / np.linalg.norm(direction)
        truths = SIGMA * np.array([0.5, 1, 1.5, 2, 2.5])
        shares = [plane.certify(unit * truth, alpha=RARE, samples=200_000).radius / truth for truth in truths]
        yield "a half-space gets 92 to 100% of its true radius", all(0.92 <= share <= 1 for share in shares)
        counts = np.array(
            [plane.sampler.count_votes(np.float32(0 * unit), 1001, Stop()).counts for _ in range(200)]
        )
        yield "padding is not counted", (counts.sum(axis=1) == 1001).all()
        spread = stats.chi2(200).cdf(((counts[:, 0] - 500.5) ** 2 / 250.25).sum())
        yield "requests are independent", RARE < spread < 1 - RARE

    save_model(root / "nan/m.onnx", [("Sqrt", "x", "y")], ["y"])
    sensor = {"model": "m.onnx", "kind": "categorical", "atoms": list("abcd")}
    with Certifier(save_manifest(root / "nan", [sensor], list("abcd")), provider="cuda") as faulty:
        try:
            faulty.certify(at(1.7, 9, 9, 9))
            yield "a rare NaN fails the request", False
        except SensorError:
            yield "a rare NaN fails the request", True

    with Certifier("roadsign", provider="cuda") as gpu, Certifier("roadsign", provider="cpu") as cpu:
        dusk = draw_sign("speed_50", 0.2)
        ours, theirs = (certifier.certify(dusk, alpha=RARE).readings for certifier in (gpu, cpu))
        overlap = all(a.low <= b.high and b.low <= a.high for a, b in zip(ours, theirs, strict=True))
        yield "GPU and CPU intervals overlap for all 25 road-sign sensors", overlap


def timings(root: Path, name: str) -> list[object]:
    workload, draws = WORKLOADS[name], DRAWS[name]
    x, ours = workload.inputs(1)[0], []
    for precision in ("float32", "float16"):
        with Certifier(workload.folder(root, precision), provider="cuda") as certifier:
            ours.append(median_seconds(lambda c=certifier: c.certify(x, samples=draws)))
    batches = [1024, 4096, 16384] if draws > 10_000 else [256, 1024]
    theirs = []
    for tf32 in (False, True):
        torch.backends.cudnn.allow_tf32 = tf32
        theirs.append(time_pytorch(workload, draws, batches, "cuda")["seconds"])
    return [name, f"{draws:,}", *(f"{1e3 * seconds:.1f}" for seconds in ours + theirs)]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(DRAWS)))
@click.option(
    "--models", type=click.Path(path_type=Path), help="Keep the exported networks here between runs."
)
def main(names: tuple[str, ...], models: Path | None) -> None:
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as folder:
        root, sound = Path(folder), True
        for checks in (check_noise(), check_certificates(root)):
            for claim, holds in checks:
                print("ok    " if holds else "FAILED", claim, flush=True)
                sound &= bool(holds)
        if not sound:
            raise SystemExit(1)
        columns = [
            "networks",
            "draws",
            "float32",
            "float16",
            "PyTorch float32",
            "PyTorch with TF32 convolutions",
        ]
        rows = (timings(models or root, name) for name in names or DRAWS)
        table(f"Milliseconds on {torch.cuda.get_device_name()}", columns, rows)


if __name__ == "__main__":
    main()
