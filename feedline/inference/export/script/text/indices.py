"""From texts to the indices that the model takes."""

import hashlib
import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import tokenizers

from feedline.data.fields.text.hashing import ngram_hashes
from feedline.inference.export.script.batches import About, Encoded, Encoder, InputError, Values
from feedline.inference.export.script.rows import Row
from feedline.inference.export.script.rows.json_lines import LIST_SEPARATOR

#: Hashing takes some hundred bytes for each character.
CHARACTERS_AT_ONCE = 2**17


def read_text(cell: str | float, column: About) -> list[str]:
    """JSON can spell half of a surrogate pair, which is no character."""
    return [str(cell).replace(LIST_SEPARATOR, " ").encode(errors="replace").decode()]


def ngram_encoder(wanted: About, about: About) -> Encoder:
    file = io.BytesIO(read_beside(about, wanted["vocabulary"]))
    # A last entry that is larger than every hash gives each search a place to end.
    vocabulary = np.append(np.load(file, allow_pickle=False).astype(np.int64), 2**32)

    def indices_of(hashes: np.ndarray) -> np.ndarray:
        places = np.searchsorted(vocabulary, hashes)
        unknown = wanted["first_unknown"] + (hashes >> wanted["unknown_shift"])
        return np.where(vocabulary[places] == hashes, places + 1, unknown)

    def encode(values: Values, rows: list[Row]) -> Encoded:
        texts = [text[: wanted["max_characters"]] for text in values[wanted["field"]]]
        return Encoded([indices_of(hashes.astype(np.int64)) for hashes in hashes_of(texts)])

    return encode


def hashes_of(texts: list[str]) -> Iterator[np.ndarray]:
    step = CHARACTERS_AT_ONCE // (1 + max(map(len, texts))) + 1
    for start in range(0, len(texts), step):
        yield from ngram_hashes(texts[start : start + step])


def token_encoder(wanted: About, about: About) -> Encoder:
    tokenizer = tokenizer_from(read_beside(about, wanted["tokenizer"]))

    def encode(values: Values, rows: list[Row]) -> Encoded:
        texts = values[wanted["field"]]
        return Encoded([np.array(tokenizer.encode(text).ids, np.int64) for text in texts])

    return encode


@cache
def tokenizer_from(definition: bytes) -> tokenizers.Tokenizer:
    """All texts share it. Its file says where to cut them."""
    return tokenizers.Tokenizer.from_buffer(definition)


def read_beside(about: About, ending: str) -> bytes:
    """With another export's vocabulary the model would still answer, but wrongly."""
    file = Path(about["path"] + ending)
    if not file.is_file():
        raise InputError(f"{file} is missing. Export wrote it beside the model: copy it too.")
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != about["files"][ending]:
        raise InputError(f"{file} is not the one that was exported with this model.")
    return content
