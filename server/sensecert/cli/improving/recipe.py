"""`sensecert recipe`."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from sensecert.cli import options, report
from sensecert.cli.improving.pytorch import OPTIMISERS, SEED, finishing_options, using_pytorch
from sensecert.cli.options import COUNT, PATH

RECIPES = {
    "signs": "All 43 classes of GTSRB, with their groups and `none`.",
    "roadsign": "Twelve classes of GTSRB.",
    "mnist": "MNIST, with constructed attributes.",
    "cifar10": "CIFAR-10, with constructed attributes.",
    "card": "Card numbers with Luhn's check digit, in MNIST's digits.",
    "words": "Words typed on a keypad, in MNIST's digits, with a lexicon.",
    "sums": "Sums of two numbers in MNIST's digits, learnt from the sums alone.",
    "primatenet": "Eighteen primates, from ImageNet's class folders.",
}
# A recipe with options of its own is a function of them.
OWN_OPTIONS = {
    "sums": [
        click.Option(["--digits"], type=click.IntRange(1, 100), default=4, help="The digits in each number.")
    ]
}
FEW_LABELS = ("baseline", "distil", "dl2", "mined", "distil-no-rules")

_seeds = click.option(
    "--seed", "seeds", type=SEED, multiple=True, default=(0, 1, 2), help="A random seed; repeatable."
)


class _Recipes(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*RECIPES, "stock", "few-labels", "shapes", "terms"]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name == "stock":  # it makes its own data, so its options differ
            from sensecert_export.recipes.stock import command

            return command
        if name in RECIPES:
            return _image_recipe(name)
        return {"few-labels": _few_labels, "shapes": _shapes, "terms": _terms}.get(name)


@click.group(cls=_Recipes)
def recipe() -> None:
    """Run one of the paper's experiments."""


def _image_recipe(name: str) -> click.Command:
    own = OWN_OPTIONS.get(name, [])
    about = f"{RECIPES[name]}\n\nTrains on TRAIN and evaluates on TEST. Repeat to resume."

    @click.command(name, help=about, params=list(own))
    @click.argument("train", type=PATH)
    @click.argument("test", type=PATH)
    @options.out_folder
    @click.option("--sigma", type=float, help="The noise's standard deviation; by default the recipe's.")
    @click.option("--steps", type=COUNT, help="Training steps; by default the recipe's.")
    @click.option("--optimiser", type=OPTIMISERS, help="The optimiser; by default the recipe's.")
    @click.option("--samples", type=COUNT, help="Noisy copies of each test input; by default the recipe's.")
    @click.option("--limit", type=COUNT, help="Evaluate on a random subset of TEST of this size.")
    @finishing_options
    @click.option(
        "--no-rules", is_flag=True, help="Train a baseline: the sensor of the answer and nothing else."
    )
    @options.workers
    def command(train: Path, test: Path, out: Path, no_rules: bool, **given: Any) -> None:
        def chosen(*names: str) -> dict[str, Any]:
            return {
                name: given[name] for name in names if given[name] is not None and given[name] is not False
            }

        with using_pytorch(given["workers"]):
            from sensecert.evaluation.report import as_text

            module = import_module(f"sensecert_export.recipes.{name}")
            usual = module.recipe(*(given[str(option.name)] for option in own)) if own else module.RECIPE
            usual = usual.without_rules() if no_rules else usual
            wanted = replace(
                usual,
                training=replace(usual.training, **chosen("sigma", "steps", "optimiser")),
                finishing=replace(usual.finishing, int8=given["int8"], **chosen("fold", "pair")),
                evaluation=replace(usual.evaluation, **chosen("samples", "limit")),
            )
            summary = wanted.run(train, test, out)
        click.echo(f"{as_text(summary)}\n")
        report.wrote(out)

    return command


@click.command("shapes", short_help="Questions about scenes of SHAPES, answered by programs.")
@click.argument("train", type=PATH)
@click.argument("test", type=PATH)
@options.out_folder
@click.option("--sigma", default=0.25, help="The noise's standard deviation.")
@click.option("--steps", type=COUNT, default=1200, help="Steps in each training run.")
@click.option("--samples", type=COUNT, default=1000, help="Noisy copies of each test input.")
@click.option("--limit", type=COUNT, help="Certify a random subset of TEST of this size.")
@click.option("--new-concept", default="blue", help="The concept to learn again from a few examples.")
@click.option("--seed", type=SEED, default=0, help="A random seed.")
@options.workers
def _shapes(train: Path, test: Path, out: Path, workers: int | None, **given: Any) -> None:
    """Learn a parser and concepts from TRAIN, and certify the answers to TEST with and without programs."""
    with using_pytorch(workers):
        from sensecert_export.recipes.shapes.experiment import Experiment

        click.echo(Experiment(**given).run(train, test, out).text())
    report.wrote(out)


@click.command("few-labels", short_help="Road signs with 5% of the labels, with and without logic.")
@click.argument("train", type=PATH)
@click.argument("test", type=PATH)
@options.out_folder
@click.option(
    "--variant",
    "methods",
    type=click.Choice(FEW_LABELS),
    multiple=True,
    default=FEW_LABELS,
    help="A way of training to compare; repeatable.",
)
@options.renamed("--method", "--variant")
@_seeds
@click.option("--steps", type=COUNT, default=1200, help="Steps in each training run.")
@click.option("--samples", type=COUNT, default=1000, help="Noisy copies of each evaluated input.")
@click.option("--limit", type=COUNT, default=500, help="The size of the validation and test subsets.")
@options.workers
def _few_labels(steps: int, samples: int, limit: int, workers: int | None, **given: Any) -> None:
    """Train on 5% of TRAIN's labels with each variant and seed, and evaluate on TEST. Repeat to resume."""
    with using_pytorch(workers):
        from sensecert.evaluation import Settings
        from sensecert_export.recipes.few_labels import Experiment

        click.echo(Experiment(steps, Settings(samples=samples, limit=limit)).run(**given))


@click.command("terms", short_help="Aspect and opinion terms in reviews, with mined rules.")
@click.argument("train", type=PATH)
@click.argument("test", type=PATH)
@click.argument("unlabelled", type=PATH)
@options.out_folder
@_seeds
@click.option("--steps", type=COUNT, default=800, help="Training steps on labels, and as many on rules.")
@options.workers
def _terms(workers: int | None, **given: Any) -> None:
    """Train taggers on 10% and on all of TRAIN's labels, and evaluate on TEST. Repeat to resume.

    With 10%, mined rules label the rest of TRAIN. With all, they label UNLABELLED.
    """
    with using_pytorch(workers):
        from sensecert_export.recipes.terms.experiment import run

        click.echo(run(**given))
