"""CSV files as spreadsheets save them, with commas, semicolons or tabs between the cells."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sensecert.errors import DatasetError, blaming
from sensecert.files.text import read_text

LABEL_HEADINGS = ("label", "class", "classid")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def heading_of(cell: str) -> str:
    """One spelling for ClassId, class_id and Class ID."""
    return "".join(filter(str.isalnum, cell)).lower()


def read_rows(path: Path, fit: Callable[[list[Row]], int]) -> list[Row]:
    """The rows that are not blank, split at the separator that fits best. A tie is refused.

    `fit` scores how much the rows look like the expected table, and gives 0 if they do not at all.
    """
    text = read_text(path)
    with blaming(path, csv.Error):
        readings = [_split(text, separator) for separator in ",;\t"]
        best, second, _ = sorted(readings, key=fit, reverse=True)
        if fit(best) == fit(second) > 0:
            line = next(row.line for row in best if len(row.cells) > 1)
            raise DatasetError(
                f"{path}:{line}: more than one separator fits this row; put its cells in quotes"
            )
    return best


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row.cells)]
