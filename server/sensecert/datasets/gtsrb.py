"""The German Traffic Sign Recognition Benchmark, as its authors ship it and as Kaggle does."""

import re
from pathlib import Path

from sensecert.errors import DatasetError

_TEST_LABELS, _TEST_WITHOUT_LABELS, _CLASS_TABLES = (
    "GT-final_test.csv",
    "GT-final_test.test.csv",
    "GT-[0-9]*.csv",
)
_FRAME = re.compile(r"(?:(?P<class>\d{5})_)?(?P<track>\d{5})_\d{5}")


def track_of(file: Path, label: str) -> str | None:
    """The physical sign of which `file` is one frame, if its name tells. Each class counts tracks from 0."""
    frame = _FRAME.fullmatch(file.stem)
    if frame and (frame["class"] or label.isdecimal() or file.suffix.lower() == ".ppm"):
        return f"{frame['class'] or label}/{frame['track']}"
    return None


def tables_in(folder: Path) -> list[Path]:
    """The benchmark's own label tables for the images of `folder`; none if it has another layout."""
    if (test := folder / _TEST_LABELS).is_file():
        return [test]
    if (folder / _TEST_WITHOUT_LABELS).is_file():
        raise DatasetError(f"{folder}: GTSRB's test labels come separately; put {_TEST_LABELS} in here")
    tables = sorted(folder.glob(f"*/{_CLASS_TABLES}"))
    for sibling in sorted(folder.glob("[0-9]*/")) if tables else ():
        if not any(table.parent == sibling for table in tables):
            raise DatasetError(f"{sibling}: found no GT-{sibling.name}.csv, as the other classes have")
    return tables


def splits_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders further down that hold the benchmark's training images, and those with its test images."""
    training = {table.parent.parent for table in folder.glob(f"*/*/**/{_CLASS_TABLES}")}
    tests = {table.parent for table in folder.glob("*/**/GT-final_test*.csv")}
    return sorted(training), sorted(tests)
