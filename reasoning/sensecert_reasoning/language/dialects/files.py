"""Reading a file, and the files that it includes."""

import re
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from sensecert_reasoning.errors import Place, RulesError, excerpt, require_at_most
from sensecert_reasoning.language.grammar import MAX_CHARACTERS, Node, place_of
from sensecert_reasoning.language.sentences import kind

MAX_INCLUDES = 100

# The token that the grammars give for the directive.
INCLUDE = r'#include[ \t]*("[^"\n]*"|<[^>\n]*>|[^\s"<]+)'


class Line(NamedTuple):
    """A parsed line, with the text and the name of its file."""

    node: Node
    text: str
    source: str

    @property
    def place(self) -> Place:
        return place_of(self.node, self.source)


def read_text(path: str | PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RulesError(f"{path}: cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        place = Place(str(path), len(lines), len(lines[-1]) + 1)
        raise RulesError(f"{place}: found bytes that are not UTF-8; save the file as UTF-8") from None


def lines_of(
    text: str, source: str, folder: Path | None, parse: Callable[[str, str], list[Node]]
) -> Iterator[Line]:
    """The lines of a text, each `#include` followed by those of its file. All share the limit on length."""
    waiting = [Line(node, text, source) for node in reversed(parse(text, source))]
    characters, included = len(text), 0
    while waiting:
        yield (line := waiting.pop())
        if kind(line.node) == "INCLUDE":
            path = _beside(line, folder)
            characters, included = characters + path.stat().st_size, included + 1
            require_at_most(MAX_INCLUDES, included, "includes (does a file include itself?)", line.place)
            require_at_most(MAX_CHARACTERS, characters, "characters with the included files", line.place)
            content = read_text(path)
            waiting += [Line(node, content, str(path)) for node in reversed(parse(content, str(path)))]


def _beside(line: Line, folder: Path | None) -> Path:
    name = str(line.node).removeprefix("#include").strip(' \t"<>').removeprefix("./")
    found = f"{line.place}: found #include of {excerpt(name)!r}"
    if folder is None:
        raise RulesError(f"{found}, which a pipeline or a request may not have; paste in that file's text")
    if name.endswith(".cpp"):
        raise RulesError(f"{found}: linked-in functions are not supported; give their values as evidence")
    path = folder / name
    if not re.fullmatch(r"[^/\\:\0]{1,200}", name) or path.is_symlink() or not path.is_file():
        raise RulesError(f"{found}, expected the name of a plain file in the same folder; copy it there")
    return path
