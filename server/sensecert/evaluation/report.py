"""A run's results for people to read: the summary as text or Markdown, and each example's as CSV."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sensecert.evaluation.summary import Scores, Summary
from sensecert.evaluation.tables import Table, percents
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import BASELINES, KNOWLEDGE, LABEL
from sensecert.files.printing import markdown, printable

WRONG = "certified but wrong"

# What a spreadsheet might take for a formula, a number, a truth value or a date, in any language: all that
# starts with neither a letter nor a slash, and a word followed only by numbers, such as "Mar-1".
_NOT_PLAIN = re.compile(r"[^\w/]|\d|(true|false)\s*$|[^\W\d_]{3,}[-./ ]*\d[-\d./, :]*$", re.IGNORECASE)


def as_text(summary: Summary) -> str:
    return _written(summary, printable, Table.text)


def as_markdown(summary: Summary) -> str:
    return f"# Evaluation of {markdown(summary.pipeline)}\n\n{_written(summary, markdown, Table.markdown)}\n"


def _written(summary: Summary, text: Callable[[str], str], table: Callable[[Table], str]) -> str:
    parts = [text(part) if isinstance(part, str) else table(part) for part in _parts(summary)]
    failures = "\n".join("- " + text("{input}: {error}".format_map(each)) for each in summary.failures)
    return "\n\n".join(filter(None, [*parts, failures]))


def _parts(summary: Summary) -> Iterator[str | Table]:
    budget = f", {summary.samples:,} draws each" if summary.variants else ""
    yield (
        f"{summary.pipeline}, sigma {summary.sigma:g}: {summary.examples:,} examples{budget}, "
        f"alpha {summary.alpha:g}."
    )
    if summary.query:
        yield f"The label is the truth of: {summary.query}"
    if summary.variants:
        yield from _within_radii(summary)
    if summary.edits:
        yield _under_edits(summary)
    yield from summary.notes
    if summary.failures:
        yield f"Counted as wrong, for want of a certificate: {len(summary.failures):,}."


def _under_edits(summary: Summary) -> Table:
    rows = [
        [
            edit if name == LABEL else f"{edit}, {name}",
            *percents([s.accuracy]),
            "-".join(percents([s.accuracy_low, s.accuracy_high])),
            *percents([s.wrong, s.clean_accuracy]),
        ]
        for edit, variants in summary.edits.items()
        for name, s in variants.items()
    ]
    return Table(["%, under the edit", "certified accuracy", "95% interval", WRONG, "clean accuracy"], rows)


def _within_radii(summary: Summary) -> Iterator[Table]:
    radii, variants = [f"{radius:g}" for radius in summary.radii], summary.variants
    ends = ["average radius", "abstains"]
    rows = [_row(name, scores) for name, scores in variants.items()]
    yield Table(["certified accuracy %, at radius", *radii, *ends], rows)
    rows = [[name, *percents(scores.ratio)] for name, scores in variants.items()]
    yield Table(["certified ratio %, at radius", *radii], rows)
    rows = [[name, *percents(scores.wrong)] for name, scores in variants.items()]
    yield Table([f"{WRONG} %, at radius", *radii], rows)

    main = [name for name in (KNOWLEDGE, *BASELINES) if name in variants]
    rows = [[f"{name}, 95% interval", *_intervals(variants[name])] for name in main]
    for name, counts in zip(main, (summary.only_with_knowledge, summary.only_alone), strict=False):
        if counts:
            rows.append([f"examples won by {name.removeprefix('with ')}", *map(str, counts)])
    yield Table(["sampling error, at radius", *radii], rows)

    for name in main if summary.classes else ():
        rows = [_row(f"{truth} ({by[name].examples:,})", by[name]) for truth, by in summary.classes.items()]
        yield Table([f"accuracy % by class, {name}", *radii, *ends], rows)


def _row(name: str, scores: Scores) -> list[str]:
    return [name, *percents(scores.accuracy), f"{scores.average_radius:.3f}", f"{scores.abstentions:,}"]


def _intervals(scores: Scores) -> Iterator[str]:
    return map("{}-{}".format, percents(scores.accuracy_low), percents(scores.accuracy_high))


def write_csv(path: Path, trials: Sequence[Trial]) -> None:
    records = trials[0].records
    columns: dict[str, Sequence[object]] = {
        "row": [record.row for record in records],
        "input": [_text(record.input) for record in records],
        "truth": [_text(record.truth) for record in records],
    }
    for trial in trials:
        for name, verdicts in trial.verdicts.items():
            if trial.threat.edit:
                name = trial.name if name == LABEL else f"{trial.name}, {name}"
            columns[f"label, {name}"] = [_text(verdict.label) for verdict in verdicts]
            if trial.threat.edit:
                columns[f"certified, {name}"] = [int(verdict.holds) for verdict in verdicts]
            else:
                columns[f"radius, {name}"] = [verdict.radius for verdict in verdicts]
    by_example = zip(*(trial.records for trial in trials), strict=True)
    columns["error"] = [_text(next((r.error for r in each if r.error), None)) for each in by_example]
    # Without the byte-order mark, Excel reads accents in a legacy code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([list(columns), *rows])


def _text(cell: str | None) -> str:
    return f"'{cell}" if cell and _NOT_PLAIN.match(cell) else cell or ""
