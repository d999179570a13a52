"""A run's results for people to read: the summary as text or Markdown, and each example's as CSV."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from sensecert.evaluation.records import Record
from sensecert.evaluation.summary import Scores, Summary
from sensecert.evaluation.tables import Table, percents
from sensecert.evaluation.variants import BASELINES, KNOWLEDGE, Verdict
from sensecert.files.printing import markdown, printable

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
    radii, variants = [f"{radius:g}" for radius in summary.radii], summary.variants
    yield (
        f"{summary.pipeline}, sigma {summary.sigma:g}: {summary.examples:,} examples, "
        f"{summary.samples:,} draws each, alpha {summary.alpha:g}."
    )
    if summary.query:
        yield f"The label is the truth of: {summary.query}"
    ends = ["average radius", "abstains"]
    rows = [_row(name, scores) for name, scores in variants.items()]
    yield Table(["certified accuracy %, at radius", *radii, *ends], rows)
    rows = [[name, *percents(scores.ratio)] for name, scores in variants.items()]
    yield Table(["certified ratio %, at radius", *radii], rows)

    main = [name for name in (KNOWLEDGE, *BASELINES) if name in variants]
    rows = [[f"{name}, 95% interval", *_intervals(variants[name])] for name in main]
    for name, counts in zip(main, (summary.only_with_knowledge, summary.only_alone), strict=False):
        if counts:
            rows.append([f"examples won by {name.removeprefix('with ')}", *map(str, counts)])
    yield Table(["sampling error, at radius", *radii], rows)

    for name in main if summary.classes else ():
        rows = [_row(f"{truth} ({by[name].examples:,})", by[name]) for truth, by in summary.classes.items()]
        yield Table([f"accuracy % by class, {name}", *radii, *ends], rows)
    yield from summary.notes
    if summary.failures:
        yield f"Counted as wrong, for want of a certificate: {len(summary.failures):,}."


def _row(name: str, scores: Scores) -> list[str]:
    return [name, *percents(scores.accuracy), f"{scores.average_radius:.3f}", f"{scores.abstentions:,}"]


def _intervals(scores: Scores) -> Iterator[str]:
    return map("{}-{}".format, percents(scores.accuracy_low), percents(scores.accuracy_high))


def write_csv(path: Path, records: Sequence[Record], verdicts: Mapping[str, Sequence[Verdict]]) -> None:
    # Without the byte-order mark, Excel reads accents in a legacy code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        columns = [f"{column}, {name}" for name in verdicts for column in ("label", "radius")]
        writer.writerow(["row", "input", "truth", *columns, "error"])
        for record, *found in zip(records, *verdicts.values(), strict=True):
            cells = [cell for verdict in found for cell in (_text(verdict.label), verdict.radius)]
            writer.writerow(
                [record.row, _text(record.input), _text(record.truth), *cells, _text(record.error)]
            )


def _text(cell: str | None) -> str:
    return f"'{cell}" if cell and _NOT_PLAIN.match(cell) else cell or ""
