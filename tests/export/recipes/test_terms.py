"""The terms recipe, on parses that are written here. Only the last test needs spaCy and the encoder."""

import json
import sys
import zlib
from itertools import product

import numpy as np
import pytest
from click.testing import CliRunner

from sensecert.cli import main
from sensecert.errors import DatasetError
from sensecert_export.recipes.terms import pretrained
from sensecert_export.recipes.terms.certifying import DOUBT, Tagging, certify
from sensecert_export.recipes.terms.experiment import prepare
from sensecert_export.recipes.terms.mining import Extractor
from sensecert_export.recipes.terms.report import certified_shares
from sensecert_export.recipes.terms.reviews import f1, read_reviews, without_repeats
from sensecert_export.recipes.terms.sentences import Example, Sentence, Word
from sensecert_export.recipes.terms.tagger import SCHEDULES, Lessons, Tagger, train

# Each word's part of speech, head and relation, by the first word of the sentence.
GRAMMAR = {
    "the": ["DET 2 det", "NOUN 2 compound", "NOUN 3 nsubj", "AUX 3 ROOT", "ADJ 3 acomp"],
    "we": ["PRON 1 nsubj", "VERB 1 ROOT", "NOUN 1 dobj"],
}


def parse(text):
    words, start = [], 0
    for word, line in zip(text.split(), GRAMMAR[text.split()[0]], strict=True):
        part_of_speech, head, relation = line.split()
        words.append(Word(word, start, part_of_speech, int(head), relation))
        start += len(word) + 1
    return tuple(words)


def encode(words):
    """A word's vector tells only its first letter."""
    rows = [np.random.default_rng(zlib.crc32(word.text[0].encode())).normal(size=16) for word in words]
    return np.float16(rows)


def example(text, aspects=(), opinions=()):
    def spans(terms):
        return frozenset((text.index(term), text.index(term) + len(term)) for term in terms)

    terms = {"Aspect": spans(aspects), "Opinion": spans(opinions)}
    return Example(Sentence(parse(text), encode(parse(text))), terms)


def praise(n):
    return example(f"the fish{n} soup{n} is good{n}", [f"fish{n} soup{n}"], [f"good{n}"])


def order(n, is_term):
    return example(f"we had rice{n}", [f"rice{n}"] * is_term)


