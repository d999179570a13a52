"""Parsed sentences, and the tags that mark terms in them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensecert_export.recipes.terms.reviews import KINDS, Terms
from sensecert_reasoning.arrays import Bools

# A word's tag is one truth value for each of these predicates and each kind: [predicates, kinds].
PREDICATES = ("Inside", "Continues")
TAG = (len(PREDICATES), len(KINDS))


class Word(NamedTuple):
    text: str
    start: int  # in characters
    part_of_speech: str
    head: int  # the place of the word that it depends on; a root has its own
    relation: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True, eq=False)
class Sentence:
    words: tuple[Word, ...]
    vectors: NDArray[np.float16]  # [words, width], from the encoder

    def tags(self, terms: Terms) -> Bools:
        """[words, predicates, kinds]. A word is inside every term that it overlaps."""
        tags = np.zeros((len(self.words), *TAG), dtype=np.bool_)
        for column, kind in enumerate(KINDS):
            for start, end in terms[kind]:
                places = [
                    at for at, word in enumerate(self.words) if max(word.start, start) < min(word.end, end)
                ]
                tags[places, 0, column] = tags[places[1:], 1, column] = True
        return tags

    def terms(self, tags: Bools) -> Terms:
        """The terms that tags mark. A word that has nothing to continue starts a term."""
        terms = {}
        for kind, (inside, continues) in zip(KINDS, tags.T, strict=True):
            spans: list[tuple[int, int]] = []
            for at in np.flatnonzero(inside):
                joined = at > 0 and continues[at] and inside[at - 1]
                spans.append((spans.pop()[0] if joined else self.words[at].start, self.words[at].end))
            terms[kind] = frozenset(spans)
        return terms


class Example(NamedTuple):
    sentence: Sentence
    terms: Terms
