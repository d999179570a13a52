"""Datasets held as arrays: .npz files, and MNIST's idx files."""

import gzip
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensecert.datasets.answers import separator_for
from sensecert.datasets.source import Source, UnlabelledError
from sensecert.errors import DatasetError, blaming
from sensecert.inputs import Given, read_one

IDX_IMAGES = "*images?idx3?ubyte*"


def read_npz(path: Path, named: Collection[str] = (), *, labelled: bool = True) -> Source:
    """The file has an array for each `named` input, if any. Unless `labelled`, every label is 0."""
    if not zipfile.is_zipfile(path):
        raise DatasetError(f"{path}: this is not a whole .npz file")
    with blaming(path, ValueError, EOFError, zipfile.BadZipFile, zlib.error), np.load(path) as file:
        present = [key for key in named or ("images", "inputs") if key in file]
        if (labelled and "labels" not in file) or len(present) != (len(named) or 1):
            expected = "labels, and " * labelled + (" and ".join(named) or "either images or inputs")
            kind = DatasetError if "labels" in file else UnlabelledError
            raise kind(f"{path}: found the arrays {file.files}; expected {expected}")
        data = {key: np.asarray(file[key]) for key in present}
        count, read = _named_rows(path, data) if named else _rows(path, *data.popitem())
        keys = ("groups", *(("labels", "classes") if labelled else ()))
        arrays = {"labels": np.zeros(count, np.intp)} | {k: np.asarray(file[k]) for k in keys if k in file}
        return _source(path, count, read, **arrays)


def read_idx(path: Path) -> Source:
    """`path` holds the images. The labels lie beside it, under the name that MNIST gives them."""
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    return _source(path, *_rows(path, "images", _idx_array(path, 3)), _idx_array(labels, 1))


def _idx_array(path: Path, axes: int) -> NDArray[np.uint8]:
    with (
        blaming(path, EOFError, zlib.error),
        (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
    ):
        content = file.read()
    start = 4 + 4 * axes
    if len(content) < start or content[:4] != bytes([0, 0, 8, axes]):
        raise DatasetError(f"{path}: this is not an idx{axes} file of unsigned bytes")
    shape = np.frombuffer(content, ">u4", axes, 4).tolist()
    if len(content) - start != math.prod(shape):
        raise DatasetError(f"{path}: found {len(content) - start:,} values for the shape {shape}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _rows(path: Path, key: str, data: NDArray[Any]) -> tuple[int, Callable[[int], Given]]:
    """The number of examples in the array "images" or "inputs", and a function that reads one."""
    found = f"{path}: {key} is {data.dtype} {list(data.shape)}"
    if key == "images":
        if not _holds_images(data):
            raise DatasetError(f"{found}; expected uint8 [N, H, W] or [N, H, W, 3]")
        return len(data), lambda index: _as_image_file(data[index])
    if data.dtype.kind != "f" or data.ndim < 2:
        raise DatasetError(f"{found}; expected floats [N, ...]")
    return len(data), lambda index: read_one(data[index])


def _named_rows(path: Path, arrays: Mapping[str, NDArray[Any]]) -> tuple[int, Callable[[int], Given]]:
    """The same for an array for each input. One that is not of images holds numbers in the input's shape."""
    if len({data.shape[:1] for data in arrays.values()}) > 1 or not all(d.ndim for d in arrays.values()):
        shapes = ", ".join(f"{name} {list(data.shape)}" for name, data in arrays.items())
        raise DatasetError(f"{path}: found the shapes {shapes}; expected a row in each for every example")

    def read(index: int) -> Given:
        return {
            name: _as_image_file(data[index]) if _holds_images(data) else read_one(np.atleast_1d(data[index]))
            for name, data in arrays.items()
        }

    return len(next(iter(arrays.values()))), read


def _holds_images(data: NDArray[Any]) -> bool:
    return data.dtype == np.uint8 and data.ndim >= 3 and data.shape[3:] in ((), (1,), (3,))


def _source(
    path: Path,
    count: int,
    read: Callable[[int], Given],
    labels: NDArray[Any],
    classes: NDArray[Any] | None = None,
    groups: NDArray[Any] | None = None,
) -> Source:
    for key, array, axes in (("labels", labels, 2), ("groups", groups, 1)):
        if array is not None and (array.shape[:1] != (count,) or array.ndim > axes):
            raise DatasetError(f"{path}: {key} has the shape {list(array.shape)}; expected [{count}]")
    if labels.dtype.kind not in "biuUS":
        raise DatasetError(f"{path}: labels is {labels.dtype}; expected whole numbers or names")
    numbered = labels.dtype.kind in "iu"
    if classes is not None and numbered:
        if (outside := (labels < 0) | (labels >= classes.size)).any():
            at = outside.nonzero()[0][0]
            raise DatasetError(f"{path}: labels[{at}] is {labels[at]}; expected 0 to {classes.size - 1}")
        labels, numbered = classes.ravel()[labels], False
    values = []
    if labels.ndim == 2:
        values, numbered, classes = labels.astype(str).tolist(), numbered and labels.shape[1] == 1, None
        labels = np.array(list(map(separator_for(chain(*values)).join, values)))

    return Source(
        names=[f"{path}[{index}]" for index in range(count)],
        labels=labels.astype(str).tolist(),
        read=read,
        groups=None if groups is None else groups.astype(str).tolist(),
        classes=None if classes is None else classes.ravel().astype(str).tolist(),
        numbered=numbered,
        uniform=True,
        values=values,
    )


def _as_image_file(pixels: NDArray[np.uint8]) -> bytes:
    """A PPM or PGM file, so that these pixels are resized and scaled just as a request's would be."""
    height, width, channels = np.atleast_3d(pixels).shape
    return b"P%d %d %d 255\n" % (6 if channels == 3 else 5, width, height) + pixels.tobytes()
