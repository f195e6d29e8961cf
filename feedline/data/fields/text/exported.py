"""A text in an exported model. The caller gives its indices, and a file beside the model helps."""

import base64
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedline.data.fields.base import State
from feedline.data.fields.extras import ExportedInput
from feedline.data.fields.text.ngrams import NGRAMS, NgramTokenizer
from feedline.data.fields.text.tokens import TOKENS, PretrainedTokenizer
from feedline.data.spec import InputSpec

_VOCABULARY_FILE, _TOKENIZER_FILE = ".ngrams.npy", ".tokenizer.json"
_HASH_BITS = 32
#: Examples draw from so few n-grams that two texts share some, as real ones do.
_KNOWN_IN_EXAMPLES, _UNKNOWN_IN_EXAMPLES = 200, 40
#: The graph looks up a weight for each n-gram and each output, and holds them all at once.
_WEIGHTS_AT_ONCE = 2**22
#: Beside those, an n-gram takes about as much memory as this many weights.
_OVERHEAD_OF_AN_NGRAM = 32
_TOKENS_AT_ONCE = 1024


class ExportedText(ExportedInput, ABC):
    free_axes = (0, 1)
    takes_text = True
    missing_value: int

    def __init__(self, spec: InputSpec, state: State) -> None:
        super().__init__(spec)
        self._state, self.missing_value = state, spec.details["padding"]

    @property
    def given_shape(self) -> list[int | str]:
        return ["batch", "length"]

    def example(self, count: int, generator: torch.Generator) -> torch.Tensor:
        """Rows of different lengths. A batch of one is also as short as a batch can be."""
        rows = torch.stack([self._long_example(generator) for _ in range(count)])
        most = rows.shape[1]
        lengths = torch.randint(most // 2 + 1, most + 1, (count, 1), generator=generator)
        rows[torch.arange(most) >= lengths] = self.missing_value
        return rows[:, : int(lengths.max()) if count > 1 else 1].contiguous()

    @abstractmethod
    def _long_example(self, generator: torch.Generator) -> torch.Tensor: ...


class ExportedNgrams(ExportedText):
    """The caller's indices are places in one sorted vocabulary, which a whole ensemble shares."""

    script_encoder = NGRAMS

    def __init__(self, spec: InputSpec, state: State, members: Sequence[State] = ()) -> None:
        super().__init__(spec, state)
        self._hashes = np.unique(np.concatenate(list(map(_hashes_in, members or [state]))))
        unknown = np.arange(1 + spec.details["known"], spec.details["size"])
        self._unknown_count = len(unknown)
        to_indices = NgramTokenizer(state["max_characters"]).to_indices(state)
        known = to_indices([self._hashes])[0, : len(self._hashes)]
        self._own_indices = torch.from_numpy(np.concatenate([[0], known, unknown])).int()

    def preprocess(self, values: torch.Tensor) -> torch.Tensor:
        return self._own_indices[values].long()

    def _long_example(self, generator: torch.Generator) -> torch.Tensor:
        commonest = _hashes_in(self._state)[:_KNOWN_IN_EXAMPLES]
        unknown = len(self._hashes) + np.arange(_UNKNOWN_IN_EXAMPLES)
        pool = torch.from_numpy(1 + np.append(np.searchsorted(self._hashes, commonest), unknown))
        return pool[torch.randperm(len(pool), generator=generator)]

    def takes(self) -> str:
        return (
            "an index for each hash that `ngram_hashes` gives for the text's first "
            "`max_characters`: its place in the `vocabulary` file, counted from 1, or else "
            "`first_unknown` + (hash >> `unknown_shift`); fill each row with `padding` to the "
            "batch's longest. A missing text is an empty one. `ngram_hashes` is in the script of "
            "an ONNX export, and needs only NumPy"
        )

    def details(self) -> dict[str, Any]:
        return {
            "vocabulary": _VOCABULARY_FILE,
            "max_characters": self._state["max_characters"],
            "first_unknown": 1 + len(self._hashes),
            "unknown_shift": _HASH_BITS - (self._unknown_count - 1).bit_length(),
            "padding": self.missing_value,
        }

    def files(self) -> dict[str, bytes]:
        file = io.BytesIO()
        np.save(file, self._hashes, allow_pickle=False)
        return {_VOCABULARY_FILE: file.getvalue()}

    def values_at_once(self, outputs: int) -> int:
        return _WEIGHTS_AT_ONCE // (outputs + _OVERHEAD_OF_AN_NGRAM)

    def shared_with(self, others: Sequence[ExportedInput]) -> Sequence[ExportedInput]:
        """Each member has the vocabulary of its own training rows."""
        texts = [self]
        for other in others:
            if not (isinstance(other, ExportedNgrams) and other.spec.shape == self.spec.shape):
                raise self._not_shared()
            texts.append(other)
        states = [text._state for text in texts]
        return [ExportedNgrams(text.spec, text._state, states) for text in texts]


class ExportedTokens(ExportedText):
    script_encoder = TOKENS

    def _long_example(self, generator: torch.Generator) -> torch.Tensor:
        size = self.spec.details["size"]
        tokens = torch.randint(size, self.spec.shape, generator=generator)
        return torch.where(tokens == self.missing_value, (tokens + 1) % size, tokens)

    def takes(self) -> str:
        return (
            "the ids that the `tokenizer` file gives for the text, which it cuts to `max_tokens`; "
            "fill each row with `padding` to the batch's longest, and to at least one id. A "
            "missing text is an empty one"
        )

    def details(self) -> dict[str, Any]:
        return {
            "tokenizer": _TOKENIZER_FILE,
            "max_tokens": self._state["max_tokens"],
            "padding": self.missing_value,
        }

    def files(self) -> dict[str, bytes]:
        return {_TOKENIZER_FILE: PretrainedTokenizer.from_state(self._state).as_json().encode()}

    def values_at_once(self, outputs: int) -> int:
        return _TOKENS_AT_ONCE

    def shared_with(self, others: Sequence[ExportedInput]) -> Sequence[ExportedInput]:
        for other in others:
            theirs = other._state["tokenizer"] if isinstance(other, ExportedTokens) else None
            if theirs != self._state["tokenizer"]:
                raise self._not_shared()
        return super().shared_with(others)


def exported_text(spec: InputSpec, state: State) -> ExportedText:
    return (ExportedNgrams if state["text_form"] == NGRAMS else ExportedTokens)(spec, state)


def _hashes_in(state: State) -> np.ndarray:
    """The n-gram that the most texts have comes first."""
    return np.frombuffer(base64.b64decode(state["hashes"]), "<u4")
