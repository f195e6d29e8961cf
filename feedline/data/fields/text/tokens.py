"""Text as the tokens of a pretrained encoder. The run keeps the whole tokenizer."""

import base64
import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from feedline.data.columns.ragged import Ragged
from feedline.data.columns.rows import Column
from feedline.data.fields.base import State, TrainingRows
from feedline.data.fields.text.tokenizer import ToIndices, Tokenizer
from feedline.data.spec import InputSpec
from feedline.errors import FeedlineError

TOKENS = "tokens"
#: A stored run may be someone else's, and its tokenizer is packed.
_MOST_DEFINITION_BYTES = 2**28
_USUAL_MOST_TOKENS = 256


@dataclass(frozen=True)
class Pretrained:
    """What a model's file says of its tokenizer."""

    #: The name of the encoder that it belongs to.
    encoder: str
    #: Its tokenizer.json.
    definition: str
    padding: int
    #: The most that the encoder takes.
    most_tokens: int


class PretrainedTokenizer(Tokenizer):
    def __init__(self, pretrained: Pretrained) -> None:
        """It cuts each text to `most_tokens`."""
        try:
            import tokenizers
        except ImportError:
            raise FeedlineError(
                "A pretrained text encoder needs an extra: pip install -e '.[transformers]'"
            ) from None
        self._pretrained = pretrained
        self._tokenizer = tokenizers.Tokenizer.from_str(pretrained.definition)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(pretrained.most_tokens)

    @classmethod
    def cut_at(cls, asked: int | str, pretrained: Pretrained) -> Self:
        """`asked` is `dataset.max_tokens`."""
        most = min(pretrained.most_tokens, _USUAL_MOST_TOKENS) if asked == "auto" else int(asked)
        if most > pretrained.most_tokens:
            raise FeedlineError(
                f"dataset.max_tokens={most} is more than {pretrained.encoder} takes, which is "
                f"{pretrained.most_tokens}."
            )
        return cls(Pretrained(pretrained.encoder, pretrained.definition, pretrained.padding, most))

    @classmethod
    def from_state(cls, state: State) -> Self:
        packed = base64.b64decode(state["tokenizer"])
        definition = zlib.decompressobj().decompress(packed, _MOST_DEFINITION_BYTES).decode()
        return cls(Pretrained(state["encoder"], definition, state["padding"], state["max_tokens"]))

    def encode(self, texts: Sequence[str]) -> tuple[list[np.ndarray], np.ndarray]:
        # `encode_batch` would start threads of its own, which do not survive a fork.
        encodings = list(map(self._tokenizer.encode, texts))
        tokens = [np.array(encoding.ids, np.int32) for encoding in encodings]
        return tokens, np.array([bool(encoding.overflowing) for encoding in encodings])

    def as_json(self) -> str:
        """A tokenizer.json that cuts as this does, and does not pad."""
        return self._tokenizer.to_str()

    def store_key(self) -> object:
        pretrained = self._pretrained
        return [hashlib.sha256(pretrained.definition.encode()).hexdigest(), pretrained.most_tokens]

    def fit(self, training_rows: TrainingRows, columns: Sequence[str]) -> State:
        pretrained = self._pretrained
        return {
            "encoder": pretrained.encoder,
            "tokenizer": base64.b64encode(
                zlib.compress(pretrained.definition.encode(), 1)
            ).decode(),
            "padding": pretrained.padding,
            "max_tokens": pretrained.most_tokens,
        }

    def spec(self, name: str, state: State) -> InputSpec:
        details = {"size": self._tokenizer.get_vocab_size(), "padding": state["padding"]}
        details |= {"encoder": state["encoder"]}
        return InputSpec(name, "text", (state["max_tokens"],), dtype="int64", details=details)

    def to_indices(self, state: State) -> ToIndices:
        return partial(_padded, state["padding"])

    def describe(self, state: State) -> str:
        return f"the tokens of {state['encoder']}"

    @property
    def limit(self) -> str:
        return f"{self._pretrained.most_tokens:,} tokens (dataset.max_tokens)"


def _padded(padding: int, column: Column) -> np.ndarray:
    return Ragged.of(column).padded_rows(padding).astype(np.int64)
