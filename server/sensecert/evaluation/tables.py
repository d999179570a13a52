"""Small tables, for a terminal and for Markdown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """The first column names each row; the others hold figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            "   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines
        )

    def markdown(self) -> str:
        rule = ["---", *["---:"] * (len(self.header) - 1)]
        return "\n".join(f"| {' | '.join(map(escaped, row))} |" for row in [self.header, rule, *self.rows])


def percents(shares: Iterable[float]) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


def escaped(text: str) -> str:
    """For Markdown, in which an underscore inside a word is already plain."""
    return re.sub(r"[\\|*`<\[]|\b_|_\b", r"\\\g<0>", text)
