"""Extraction rules over dependency parses: proposed by frequency, and kept by precision."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple, Self

from sensecert_export.recipes.terms.reviews import ASPECT, KINDS, Span, Terms
from sensecert_export.recipes.terms.sentences import Example, Sentence, Word

SUPPORT = 3  # the fewest true terms that a rule must extract from the sentences that propose it
PRECISION = 0.6  # the least share of what it extracts from validation sentences that must be true
NOUNS = ("NOUN", "PROPN")

# A pattern describes the term's word, and then one or two dependencies, each with the word at its other
# end. The second leads on from the first, unless AND puts it back at the term's word.
Pattern = tuple[str, ...]
AND = "and"


@dataclass(frozen=True)
class Lexicon:
    """For each kind, the words that are in a term at least half the time, and those that seldom are."""

    usual: dict[str, set[str]]
    unlikely: dict[str, set[str]]

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        seen: Counter[str] = Counter()
        inside: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}
        for sentence, terms in examples:
            for word, (within, _) in zip(sentence.words, sentence.tags(terms).tolist(), strict=True):
                seen[word.text.lower()] += 1
                for kind, is_inside in zip(KINDS, within, strict=True):
                    inside[kind][word.text.lower()] += is_inside
        return cls(
            {kind: {word for word, n in seen.items() if 2 * inside[kind][word] >= n} for kind in KINDS},
            # One is added, so that a word is not ruled out for missing a single chance.
            {kind: {word for word, n in seen.items() if 4 * inside[kind][word] + 1 < n} for kind in KINDS},
        )

    def classes(self, word: Word) -> list[str]:
        return [word.part_of_speech, *(kind for kind in KINDS if word.text.lower() in self.usual[kind])]


class Evidence(NamedTuple):
    support: int
    right: int  # of the terms that it `extracted` from validation sentences
    extracted: int


@dataclass(frozen=True)
class Extractor:
    lexicon: Lexicon
    rules: dict[str, dict[Pattern, Evidence]]  # by kind

    @classmethod
    def mine(cls, proposing: Sequence[Example], validating: Sequence[Example]) -> Self:
        lexicon, rules = Lexicon.of(proposing), {}
        for kind in KINDS:
            support, _ = _tally(proposing, kind, lexicon)
            right, extracted = _tally(validating, kind, lexicon)
            rules[kind] = {
                pattern: Evidence(support[pattern], count, extracted[pattern])
                for pattern, count in right.items()
                if support[pattern] >= SUPPORT and count / extracted[pattern] >= PRECISION
            }
        return cls(lexicon, rules)

    def extract(self, sentence: Sentence) -> Terms:
        """A word may come out as both kinds."""
        return {
            kind: frozenset(
                span
                for span, patterns in _candidates(sentence.words, kind, self.lexicon).items()
                if not rules.keys().isdisjoint(patterns)
            )
            for kind, rules in self.rules.items()
        }

    def text(self) -> str:
        """A rule a line, the most frequent first."""
        return "".join(
            f"{kind}: {' '.join(pattern)}  (support {support}, right {right} of {extracted})\n"
            for kind, rules in self.rules.items()
            for pattern, (support, right, extracted) in sorted(
                rules.items(), key=lambda rule: (-rule[1].support, rule[0])
            )
        )


def _tally(
    examples: Sequence[Example], kind: str, lexicon: Lexicon
) -> tuple[Counter[Pattern], Counter[Pattern]]:
    """How many true terms each pattern extracts, and how many terms in all."""
    right: Counter[Pattern] = Counter()
    extracted: Counter[Pattern] = Counter()
    for sentence, terms in examples:
        for span, patterns in _candidates(sentence.words, kind, lexicon).items():
            extracted.update(patterns)
            if span in terms[kind]:
                right.update(patterns)
    return right, extracted


def _candidates(words: Sequence[Word], kind: str, lexicon: Lexicon) -> dict[Span, set[Pattern]]:
    """Each span that could be a term, with all the patterns that would extract it."""
    links: list[list[tuple[str, int]]] = [[] for _ in words]
    for at, word in enumerate(words):
        if word.head != at and word.relation != "punct":
            links[at].append((f"<-{word.relation}-", word.head))
            links[word.head].append((f"-{word.relation}->", at))
    names = [[*lexicon.classes(word), repr(word.text.lower())] for word in words]

    found: dict[Span, set[Pattern]] = {}
    for at, word in enumerate(words):
        if word.text.lower() not in lexicon.unlikely[kind]:
            span = _with_nouns_beside(words, at) if kind == ASPECT else (word.start, word.end)
            found.setdefault(span, set()).update(
                (own, *context) for context in _contexts(at, links, names) for own in lexicon.classes(word)
            )
    return found


def _contexts(at: int, links: list[list[tuple[str, int]]], names: list[list[str]]) -> Iterator[Pattern]:
    """Each way to describe a dependency of one word, or two dependencies that share a word."""
    for relation, other in links[at]:
        yield from product([relation], names[other])
        for onward, third in links[other]:
            if third != at:
                yield from product([relation], names[other], [onward], names[third])
    for (relation, other), (second, third) in combinations(sorted(links[at]), 2):
        yield from product([relation], names[other], [AND], [second], names[third])


def _with_nouns_beside(words: Sequence[Word], at: int) -> Span:
    """A noun stands for the whole run of nouns that it is in."""
    first = last = at
    if words[at].part_of_speech in NOUNS:
        while first > 0 and words[first - 1].part_of_speech in NOUNS:
            first -= 1
        while last + 1 < len(words) and words[last + 1].part_of_speech in NOUNS:
            last += 1
    return words[first].start, words[last].end
