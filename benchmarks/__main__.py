import tempfile
from pathlib import Path

import click

from benchmarks.suite import latency, load, reasoning, sampling, soft, soft_rules, threats, worlds
from benchmarks.workloads import WORKLOADS

PARTS = [*WORKLOADS, "interfaces", "latency", "load", "reasoning", "soft", "soft-rules", "threats", "worlds"]
FILE = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--images", type=FILE, help="Labelled road signs for latency and threats; by default, drawn.")
@click.option("--count", default=400, help="How many of them to use.")
@click.option("--votes", type=FILE, help="The road-sign vote counts of the paper's authors.")
@click.option("--clauses", type=FILE, help="Rules in DIMACS form to time, such as ROAD-R's.")
@click.option(
    "--models", type=click.Path(path_type=Path), help="Keep the exported networks here between runs."
)
def main(
    parts: tuple[str, ...],
    images: Path | None,
    count: int,
    votes: Path | None,
    clauses: Path | None,
    models: Path | None,
) -> None:
    """Time PARTS, or everything. Run it on a quiet Linux machine."""
    chosen = parts or PARTS
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        sampling.run(models or root, [name for name in chosen if name in WORKLOADS])
        if "interfaces" in chosen:
            sampling.run_interfaces(models or root)
        if "latency" in chosen:
            latency.run(root, images, count)
        if "load" in chosen:
            load.run()
        if "reasoning" in chosen:
            reasoning.run(votes)
        if "soft-rules" in chosen:
            soft_rules.run(images, clauses)
        if "soft" in chosen:
            soft.run()
        if "threats" in chosen:
            threats.run(images, count)
        if "worlds" in chosen:
            worlds.run(root)


main()
