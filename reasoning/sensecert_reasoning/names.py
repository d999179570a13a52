"""Checks on the names and labels that a caller gives a reasoner."""

from collections import Counter
from collections.abc import Sequence

from sensecert_reasoning.errors import RulesError


def require_distinct(names: Sequence[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise RulesError(f"found {name!r} {count} times among the {what}, expected it once")


def require_a_choice(classes: Sequence[str]) -> None:
    if len(classes) < 2:
        raise RulesError(f"found the classes {list(classes)}, expected at least two")
    require_distinct(classes, "classes")


def checked_label(label: int, classes: Sequence[str]) -> int:
    if not 0 <= label < len(classes):
        raise ValueError(f"found the label {label}, expected 0 to {len(classes) - 1}")
    return int(label)
