"""Errors in rules, and the places they point to."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

# Comparing two names is quadratic in their length, and an error must stay cheap to cause.
_SUGGESTION_WORK = 1_000_000


class RulesError(ValueError):
    """Rules or a query that cannot be used. The message says where, what was found and what would work."""


class TooLargeError(RulesError):
    """Rules past a stated size limit."""


@dataclass(frozen=True, slots=True)
class Place:
    """A position in a source; lines and columns count from 1."""

    source: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}"


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """The closest known name as a question, or `otherwise` when none is close."""
    close = get_close_matches(name, list(islice(known, _SUGGESTION_WORK // (len(name) + 1) ** 2)), n=1)
    return f"did you mean {close[0]!r}?" if close else otherwise
