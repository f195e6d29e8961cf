"""The pretrained part of a fused model: a vector for each text and each image."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from feedline.data.fields.registry import codec_for
from feedline.data.fields.text.ngrams import NGRAMS
from feedline.data.fields.text.tokens import TOKENS
from feedline.data.spec import InputSpec
from feedline.nn.forward import scores_in


def holds_tokens(spec: InputSpec) -> bool:
    return spec.details.get("form") == TOKENS


def holds_ngrams(spec: InputSpec) -> bool:
    return spec.details.get("form") == NGRAMS


def holds_image(spec: InputSpec) -> bool:
    """An array of three axes is none: it is neither resized nor normalised for an encoder."""
    return len(spec.shape) == 3 and codec_for(spec.kind).has_pixels


def image_vectors(encoder: nn.Module, images: Tensor) -> Tensor:
    # The loader gives zeros for an image that a sample lacks, and so does this.
    is_present = images.flatten(1).abs().amax(1, keepdim=True) > 0
    return scores_in(encoder(images)).flatten(1) * is_present


class Encoders(nn.Module):
    """All texts share one encoder, and so do all images."""

    def __init__(
        self, specs: Sequence[InputSpec], text: nn.Module | None, image: nn.Module | None
    ) -> None:
        """Each encoder gives a vector for each sample. One that `joins_pairs` takes two texts."""
        super().__init__()
        self.text, self.image = text, image
        self._specs = specs
        #: The places, among the model's inputs, of those that are encoded.
        self.places = [place for place, spec in enumerate(specs) if self._takes(spec)]
        #: The model's inputs as the head sees them, where a joined pair of texts is one.
        self.specs_for_head = list(specs)
        #: For each vector, the places of the inputs that it is made of.
        self._sources = {place: [place] for place in self.places}
        if getattr(text, "joins_pairs", False):
            self._join(*(place for place in self.places if holds_tokens(specs[place])))
        #: The name and the size of each vector.
        self.names = [specs[place].name for place in self._sources]
        self.widths = list(map(self._width, self._sources.values()))

    def forward(self, *inputs: Tensor) -> Tensor:
        """The vectors side by side."""
        if not self.places:
            return inputs[0].new_zeros(inputs[0].shape[0], 0, dtype=torch.float32)
        vectors = [
            self._encode(self._specs[first], [inputs[place] for place in places])
            for first, places in self._sources.items()
        ]
        return torch.cat(vectors, dim=1)

    def _takes(self, spec: InputSpec) -> bool:
        if holds_tokens(spec):
            return self.text is not None
        return holds_image(spec) and self.image is not None

    def _join(self, first: int, second: int) -> None:
        self._sources[first] += self._sources.pop(second)
        details = self._specs[first].details | {"joined_with": [self._specs[second].field]}
        self.specs_for_head[first] = replace(self._specs[first], details=details)
        del self.specs_for_head[second]

    def _encode(self, spec: InputSpec, values: list[Tensor]) -> Tensor:
        if holds_tokens(spec):
            assert self.text is not None
            return self.text(*values).float()
        assert self.image is not None
        return image_vectors(self.image, *values)

    @torch.no_grad()
    def _width(self, places: list[int]) -> int:
        self.eval()
        spec = self._specs[places[0]]
        if holds_tokens(spec):
            example = torch.full((1, 2), int(spec.details["padding"] == 0))
        else:
            example = torch.ones(1, *spec.shape)
        return self._encode(spec, [example] * len(places)).shape[1]
