"""Labels that are answers, such as a card number, written as a certificate's label writes them."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

from sensecert.datasets.source import Source
from sensecert.errors import DatasetError, suggest

Places = Sequence[Sequence[str]]  # for each place of an answer, the values that it can hold

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_CUT = re.compile(r"\d{15}0+")  # spreadsheets keep 15 digits of a number, and write zeros for the rest
_ENOUGH_CUT = 6  # so many different labels all end in 0 by chance once in a million data sets
_AS_TEXT = "make the labels again, and store them as text"


def separator_for(values: Iterable[str]) -> str:
    return "" if all(len(value) == 1 for value in values) else " "


def answers_in(source: Source, labels: Sequence[str], rows: Sequence[int], places: Places) -> list[str]:
    """The `labels` of the source's `rows`, as a pipeline writes them. One that it cannot give is refused."""
    possible = set(chain(*places))
    separator, answers = separator_for(possible), []
    for row, label in zip(rows, labels, strict=True):
        if source.values and label == source.labels[row]:
            values = source.values[row]
        elif separator:
            values = label.split() if len(places) > 1 else [label]
        else:
            values = label if " " in possible else "".join(label.split())
        if fault := _fault(label, values, places):
            raise DatasetError(f"{source.names[row]}: the label {label!r} {fault}")
        answers.append(separator.join(values))
    if len(set(answers)) >= _ENOUGH_CUT and all(map(_CUT.fullmatch, answers)):
        raise DatasetError(
            f"{source.names[rows[0]]}: this label and all the others have only zeros after 15 digits, "
            f"as a spreadsheet leaves long numbers; {_AS_TEXT}"
        )
    return answers


def _fault(label: str, values: Sequence[str], places: Places) -> str | None:
    if len(values) == len(places) and all(v in place for v, place in zip(values, places, strict=True)):
        return None
    if _ROUNDED.fullmatch(label):
        return f"is a number that was rounded, as spreadsheets do; {_AS_TEXT}"
    if len(values) != len(places):
        lost = label.isdecimal() and len(label) < len(places)
        advice = f"; if it has lost leading zeros, {_AS_TEXT}" * lost
        return f"has the length {len(values)}, and the pipeline's answers have {len(places)}{advice}"
    at = next(at for at, value in enumerate(values) if value not in places[at])
    advice = suggest(values[at], places[at])
    return f"has {values[at]!r} in place {at + 1}, which the pipeline never gives; {advice}"
