"""A table of examples by atoms, as a spreadsheet saves it."""

from pathlib import Path

import numpy as np

from sensecert.datasets.answers import TRUTH
from sensecert.datasets.delimited import Row, read_rows
from sensecert.errors import DatasetError, blaming, suggest
from sensecert_reasoning import canonical_atom
from sensecert_reasoning.mining import Observations

_LABEL, _GROUP = "label", "group"
_ROLES = {"label": _LABEL, "class": _LABEL, "group": _GROUP}


def read_atom_table(path: Path, ignored: tuple[str, ...] = ()) -> Observations:
    """The header names the atoms. A column `label` or `class` has the class, and `group` marks duplicates."""
    header, rows = _read(path)
    if absent := [name for name in ignored if name not in header]:
        raise DatasetError(f"{path}: found no column {absent[0]!r}; {suggest(absent[0], header)}")
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(header):
        cells = [row[index] for row in rows.values()]
        if name in ignored or not (name or any(cells)):
            continue
        if not name or (key := _ROLES.get(name.lower(), canonical_atom(name))) in columns:
            raise DatasetError(f"{path}: column {index + 1} has the heading {name!r}; each needs its own")
        for line, cell in zip(rows, cells, strict=True):
            if not cell or (key not in _ROLES and cell.lower() not in TRUTH):
                expected = "a name" if key in _ROLES else f"one of {', '.join(TRUTH)}, or ignore the column"
                raise DatasetError(f"{path}:{line}: found {cell!r} under {name!r}; expected {expected}")
        columns[key] = cells

    groups = np.unique(columns.pop(_GROUP), return_inverse=True)[1] if _GROUP in columns else None
    labels = np.array([canonical_atom(label) for label in columns.pop(_LABEL, ())])
    classes = list(dict.fromkeys(labels.tolist()))
    with blaming(path, ValueError):
        Observations.require_size(len(classes) + len(columns))
        values = [labels == name for name in classes]
        values += [[TRUTH[cell.lower()] for cell in cells] for cells in columns.values()]
        return Observations((*classes, *columns), np.array(values).T, len(classes), groups)


def _read(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and the rows by their line number."""
    if len(table := read_rows(path, _full_rows)) < 2:
        raise DatasetError(f"{path}: expected a header of atoms, and below it a row for each example")
    (_, header), *rows = table
    for line, cells in rows:
        if len(cells) != len(header):
            raise DatasetError(f"{path}:{line}: found {len(cells)} cells; the header has {len(header)}")
    return header, dict(rows)


def _full_rows(rows: list[Row]) -> int:
    """How many rows have several cells, and as many as the last row."""
    return sum(1 < len(row.cells) == len(rows[-1].cells) for row in rows)
