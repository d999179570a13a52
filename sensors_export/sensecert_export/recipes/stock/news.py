"""Generated prices, and generated news about them. No company or figure here is real."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

COMPANIES = tuple(f"Company{letter}" for letter in "ABCDEFGHI")
PRICE = re.compile(r"\$(\d+\.\d+)")
PERCENT = re.compile(r"(\d+\.\d+)%")

# The share of sentences about a session's move whose wording does not tell the close from a passing price.
VAGUE = 0.15
_VERBS = {True: ("rose", "gained", "climbed", "advanced"), False: ("fell", "lost", "slid", "dropped")}
_CLOSING = (
    "{company} {verb} {percent}% to close at ${price}.",
    "Shares of {company} ended the day at ${price} after they {verb} {percent}% by the bell.",
    "At the close {company} stood at ${price}, having {verb} {percent}% on the day.",
)
_PASSING = (
    "{company} {verb} {percent}% to ${price} in early trading.",
    "At midday the shares touched ${price}, having {verb} as much as {percent}%.",
)
_EITHER = ("{company} {verb} {percent}% to ${price}.", "The stock traded at ${price}, a move of {percent}%.")
_ASIDES = (
    "An analyst set a target of ${price}, and said that sales {verb} {percent}% last quarter.",
    "A rival {verb} {percent}% to close at ${price}.",
    "The index {verb} {percent}%, and options on {company} were struck at ${price}.",
)


@dataclass(frozen=True)
class Article:
    """The text always states the true close and change, among other numbers, and as they are spelt here."""

    day: int
    company: str
    text: str
    close: str
    change: str  # in percent, without a sign
    rose: bool


def generate(days: int, seed: int) -> list[Article]:
    """One article for each day and company, in that order."""
    random = Random(seed)
    histories = [list(_history(company, days, random)) for company in COMPANIES]
    return [article for day in zip(*histories, strict=True) for article in day]


def _history(company: str, days: int, random: Random) -> Iterator[Article]:
    previous = round(random.uniform(40, 200), 2)
    for day in range(days):
        close, passing, other = _moves(previous, random)
        sentences = [
            _sentence(_EITHER if random.random() < VAGUE else _CLOSING, company, previous, close, random),
            _sentence(_ASIDES, company, previous * random.uniform(0.97, 1.03), other, random),
        ]
        # A price from earlier in the session agrees with its own percentage, so rules cannot exclude it.
        if random.random() < 0.5:
            forms = _EITHER if random.random() < VAGUE else _PASSING
            sentences.append(_sentence(forms, company, previous, passing, random))
        random.shuffle(sentences)
        text = " ".join(sentences)
        yield Article(day, company, text, f"{close:.2f}", _percent(previous, close), close > previous)
        previous = close


def _moves(previous: float, random: Random) -> list[float]:
    """Three prices that differ from each other and from the previous close."""
    while True:
        prices = [round(previous * random.lognormvariate(0, 0.02), 2) for _ in range(3)]
        if len({previous, *prices}) == 4:
            return prices


def _sentence(forms: tuple[str, ...], company: str, before: float, price: float, random: Random) -> str:
    verb, percent = random.choice(_VERBS[price > before]), _percent(before, price)
    return random.choice(forms).format(company=company, verb=verb, percent=percent, price=f"{price:.2f}")


def _percent(before: float, after: float) -> str:
    return f"{100 * abs(after / before - 1):.1f}"
