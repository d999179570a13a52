"""Datasets held as arrays: .npz files, and MNIST's idx files."""

import gzip
import math
import zipfile
import zlib
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensecert.datasets.answers import separator_for
from sensecert.datasets.source import Source
from sensecert.errors import DatasetError, blaming
from sensecert.inputs import Tensor, read_one

IDX_IMAGES = "*images?idx3?ubyte*"


def read_npz(path: Path, *, labelled: bool = True) -> Source:
    """Unless `labelled`, the file's labels are ignored and every example gets the label 0."""
    if not zipfile.is_zipfile(path):
        raise DatasetError(f"{path}: this is not a whole .npz file")
    with blaming(path, ValueError, EOFError, zipfile.BadZipFile, zlib.error), np.load(path) as file:
        if (labelled and "labels" not in file) or ("images" in file) == ("inputs" in file):
            expected = "labels, and either images or inputs" if labelled else "either images or inputs"
            raise DatasetError(f"{path}: found the arrays {file.files}; expected {expected}")
        keys = ("images", "inputs", "groups", *(("labels", "classes") if labelled else ()))
        arrays = {key: np.asarray(file[key]) for key in keys if key in file}
        rows = arrays["images" if "images" in arrays else "inputs"].shape[:1]
        return from_arrays(path, **{"labels": np.zeros(rows, np.intp)} | arrays)


def read_idx(path: Path) -> Source:
    """`path` holds the images. The labels lie beside it, under the name that MNIST gives them."""
    labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    return from_arrays(path, images=_idx_array(path, 3), labels=_idx_array(labels, 1))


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


def from_arrays(
    path: Path,
    labels: NDArray[Any],
    images: NDArray[Any] | None = None,
    inputs: NDArray[Any] | None = None,
    classes: NDArray[Any] | None = None,
    groups: NDArray[Any] | None = None,
) -> Source:
    data = np.asarray(inputs if images is None else images)
    if images is None and (data.dtype.kind != "f" or data.ndim < 2):
        raise DatasetError(f"{path}: inputs is {data.dtype} {list(data.shape)}; expected floats [N, ...]")
    if images is not None and (
        data.dtype != np.uint8 or data.ndim < 3 or data.shape[3:] not in ((), (1,), (3,))
    ):
        raise DatasetError(
            f"{path}: images is {data.dtype} {list(data.shape)}; expected uint8 [N, H, W] or [N, H, W, 3]"
        )
    for key, array, axes in (("labels", labels, 2), ("groups", groups, 1)):
        if array is not None and (array.shape[:1] != (len(data),) or array.ndim > axes):
            raise DatasetError(f"{path}: {key} has the shape {list(array.shape)}; expected [{len(data)}]")
    if labels.dtype.kind not in "iuUS":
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

    def read(index: int) -> Tensor | bytes:
        return read_one(data[index]) if images is None else _as_image_file(data[index])

    return Source(
        names=[f"{path}[{index}]" for index in range(len(data))],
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
