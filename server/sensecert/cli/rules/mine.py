"""`sensecert mine`."""

import logging
from pathlib import Path
from typing import Any

import click

from sensecert.cli import options, report
from sensecert.errors import as_invalid_request, blaming

log = logging.getLogger(__name__)


@click.command()
@click.argument("data", type=options.PATH)
@click.option("--out", required=True, type=options.PATH, help="A new rules file.")
@click.option("--pipeline", help="Read DATA as inputs, and let this pipeline's sensors label them.")
@click.option(
    "--samples",
    type=click.IntRange(1, 10**6),
    default=100,
    help="With --pipeline, noisy copies of each input.",
)
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Leave this column out; repeatable.")
@click.option("--noise", default=0.0, help="The probability that a cell of the table is wrong.")
@click.option("--label-noise", type=float, help="The probability that a class is wrong; by default --noise.")
@click.option("--support", default=0.005, help="The least fraction of the examples that must support a rule.")
@click.option(
    "--min-precision",
    "precision",
    default=0.8,
    help="How often a rule must hold where it applies, on held-out examples.",
)
@options.renamed("--precision", "--min-precision")
@click.option(
    "--tolerance", default=0.01, help="A hard rule must be broken by less than this fraction of examples."
)
@click.option(
    "--alpha", default=0.01, help="The probability allowed for any hard rule to exceed --tolerance."
)
@options.hardware
def mine(data: Path, out: Path, pipeline: str | None, label_noise: float | None, **given: Any) -> None:
    """Write the rules that hold in DATA, a CSV file with a row for each example and a column for each atom.

    Cells are 1 or 0, true or false, yes or no. A column named label holds each example's class, and one named
    group marks near-duplicates. Without a label column, no mined rule can say that some class must hold.
    """
    from sensecert.certifier import Certifier
    from sensecert.datasets.atom_table import read_atom_table
    from sensecert.datasets.dataset import load_unlabelled
    from sensecert.datasets.sensor_labels import sensor_labels
    from sensecert.files.folders import require_free, staged_file
    from sensecert_reasoning import MarkovNetwork, mining, parse_rules

    require_free(out)
    with blaming(data, ValueError):
        noise = mining.LabelNoise(given["noise"], given["noise"] if label_noise is None else label_noise)
        thresholds = options.take(given, mining.Thresholds)
        if pipeline is None:
            table = read_atom_table(data, given["ignore"])
        else:
            with Certifier(pipeline, provider=given["provider"], workers=given["workers"]) as certifier:
                inputs = load_unlabelled(data, certifier.pipeline.input)
                table = sensor_labels(certifier, inputs, given["samples"])
        log.debug("mining rules")
        rules = mining.mine(table, noise, thresholds)
    text = mining.rules_text(table, rules)
    with staged_file(out) as staged:
        staged.write_text(text, "utf-8")
    hard = sum(rule.weight is None for rule in rules)
    report.say(f"Wrote {hard:,} hard and {len(rules) - hard:,} soft implications to {out}")
    # After writing, so that rules which contradict each other or are too many to compile can be edited.
    log.debug("compiling the rules")
    with as_invalid_request():
        MarkovNetwork(parse_rules(text, str(out)), table.atoms)
