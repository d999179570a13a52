"""Label tables: a CSV of files and their classes, as spreadsheets save it and as GTSRB ships it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sensecert.datasets.delimited import LABEL_HEADINGS, Row, heading_of, read_rows
from sensecert.datasets.source import Source
from sensecert.errors import DatasetError, blaming
from sensecert.inputs import SUFFIXES


def read_tables(paths: Sequence[Path]) -> Source:
    files, labels, groups = zip(*(entry for path in paths for entry in _entries(path)), strict=True)
    return Source.of_files(files, labels, groups)


def _entries(path: Path) -> Iterator[tuple[Path, str, str]]:
    """The file, the label and the group of each row."""
    above, rows = _split(path)
    headings = list(map(heading_of, above[-1].cells)) if above else []
    files = _file_columns(rows[0])[0]
    labels = _label_column(path, headings, rows, files)
    known = {row.cell(labels) for row in rows} - {""}
    # A first row with a misspelt file name must not pass for a header.
    rows = [row for row in above if row.cell(labels) in known] + rows
    lines: dict[Path, int] = {}
    for row in rows:
        place, name, label = f"{path}:{row.line}", row.cell(files), row.cell(labels)
        file = _beside(path, name)
        with blaming(place, ValueError):
            if not file.is_file():
                raise DatasetError(f"{place}: found no file {name!r}; paths start at the table's folder")
        if not label:
            raise DatasetError(f"{place}: {name} has no label")
        if lines.setdefault(file, row.line) != row.line:
            raise DatasetError(f"{place}: {name} is already on line {lines[file]}")
        yield file, label, row.cell(headings.index("group")) if "group" in headings else ""


def _split(path: Path) -> tuple[list[Row], list[Row]]:
    """The rows above the first file name, and the rest."""

    def fit(rows: list[Row]) -> int:
        """1 if the first file name has a cell to itself, and 2 if that file also exists."""
        row = next(filter(_file_columns, rows), None)
        if row is None or len(row.cells) < 2:
            return 0
        return 1 + _beside(path, row.cell(_file_columns(row)[0])).is_file()

    if not fit(rows := read_rows(path, fit)):
        raise DatasetError(
            f"{path}: found no row with an image or .npy file and its label; "
            "separate the two with a comma, a semicolon or a tab"
        )
    first = next(index for index, row in enumerate(rows) if _file_columns(row))
    return rows[:first], rows[first:]


def _file_columns(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if cell.lower().endswith(SUFFIXES)]


def _beside(table: Path, name: str) -> Path:
    return table.parent / name.replace("\\", "/")


def _label_column(path: Path, headings: list[str], rows: list[Row], files: int) -> int:
    filled = {column for row in rows for column, cell in enumerate(row.cells) if cell} - {files}
    filled -= {column for column, heading in enumerate(headings) if heading == "group"}
    named = {column for column, heading in enumerate(headings) if heading in LABEL_HEADINGS}
    if len(columns := named or filled) != 1:
        raise DatasetError(
            f"{path}: found {len(columns)} columns that could hold the labels; "
            "give the table a header in which just one is named label"
        )
    return columns.pop()
