"""Recognises the layout of a dataset from its path, and reads it."""

from collections.abc import Collection
from pathlib import Path

from sensecert.datasets.arrays import IDX_IMAGES, read_idx, read_npz
from sensecert.datasets.gtsrb import splits_under, tables_in
from sensecert.datasets.source import Source, UnlabelledError
from sensecert.datasets.tables import read_tables
from sensecert.errors import DatasetError, blaming
from sensecert.inputs import files_in

_TRAINING, _TESTS = ("train", "training"), ("test", "testing", "val", "valid", "validation")


def read_source(path: Path, named: Collection[str] = (), *, labelled: bool = True) -> Source:
    """Unless `labelled`, a folder may have any layout, and an .npz file needs no labels.

    `named` gives the names of the inputs, if each example has several.
    """
    with blaming(path):
        path.stat()
        if path.is_dir():
            return _read_folder(path) if labelled else Source.of_files(files_in(path))
    if path.suffix.lower() == ".npz":
        return read_npz(path, named, labelled=labelled)
    if path.suffix.lower() in (".csv", ".tsv"):
        return read_tables([path], named)
    if path.match(IDX_IMAGES):
        return read_idx(path)
    raise DatasetError(f"{path}: expected a folder, an .npz file, a .csv of labels or MNIST's idx3 images")


def _read_folder(folder: Path) -> Source:
    # Kaggle's copy of GTSRB keeps a table that names the .ppm files which it converted.
    beside = _table_beside(folder)
    if (tables := tables_in(folder)) and not (beside and not any(folder.rglob("*.ppm"))):
        return read_tables(tables)
    if idx := sorted(folder.glob(IDX_IMAGES)):
        raise DatasetError(f"{folder}: name the file of images to use: {', '.join(p.name for p in idx)}")
    _refuse_splits(folder)
    files = files_in(folder)
    if loose := next((file for file in files if file.parent == folder), None):
        if beside:
            raise DatasetError(f"{folder}: its images are in no class's folder; name their labels, {beside}")
        kind = UnlabelledError if all(file.parent == folder for file in files) else DatasetError
        raise kind(f"{loose}: it is in no class's folder; move it to one, or name a .csv of labels")
    return Source.of_files(files, [file.relative_to(folder).parts[0] for file in files])


def _refuse_splits(folder: Path) -> None:
    """A folder that holds a training set and a test set is no data set: they would pass for two classes."""
    inside = sorted(folder.glob("*/"))
    training, tests = (
        list(dict.fromkeys(_table_beside(each) or each for each in inside if each.name.lower() in names))
        for names in (_TRAINING, _TESTS)
    )
    if not (training and tests):
        training, tests = splits_under(folder)
    uses = {"to train or fit": training, "only to evaluate": tests}
    if advice := [f"{' or '.join(map(str, paths))} {use}" for use, paths in uses.items() if paths]:
        raise DatasetError(f"{folder}: the data sets lie further down; name {', and '.join(advice)}")


def _table_beside(folder: Path) -> Path | None:
    """A label table with the folder's name, such as Test.csv for Test/."""
    name = f"{folder.name.lower()}.csv"
    return next((table for table in folder.parent.glob("*.csv") if table.name.lower() == name), None)
