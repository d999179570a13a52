"""From a question in words to a program. Using a parser needs no PyTorch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from sensecert.errors import InvalidRequestError, PipelineError, blaming, suggest
from sensecert.files.text import read_text
from sensecert_export.recipes.shapes.programs import Module, Program

FILE = "parser.json"
Lexicon = Mapping[str, Module | None]


def words_of(question: str) -> list[str]:
    return question.rstrip().removesuffix("?").lower().split()


@dataclass(frozen=True)
class Parser:
    """Each word calls for one module or none, in the order of the program. No certificate covers this."""

    lexicon: Lexicon
    contexts: list[tuple[str, str]]  # where it has seen the words that call for none

    @classmethod
    def of(cls, lexicon: Lexicon, taught: Iterable[str]) -> Self:
        return cls(
            lexicon, sorted({pair for text in taught for _, pair in _contexts(lexicon, words_of(text))})
        )

    @classmethod
    def load(cls, pipeline: str | Path) -> Self:
        """The parser that the recipe left in a pipeline's folder."""
        text = read_text(path := Path(pipeline, FILE))
        with blaming(path, ValueError, raising=PipelineError):
            return TypeAdapter(cls).validate_json(text)

    def save(self, pipeline: Path) -> None:
        (pipeline / FILE).write_bytes(TypeAdapter(Parser).dump_json(self) + b"\n")

    def parse(self, question: str) -> Program:
        """Refuses to pass over a word that might change the meaning, such as "not", or "shape" after "a"."""
        words = words_of(question)
        with blaming(f"cannot parse {question[:100]!r}", raising=InvalidRequestError):
            for word in words:
                if word not in self.lexicon:
                    raise InvalidRequestError(f"unknown word {word[:40]!r}; {suggest(word, self.lexicon)}")
            for phrase, pair in _contexts(self.lexicon, words):
                if pair not in self.contexts:
                    raise InvalidRequestError(f"the training questions had nothing like {phrase!r}")
            return Program.of([module for word in words if (module := self.lexicon[word])])


def _contexts(lexicon: Lexicon, words: list[str]) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each two words in a row of which one has no module: their text, and them with modules as kinds."""

    def kind(word: str) -> str:
        return f"<{module.kind}>" if (module := lexicon[word]) else word

    for first, second in pairwise(words):
        if not (lexicon[first] and lexicon[second]):
            yield f"{first} {second}", (kind(first), kind(second))
