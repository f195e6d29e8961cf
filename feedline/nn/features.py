"""The first layer of a model on tables or arrays."""

import torch
from torch import nn

from feedline.data.spec import InputSpec

_MOST_ONE_HOT = 32
_EMBEDDING = 16


class Features(nn.Module):
    """Makes scaled floats of one input. `width` is the size of their last axis.

    A table's categories become one-hot, or embeddings where they are many; an unseen one is zeros.
    """

    mean: torch.Tensor | None
    std: torch.Tensor
    hot_columns: torch.Tensor
    hot_indices: torch.Tensor

    def __init__(self, spec: InputSpec) -> None:
        super().__init__()
        self._numbers = len(spec.numbers) if spec.kind == "table" else None
        self.width = len(spec.numbers) if spec.kind == "table" else (spec.shape or (1,))[-1]
        self.register_buffer("mean", torch.tensor(spec.mean) if spec.mean else None)
        self.register_buffer("std", torch.tensor(spec.std) if spec.std else None)
        small = [
            (at, size) for at, (_, size) in enumerate(spec.categories) if size <= _MOST_ONE_HOT
        ]
        columns = [at for at, size in small for _ in range(1, size)]
        indices = [index for _, size in small for index in range(1, size)]
        self.register_buffer("hot_columns", torch.tensor(columns).long(), persistent=False)
        self.register_buffer("hot_indices", torch.tensor(indices).float(), persistent=False)
        self.embeddings = nn.ModuleDict()
        for at, (_, size) in enumerate(spec.categories):
            if size > _MOST_ONE_HOT:
                self.embeddings[str(at)] = embedding = nn.Embedding(size, _EMBEDDING, padding_idx=0)
                embedding.weight.data *= 0.1
        self.width += len(columns) + _EMBEDDING * len(self.embeddings)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._numbers is None:
            inputs = inputs.float() if inputs.ndim > 1 else inputs.float()[:, None]
            return inputs if self.mean is None else (inputs - self.mean) / self.std
        if self._numbers == inputs.shape[-1]:
            return inputs
        categories = inputs[..., self._numbers :]
        one_hot = categories[..., self.hot_columns] == self.hot_indices
        embedded = [layer(categories[..., int(at)].long()) for at, layer in self.embeddings.items()]
        return torch.cat(
            [inputs[..., : self._numbers], one_hot.to(inputs.dtype), *embedded], dim=-1
        )
