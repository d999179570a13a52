"""`sensecert evaluate` and `sensecert plot`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sensecert.cli import options, report
from sensecert.cli.backend import Source, open_backend
from sensecert.errors import InvalidRequestError, UnknownPipelineError, blaming
from sensecert.files.printing import printable

if TYPE_CHECKING:
    from sensecert.evaluation import Settings


@click.command()
@click.argument("pipeline")
@click.argument("data", type=options.PATH)
@click.option(
    "--out", required=True, type=options.PATH, help="A new folder, or an earlier run's folder to resume it."
)
@options.budget
@click.option(
    "--radii",
    type=options.numbers,
    metavar="R,...",
    help="The radii to report, in the input's units; by default 0, 0.5, 1, 2 and 3 times sigma.",
)
@click.option("--limit", type=int, metavar="N", help="Use a random subset of this size.")
@click.option("--seed", default=0, help="The random seed that chooses that subset.")
@options.class_map
@options.ignore
@click.option(
    "--query", metavar="FORMULA", help="Certify this formula in place of the label. DATA says true or false."
)
@options.edits
@click.option(
    "--rule-groups", is_flag=True, help="Also report the accuracy with only some groups of the rules."
)
@click.option(
    "--attacked-shares",
    type=options.numbers,
    metavar="S,...",
    help="Also report the accuracy when only these fractions of the sensors are attacked, such as 0.1,0.5. "
    "If the pipeline decides by world, that fraction of its parts is wholly replaced.",
)
@options.as_json
@options.hardware
@options.connection
@click.option(
    "--files",
    metavar="PIPELINE",
    help="A local copy of the server's pipeline, for --rule-groups and --attacked-shares, "
    "and to name the labels that its rules forbid.",
)
def evaluate(
    pipeline: str, data: Path, out: Path, as_json: bool, files: str | None, ignore: int | None, **given: Any
) -> None:
    """Certify the labelled DATA with PIPELINE, and compare with the same draws read without the rules.

    DATA takes the same layouts as in `sensecert fit`. Repeat the command to resume. An unreadable example is
    named and counts as wrong, and the exit status is then 1.

    Each of --sticker, --rotate, --gain and --translate is measured on its own, and can be added to a finished
    run. They take the place of the L2 radius, unless you also give --radii. The folder's report.html shows
    all that it holds.
    """
    from sensecert import evaluation
    from sensecert.evaluation.plots import HOW_TO_PLOT, can_plot
    from sensecert.evaluation.report import as_text
    from sensecert.pipeline.load import load_pipeline

    settings = options.take(given, evaluation.Settings)
    with open_backend(pipeline, **given) as source:
        if source.info.gives_masks:
            _evaluate_masks(source, data, ignore, out, settings, as_json=as_json)
            return
        options.refuse(["ignore"], f"goes with masks, and {printable(pipeline)} gives none")
        need = "the ablations need the pipeline's files, in --files"
        wanted = settings.ablates or files or (source.info.answer and not given["server"])
        with blaming(need, UnknownPipelineError, raising=InvalidRequestError):
            copy = load_pipeline(files or pipeline) if wanted else None
        backend = evaluation.Backend(source.info, source.certify, copy, source.certify_batch)
        summary = evaluation.evaluate_on(backend, data, out, settings)

    if as_json:
        click.echo(json.dumps(asdict(summary)))
    else:
        click.echo(f"{as_text(summary)}\n")
        report.wrote(f"{out}; its report.html is the page to read")
    if summary.variants and not can_plot():
        click.echo(f"Note: {HOW_TO_PLOT}", err=True)
    _fail_on(summary.failures)


def _evaluate_masks(
    source: Source, data: Path, ignore: int | None, out: Path, settings: "Settings", *, as_json: bool
) -> None:
    from sensecert.datasets.masks import load_masks
    from sensecert.evaluation import Backend
    from sensecert.evaluation.masks import evaluate_masks

    masks = load_masks(data, source.info.spec, source.info.classes, ignore)
    summary = evaluate_masks(Backend(source.info, source.certify), masks, out, settings)
    if as_json:
        click.echo(json.dumps(asdict(summary)))
    else:
        click.echo(f"{summary.text}\n\n{summary.table.text()}\n")
        report.wrote(out)
    _fail_on(summary.failures)


def _fail_on(failures: Sequence[Mapping[str, object]]) -> None:
    if failures:
        first = printable("{input}: {error}".format_map(failures[0]))
        raise InvalidRequestError(
            f"{len(failures):,} of the examples got no certificate; the first is {first}"
        )


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH)
@click.option("--out", required=True, type=options.PATH, help="A new .png, .svg or .pdf file.")
@click.option(
    "--legend",
    "legends",
    multiple=True,
    metavar="TEXT",
    help="Draw only each pipeline's own curve, under this name; give one for each run.",
)
def plot(runs: tuple[Path, ...], out: Path, legends: tuple[str, ...]) -> None:
    """Draw certified accuracy against radius for RUNS, which are folders that `sensecert evaluate` wrote."""
    from sensecert.evaluation import plot_accuracy

    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidRequestError(f"{out}: expected a name that ends in .png, .svg or .pdf")
    plot_accuracy(runs, out, legends)
    report.wrote(out)
