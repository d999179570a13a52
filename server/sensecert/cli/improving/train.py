"""`sensecert train`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sensecert.cli import options, report
from sensecert.cli.improving.masks import train_for_segmenting
from sensecert.cli.improving.pytorch import NETWORKS, OPTIMISERS, SEED, finishing_options, using_pytorch
from sensecert.cli.options import COUNT, PATH
from sensecert.errors import InvalidRequestError, as_invalid_request
from sensecert.files.text import read_text

if TYPE_CHECKING:
    from sensecert.datasets import Dataset
    from sensecert_export.knowledge import Knowledge
    from sensecert_export.training import Training

FOR_CLASSES: tuple[str, ...] = ("separate", "parts", "fit", "radii", "retrain", "fold", "pair")
FOR_CLASSES += ("unlabelled", "logic", "constraints", "search_radius", "none", "sticker", "levels")
TURN = 0.15  # the most that --augment turns an image, in radians


def _part(text: str) -> tuple[tuple[str, ...], tuple[slice, ...]]:
    from sensecert.pipeline.windows import parse_slices

    atoms, _, region = text.rpartition("=")
    if not atoms.split():
        raise ValueError(f"found {text!r}; expected atoms and a range for each axis, as in 'left up=:,0:16'")
    return tuple(atoms.split()), parse_slices(region)


def _level(text: str) -> tuple[str, list[str]]:
    name, _, atoms = text.partition("=")
    if not name or len(atoms.split()) < 2:
        raise ValueError(
            f"found {text!r}; expected a name and two atoms or more, as in 'kind=person vehicle'"
        )
    return name, atoms.split()


@click.command()
@click.argument("data", type=PATH)
@click.option("--rules", type=PATH, help="A rules file. Its hard rules give each class's attributes.")
@click.option(
    "--level",
    "levels",
    type=_level,
    multiple=True,
    metavar="'NAME=ATOM ...'",
    help="A level of a hierarchy, with the atoms of which the rules give each class one; repeatable.",
)
@click.option(
    "--tiles",
    metavar="PREDICATE",
    help="Train one network for all tiles of the input. The rules declare them, as in Digit(place, value!).",
)
@click.option(
    "--answer",
    metavar="PREDICATE",
    help="With --tiles, the predicate whose values label DATA; by default the tiles' own.",
)
@options.out_folder
@click.option(
    "--sigma", required=True, type=float, help="The noise's standard deviation; pixels run from 0 to 1."
)
@click.option(
    "--loss",
    type=click.Choice(["consistency", "gaussian"]),
    default="consistency",
    help="gaussian is cross-entropy under noise; consistency also penalises noisy copies that disagree.",
)
@options.renamed("--method", "--loss")
@click.option("--network", type=NETWORKS, default="small", help="The architecture.")
@click.option("--separate", is_flag=True, help="Give each attribute a network of its own.")
@click.option(
    "--part",
    "parts",
    type=_part,
    multiple=True,
    metavar="'ATOM ...=A:B,...'",
    help="Give these attributes a network that reads only this slice of the input; repeatable.",
)
@click.option(
    "--shape",
    type=options.whole_numbers,
    metavar="C,H,W",
    help="Resize images to this; by default to the first one's size.",
)
@click.option(
    "--augment", is_flag=True, help="Vary the pose and lighting of images, as --rotate and --gain need."
)
@click.option("--none", is_flag=True, help="Add the class `none`, learnt from made-up pictures of nothing.")
@click.option(
    "--sticker", type=COUNT, metavar="K", help="Also train a network to certify against a K x K sticker."
)
@click.option("--steps", type=COUNT, default=3000, help="The number of training steps.")
@click.option("--batch", type=COUNT, default=128, help="Examples in each step; with --tiles, tiles.")
@click.option("--draws", type=COUNT, default=4, help="Noisy copies of each example in a step.")
@click.option("--optimiser", type=OPTIMISERS, default="muon", help="The optimiser.")
@click.option("--learning-rate", default=6e-3, help="The peak learning rate.")
@click.option("--seed", type=SEED, default=0, help="The random seed.")
@click.option(
    "--fit/--no-fit", default=True, help="Hold some examples out, and fit the sensors' trust on them."
)
@options.radii_to_fit
@click.option("--retrain", is_flag=True, help="After fitting, train again on all the examples.")
@finishing_options
@click.option("--unlabelled", type=PATH, metavar="DATA", help="Inputs without labels, for --logic to use.")
@click.option(
    "--logic",
    type=click.Choice(["distil", "dl2", "pretrain", "alternate"]),
    help="How to train with the rules: distil their predictions (the default with --unlabelled), penalise "
    "violations (dl2), or label the unlabelled inputs with them (pretrain, alternate).",
)
@click.option("--constraints", type=PATH, help="A file of formulas for dl2 to enforce beside the hard rules.")
@click.option(
    "--search-radius",
    type=float,
    help="How far dl2 looks for violations, in the input's units; by default sigma.",
)
@options.class_map
@options.ignore
@options.workers
def train(data: Path, rules: Path | None, out: Path, class_map: dict[str, str] | None, **given: Any) -> None:
    """Train sensors under noise on the labelled DATA, on a GPU if there is one, and write their pipeline.

    DATA takes the same layouts as in `sensecert fit`. Repeat the command to resume after an interruption.
    """
    _check_tile_options(rules, given)
    with using_pytorch(given["workers"]):
        import torch

        from sensecert.datasets.dataset import load_dataset, load_unlabelled
        from sensecert.datasets.masks import holds_masks
        from sensecert.inputs import InputSpec
        from sensecert_export.knowledge import Knowledge
        from sensecert_export.losses import Consistency, CrossEntropy
        from sensecert_export.negatives import with_none
        from sensecert_export.networks import Part, build_network
        from sensecert_export.steps.augmentation import Augmentation
        from sensecert_export.trainer import Finishing, train_pipeline
        from sensecert_export.training import Training
        from sensecert_export.trunks import TRUNKS

        if given["loss"] == "consistency" and given["draws"] < 2:
            raise InvalidRequestError("consistency compares draws, so --draws must be 2 or more")
        if min(given["shape"] or [1]) < 1:
            raise InvalidRequestError(f"--shape is {given['shape']}; each size must be 1 or more")
        logic = given.pop("logic")
        training = options.take(
            given,
            Training,
            terms=(CrossEntropy(), Consistency()) if given["loss"] == "consistency" else (CrossEntropy(),),
            augmentation=Augmentation(rotation=TURN, background=0) if given["augment"] else None,
        )
        spec = given["shape"] and InputSpec(given["shape"], (0.0, 1.0))
        if holds_masks(data):
            train_for_segmenting(data, spec, rules, training, out, given)
            return
        options.refuse(["ignore"], "goes with masks, and DATA has none")
        load = partial(load_dataset, data, spec, rename=class_map)
        if rules and given["tiles"]:
            _train_reader(load, rules, training, out, given)
            return
        dataset = with_none(load()) if given["none"] else load()
        knowledge = Knowledge.of(
            dataset.classes, read_text(rules) if rules else None, str(rules), dict(given["levels"])
        )
        training = _with_logic(training, knowledge, logic, given)
        unlabelled = given["unlabelled"] and load_unlabelled(given["unlabelled"], dataset.spec)
        torch.manual_seed(given["seed"])
        network = build_network(
            knowledge,
            dataset.spec.shape,
            TRUNKS[given["network"]],
            separate=given["separate"],
            parts=[Part(*part) for part in given["parts"]],
        )
        finishing = options.take(given, Finishing)
        fit = train_pipeline(dataset, knowledge, network, training, out, finishing, unlabelled)

    if fit and fit.class_sensor_alone is not None:
        click.echo(f"Cross-validation chose: {fit.selection.chosen}.")
        click.echo(f"Certified % of {len(fit.held_out):,} examples held out of the fit:")
        rows = {"with knowledge": fit.after, "class sensor alone": fit.class_sensor_alone}
        report.accuracies(finishing.radii, rows)
    report.wrote(out)


def _check_tile_options(rules: Path | None, given: dict[str, Any]) -> None:
    if not given["tiles"]:
        if given["answer"]:
            raise click.UsageError("--answer needs --tiles, the predicate that the network is to report")
        return
    if rules is None:
        raise click.UsageError("--tiles needs --rules, which declare its predicate")
    options.refuse(FOR_CLASSES, "needs classes, so it does not go with --tiles")


def _train_reader(
    load: Callable[..., "Dataset"], rules: Path, training: "Training", out: Path, given: dict[str, Any]
) -> None:
    import torch

    from sensecert_export.networks import reader_network
    from sensecert_export.reading import Reading
    from sensecert_export.tiles.trainer import train_reader
    from sensecert_export.trunks import TRUNKS

    reading = Reading.of(read_text(rules), given["tiles"], given["answer"], str(rules))
    data = load(answers=reading.answers)
    torch.manual_seed(given["seed"])
    network = reader_network(reading, data.spec.shape, TRUNKS[given["network"]])
    examples = math.ceil(training.batch / math.prod(reading.grid))
    train_reader(data, reading, network, replace(training, batch=examples), out, given["int8"])
    report.wrote(out)


def _with_logic(
    training: "Training", knowledge: "Knowledge", logic: str | None, given: dict[str, Any]
) -> "Training":
    from sensecert_export.logic.constraint_training import ConstraintLoss
    from sensecert_export.logic.distillation import Distillation
    from sensecert_reasoning.language.constraints import hard_constraints, parse_constraints

    path, radius = given["constraints"], given["search_radius"]
    if logic == "dl2":
        with as_invalid_request():
            constraints = hard_constraints(knowledge.rules or "", knowledge.atoms)
            constraints += parse_constraints(read_text(path), knowledge.atoms, str(path)) if path else ()
        radius = training.sigma if radius is None else radius
        return replace(
            training, logic=ConstraintLoss(constraints, knowledge.atoms, len(knowledge.classes), radius)
        )
    if path or radius is not None:
        raise InvalidRequestError("--constraints and --search-radius need --logic dl2")
    if logic == "distil" or (logic is None and given["unlabelled"]):
        return replace(training, logic=Distillation(knowledge))
    return replace(training, weak_labels=logic)
