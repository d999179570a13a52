"""Three text sensors: logistic regressions on words and pairs of words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, log_expit

from sensecert_export.recipes.stock.news import PERCENT, PRICE, Article
from sensecert_reasoning import canonical_atom
from sensecert_reasoning.arrays import Floats


@dataclass(frozen=True)
class Classifier:
    weights: dict[str, float]

    @classmethod
    def train(cls, examples: Sequence[tuple[str, bool]]) -> Self:
        """The most probable weights under a standard normal prior."""
        index: dict[str, int] = {}
        cells = [
            (row, index.setdefault(feature, len(index)))
            for row, (text, _) in enumerate(examples)
            for feature in _features(text)
        ]
        rows, columns = np.array(cells).T
        signs = np.array([1.0 if label else -1.0 for _, label in examples])
        signed = csr_array((signs[rows], (rows, columns)))

        def loss(weights: Floats) -> tuple[float, Floats]:
            margins = signed @ weights
            return weights @ weights / 2 - log_expit(margins).sum(), weights - signed.T @ expit(-margins)

        found = minimize(loss, np.zeros(len(index)), jac=True, method="L-BFGS-B")
        return cls(dict(zip(index, found.x.tolist(), strict=True)))

    def probability(self, text: str) -> float:
        return float(expit(sum(self.weights.get(feature, 0.0) for feature in _features(text))))


@dataclass(frozen=True)
class Sensors:
    price: Classifier  # whether a sentence's price is the close
    change: Classifier  # whether its percentage is the day's change
    gain: Classifier  # whether an article reports a rise

    @classmethod
    def train(cls, articles: Sequence[Article]) -> Self:
        return cls(
            Classifier.train([(s, n == a.close) for a in articles for n, s in _candidates(PRICE, a)]),
            Classifier.train([(s, n == a.change) for a in articles for n, s in _candidates(PERCENT, a)]),
            Classifier.train([(article.text, article.rose) for article in articles]),
        )

    def read(self, yesterday: Article, today: Article) -> dict[str, float]:
        """The probability of each sensed atom. A number that appears twice gets the higher of its two."""
        found = {"rise": self.gain.probability(today.text)}
        for predicate, sensor, pattern, article in (
            ("Previous", self.price, PRICE, yesterday),
            ("Close", self.price, PRICE, today),
            ("Change", self.change, PERCENT, today),
        ):
            for number, sentence in _candidates(pattern, article):
                atom = canonical_atom(f"{predicate}({number})")
                found[atom] = max(found.get(atom, 0.0), sensor.probability(sentence))
        return found


def _candidates(pattern: re.Pattern[str], article: Article) -> Iterator[tuple[str, str]]:
    """Each number of one kind, with its sentence."""
    for sentence in article.text.split(". "):
        yield from ((number, sentence) for number in pattern.findall(sentence))


def _features(text: str) -> list[str]:
    """The empty one is the intercept."""
    words = re.findall(r"[a-z]+|[$%]", re.sub(r"Company\w", "company", text).lower())
    return list(dict.fromkeys(["", *words, *map(" ".join, pairwise(words))]))
