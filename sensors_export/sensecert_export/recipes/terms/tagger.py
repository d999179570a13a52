"""A small network on the encoder's vectors. Its outputs for each word are the sensors."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from sensecert_export.recipes.terms.reviews import f1
from sensecert_export.recipes.terms.sentences import TAG, Example, Sentence
from sensecert_reasoning.arrays import Floats

WIDTH, DROPOUT = 128, 0.3
BATCH, LEARNING_RATE = 16, 3e-3
CHECK_EVERY = 50  # steps on labels

LABELS, RULES = 0, 1  # the sources of tags, each of which has its own last layer
ALTERNATING = "both, alternating"
# The order of the sources, for a number of steps on each.
SCHEDULES: dict[str, Callable[[int], list[int]]] = {
    "labels alone": lambda steps: [LABELS] * steps,
    "both, pre-training": lambda steps: [RULES] * steps + [LABELS] * steps,
    ALTERNATING: lambda steps: [RULES, LABELS] * steps,
}


class Tagger(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.word = nn.Sequential(nn.Linear(features, WIDTH), nn.ReLU(), nn.Dropout(DROPOUT))
        self.window = nn.Sequential(nn.Linear(3 * WIDTH, WIDTH), nn.ReLU(), nn.Dropout(DROPOUT))
        self.heads = nn.ModuleList(nn.Linear(WIDTH, prod(TAG)) for _ in (LABELS, RULES))

    def forward(self, sentences: Sequence[Sentence], source: int = LABELS) -> Tensor:
        """Logits [words, predicates, kinds]. The sentences lie end to end, so they need no padding."""
        own = self.word(torch.from_numpy(np.concatenate([each.vectors for each in sentences])).float())
        starts = torch.from_numpy(np.concatenate([np.arange(len(each.words)) == 0 for each in sentences]))
        joined = ~starts[1:, None]
        before, after = pad(own[:-1] * joined, (0, 0, 1, 0)), pad(own[1:] * joined, (0, 0, 0, 1))
        logits: Tensor = self.heads[source](own + self.window(torch.cat([before, own, after], dim=1)))
        return logits.reshape(-1, *TAG)

    @torch.no_grad()
    def read(self, sentences: Sequence[Sentence]) -> list[Floats]:
        """The probabilities [words, predicates, kinds] for each sentence."""
        found = self.eval()(sentences).double().sigmoid().numpy()
        return np.split(found, np.cumsum([len(each.words) for each in sentences[:-1]]))


class Lessons(NamedTuple):
    labelled: Sequence[Example]
    ruled: Sequence[Example]  # labelled by the rules
    validating: Sequence[Example]


def train(lessons: Lessons, schedule: Sequence[int], seed: int) -> Tagger:
    """The tagger at the point of the schedule where it did best on the validation sentences."""
    torch.manual_seed(seed)
    tagger, random = Tagger(lessons.labelled[0].sentence.vectors.shape[1]), np.random.default_rng(seed)
    optimiser = torch.optim.AdamW(tagger.parameters(), LEARNING_RATE, fused=True)
    sources = [
        [(sentence, sentence.tags(terms)) for sentence, terms in examples]
        for examples in (lessons.labelled, lessons.ruled)
    ]
    best, best_score, left = tagger, -1.0, schedule.count(LABELS)
    for source in schedule:
        pool = sources[source]
        sentences, tags = zip(*(pool[row] for row in random.integers(len(pool), size=BATCH)), strict=True)
        target = torch.from_numpy(np.concatenate(tags)).float()
        optimiser.zero_grad()
        torch.autograd.backward(binary_cross_entropy_with_logits(tagger.train()(sentences, source), target))
        optimiser.step()
        if source == LABELS:
            left -= 1
            if left % CHECK_EVERY == 0 and (score := _score(tagger, lessons.validating)) >= best_score:
                best, best_score = deepcopy(tagger), score
    return best


def _score(tagger: Tagger, examples: Sequence[Example]) -> float:
    sentences, true = zip(*examples, strict=True)
    readings = zip(sentences, tagger.read(sentences), strict=True)
    return sum(f1([sentence.terms(reading > 0.5) for sentence, reading in readings], true))
