"""Images with a class for each pixel: an .npz file with `masks`, or the folders images/ and masks/."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sensecert.datasets.dataset import Dataset, load_unlabelled
from sensecert.deadline import Stop
from sensecert.errors import DatasetError, blaming, suggest
from sensecert.files.text import read_text
from sensecert.images.decoding import decode_image
from sensecert.images.framing import Target
from sensecert.images.masks import NO_LABEL
from sensecert.inputs import InputSpec, files_in
from sensecert_reasoning import canonical_atom

Read = Callable[[int], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class MaskSet:
    """Images and their masks, as `load_masks` returns them."""

    images: Dataset
    classes: tuple[str, ...]
    _places: Sequence[int]  # in `classes`, of each value that a mask may hold
    _ignore: int | None
    _read: Read

    def mask(self, index: int) -> NDArray[np.uint8]:
        """Each pixel's place in `classes`, or 255 if it has no label. It is fitted just as its image is."""
        values = self._read(index).astype(np.int64)
        known = values != self._ignore
        if len(strays := values[known & ((values < 0) | (values >= len(self._places)))]):
            raise DatasetError(
                f"{self.images.names[index]}: its mask holds {strays[0]}, but the classes run from 0 to "
                f"{len(self._places) - 1}; if that value means unlabelled, give --ignore-value {strays[0]}"
            )
        spec = self.images.spec
        height, width = (spec.shape[axis] for axis in spec.image_axes("a mask"))
        scaled, box = spec.framing.place((values.shape[1], values.shape[0]), (width, height))
        # Counted from 1, since cropping fills a letterbox's bars with 0.
        shifted = Image.fromarray(((np.take(self._places, values * known) + 1) * known).astype(np.uint8))
        return np.array(shifted.resize(scaled, Image.Resampling.NEAREST).crop(box), np.uint8) - np.uint8(1)

    @cached_property
    def masks(self) -> NDArray[np.uint8]:
        """All the masks in one array, of shape [examples, height, width]."""
        return np.stack([self.mask(index) for index in range(len(self.images))])


def holds_masks(path: Path) -> bool:
    if path.is_dir():
        return (path / "images").is_dir() and (path / "masks").is_dir()
    if not zipfile.is_zipfile(path):
        return False
    with blaming(path, zipfile.BadZipFile), zipfile.ZipFile(path) as file:
        return {"masks.npy", "labels.npy"}.intersection(file.namelist()) == {"masks.npy"}


def load_masks(
    path: str | Path, spec: InputSpec | None = None, classes: Sequence[str] = (), ignore: int | None = None
) -> MaskSet:
    """Reads images and their masks, in which a pixel holds its class's number, or `ignore` if it has none.

    The numbers follow the data's own list of classes, or else `classes`. `spec` is as in `load_dataset`.
    """
    if not holds_masks(path := Path(path)):
        raise DatasetError(f"{path}: expected an .npz file with masks, or a folder with images/ and masks/")
    images = load_unlabelled(path / "images" if path.is_dir() else path, spec)
    listed, read = _from_files(path, images.names) if path.is_dir() else _from_arrays(path)
    listed = listed or list(classes)
    # The list may have a name for the unlabelled value, such as "void".
    own = [name for value, name in enumerate(listed) if value != ignore]
    classes = tuple(classes or own)
    if not 2 <= len(classes) < NO_LABEL or len(set(classes)) < len(classes):
        where = "classes.txt, with one on each line" if path.is_dir() else "the array classes"
        raise DatasetError(f"{path}: expected from 2 to {NO_LABEL - 1} different class names in {where}")
    places = {canonical_atom(name): place for place, name in enumerate(classes)}
    if unknown := [name for name in own if canonical_atom(name) not in places]:
        raise DatasetError(f"{path}: {unknown[0]!r} is not one of the classes; {suggest(unknown[0], places)}")
    return MaskSet(images, classes, [places.get(canonical_atom(name), 0) for name in listed], ignore, read)


def _from_arrays(path: Path) -> tuple[list[str], Read]:
    with blaming(path, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error), np.load(path) as file:
        masks, expected = file["masks"], file["images"].shape[:3]
        classes = np.ravel(file.get("classes", [])).astype(str).tolist()
    if masks.shape != expected or masks.dtype.kind not in "biu":
        found = f"{masks.dtype} {list(masks.shape)}"
        raise DatasetError(f"{path}: masks is {found}; expected whole numbers {list(expected)}")
    return classes, masks.__getitem__


def _from_files(folder: Path, names: Sequence[str]) -> tuple[list[str], Read]:
    files = [folder / "masks" / Path(x).relative_to(folder / "images").with_suffix(".png") for x in names]
    if missing := set(files).difference(files_in(folder / "masks")):
        raise DatasetError(f"{min(missing)}: there is no such file; each image needs a mask of its own name")

    def read(index: int) -> NDArray[Any]:
        with blaming(names[index]):
            _, size = decode_image(Path(names[index]).read_bytes(), Target("L", (1, 1)), Stop())
        # Pillow's errors share no other base.
        with blaming(files[index], Exception), Image.open(files[index], formats=["PNG"]) as mask:
            if mask.size != size:
                raise ValueError("it is {} x {}, and its image is {} x {}".format(*mask.size, *size))
            if len(mask.getbands()) > 1:
                raise ValueError("it holds colours; expected a grey or indexed PNG of class numbers")
            return np.array(mask)

    with blaming(listing := folder / "classes.txt"):
        lines = read_text(listing).strip().splitlines() if listing.exists() else []
    return [line.strip() for line in lines], read
