"""What can go wrong, in terms that know no transport. Every message is fit to show a caller."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SensecertError(Exception):
    """The base of every error that sensecert raises on purpose."""


class InvalidRequestError(SensecertError, ValueError):
    """An input or a setting of a request is unusable."""


class UnknownPipelineError(SensecertError):
    """No pipeline has that name."""


class PipelineError(SensecertError):
    """A pipeline's files are broken, or its models would void the certificate."""


class SetupError(SensecertError):
    """A setting cannot be honoured on this machine."""


class SensorError(SensecertError):
    """A sensor gave no usable answer for a draw. Skipping the draw would bias the votes."""


class UnavailableError(SensecertError):
    """The service, or the sensors behind it, cannot be reached."""


class VersionError(UnavailableError):
    """A sensor replica does not have this version of the pipeline."""


class OverloadedError(SensecertError):
    """The service is at its limit. `retry_after` is its hint, in seconds."""

    def __init__(self, message: str, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StoppedError(SensecertError):
    """The caller went away, or its deadline passed."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message about `name`: the closest known name, or else the first few."""
    names, name = list(known), name[:200]
    if close := difflib.get_close_matches(name, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"


@contextmanager
def as_invalid_request() -> Iterator[None]:
    """For rules, queries and evidence that came with a request."""
    from sensecert_reasoning import RulesError

    try:
        yield
    except RulesError as error:
        raise InvalidRequestError(str(error)) from None
