"""Users' names that stay plain text in a terminal or in Markdown, and numbers that stay true in print."""

import re
from decimal import MAX_PREC, ROUND_CEILING, ROUND_FLOOR, Context, Decimal

# Control characters, line separators, changes of writing direction, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKUP = re.compile(
    r"""[\\|*`<>\[\]~&$#@]
    | (?<![^\W_])_ | _(?![^\W_])    # an underscore inside a word is plain already
    | :(?=\S) | (?<=www)\.          # links and emoji
    | ^[-+=]                        # lists and rules
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ANY_SIZE = Context(prec=MAX_PREC)


def printable(text: object) -> str:
    """`text` on one line, with control characters written as Python's escape sequences."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def markdown(text: str) -> str:
    """What CommonMark and GitHub show as `printable(text)`, in a paragraph, a heading, a list or a table."""
    marked = _MARKUP.sub(r"\\\g<0>", printable(text))
    unnumbered = re.sub(r"^(\d+)([.)] )", r"\1\\\2", marked)
    return re.sub(r"^ ", "&#32;", unnumbered)


def round_down(value: float, places: int = 4) -> str:
    """Rounding to nearest could print more than was proved."""
    return _round(value, places, ROUND_FLOOR)


def round_up(value: float, places: int = 4) -> str:
    """Print an upper bound so that it is still one."""
    return _round(value, places, ROUND_CEILING)


def exact(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")


def _round(value: float, places: int, direction: str) -> str:
    return f"{Decimal(exact(value)).quantize(Decimal(10) ** -places, direction, _ANY_SIZE):f}"
