"""`sensecert fold` and `sensecert pair`, which rewrite a pipeline's graph without training."""

from pathlib import Path

import click

from sensecert.cli import options, report


@click.command()
@click.argument("pipeline")
@options.out_folder
def fold(pipeline: str, out: Path) -> None:
    """Copy PIPELINE as a single model that applies the rules to every noisy copy of the input.

    The sensors and the rules are then smoothed together, as one classifier.
    """
    from sensecert_export.folding import fold_pipeline

    fold_pipeline(pipeline, out)
    report.wrote(out)


@click.command()
@click.argument("pipeline")
@options.out_folder
@click.option("--no-rules", is_flag=True, help="Use only the class sensor, without rules or other sensors.")
@click.option(
    "--no-ties",
    is_flag=True,
    help="Declare that two scores are never equal, as with raw logits. Radii are then a little larger.",
)
def pair(pipeline: str, out: Path, no_rules: bool, no_ties: bool) -> None:
    """Copy PIPELINE with one sensor for each pair of classes, which votes for the one that scores higher.

    The scores come from folding the sensors and the rules, as `sensecert fold` does. No training is needed.
    """
    from sensecert_export.pairing import pair_pipeline

    pair_pipeline(pipeline, out, rules=not no_rules, ties=not no_ties)
    report.wrote(out)
