"""A GRU over time, for a table's windows and for sequences that come with a mask."""

import torch
from torch import nn

from feedline import DataSpec, Features, FeedlineError
from feedline.config.schema import Count


class Recurrent(nn.Module):
    def __init__(self, spec: DataSpec, width: int) -> None:
        super().__init__()
        self.features = Features(spec.inputs[0])
        size = self.features.width if len(spec.shape) == 2 else 1
        self.gru = nn.GRU(size, width, batch_first=True)
        # The last step goes straight to the head too: it is often most of a forecast.
        self.head = nn.Linear(2 * width + size, spec.outputs)

    def forward(self, steps: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        steps = self.features(steps)
        steps = steps if steps.ndim == 3 else steps[..., None]
        states, _ = self.gru(steps)
        if mask is None:
            return self.head(torch.cat([states[:, -1], states.mean(1), steps[:, -1]], dim=1))
        lengths = mask.sum(1).clamp(min=1)
        last = torch.arange(len(steps), device=steps.device), lengths - 1
        mean = (states * mask[..., None]).sum(1) / lengths[:, None]
        return self.head(torch.cat([states[last], mean, steps[last]], dim=1))


def build(spec: DataSpec, *, width: Count) -> nn.Module:
    if len(spec.inputs) > 2 or len(spec.shape) not in (1, 2):
        raise FeedlineError(
            f"model=sequence takes time x features, but the data has the shape {spec.shape}. "
            "Try model=auto."
        )
    return Recurrent(spec, width)
