"""Labelled inputs in a pipeline's shape, range and order of classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

import numpy as np

from sensecert.datasets.answers import TRUTH_VALUES, answers_in, truth_value
from sensecert.datasets.layouts import read_source
from sensecert.datasets.source import Source
from sensecert.deadline import Stop
from sensecert.errors import DatasetError, InvalidRequestError, blaming, suggest
from sensecert.images.decoding import decode_image
from sensecert.images.framing import Target
from sensecert.inputs import Given, InputSpec, Tensor
from sensecert_reasoning import Spelling
from sensecert_reasoning.arrays import Ints


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled examples, as `load_dataset` returns them. An input is decoded only when it is asked for."""

    spec: InputSpec
    """The shape and range of every input."""
    classes: tuple[str, ...]
    """The names of the classes, or the different answers in the data."""
    names: tuple[str, ...]
    """Each example's file, with its row if the file holds an array."""
    labels: Ints
    """Each example's class, as an index into `classes`."""
    groups: Ints | None
    """Each example's group, if known. Near-duplicates share a group, and a split never divides one."""
    _read: Callable[[int], Given]

    def __len__(self) -> int:
        return len(self.names)

    def label(self, index: int) -> str:
        """One example's class or answer, as a certificate writes it."""
        return self.classes[int(self.labels[index])]

    def input(self, index: int) -> Tensor:
        """One example's input, decoded and scaled just as in a request."""
        with blaming(self.names[index]):
            return self.spec.decode(self._read(index))

    @cached_property
    def inputs(self) -> Tensor:
        """All the inputs in one array, of shape [examples, *spec.shape]."""
        return np.fromiter(map(self.input, range(len(self))), (np.float32, self.spec.shape), len(self))


def load_dataset(
    path: str | Path,
    spec: InputSpec | None = None,
    classes: Sequence[str] | None = None,
    *,
    rename: Mapping[str, str] | None = None,
    answers: Spelling | None = None,
) -> Dataset:
    """Reads class folders, an .npz file, a label CSV, GTSRB's folders or an MNIST idx3 file.

    Without `spec`, the first example gives the shape, and images become [channels, H, W] in [0, 1].
    `classes` gives the classes and their order; by default they are those of the data.
    `rename` maps the data's labels to class names, and drops the examples whose label it lacks.
    With a pipeline's `answers`, the labels are checked against those, and written as it writes them.
    """
    source, classes = read_source(Path(path), spec.named if spec else ()), classes or None
    if classes and source.values and (width := len(source.values[0])) > 1:
        raise DatasetError(f"{path}: labels has {width} values for each example; expected one class")
    if rename is None and classes is not None and source.numbered and not set(source.labels) & set(classes):
        names = {label: label for label in source.labels} | {str(i): name for i, name in enumerate(classes)}
    elif rename is None:
        names = {label: label for label in source.classes or ()} | {
            x: x for x in sorted(source.labels, key=_natural)
        }
    else:
        present = set(source.labels)
        names = {label: name for label, name in rename.items() if label in present}
        # A label that no example has is harmless, unless it may be a misspelling of one that is dropped.
        if len(names) < len(present) and (absent := [label for label in rename if label not in present]):
            known = sorted(present, key=_natural)
            raise DatasetError(f"{path}: no example has the label {absent[0]!r}; {suggest(absent[0], known)}")
    rows = [row for row, label in enumerate(source.labels) if label in names]
    if not rows:
        raise DatasetError(f"{path}: found no examples")
    labels = [names[source.labels[row]] for row in rows]
    if answers:
        labels = answers_in(source, rows, labels, answers)
    elif classes == TRUTH_VALUES:
        labels = [truth_value(source.names[row], label) for row, label in zip(rows, labels, strict=True)]
    classes = tuple(classes or dict.fromkeys(sorted(labels) if answers else names.values()))
    return Dataset(
        spec=spec or _spec_of(source, rows[0]),
        classes=classes,
        names=tuple(source.names[row] for row in rows),
        labels=np.array(_indices(source, rows, labels, classes), dtype=np.intp),
        groups=_groups(source, rows),
        _read=lambda index: source.read(rows[index]),
    )


def load_unlabelled(path: Path, spec: InputSpec | None) -> Dataset:
    """Every image and .npy file under a folder, or the inputs of a dataset file. All have the label 0."""
    source = read_source(path, spec.named if spec else (), labelled=False)
    if not source.names:
        raise DatasetError(f"{path}: found no examples")
    spec, labels = spec or _spec_of(source, 0), np.zeros(len(source.names), np.intp)
    return Dataset(spec, ("",), tuple(source.names), labels, _groups(source, slice(None)), source.read)


def _groups(source: Source, rows: list[int] | slice) -> Ints | None:
    return None if source.groups is None else np.unique(np.array(source.groups)[rows], return_inverse=True)[1]


def _indices(source: Source, rows: list[int], labels: Sequence[str], classes: Sequence[str]) -> list[int]:
    # Some file systems store an accented folder name decomposed.
    position = {normalize("NFC", name): index for index, name in enumerate(classes)}
    indices = []
    for row, label in zip(rows, labels, strict=True):
        if (name := normalize("NFC", label)) not in position:
            advice = (
                "map the labels to classes with --class-map" if name.isdecimal() else suggest(name, classes)
            )
            raise DatasetError(f"{source.names[row]}: the label {name!r} is not one of the classes; {advice}")
        indices.append(position[name])
    return indices


def _natural(label: str) -> tuple[int, str]:
    """Puts 2 before 10, and names after numbers."""
    return (len(label) if label.isdecimal() else 1 << 30, label)


def _spec_of(source: Source, row: int) -> InputSpec:
    with blaming(source.names[row]):
        first = source.read(row)
        if isinstance(first, Mapping):
            raise InvalidRequestError("it holds named inputs, which only a pipeline that has them can read")
        if isinstance(first, np.ndarray):
            return InputSpec(first.shape, None)
        if not isinstance(first, bytes):
            raise InvalidRequestError("a frame or a region does not say what shape the inputs have; give one")
        _, (width, height) = decode_image(first, Target("RGB", (1, 1)), Stop())
    # One grey file says nothing of the other files, but an array's rows are all alike: PGM files if grey.
    grey = source.uniform and first.startswith(b"P5")
    return InputSpec((1 if grey else 3, height, width), (0.0, 1.0))
