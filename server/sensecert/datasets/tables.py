"""Label tables: a CSV of files and their classes, as spreadsheets save it and as GTSRB ships it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sensecert.datasets.delimited import LABEL_HEADINGS, Row, heading_of, read_rows
from sensecert.datasets.source import Source
from sensecert.errors import DatasetError, blaming
from sensecert.inputs import SUFFIXES, read_input


def read_tables(paths: Sequence[Path], named: Collection[str] = ()) -> Source:
    """With `named` inputs, the header gives each a column of files."""
    files, labels, groups = zip(*(entry for path in paths for entry in _entries(path, named)), strict=True)
    source = Source.of_files([each[0] for each in files], labels, groups)
    if not named:
        return source
    return replace(source, read=lambda index: read_input(dict(zip(named, files[index], strict=True))))


def _entries(path: Path, named: Collection[str]) -> Iterator[tuple[tuple[Path, ...], str, str]]:
    """The files, the label and the group of each row."""
    above, rows = _split(path)
    headings = list(map(heading_of, above[-1].cells)) if above else []
    if absent := [name for name in named if heading_of(name) not in headings]:
        raise DatasetError(f"{path}: found no column {absent[0]!r}; the header must name {', '.join(named)}")
    columns = [headings.index(heading_of(name)) for name in named] or _file_columns(rows[0])[:1]
    labels = _label_column(path, headings, rows, columns)
    known = {row.cell(labels) for row in rows} - {""}
    # A first row with a misspelt file name must not pass for a header.
    rows = [row for row in above if row.cell(labels) in known] + rows
    lines: dict[tuple[Path, ...], int] = {}
    for row in rows:
        place, names, label = f"{path}:{row.line}", list(map(row.cell, columns)), row.cell(labels)
        files = tuple(_beside(path, name) for name in names)
        with blaming(place, ValueError):
            if lost := [name for name, file in zip(names, files, strict=True) if not file.is_file()]:
                raise DatasetError(f"{place}: found no file {lost[0]!r}; paths start at the table's folder")
        if not label:
            raise DatasetError(f"{place}: {names[0]} has no label")
        if lines.setdefault(files, row.line) != row.line:
            raise DatasetError(f"{place}: {names[0]} is already on line {lines[files]}")
        yield files, label, row.cell(headings.index("group")) if "group" in headings else ""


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


def _label_column(path: Path, headings: list[str], rows: list[Row], files: list[int]) -> int:
    filled = {column for row in rows for column, cell in enumerate(row.cells) if cell} - set(files)
    filled -= {column for column, heading in enumerate(headings) if heading == "group"}
    named = {column for column, heading in enumerate(headings) if heading in LABEL_HEADINGS}
    if len(columns := named or filled) != 1:
        raise DatasetError(
            f"{path}: found {len(columns)} columns that could hold the labels; "
            "give the table a header in which just one is named label"
        )
    return columns.pop()
