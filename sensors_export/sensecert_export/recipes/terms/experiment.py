"""Rules alone, labels alone and both, with few labels and with all."""

import json
import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from sensecert.errors import DatasetError
from sensecert.files.folders import claimed_folder, replacing
from sensecert_export.identity import fingerprint
from sensecert_export.recipes.terms.certifying import SHIFTS, certify
from sensecert_export.recipes.terms.mining import Extractor
from sensecert_export.recipes.terms.pretrained import analysed
from sensecert_export.recipes.terms.report import Result, certified_shares, tables
from sensecert_export.recipes.terms.reviews import f1, read_reviews, without_repeats
from sensecert_export.recipes.terms.sentences import Example, Sentence
from sensecert_export.recipes.terms.tagger import ALTERNATING, SCHEDULES, Lessons, train

log = logging.getLogger(__name__)

PERCENTS = (10, 100)  # of the training sentences that keep their labels
VALIDATE_ONE_IN = 5  # of those
FEWEST = VALIDATE_ONE_IN * 100 // min(PERCENTS)


def run(train: Path, test: Path, unlabelled: Path, out: Path, seeds: Sequence[int], steps: int) -> str:
    """Tables of F1 and of certified tags. Runs that `out` already holds are not repeated."""
    tested = read_reviews(test)
    known = without_repeats(read_reviews(train), tested)
    others = without_repeats(read_reviews(unlabelled), known + tested)
    for path, found, least in ((train, known, FEWEST), (unlabelled, others, 1)):
        if len(found) < least:
            raise DatasetError(f"{path}: found {len(found)} sentences that are no repeats, expected {least}")
    reviews = known + tested + others

    results: dict[int, list[Result]] = {percent: [] for percent in PERCENTS}
    with claimed_folder(out, "experiment.json", {"steps": steps, "data": fingerprint(known, tested, others)}):
        sentences = analysed([review.text for review in reviews], out / "sentences.npz")
        examples = list(map(Example, sentences, (review.terms for review in known + tested)))
        for seed, percent in product(dict.fromkeys(seeds), PERCENTS):
            if not (file := out / f"{percent}-percent-{seed}.json").exists():
                log.info("%d%% of the labels, seed %d", percent, seed)
                extractor, lessons = prepare(
                    examples[: len(known)], sentences[len(examples) :], percent, seed
                )
                result = _compare(extractor, lessons, examples[len(known) :], seed, steps)
                # The result comes last, since it marks the run as done.
                for name, text in (
                    (f"{file.stem}-rules.txt", extractor.text()),
                    (file.name, json.dumps(result)),
                ):
                    with replacing(out) as staged:
                        (staged / name).write_text(text, "utf-8")
            results[percent].append(json.loads(file.read_bytes()))
    return "\n\n".join(table.text() for table in tables(results))


def prepare(
    known: Sequence[Example], others: Sequence[Sentence], percent: int, seed: int
) -> tuple[Extractor, Lessons]:
    """Mines rules from `percent` of the `known`. They label the rest, or the `others` if there is no rest."""
    shuffled = [known[row] for row in np.random.default_rng(seed).permutation(len(known))]
    count = len(known) * percent // 100
    validating, labelled = shuffled[: count // VALIDATE_ONE_IN], shuffled[count // VALIDATE_ONE_IN : count]
    unlabelled = [example.sentence for example in shuffled[count:]] or others
    extractor = Extractor.mine(labelled, validating)
    ruled = [Example(sentence, extractor.extract(sentence)) for sentence in unlabelled]
    return extractor, Lessons(labelled, ruled, validating)


def _compare(
    extractor: Extractor, lessons: Lessons, tested: Sequence[Example], seed: int, steps: int
) -> Result:
    sentences, true = zip(*tested, strict=True)
    true_tags = list(map(Sentence.tags, sentences, true))
    result = Result(
        sentences={name: len(each) for name, each in (*lessons._asdict().items(), ("test", tested))},
        f1={"rules alone": f1(list(map(extractor.extract, sentences)), true)},
        certified={},
    )
    for method, schedule in SCHEDULES.items():
        readings = train(lessons, schedule(steps), seed).read(sentences)
        if method == ALTERNATING:
            ways = {
                method: certify(readings, SHIFTS),
                f"{method}, unconstrained": certify(readings, SHIFTS, rules=False),
            }
            for name, taggings in zip(("well formed", "unconstrained"), ways.values(), strict=True):
                result["certified"][name] = certified_shares(taggings, true_tags)
        else:
            ways = {method: certify(readings, [0])}
        for name, taggings in ways.items():
            found = map(Sentence.terms, sentences, (tagging.tags for tagging in taggings))
            result["f1"][name] = f1(list(found), true)
    return result
