"""What every layout is read into, before its labels meet a pipeline's classes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sensecert.errors import InvalidRequestError
from sensecert.inputs import Tensor, read_input


class DatasetError(InvalidRequestError):
    """Labelled data that cannot be used. The message names the file."""


@dataclass(frozen=True)
class Source:
    names: Sequence[str]  # one for each example, fit for a message
    labels: Sequence[str]
    read: Callable[[int], Tensor | bytes]
    groups: Sequence[str] | None = None
    classes: Sequence[str] | None = None  # where the source gives them an order
    numbered: bool = False  # whether a label is a position in a list of classes that the source lacks
    uniform: bool = False  # whether all examples have one size and one number of channels

    @classmethod
    def of_files(cls, files: Sequence[Path], labels: Sequence[str], groups: Sequence[str] | None) -> Self:
        return cls([str(file) for file in files], labels, lambda index: read_input(files[index]), groups)


@contextmanager
def blaming(place: object, *faults: type[Exception]) -> Iterator[None]:
    """Turns a failure to read, and any of `faults`, into an error that names `place`."""
    expected: tuple[type[Exception], ...] = (InvalidRequestError, OSError, *faults)
    try:
        yield
    except DatasetError:
        raise
    except expected as error:
        raise DatasetError(f"{place}: {getattr(error, 'strerror', None) or error}") from None
