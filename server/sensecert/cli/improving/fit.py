"""`sensecert fit`."""

import json
from pathlib import Path
from typing import Any

import click

from sensecert.cli import options, report


@click.command()
@click.argument("pipeline")
@click.argument("data", type=options.PATH)
@options.out_folder
@options.radii_to_fit
@options.samples_each
@click.option(
    "--objective",
    "method",
    type=click.Choice(["margin", "errors"]),
    default="margin",
    help="errors only counts mistakes, which is quick; margin also optimises the certified margin.",
)
@options.renamed("--method", "--objective")
@click.option("--rule-weights", is_flag=True, help="Fit the weights of soft rules too.")
@options.class_map
@options.as_json
@options.hardware
def fit(
    pipeline: str, data: Path, out: Path, class_map: dict[str, str] | None, as_json: bool, **given: Any
) -> None:
    """Write a copy of PIPELINE fitted to DATA, which its sensors should not have been trained on.

    DATA is a folder of class folders, an .npz file, a CSV of file,label, a GTSRB folder or MNIST's idx3 file.
    One example in five is held out, to measure the result on.
    """
    from sensecert.datasets import load_dataset
    from sensecert.fitting import FitSettings, fit_pipeline
    from sensecert.pipeline.load import load_pipeline

    settings, source = options.take(given, FitSettings), load_pipeline(pipeline)
    dataset = load_dataset(data, source.input, source.classes, rename=class_map)
    found = fit_pipeline(pipeline, dataset, out, settings, **given)
    rows = {"before": found.before, "after": found.after, "class_sensor_alone": found.class_sensor_alone}
    accuracy = {name: row.tolist() for name, row in rows.items() if row is not None}
    held_out, chosen = len(found.held_out), found.selection.chosen
    if as_json:
        summary = {
            "out": str(out),
            "trust": chosen,
            "fitted_on": len(dataset) - held_out,
            "held_out": held_out,
            "samples": given["samples"],
            "radii": settings.radii,
            "accuracy": accuracy,
            "cross_validation": {name: row.tolist() for name, row in found.selection.accuracy.items()},
            "rule_weights": {str(place): weight for place, weight in found.rule_weights.items()},
        }
        click.echo(json.dumps(summary))
        return
    report.say(
        f"Fitted on {len(dataset) - held_out:,} examples. Cross-validation among them chose: {chosen}.",
        *(f"{place}: the weight is now {weight}" for place, weight in found.rule_weights.items()),
        f"Certified % of the {held_out:,} held-out examples, at {given['samples']:,} draws each:",
    )
    report.accuracies(settings.radii, {name.replace("_", " "): row for name, row in accuracy.items()})
    report.wrote(out)
