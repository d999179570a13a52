"""`sensecert falsify`."""

import io
import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

import click

from sensecert.cli import options, report
from sensecert.errors import InvalidRequestError, SensorError, SetupError
from sensecert.files.printing import printable, round_down, round_up
from sensecert.progress import counted

if TYPE_CHECKING:
    from sensecert.falsifying import Falsification
    from sensecert.falsifying.targets import Target
    from sensecert.inputs import InputSpec

UNFINISHED = "search.json"


@click.command()
@click.argument("pipeline")
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--rule",
    metavar="FORMULA",
    help="Search instead for an input on which the smoothed sensors break this formula.",
)
@click.option(
    "--query", "formula", metavar="FORMULA", help="Try to change this formula's truth, not the label."
)
@click.option("--out", type=options.PATH, help="A new folder for the inputs found, as NumPy files.")
@click.option(
    "--max-distance", type=float, help="How far to search, in the input's units; by default 32 times sigma."
)
@options.budget
@click.option("--search-samples", type=int, help="Noisy copies that steer the search; by default 40,000.")
@click.option(
    "--confirm-samples", type=int, help="The most noisy copies for confirming one find; by default 10,000."
)
@options.as_json
@options.hardware
def falsify(
    pipeline: str,
    inputs: tuple[Path, ...],
    rule: str | None,
    formula: str | None,
    out: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Search near INPUTS for an input to which PIPELINE provably gives another label.

    Its distance is an upper bound on the true radius, shown beside the certified one. Finding none is not
    an error, and proves nothing. If a file cannot be used, it is named, the others are still searched, and
    the exit status is 1.
    """
    from sensecert import falsifying
    from sensecert.certifier import Certifier
    from sensecert.files.folders import claimed_folder
    from sensecert.pipeline.load import load_pipeline

    if rule is not None and formula is not None:
        raise InvalidRequestError("give either --rule or --query")
    query = options.take(given, falsifying.Query)
    files = options.expand_folders(inputs)
    width = max(len("input"), *(len(str(file)) for file in files))
    failed = False
    with Certifier(load_pipeline(pipeline), **given) as certifier, ExitStack() as held:
        if out:  # a search that was interrupted may be repeated into the same folder
            identity = {"digest": certifier.pipeline.digest, "rule": rule, "inputs": list(map(str, files))}
            held.enter_context(claimed_folder(out, UNFINISHED, identity | asdict(query) | {"query": formula}))
        claim = falsifying.SameLabel(formula) if rule is None else _rule_holds(rule, certifier.pipeline.atoms)
        if not as_json:
            click.echo(
                f"{'input':<{width}}  {'rule' if rule else 'label':<16}{'radius':>8}{'distance':>10}  found"
            )
        for number, file in enumerate(counted("searching", files), 1):
            name = click.format_filename(file)
            try:
                result = falsifying.falsify(certifier, file, query, claim)
            except (InvalidRequestError, SensorError) as error:
                failed = True
                report.failure(name, error, as_json=as_json and len(files) > 1)
                continue
            saved = _save(result, certifier.pipeline.input, out / f"{number}-{file.stem}") if out else None
            click.echo(
                _to_json(name, rule, result, query.alpha, saved) if as_json else _row(name, width, result)
            )
        if out:
            (out / UNFINISHED).unlink()
    if failed:
        raise SystemExit(1)


def _rule_holds(formula: str, atoms: tuple[str, ...]) -> "Target":
    try:
        from sensecert_export.rule_claim import RuleHolds
    except ModuleNotFoundError as error:
        raise SetupError(f"--rule needs {error.name}; install sensecert with its `train` extra") from None
    return RuleHolds(formula, atoms)


def _save(result: "Falsification", spec: "InputSpec", stem: Path) -> str | None:
    import numpy as np

    from sensecert.files.folders import replacing

    if not result.counterexample:
        return None
    content = io.BytesIO()  # given a real file, NumPy can miss that the disk is full
    path = stem.with_name(f"{stem.name}.npz" if spec.named else f"{stem.name}.npy")
    if spec.named:
        with ZipFile(content, "w") as arrays:  # np.savez would take an input named "file" for its argument
            for name, x in spec.split(result.counterexample.x).items():
                with arrays.open(f"{name}.npy", "w") as entry:
                    np.save(entry, x)
    else:
        np.save(content, result.counterexample.x)
    with replacing(path.parent) as staged:
        (staged / path.name).write_bytes(content.getvalue())
    return click.format_filename(path)


def _to_json(name: str, rule: str | None, result: "Falsification", alpha: float, saved: str | None) -> str:
    found = result.counterexample
    return json.dumps(
        {
            "input": name,
            **({"rule": rule, "verdict": result.answer} if rule else {"label": result.answer}),
            "radius": result.radius,
            "found": found and found.answer,
            "distance": found and found.distance,
            "searched": result.searched,
            "file": saved,
            "alpha": alpha,
            "samples": result.samples,
            "seconds": result.seconds,
        }
    )


def _row(name: str, width: int, result: "Falsification") -> str:
    start = report.answer(name, width, result.answer, round_down(result.radius))
    if found := result.counterexample:
        warning = "; inside the radius, so one of the two is wrong" * (found.distance < result.radius)
        return f"{start}{round_up(found.distance):>10}  {printable(found.answer)}{warning}"
    outcome = f"nothing within {result.searched:g}" if result.searched or result.answer else "not searched"
    return f"{start}{'-':>10}  {outcome}"
