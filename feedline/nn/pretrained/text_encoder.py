"""A transformer that gives one vector for each text, or for each pair of texts."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

Pooling = Literal["mean", "cls", "max", "last"]
#: About this many tokens pass through the transformer at once, padding included.
_TOKENS_AT_ONCE = 1024


class TextEncoder(nn.Module):
    """`transformer` is called as Hugging Face's models are."""

    def __init__(
        self,
        transformer: nn.Module,
        padding: int,
        *,
        pooling: Pooling = "mean",
        pair: dict[str, Any] | None = None,
    ) -> None:
        """`padding` and `pair` are among the `details` of an input of tokens.

        With the template for a `pair`, a fused model gives it both texts of a sample at once.
        """
        super().__init__()
        self.transformer, self._padding, self._pooling = transformer, padding, pooling
        self.joins_pairs = pair is not None
        self._pairs = _PairJoiner(pair, padding) if pair else None
        config = getattr(transformer, "config", None)
        self._takes_types = self.joins_pairs and getattr(config, "type_vocab_size", 0) > 1

    def forward(self, tokens: Tensor, second: Tensor | None = None) -> Tensor:
        lengths, types = _lengths(tokens, self._padding), torch.zeros_like(tokens)
        if second is not None:
            assert self._pairs
            tokens, types, lengths = self._pairs(tokens, second)
        if not tokens.is_cpu or torch.compiler.is_compiling():
            return self._vectors(tokens, types, lengths)
        # On a CPU, padding costs as much as text. So texts of like length pass together.
        order = lengths.argsort(descending=True, stable=True)
        vectors, start = [], 0
        while start < len(order):
            longest = max(int(lengths[order[start]]), 1)
            rows = order[start : start + max(_TOKENS_AT_ONCE // longest, 1)]
            vectors.append(
                self._vectors(tokens[rows, :longest], types[rows, :longest], lengths[rows])
            )
            start += len(rows)
        return torch.cat(vectors)[order.argsort()]

    def _vectors(self, tokens: Tensor, types: Tensor, lengths: Tensor) -> Tensor:
        # Some tokenizers give an empty text no token at all, but attention needs one.
        last = lengths.clamp(min=1)[:, None] - 1
        positions = _positions(tokens)
        is_text = positions <= last
        inputs = {"input_ids": tokens.clamp(min=0), "attention_mask": is_text.long()}
        if self._takes_types:
            inputs["token_type_ids"] = types
        hidden = self.transformer(**inputs)[0].float()
        if self._pooling == "cls":
            vectors = hidden[:, 0]
        elif self._pooling == "max":
            vectors = hidden.masked_fill(~is_text[..., None], -torch.inf).amax(1)
        else:
            counts = positions == last if self._pooling == "last" else is_text
            vectors = (hidden * counts[..., None]).sum(1) / counts.sum(1, keepdim=True)
        return vectors * (lengths > 0)[:, None]


class _PairJoiner(nn.Module):
    """Of two texts that were tokenised apart, it makes what the tokenizer makes of the pair."""

    #: The special tokens before, between and after the texts, and a place for each text.
    tokens: Tensor
    types: Tensor

    def __init__(self, template: dict[str, Any], padding: int) -> None:
        super().__init__()
        self._padding, self._limit = padding, template["most_tokens"]
        self._opening, self._closing = template["around_one"]
        self._first, self._second = template["places"]
        self.register_buffer("tokens", torch.tensor(template["tokens"]), persistent=False)
        self.register_buffer("types", torch.tensor(template["types"]), persistent=False)

    def forward(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens, their types, and how many each pair has."""
        first_length, second_length = self._cut_lengths(first, second)
        texts = {self._first: (first, first_length), self._second: (second, second_length)}
        tokens, types, are_kept = [], [], []
        for place in range(len(self.tokens)):
            if place in texts:
                piece, length = texts[place]
                in_text = _positions(piece) - self._opening
                is_kept = (in_text >= 0) & (in_text < length[:, None])
            else:
                piece = self.tokens[place].expand(first.shape[0], 1)
                is_kept = torch.ones_like(piece, dtype=torch.bool)
            tokens.append(piece)
            types.append(self.types[place].expand_as(piece))
            are_kept.append(is_kept)
        kept = torch.cat(are_kept, dim=1)
        # Sorting moves what is kept to the front, in its order.
        order = (_positions(kept) + kept.shape[1] * (~kept).long()).argsort(dim=1)
        width = torch.sym_min(kept.shape[1], self._limit)
        order = order.index_select(1, torch.arange(width, device=order.device))
        joined = torch.cat(tokens, dim=1).masked_fill(~kept, self._padding)
        return joined.gather(1, order), torch.cat(types, dim=1).gather(1, order), kept.sum(1)

    def _cut_lengths(self, *texts: Tensor) -> tuple[Tensor, Tensor]:
        """Without special tokens. The longer text is cut first."""
        specials = self._opening + self._closing
        first, second = ((_lengths(text, self._padding) - specials).clamp(min=0) for text in texts)
        room = self._limit - (len(self.tokens) - len(texts))
        first = torch.minimum(first, (room - second).clamp(min=room // 2))
        return first, torch.minimum(second, room - first)


def _positions(tokens: Tensor) -> Tensor:
    return torch.arange(tokens.shape[1], device=tokens.device)


def _lengths(tokens: Tensor, padding: int) -> Tensor:
    """Up to the last token that is no padding, since a text may spell out the padding's token."""
    return ((_positions(tokens) + 1) * (tokens != padding)).amax(1)
