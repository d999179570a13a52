"""A dataset as its files give it, before its labels are matched with a pipeline's classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Self

from sensecert.datasets.gtsrb import track_of
from sensecert.errors import DatasetError
from sensecert.inputs import Given, read_input


class UnlabelledError(DatasetError):
    """The data holds inputs and no labels, which some commands can do without."""


@dataclass(frozen=True)
class Source:
    names: Sequence[str]  # one for each example, to name it in messages
    labels: Sequence[str]  # may be empty if the caller wants none
    read: Callable[[int], Given]
    groups: Sequence[str] | None = None
    classes: Sequence[str] | None = None  # where the source gives them an order
    numbered: bool = False  # whether a label is a position in a list of classes that the source lacks
    uniform: bool = False  # whether all examples have one size and one number of channels
    values: Sequence[Sequence[str]] = ()  # those in each label, where the source gives them one by one

    @classmethod
    def of_files(cls, files: Sequence[Path], labels: Sequence[str] = (), groups: Sequence[str] = ()) -> Self:
        """A file that `groups` puts in none is grouped by its track if its name gives one, or else alone."""
        names = [str(file) for file in files]
        found = [
            group or track_of(file, label or file.parent.name)
            for file, label, group in zip_longest(files, labels, groups)
        ]
        grouped = [group or name for group, name in zip(found, names, strict=True)] if any(found) else None
        return cls(names, labels, lambda index: read_input(files[index]), grouped)
