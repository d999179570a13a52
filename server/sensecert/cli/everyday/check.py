"""`sensecert check`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sensecert.cli import options, report
from sensecert.files.printing import round_down
from sensecert.request import Request

if TYPE_CHECKING:
    from sensecert.onboarding.diagnosis import Capacity, NoiseEffect


@click.command()
@click.argument("pipeline")
@click.argument("data", required=False, type=options.PATH)
@options.budget
@click.option("--examples", type=options.COUNT, default=200, help="The most examples of DATA to try.")
@options.as_json
@options.hardware
def check(pipeline: str, data: Path | None, examples: int, as_json: bool, **given: Any) -> None:
    """Load PIPELINE as a server would, and report its largest possible radius and its speed.

    With DATA, also say how often the noise changes the label, and name the sensors that it makes useless. If
    DATA has labels, compare the accuracy with and without noise.
    """
    import numpy as np

    from sensecert.certification.pixels.certify import samples_for
    from sensecert.certifier import Certifier
    from sensecert.datasets import load_dataset
    from sensecert.datasets.dataset import load_unlabelled
    from sensecert.datasets.source import UnlabelledError
    from sensecert.onboarding.diagnosis import capacity, noise_effect

    request, effect = options.take(given, Request), None
    with Certifier(pipeline, **given) as certifier:
        if certifier.pipeline.pixels:
            request = replace(request, samples=samples_for(request))
        found = capacity(certifier, request)
        if data:
            certifier.pipeline.require_one_label("checking it on DATA")
            info, labelled = certifier.pipeline.info, True
            try:
                dataset = load_dataset(data, info.spec, info.classes, answers=info.spelling)
            except UnlabelledError:
                dataset, labelled = load_unlabelled(data, info.spec), False
            rows = np.random.default_rng(0).permutation(len(dataset))[:examples].tolist()
            effect = noise_effect(certifier, dataset, rows, labelled=labelled)
    if as_json:
        click.echo(
            json.dumps(vars(found) | (vars(effect) | {"collapsed": effect.collapsed} if effect else {}))
        )
    else:
        report.say(*_describe(found, request), *(_describe_effect(effect, found) if effect else ()))


def _describe(found: "Capacity", request: Request) -> Iterator[str]:
    gives = f"answer {found.answer}" if found.answer else f"{found.classes} classes"
    takes = ", ".join(
        f"{name} {list(shape)}" for name, shape in (found.inputs or {"input": found.shape}).items()
    )
    yield f"{found.name} loads: {gives}, {found.atoms} atoms, {takes}"
    yield f"digest          {found.digest}"
    yield f"provider        {found.provider}, {found.workers} workers, batches of {found.batch}"
    for name, values in found.noise_values.items():
        tiles = f" on {found.tiles[name]:,} slices" if found.tiles[name] > 1 else ""
        yield f"model           {name}{tiles}, {values:,} noise values a draw"
        if name in found.unbatched:
            yield f"                It runs one draw at a time: {found.unbatched[name]}."
    if found.faster_with_range:
        yield "                Setting input.range may speed up sampling: fewer noise values would do."
    if found.parts > 1:
        yield f"parts           {found.parts:,} that share no value of the input"
    if (digits := found.log10_worlds) is not None:
        yield f"worlds          {f'{round(10**digits):,}' if digits < 12 else f'about 10^{digits:.0f}'}"
    budget = f"{request.samples:,} samples at alpha {request.alpha:g}"
    radius = f"{round_down(found.max_radius)} ({found.max_radius / found.sigma:.2f} sigma)"
    yield f"largest radius  {radius}, with {budget}"
    what = "a mask" if found.gives_masks else "a certificate; far less with --radius"
    yield f"latency         about {_duration(found.seconds)} for {what}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def _describe_effect(effect: "NoiseEffect", found: "Capacity") -> Iterator[str]:
    if effect.clean_accuracy is not None:
        yield (
            f"accuracy        {effect.clean_accuracy:.1%} clean and {effect.noisy_accuracy:.1%} under noise, "
            f"on {effect.examples} examples"
        )
        if effect.clean_accuracy < 1.25 / (found.classes or effect.examples):
            yield "                Near chance even without noise: check mean, std, channels and the atoms."
    yield f"smoothed label  differs from the clean answer on {effect.changed} of {effect.examples} examples"
    for name in effect.collapsed:
        yield f"collapses       {name}: its votes under noise hardly follow its clean answers"
    if effect.collapsed or effect.changed > report.MANY_CHANGED * effect.examples:
        yield f"                {report.HARDEN}"
    else:
        yield f"noise           ruins no sensor's answers; {len(effect.kept)} judged on these examples"
