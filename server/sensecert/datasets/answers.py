"""Labels that are answers, such as a card number or a query's truth, written as certificates write them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from sensecert.datasets.source import Source
from sensecert.errors import DatasetError
from sensecert_reasoning import RulesError, Spelling

TRUTH_VALUES = ("false", "true")
TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_CUT = re.compile(r"\d{15}0+")  # spreadsheets keep 15 digits of a number, and write zeros for the rest
_ENOUGH_CUT = 6  # so many different labels all end in 0 by chance once in a million data sets
_AS_TEXT = "make the labels again, and store them as text"


def separator_for(values: Iterable[str]) -> str:
    return "" if all(len(value) == 1 for value in values) else " "


def truth_value(place: str, label: str) -> str:
    if label.lower() not in TRUTH:
        raise DatasetError(
            f"{place}: found the label {label!r}; expected true or false, or a class map to them"
        )
    return TRUTH_VALUES[TRUTH[label.lower()]]


def answers_in(source: Source, rows: Sequence[int], labels: Sequence[str], spelling: Spelling) -> list[str]:
    """The `labels` of the source's `rows`, as a pipeline writes them. One that it cannot give is refused."""
    answers = []
    for row, label in zip(rows, labels, strict=True):
        spaced = " ".join(source.values[row]) if source.values and label == source.labels[row] else label
        answers.append(_answer(source.names[row], label, spaced, spelling))
    if len(set(answers)) >= _ENOUGH_CUT and all(map(_CUT.fullmatch, answers)):
        raise DatasetError(
            f"{source.names[rows[0]]}: this label and all the others have only zeros after 15 digits, "
            f"as a spreadsheet leaves long numbers; {_AS_TEXT}"
        )
    return answers


def _answer(place: str, label: str, spaced: str, spelling: Spelling) -> str:
    """Values of one character may have spaces between them, as a card's number has."""
    with suppress(RulesError):
        return spelling.text(spelling.parse(spaced if spelling.separator else "".join(label.split())))
    try:
        return spelling.text(spelling.parse(label))
    except RulesError as error:
        rounded = f"the label {label!r} is a number that was rounded, as spreadsheets do; {_AS_TEXT}"
        raise DatasetError(f"{place}: {rounded if _ROUNDED.fullmatch(label) else error}") from None
