"""Putting saved weights into a model."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import nn

from feedline.errors import FeedlineError

Weights = Mapping[str, Any]


def load_weights(model: nn.Module, weights: Weights) -> None:
    state: Any = OrderedDict(weights)
    # Some layers want to be told their version, which a plain dict does not carry.
    state._metadata = getattr(model.state_dict(), "_metadata", None)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise FeedlineError(f"The model's code does not fit the checkpoint. {error}") from None
