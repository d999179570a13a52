"""Errors in rules, and the places they point to."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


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
    close = get_close_matches(name, list(known), n=1)
    return f"did you mean {close[0]!r}?" if close else otherwise
