"""Per-example results as a CSV file that a spreadsheet opens unchanged."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from sensecert.evaluation.records import Record
from sensecert.evaluation.variants import Verdict

# What a spreadsheet might take for a formula, a number, a truth value or a date, in any language: all that
# starts with neither a letter nor a slash, and a word followed only by numbers, such as "Mar-1".
_NOT_PLAIN = re.compile(r"[^\w/]|\d|(true|false)\s*$|[^\W\d_]{3,}[-./ ]*\d[-\d./, :]*$", re.IGNORECASE)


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
