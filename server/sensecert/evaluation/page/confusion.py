"""Which labels are certified in place of which."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sensecert.datasets.answers import TRUTH_VALUES
from sensecert.evaluation.trials import Trial
from sensecert.results import PipelineInfo
from sensecert_reasoning import Spelling

MOST_COLUMNS = 60  # a wider matrix fits on no page
MOST_MISTAKES = 10

Pair = tuple[str, str | None]  # a truth, and the label that was certified for it


@dataclass(frozen=True)
class Confusion:
    """`counts` is by truth and then by label, with None for no label. It is empty if there are too many."""

    columns: list[str]
    counts: dict[str, Counter[str | None]]
    by_place: bool  # whether it counts the values at an answer's places, and not whole labels
    mistakes: list[tuple[Pair, int]]  # the most frequent, of whole labels


def confusion(trial: Trial, info: PipelineInfo, *, query: str | None) -> Confusion:
    pairs = [(r.truth, v.label if v.holds else None) for r, v in zip(trial.records, trial.own, strict=True)]
    mistakes = Counter(pair for pair in pairs if pair[1] not in (None, pair[0])).most_common(MOST_MISTAKES)
    order, spelling = list(TRUTH_VALUES if query else info.classes), None if query else info.spelling
    if spelling and spelling.places:
        order = [value for place in spelling.places for value in place]
        pairs = [each for pair in pairs for each in _by_place(pair, spelling)]
    seen = {name for pair in pairs for name in pair if name is not None}
    columns = [name for name in dict.fromkeys([*order, *sorted(seen)]) if name in seen]
    counts: dict[str, Counter[str | None]] = {name: Counter() for name in columns}
    for truth, label in pairs:
        counts[truth][label] += 1
    shown = {truth: row for truth, row in counts.items() if row and len(columns) <= MOST_COLUMNS}
    return Confusion(columns, shown, bool(spelling and len(spelling.places) > 1), mistakes)


def _by_place(pair: Pair, spelling: Spelling) -> Iterator[Pair]:
    true, given = (set() if text is None else set(spelling.parse(text)) for text in pair)
    for place in spelling.places:
        truth = next(value for value, atom in place.items() if atom in true)
        yield truth, next((value for value, atom in place.items() if atom in given), None)
