"""The `--class-map` option: which of a data set's labels to use, and as which classes."""

from pathlib import Path

from sensecert.datasets.delimited import LABEL_HEADINGS, Row, heading_of, read_rows
from sensecert.errors import DatasetError
from sensecert.files.text import read_text

_HEADINGS = (*LABEL_HEADINGS, "id")


def parse_class_map(text: str) -> dict[str, str]:
    """From `14=stop,13=yield`, or from `@FILE`, which holds such pairs or a table of two columns."""
    pairs = _read(Path(text[1:])) if text.startswith("@") else [("", pair) for pair in _pairs(text)]
    if not pairs:
        raise DatasetError(f"found no labels in {text!r}; expected pairs such as 14=stop,13=yield")
    classes: dict[str, str] = {}
    for place, pair in pairs:
        if len(pair) != 2 or not all(pair) or pair[0] in classes:
            raise DatasetError(
                f"{place}found {'='.join(pair)!r}; expected each label once, as in 14=stop,13=yield"
            )
        classes[pair[0]] = pair[1]
    return classes


def _pairs(text: str) -> list[list[str]]:
    return [[side.strip() for side in pair.split("=")] for pair in text.split(",") if pair.strip()]


def _read(path: Path) -> list[tuple[str, list[str]]]:
    """The pairs in a file, each with its place."""
    lines = [
        (n, line) for n, line in enumerate(read_text(path).split("\n"), 1) if line.strip()[:1] not in "#"
    ]
    if lines and "=" in lines[0][1]:
        return [(f"{path}:{number}: ", pair) for number, line in lines for pair in _pairs(line)]
    rows = read_rows(path, lambda rows: sum(len(_filled(row)) == 2 for row in rows))
    header = next((n for n, row in enumerate(rows, 1) if heading_of(_filled(row)[0]) in _HEADINGS), 0)
    return [(f"{path}:{row.line}: ", _filled(row)) for row in rows[header:]]


def _filled(row: Row) -> list[str]:
    return list(filter(None, row.cells))
