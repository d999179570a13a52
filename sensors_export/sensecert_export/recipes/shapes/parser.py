"""From a question in words to a program. Using a parser needs no PyTorch."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sensecert.errors import InvalidRequestError, PipelineError, blaming, suggest
from sensecert.files.text import read_text
from sensecert_export.recipes.shapes.programs import Module, Program

FILE = "parser.json"


def words_of(question: str) -> list[str]:
    return re.sub(r"\?\s*$", "", question).lower().split()


@dataclass(frozen=True)
class Parser:
    """Each word calls for one module or none, in the order of the program. No certificate covers this."""

    lexicon: Mapping[str, Module | None]

    @classmethod
    def load(cls, pipeline: str | Path) -> Self:
        """The parser that the recipe left in a pipeline's folder."""
        text = read_text(path := Path(pipeline, FILE))
        with blaming(path, ValueError, TypeError, AttributeError, raising=PipelineError):
            return cls({word: module and Module(*module) for word, module in json.loads(text).items()})

    def save(self, pipeline: Path) -> None:
        (pipeline / FILE).write_text(json.dumps(self.lexicon) + "\n", "utf-8")

    def parse(self, question: str) -> Program:
        """Refuses a word that it was never taught, since that might change the meaning, as "not" does."""
        words = words_of(question)
        with blaming(f"cannot parse {question[:100]!r}", raising=InvalidRequestError):
            for word in words:
                if word not in self.lexicon:
                    raise InvalidRequestError(f"unknown word {word[:40]!r}; {suggest(word, self.lexicon)}")
            return Program.of([module for word in words if (module := self.lexicon[word])])
