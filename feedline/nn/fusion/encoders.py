"""The pretrained part of a fused model: a vector for each text and each image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from feedline.data.fields.text.ngrams import NGRAMS
from feedline.data.fields.text.tokens import TOKENS
from feedline.data.spec import InputSpec


def holds_tokens(spec: InputSpec) -> bool:
    return spec.details.get("form") == TOKENS


def holds_ngrams(spec: InputSpec) -> bool:
    return spec.details.get("form") == NGRAMS


def holds_image(spec: InputSpec) -> bool:
    return len(spec.shape) == 3


class Encoders(nn.Module):
    """All texts share one encoder, and so do all images."""

    def __init__(
        self, specs: Sequence[InputSpec], text: nn.Module | None, image: nn.Module | None
    ) -> None:
        """Each encoder gives a vector for each sample."""
        super().__init__()
        self.text, self.image = text, image
        self._specs = specs
        #: The places, among the model's inputs, of those that are encoded.
        self.places = [place for place, spec in enumerate(specs) if self._takes(spec)]
        #: The size of each one's vector.
        self.widths = [self._width(specs[place]) for place in self.places]

    def forward(self, *inputs: Tensor) -> Tensor:
        """The vectors side by side."""
        if not self.places:
            return inputs[0].new_zeros(inputs[0].shape[0], 0, dtype=torch.float32)
        vectors = [self._encode(self._specs[place], inputs[place]) for place in self.places]
        return torch.cat(vectors, dim=1)

    def _takes(self, spec: InputSpec) -> bool:
        if holds_tokens(spec):
            return self.text is not None
        return holds_image(spec) and self.image is not None

    def _encode(self, spec: InputSpec, values: Tensor) -> Tensor:
        if holds_tokens(spec):
            assert self.text is not None
            return self.text(values).float()
        assert self.image is not None
        # The loader gives zeros for an image that a sample lacks, and so does this.
        is_present = values.flatten(1).abs().amax(1, keepdim=True) > 0
        return self.image(values).float() * is_present

    @torch.no_grad()
    def _width(self, spec: InputSpec) -> int:
        self.eval()
        if holds_tokens(spec):
            example = torch.full((1, 2), int(spec.details["padding"] == 0))
        else:
            example = torch.ones(1, *spec.shape)
        return self._encode(spec, example).shape[1]
