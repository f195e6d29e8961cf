"""A transformer that gives one vector for each text."""

import torch
from torch import Tensor, nn

#: About this many tokens pass through the transformer at once, padding included.
_TOKENS_AT_ONCE = 1024


class TextEncoder(nn.Module):
    """The mean over each text's tokens. `transformer` is called as Hugging Face's models are."""

    def __init__(self, transformer: nn.Module, padding: int) -> None:
        super().__init__()
        self.transformer, self._padding = transformer, padding

    def forward(self, tokens: Tensor) -> Tensor:
        if not tokens.is_cpu or torch.compiler.is_compiling():
            return self._mean_vectors(tokens)
        # On a CPU, padding costs as much as text. So texts of like length pass together.
        lengths, order = (tokens != self._padding).sum(1).sort(descending=True, stable=True)
        vectors, start = [], 0
        while start < len(order):
            longest = max(int(lengths[start]), 1)
            rows = order[start : start + max(_TOKENS_AT_ONCE // longest, 1)]
            vectors.append(self._mean_vectors(tokens[rows, :longest]))
            start += len(rows)
        return torch.cat(vectors)[order.argsort()]

    def _mean_vectors(self, tokens: Tensor) -> Tensor:
        mask = (tokens != self._padding).long()
        hidden = self.transformer(input_ids=tokens, attention_mask=mask).last_hidden_state
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
