"""The errors that sensecert raises. Their messages are safe to show a client."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class SensecertError(Exception):
    """The base of every error that sensecert raises on purpose."""


class InvalidRequestError(SensecertError, ValueError):
    """An input or a setting of a request is unusable."""


class DatasetError(InvalidRequestError):
    """Labelled data that cannot be used. The message names the file."""


class UnknownPipelineError(SensecertError):
    """No pipeline has that name."""


class PipelineError(SensecertError):
    """A pipeline's files are broken, or its models would void the certificate."""


class SetupError(SensecertError):
    """A setting cannot be used on this machine, such as a missing GPU or a port that is taken."""


class SensorError(SensecertError):
    """A model failed on a noisy sample. The request ends, since skipping it would bias the votes."""


class UnavailableError(SensecertError):
    """The service, or the sensors behind it, cannot be reached."""


class VersionError(UnavailableError):
    """A sensor replica does not have this version of the pipeline."""


class OverloadedError(SensecertError):
    """The service is at its limit. It suggests waiting `retry_after` seconds before trying again."""

    def __init__(self, message: str, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StoppedError(SensecertError):
    """The request was cancelled, or its deadline passed."""


class StaleFrameError(StoppedError):
    """A live stream skipped this frame, because its time ran out or a newer frame came before its turn."""


class Sifted(Generic[T]):
    """What `read` makes of the items of a batch, with those that it refuses set aside."""

    def __init__(self, read: Callable[[Any], T], items: Iterable[object]) -> None:
        self.usable: list[T] = []
        self.refused: dict[int, InvalidRequestError] = {}
        for place, item in enumerate(items):
            try:
                self.usable.append(read(item))
            except InvalidRequestError as error:
                self.refused[place] = error.with_traceback(None)  # its frames would keep the batch alive

    def merged(self, results: Iterable[R | SensecertError]) -> list[R | SensecertError]:
        """The usable items' results, with each refused item's error back in its place."""
        merged = list(results)
        for place, error in self.refused.items():
            merged.insert(place, error)
        return merged


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message about `name`: the closest known name, or else the first few."""
    from sensecert_reasoning.errors import suggestion  # only now, so that the client starts without SciPy

    names = list(known)
    return suggestion(name, names, f"known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}")


@contextmanager
def blaming(
    place: object, *faults: type[Exception], raising: type[SensecertError] = DatasetError
) -> Iterator[None]:
    """Turn a failure to read, or any of `faults`, into an error whose message starts with `place`."""
    expected: tuple[type[Exception], ...] = (InvalidRequestError, OSError, *faults)
    try:
        yield
    except DatasetError:  # it names its file already
        raise
    except expected as error:
        raise raising(f"{place}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def as_invalid_request() -> Iterator[None]:
    """Report an error in rules, a query or evidence as the fault of the request that brought them."""
    from sensecert_reasoning import RulesError

    try:
        yield
    except RulesError as error:
        raise InvalidRequestError(str(error)) from None
