"""The `--class-map` option: which of a data set's labels to use, and as which classes."""

from pathlib import Path

from sensecert.datasets.delimited import LABEL_HEADINGS, heading_of, read_rows
from sensecert.errors import DatasetError
from sensecert.files.text import read_text

_HEADINGS = (*LABEL_HEADINGS, "id")


def parse_class_map(text: str) -> dict[str, str]:
    """From `14=stop,13=yield`, or from `@FILE`, which holds such pairs or a table of two columns."""
    if "=" not in text and not text.startswith("@") and Path(text).suffix:
        raise DatasetError(f"found {text!r}; to read the pairs from that file, write @{text}")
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
    lines = {n: line for n, line in enumerate(read_text(path).split("\n"), 1) if line.strip()[:1] not in "#"}
    if 2 * sum("=" in line for line in lines.values()) >= len(lines):
        return [(f"{path}:{number}: ", pair) for number, line in lines.items() for pair in _pairs(line)]
    rows = read_rows(path, lambda rows: sum(len(row.cells) > 1 for row in rows))
    for below, header in enumerate(rows, 1):
        headings = list(map(heading_of, header.cells))
        if labels := [column for column, heading in enumerate(headings) if heading in _HEADINGS]:
            others = [column for column, heading in enumerate(headings) if heading and column != labels[0]]
            columns = [labels[0], *([column for column in others if "name" in headings[column]] or others)]
            return [(f"{path}:{row.line}: ", list(map(row.cell, columns))) for row in rows[below:]]
    return [(f"{path}:{row.line}: ", list(filter(None, row.cells))) for row in rows]
