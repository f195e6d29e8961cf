"""A GRU over time, for a table's windows and for sequences that come with a mask."""

import torch
from torch import nn

from feedline import Count, DataSpec, Features, FeedlineError


class Recurrent(nn.Module):
    def __init__(self, spec: DataSpec, width: int) -> None:
        super().__init__()
        self.features = Features(spec.inputs[0])
        step_width = self.features.width if len(spec.shape) == 2 else 1
        self.gru = nn.GRU(step_width, width, batch_first=True)
        # The head gets the last state, the mean state and the last step itself, because the
        # latest value is often most of a forecast.
        self.head = nn.Linear(2 * width + step_width, spec.outputs)

    def forward(self, steps: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """`mask` is batch x time. It is true for the real steps, which precede the padding."""
        steps = self.features(steps)
        if steps.ndim != 3:
            steps = steps[..., None]  # Each step is a single number.
        states, _ = self.gru(steps)
        if mask is None:
            last_state = states[:, -1]
            mean_state = states.mean(1)
            last_step = steps[:, -1]
        else:
            mask = mask != 0  # A mask of integers reaches the model as floats.
            lengths = mask.sum(1).clamp(min=1)
            samples = torch.arange(len(steps), device=steps.device)
            last_indices = lengths - 1
            mean_state = (states * mask[..., None]).sum(1) / lengths[:, None]
            last_state = states[samples, last_indices]
            last_step = steps[samples, last_indices]
        return self.head(torch.cat([last_state, mean_state, last_step], dim=1))


def build(spec: DataSpec, *, width: Count) -> nn.Module:
    masks = spec.inputs[1:]
    has_only_a_mask = len(masks) <= 1 and all(
        mask.shape == spec.shape[:1] and not mask.dtype.startswith("float") for mask in masks
    )
    if not has_only_a_mask or len(spec.shape) not in (1, 2):
        shapes = " and ".join(str(input_spec.shape) for input_spec in spec.inputs)
        raise FeedlineError(
            f"model=sequence takes time x features, and perhaps a mask over time, but the data "
            f"has the shape {shapes}. Try model=auto."
        )
    return Recurrent(spec, width)
