"""A certified mask against a PyTorch loop that makes the same test: python -m benchmarks.masks."""

import tempfile
import time
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from scipy.stats import binom, norm
from torch import Tensor, nn

from benchmarks.measuring import median_seconds, table
from sensecert import Certifier
from sensecert.datasets.masks import load_masks
from sensecert.images.masks import NO_LABEL
from sensecert.inputs import InputSpec
from sensecert.sampling.segmenting import PixelReader
from sensecert_export.finishing.onnx_export import ServedNetwork
from sensecert_export.knowledge import Knowledge
from sensecert_export.segmenting.network import Segmenter
from sensecert_export.segmenting.trainer import export_segmenter

SHAPE, CLASSES = (3, 96, 128), 11  # CamVid's
SIGMA, RADIUS, ALPHA, CHOOSING = 0.25, 0.17, 0.001, 16


@torch.inference_mode()
def loop(network: nn.Module, x: Tensor, samples: int, batch: int, tuned: bool) -> np.ndarray:
    """Fischer et al.'s test. If `tuned`, the channels come last, and argmax takes its fastest form."""

    def maps(count: int):
        for first in range(0, count, batch):
            noisy = torch.randn(min(batch, count - first), *x.shape)
            noisy = noisy.view(-1, *x.shape[1:], len(x)).permute(0, 3, 1, 2) if tuned else noisy
            (logits,) = network(noisy.mul_(SIGMA).add_(x))
            scores = nn.functional.interpolate(logits, x.shape[1:], mode="bilinear")
            yield scores.max(1).indices if tuned else scores.argmax(1)

    chosen = torch.cat(list(maps(CHOOSING))).mode(0).values
    votes = sum((each == chosen).sum(0) for each in maps(samples - CHOOSING)).numpy().ravel()
    tails = binom.sf(np.arange(samples) - 1, samples - CHOOSING, norm.cdf(RADIUS / SIGMA))[votes]
    order, labels = tails.argsort(), chosen.numpy().ravel()
    labels[order[np.logical_or.accumulate(tails[order] > ALPHA / np.arange(len(order), 0, -1))]] = NO_LABEL
    return labels.reshape(x.shape[1:])


def speed(root: Path, samples: int) -> None:
    torch.manual_seed(0)
    network, x = Segmenter(SHAPE[0], CLASSES), torch.rand(SHAPE)
    with torch.no_grad():  # batch norms that have seen data keep a random network's classes apart
        for _ in range(30):
            network(x + SIGMA * torch.randn(2, *SHAPE))
    if not (folder := root / "segmenter").exists():
        knowledge = Knowledge.of([f"class_{index}" for index in range(CLASSES)])
        export_segmenter(folder, network, knowledge, InputSpec(SHAPE, (0.0, 1.0)), SIGMA)
    with Certifier(folder, provider="cpu") as certifier:
        torch.set_num_threads(workers := certifier.sampler.device.workers.count)
        ways = {}
        for name, tuned in (("PyTorch loop", False), ("PyTorch loop, tuned", True)):
            layout = torch.channels_last if tuned else torch.contiguous_format
            run = partial(loop, ServedNetwork(network, CLASSES).to(memory_format=layout), x, tuned=tuned)
            _, batch = min((median_seconds(partial(run, 80, n), 1), n) for n in (8, 16, 32, 64))
            ways[f"{name}, in batches of {batch}"] = partial(run, samples, batch)
        ways["sensecert"] = lambda: certifier.certify(x.numpy(), samples=samples, radius=RADIUS).mask.array()
        seconds, masks = {name: [] for name in ways}, {}
        for name in [*ways] * 3:
            start = time.perf_counter()
            masks[name] = ways[name]()
            seconds[name].append(time.perf_counter() - start)
    base, ours = next(iter(ways)), min(seconds["sensecert"])
    rows = (
        [name, min(times), min(times) / ours, 100 * np.mean(masks[name] == masks[base])]
        for name, times in seconds.items()
    )
    title = f"One mask of {list(SHAPE)} from {samples:,} draws, on {workers} cores"
    table(title, ["", "seconds", "times sensecert's", "% of pixels as in the first"], rows)


def clean_accuracy(pipeline: str, data: Path, ignore: int | None) -> float:
    """The share of the labelled pixels that one pass without noise gets right."""
    with Certifier(pipeline, provider="cpu", workers=1) as certifier:
        loaded, (network,) = certifier.pipeline, certifier.sampler.networks
        examples, reader = (
            load_masks(data, loaded.input, loaded.classes, ignore),
            PixelReader(network, loaded.pixels.shape),
        )
        found = [
            reader.read(network, network.project(x).astype(np.float32), 1) for x in examples.images.inputs
        ]
    truth = examples.masks.ravel()
    return float((np.ravel(found) == truth)[truth != NO_LABEL].mean())


@click.command()
@click.argument("pipelines", nargs=-1)
@click.option(
    "--data", type=click.Path(exists=True, path_type=Path), help="Masks on which to score PIPELINES."
)
@click.option("--ignore-value", "ignore", type=int, help="The value of an unlabelled pixel.")
@click.option("--samples", default=1000, help="The draws for one mask.")
@click.option(
    "--models", type=click.Path(path_type=Path), help="Keep the exported network here between runs."
)
def main(
    pipelines: tuple[str, ...], data: Path | None, ignore: int | None, samples: int, models: Path | None
) -> None:
    """Time a mask, or with --data give the accuracy of PIPELINES without noise."""
    if data:
        rows = ([each, 100 * clean_accuracy(each, data, ignore)] for each in pipelines)
        table("Without noise", ["pipeline", "% of pixels right"], rows)
        return
    with tempfile.TemporaryDirectory() as scratch:
        speed(models or Path(scratch), samples)


if __name__ == "__main__":
    main()
