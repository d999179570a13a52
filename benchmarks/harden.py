"""What hardening does for a model that never saw noise. With road signs in train.npz and test.npz:

python -m benchmarks.harden plain train.npz cnn
sensecert harden cnn train.npz --out student --radius 0.25
python -m benchmarks.harden compare test.npz cnn student
"""

import time
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.measuring import table
from sensecert import Certificate, Certifier
from sensecert.datasets import load_dataset
from sensecert.request import DEFAULT_SAMPLES

FILE = click.Path(exists=True, path_type=Path)
TIMED_SECONDS = 2  # of processor time, at least


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("images", type=FILE)
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--steps", default=900)
def plain(images: Path, out: Path, steps: int) -> None:
    """Train an ordinary CNN on IMAGES of 32 x 32 pixels, without noise, and write its pipeline."""
    import torch
    from torch import nn

    from sensecert_export.finishing.onnx_export import export_pipeline
    from sensecert_export.knowledge import Knowledge

    torch.manual_seed(0)
    data, network = load_dataset(images), nn.Sequential()
    for before, after in ((3, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        network.extend([convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)])
    network.extend([nn.Flatten(), nn.Dropout(0.3), nn.Linear(1024, 128), nn.ReLU()])
    network.append(nn.Linear(128, len(data.classes)))
    inputs, labels = torch.from_numpy(data.inputs), torch.from_numpy(data.labels)
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(data), (64,))
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(inputs[rows]), labels[rows]))
        optimiser.step()
        schedule.step()
    export_pipeline(out, out.name, network, Knowledge.of(data.classes), data.spec, 0.25)


@main.command()
@click.argument("images", type=FILE)
@click.argument("pipelines", type=FILE, nargs=-1)
@click.option("--count", default=1000, help="How many of the labelled IMAGES to certify; 0 only to time.")
@click.option("--radius", default=0.25)
@click.option("--samples", default=2000)
def compare(images: Path, pipelines: tuple[Path, ...], count: int, radius: float, samples: int) -> None:
    """Print the certified accuracy of each of the PIPELINES, and a certificate's processor time a draw."""

    def row(location: Path) -> Iterator[object]:
        with Certifier(location, workers=1) as certifier:
            data = load_dataset(images, certifier.pipeline.input, certifier.pipeline.classes)
            yield from (location.name, certifier.pipeline.sigma)
            found = certifier.certify_batch(map(data.input, range(count)), radius=radius, samples=samples)
            right = sum(
                isinstance(c, Certificate) and bool(c.certified) and c.label == data.label(index)
                for index, c in enumerate(found)
            )
            yield f"{right / count:.1%}" if count else ""
            draws, spent = 4, 0.0
            while spent < TIMED_SECONDS and draws < DEFAULT_SAMPLES:
                draws, start = min(4 * draws, DEFAULT_SAMPLES), time.process_time()
                certifier.certify(data.input(0), samples=draws)
                spent = time.process_time() - start
            yield from (draws, f"{1e6 * spent / draws:,.1f}")

    columns = ["pipeline", "sigma", f"certified and right at {radius}", "draws timed", "microseconds a draw"]
    table(f"{count} images, up to {samples} samples", columns, (list(row(each)) for each in pipelines))


if __name__ == "__main__":
    main()