def write(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_opinions_are_placed_at_whole_words_and_count_as_missed_if_absent(tmp_path):
    line = {
        "text": "Hotel: hot, Hot tea",
        "terms": [{"span": [16, 19]}] * 2,
        "opinions": ["hot", "hot", "icy"],
    }
    (review,) = read_reviews(write(tmp_path / "a", line))
    found = {"Aspect": {(16, 19), (0, 5)}, "Opinion": {(7, 10), (12, 15)}}
    assert f1([found], [review.terms]) == pytest.approx([2 / 3, 4 / 5])
    assert f1([{"Aspect": {(12, 19)}, "Opinion": set()}], [review.terms]) == [0, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({}, "text: Field required"),
        ({"text": " "}, "text: String should match"),
        ({"text": "a" * 2001}, "text: String should have at most 2000"),
        ({"text": "tea", "terms": [{"span": [0, 4]}]}, r"found the span \[0, 4\]"),
        ({"text": "tea", "opinions": "hot"}, "opinions: Input should be a valid"),
        ([], r"found \[\]; expected one JSON object"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(DatasetError, match=f"reviews:2: {message}"):
        read_reviews(write(tmp_path / "reviews", {"text": "tea"}, line))


def test_repeats_are_dropped_whatever_their_case_and_punctuation(tmp_path):
    texts = ["Good tea!", "Bad tea", "bad tea.", "good  tea"]
    *ours, tested = read_reviews(write(tmp_path / "a", *({"text": text} for text in texts)))
    assert [review.text for review in without_repeats(ours, [tested])] == ["Bad tea"]


@pytest.mark.parametrize("aspects", [["fish soup"], ["fish", "soup"], ["the fish soup"], []])
def test_tags_give_back_their_terms(aspects):
    sentence, terms = example("the fish soup is good", aspects, ["good"])
    assert sentence.terms(sentence.tags(terms)) == terms


def test_mined_rules_extract_words_that_they_never_saw():
    extractor = Extractor.mine([praise(n) for n in range(3)], [praise(3)])
    assert extractor.extract(praise(4).sentence) == praise(4).terms
    for rule in (
        "Aspect: NOUN <-nsubj- 'is' -acomp-> ADJ",
        "Aspect: NOUN -compound-> NOUN and -det-> 'the'",
        "Opinion: ADJ <-acomp- AUX",
    ):
        assert f"{rule}  (support 3, right 1 of 1)" in extractor.text().splitlines()


@pytest.mark.parametrize(("support", "right", "kept"), [(3, 3, True), (2, 5, False), (9, 2, False)])
def test_a_rule_must_be_frequent_and_then_precise_on_other_sentences(support, right, kept):
    proposing = [order(n, n < support) for n in range(10)]
    extractor = Extractor.mine(proposing, [order(10 + n, n < right) for n in range(5)])
    assert extractor.extract(order(20, True).sentence) == order(20, kept).terms


def test_withheld_labels_reach_neither_the_rules_nor_the_tagger():
    known, others = [praise(n) for n in range(50)], [praise(50).sentence]
    extractor, lessons = prepare(known, others, 10, seed=0)
    assert list(map(len, lessons)) == [4, 45, 1]
    assert {each.sentence for part in lessons for each in part} == {each.sentence for each in known}
    seen = [*lessons.labelled, *lessons.validating]
    hidden = [each if each in seen else Example(each.sentence, None) for each in known]
    assert prepare(hidden, others, 10, seed=0) == (extractor, lessons)
    assert [each.sentence for each in prepare(known, others, 100, seed=0)[1].ruled] == others


def test_a_reading_does_not_depend_on_the_sentences_beside_it():
    tagger, sentences = Tagger(16), [praise(0).sentence, order(0, True).sentence, praise(1).sentence]
    np.testing.assert_allclose(tagger.read(sentences)[1], tagger.read(sentences[1:2])[0], atol=1e-6)


@pytest.mark.parametrize("method", SCHEDULES)
def test_the_tagger_learns_from_rules_only_in_the_schedules_that_use_them(method):
    sentence, terms = praise(0)
    taught, untaught = (
        train(Lessons([praise(1)], [order(0, is_term)], [praise(2)]), SCHEDULES[method](20), seed=0).read(
            [sentence, order(0, True).sentence]
        )
        for is_term in (True, False)
    )
    assert sentence.terms(taught[0] > 0.5) == terms
    assert np.array_equal(taught[1], untaught[1]) == (method == "labels alone")


def well_formed(tags):
    inside, continues = tags[..., 0, :], tags[..., 1, :]
    can_continue = inside & np.roll(inside, 1, axis=-2)
    can_continue[..., 0, :] = False
    return (continues <= can_continue).all(axis=(-1, -2)) & ~inside.all(axis=-1).any(axis=-1)


@pytest.mark.parametrize(("words", "rules"), [(1, True), (2, True), (3, True), (2, False)])
def test_tags_and_certificates_agree_with_all_worlds_at_all_corners(words, rules):
    corners = np.array(list(product([False, True], repeat=4 * words)))
    worlds = corners[well_formed(corners.reshape(-1, words, 2, 2))] if rules else corners

    def tags_at(probabilities):
        believed = DOUBT + (1 - 2 * DOUBT) * probabilities.clip(0, 1)
        masses = np.exp(np.log(believed / (1 - believed)) @ worlds.T)
        return (masses @ worlds > masses.sum(axis=-1, keepdims=True) / 2).reshape(-1, words, 2, 2)

    readings, shifts = np.random.default_rng(0).beta(0.3, 0.4, (20, words, 2, 2)), (0, 0.03, 0.2, 1)
    taggings = certify(readings, shifts, rules=rules)
    for reading, (tags, certified) in zip(readings.reshape(20, -1), taggings, strict=True):
        assert (tags == tags_at(reading)).all()
        for shift, claimed in zip(shifts, certified.T, strict=True):
            kept = tags_at(reading + np.where(corners, shift, -shift)) == tags
            assert kept.all(axis=(0, 2, 3)).tolist() == claimed.tolist()
    assert 0 < np.mean([certified[:, 2] for _, certified in taggings]) < 1
    assert all(well_formed(tags) for tags, _ in taggings) == rules


def test_a_tie_is_not_certified():
    assert not certify([np.full((1, 2, 2), 0.5)], [0], rules=False)[0].certified.any()


def test_a_wrong_tag_is_certified_but_not_right():
    sentence, terms = order(0, True)
    true = sentence.tags(terms)
    taggings = [
        Tagging(true, np.array([[False], [True], [True]])),
        Tagging(true & False, np.full((3, 1), True)),
    ]
    assert certified_shares(taggings, [true, true]) == {
        "tags": [5 / 6],
        "sentences": [1 / 2],
        "right tags": [4 / 6],
        "right tags in terms": [1 / 2],
        "right sentences": [0],
    }


@pytest.fixture
def recipe(tmp_path):
    for name, numbers in (("train", range(55)), ("test", range(50, 60)), ("other", range(40, 63))):
        lines = (
            {"text": f"the fish soup is good{n}", "terms": [{"span": [4, 13]}], "opinions": [f"good{n}"]}
            for n in numbers
        )
        write(tmp_path / name, *lines)

    def run(*more, files=("train", "test", "other")):
        words = [*(tmp_path / name for name in files), "--out", tmp_path / "run", "--steps", 20, *more]
        return CliRunner().invoke(main, ["recipe", "terms", *map(str, words)], catch_exceptions=False)

    return run


def test_the_recipe_runs_and_resumes(recipe, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pretrained, "_parsed", lambda texts: map(parse, texts))
        patch.setattr(pretrained, "_encoded", lambda parses: map(encode, parses))
        first = recipe("--seed", 0).stdout
    file = tmp_path / "run/100-percent-0.json"
    result = json.loads(file.read_text())
    assert result["sentences"] == {"labelled": 40, "ruled": 3, "validating": 10, "test": 10}
    assert list(result["f1"].values()) == [[1, 1]] * 5
    assert "100.0 (100.0 to 100.0)" in first
    file.unlink()
    assert recipe("--seed", 0).stdout == first
    assert json.loads(file.read_text()) == result
    assert "with steps 20, not 5" in recipe("--steps", 5).output


def test_the_recipe_says_what_it_lacks_and_leaves_nothing(recipe, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    assert "needs spacy; install sensecert with its `terms` extra" in recipe().output
    assert "test: found 0 sentences that are no repeats" in recipe(files=("train", "test", "test")).output
    assert "absent: No such file" in recipe(files=("absent", "test", "other")).output
    assert not (tmp_path / "run").exists()


def test_the_real_parser_and_encoder_agree_on_the_words(tmp_path):
    for name in (pretrained.PARSER, "tokenizers"):
        pytest.importorskip(name, reason="needs the terms extra and spaCy's model")
    from huggingface_hub import try_to_load_from_cache

    if not try_to_load_from_cache(pretrained.ENCODER, "onnx/model.onnx"):
        pytest.skip("needs the encoder, which the recipe downloads")
    text = " The  bruschettas \u200b were great."
    ours, other = pretrained.analysed([text, "Awful pizza, great wine"], tmp_path / "a.npz")
    assert [text[word.start : word.end] for word in ours.words] == [*text[:-1].split(), "."]
    assert (ours.words[4].part_of_speech, ours.words[4].head) == ("ADJ", 3)
    assert (ours.vectors.astype(float) @ other.vectors[3]).argmax() == 4
    with pytest.raises(DatasetError, match="has 602 word pieces"):
        pretrained.analysed(["a " * 600], tmp_path / "b.npz")
