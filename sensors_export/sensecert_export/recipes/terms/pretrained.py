"""The parser and the frozen encoder, which read each sentence once."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from sensecert.errors import DatasetError, SetupError
from sensecert.files.folders import replacing
from sensecert.progress import counted
from sensecert_export.recipes.terms.sentences import Sentence, Word
from sensecert_reasoning.errors import excerpt

PARSER = "en_core_web_sm"
ENCODER = "Xenova/all-MiniLM-L6-v2"
MAX_PIECES = 512  # the encoder has no embedding for a later position


def analysed(texts: Sequence[str], cache: Path) -> list[Sentence]:
    """The sentences of these texts. `cache` is a file in a claimed folder, which keeps them for a rerun."""
    if not cache.exists():
        try:
            parses = list(_parsed(texts))
            vectors = np.concatenate(list(_encoded(parses)))
        except ModuleNotFoundError as error:
            raise SetupError(
                f"this recipe needs {error.name}; install sensecert with its `terms` extra"
            ) from None
        with replacing(cache.parent) as staged:
            np.savez(staged / cache.name, parses=json.dumps(parses).encode(), vectors=vectors)
    with np.load(cache) as stored:
        parses = [tuple(Word(*word) for word in words) for words in json.loads(stored["parses"].item())]
        return list(map(Sentence, parses, np.split(stored["vectors"], np.cumsum(list(map(len, parses))))))


def _parsed(texts: Sequence[str]) -> Iterator[tuple[Word, ...]]:
    import spacy

    try:
        parser = spacy.load(PARSER, exclude=["ner", "lemmatizer"])
    except OSError:
        raise SetupError(
            f"this recipe needs spaCy's model; run `python -m spacy download {PARSER}`"
        ) from None
    # spaCy makes a word of any extra space, which the parser would then attach to the tree.
    split = [[token for token in parser.tokenizer(text) if not token.is_space] for text in texts]
    plain = (spacy.tokens.Doc(parser.vocab, [token.text for token in tokens]) for tokens in split)
    for tokens, parse in zip(counted("parsing", split), parser.pipe(plain), strict=True):
        yield tuple(
            Word(token.text, token.idx, word.pos_, word.head.i, word.dep_)
            for token, word in zip(tokens, parse, strict=True)
        )


def _encoded(parses: Sequence[Sequence[Word]]) -> Iterator[NDArray[np.float16]]:
    """A word's vector is the mean over its pieces."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        vocabulary, model = (hf_hub_download(ENCODER, name) for name in ("tokenizer.json", "onnx/model.onnx"))
    except OSError as error:
        raise SetupError(f"cannot get {ENCODER} from Hugging Face: {error}") from None
    tokenizer, options = Tokenizer.from_file(vocabulary).compile(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    first, last, unknown = map(tokenizer.token_to_id, ("[CLS]", "[SEP]", "[UNK]"))

    for words in counted("encoding", parses):
        pieces = [
            tokenizer.encode(word.text, add_special_tokens=False, padding=None, truncation=None).ids
            or [unknown]
            for word in words
        ]
        ids = np.concatenate([[first], *pieces, [last]])[None]
        if ids.size > MAX_PIECES:
            text = excerpt(" ".join(word.text for word in words))
            raise DatasetError(f"{text!r} has {ids.size} word pieces, expected at most {MAX_PIECES}")
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states, counts = session.run(None, inputs)[0][0, 1:-1], np.array(list(map(len, pieces)))
        yield (np.add.reduceat(states, counts.cumsum() - counts) / counts[:, None]).astype(np.float16)
