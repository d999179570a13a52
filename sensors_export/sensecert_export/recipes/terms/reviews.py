"""Review sentences with their terms, and the score of terms that were found in them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, StrictInt, ValidationError

from sensecert.errors import DatasetError, blaming
from sensecert.files.text import ENCODING, json_lines

KINDS = ASPECT, OPINION = "Aspect", "Opinion"
MAX_CHARACTERS = 2000

Span = tuple[int, int]  # of characters, with the end left out
Terms = dict[str, frozenset[Span]]  # by kind


@dataclass(frozen=True)
class Review:
    text: str
    terms: Terms


class _Term(BaseModel):
    span: tuple[StrictInt, StrictInt]


class _Line(BaseModel):
    text: str = Field(pattern=r"\S", max_length=MAX_CHARACTERS)
    terms: list[_Term] = []
    opinions: list[str] = []


def read_reviews(path: Path) -> list[Review]:
    """One JSON object a line: `text`, aspect `terms` that each have a `span`, and `opinions` as texts."""
    with blaming(path), path.open(encoding=ENCODING) as file:
        lines = list(json_lines(file))
    reviews = []
    for number, parse in lines:
        with blaming(place := f"{path}:{number}"):
            try:
                line = _Line.model_validate(parse())
            except ValidationError as error:
                first = error.errors()[0]
                raise DatasetError(f"{place}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        aspects = frozenset(term.span for term in line.terms)
        for start, end in aspects:
            if not 0 <= start < end <= len(line.text):
                raise DatasetError(
                    f"{place}: found the span [{start}, {end}], expected a part of [0, {len(line.text)}]"
                )
        reviews.append(Review(line.text, {ASPECT: aspects, OPINION: _placed(line.opinions, line.text)}))
    return reviews


def without_repeats(reviews: Iterable[Review], others: Iterable[Review]) -> list[Review]:
    """Those that repeat no earlier one and none of the `others`, whatever their case and punctuation."""
    first: dict[str, Review] = {}
    for review in reviews:
        first.setdefault(_wording(review), review)
    taken = set(map(_wording, others))
    return [review for wording, review in first.items() if wording not in taken]


def f1(found: Sequence[Terms], true: Sequence[Terms]) -> list[float]:
    """For each kind, over all sentences. A term counts only if both its ends are right."""
    scores = []
    for kind in KINDS:
        pairs = [(ours[kind], theirs[kind]) for ours, theirs in zip(found, true, strict=True)]
        total = sum(len(ours) + len(theirs) for ours, theirs in pairs)
        scores.append(2 * sum(len(ours & theirs) for ours, theirs in pairs) / max(total, 1))
    return scores


def _placed(opinions: Sequence[str], text: str) -> frozenset[Span]:
    """Each at its first free occurrence. One that is not there gets an empty span, and counts as missed."""
    spans: set[Span] = set()
    for index, opinion in enumerate(opinions):
        found = re.finditer(rf"(?<!\w){re.escape(opinion.strip())}(?!\w)", text, re.IGNORECASE)
        spans.add(next((each.span() for each in found if each.span() not in spans), (~index, ~index)))
    return frozenset(spans)


def _wording(review: Review) -> str:
    return re.sub(r"\W", "", review.text.casefold())
