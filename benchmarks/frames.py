"""A camera's frames through gRPC: twenty crops of road signs in 33 ms, thirty times a second."""

import gc
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import cycle, islice
from pathlib import Path

import click
import grpc
import numpy as np

from benchmarks.measuring import peak_megabytes, table
from sensecert import Client
from sensecert.datasets import load_dataset
from sensecert.errors import StoppedError
from sensecert.request import MAX_SAMPLES, Request
from sensecert.rpc import wire
from sensecert.v1.reasoning_pb2_grpc import ReasoningServiceStub
from tests.processes import serving

PIPELINE, LARGE, RATE, DEADLINE = "signs", "resnet18", 30, 0.033
COLUMNS = ["", "ms: p50 / p99", "frames in time", "verdicts in time", "server's peak MB"]


def camera(frames: Sequence, seconds: float, taken: list[float]) -> Iterator:
    """Yields frames on schedule, and notes when each was due, so that falling behind counts as delay."""
    start = time.perf_counter()
    for number, frame in enumerate(islice(cycle(frames), round(seconds * RATE))):
        taken.append(start + number / RATE)
        time.sleep(max(0, taken[-1] - time.perf_counter()))
        yield frame


def by_calls(client: Client, frames: Iterator, radius: float) -> Iterator:
    for frame in frames:
        try:
            yield client.certify_batch(PIPELINE, frame, radius=radius, timeout=DEADLINE)
        except StoppedError as error:
            yield error


def by_stream(client: Client, frames: Iterator, radius: float) -> Iterator:
    return client.certify_batch_stream(PIPELINE, frames, radius=radius, timeout=DEADLINE, live=True)


def film(
    send: Callable, client: Client, frames: Sequence, held: list[int], radius: float, seconds: float
) -> list:
    """A frame that fails is late for ever, and one that is late gives no verdicts."""
    taken, delays, verdicts = [], [], 0
    for number, answer in enumerate(send(client, camera(frames, seconds, taken), radius)):
        delays.append(np.inf if isinstance(answer, Exception) else time.perf_counter() - taken[number])
        verdicts += sum(each.certified for each in answer) if delays[-1] <= DEADLINE else 0
    return [
        " / ".join(f"{1e3 * t:.1f}" for t in np.percentile(delays, (50, 99), method="higher")),
        f"{np.mean(np.less_equal(delays, DEADLINE)):.1%}",
        f"{verdicts / sum(islice(cycle(held), len(delays))):.1%}",
    ]


@contextmanager
def large_request(address: str) -> Iterator[None]:
    with grpc.insecure_channel(address) as channel:
        request = wire.pack_request(LARGE, np.zeros((3, 224, 224), np.float32), Request(MAX_SAMPLES))
        call = ReasoningServiceStub(channel).Certify.future(request)
        time.sleep(0.5)
        yield
        assert call.cancel(), "the large request ended early"


def rows(images: Path, count: int, size: int, seconds: float, large: Path | None) -> Iterator[list[object]]:
    held = None
    for others in [[]] + [[large]] * bool(large):
        with serving(PIPELINE, *others) as server, Client(server.address) as client:
            info = client.pipelines()[0]
            if held is None:
                data = load_dataset(images, info.spec, info.classes)
                crops = [data.input(row) for row in np.random.default_rng(0).permutation(len(data))[:count]]
                frames = [crops[first : first + size] for first in range(0, len(crops), size)]
                unhurried = (client.certify_batch(PIPELINE, frame, radius=info.sigma) for frame in frames)
                held = [sum(each.certified for each in answer) for answer in unhurried]
                yield [f"with no deadline, radius sigma holds for {sum(held)} of {len(crops)}", *[""] * 4]
            film(by_calls, client, frames, held, info.sigma, 0.3)  # to warm up
            gc.freeze()  # or this process would pause to search PyTorch and the data for garbage
            with large_request(server.address) if others else nullcontext():
                for name, send in (("a call for each frame", by_calls), ("a live stream", by_stream)):
                    figures = film(send, client, frames, held, info.sigma, seconds)
                    name += ", beside ResNet-18" * len(others)
                    yield [name, *figures, f"{peak_megabytes(server.process.pid):.0f}"]


@click.command()
@click.argument("images", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=400, help="How many of the images to cycle through.")
@click.option("--crops", default=20, help="In each frame.")
@click.option("--seconds", default=60.0, help="For each of the four runs.")
@click.option(
    "--models", type=click.Path(path_type=Path), help="Keep the exported network here between runs."
)
@click.option("--alone", is_flag=True, help="Leave out the two runs beside ResNet-18, which need PyTorch.")
def main(images: Path, count: int, crops: int, seconds: float, models: Path | None, alone: bool) -> None:
    """IMAGES are labelled GTSRB signs. Verdicts are proofs of radius sigma, of those with no deadline."""
    with tempfile.TemporaryDirectory() as scratch:
        large = (models or Path(scratch)) / LARGE
        if not (alone or large.exists()):
            from benchmarks.workloads import WORKLOADS

            WORKLOADS[LARGE].folder(large.parent)
        table(
            f"{crops} crops a frame", COLUMNS, rows(images, count, crops, seconds, None if alone else large)
        )


if __name__ == "__main__":
    main()
