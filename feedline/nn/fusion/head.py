"""The part of a fused model that always trains: a sum of linear terms and of networks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from feedline.data.spec import DataSpec, InputSpec
from feedline.nn.fusion.encoders import Encoders, holds_ngrams
from feedline.nn.fusion.networks import HELD_OUT_EVERY, FixedGate, LearntGate
from feedline.nn.fusion.term_features import Part, TermFeatures, Values
from feedline.nn.fusion.terms import DenseTerm, SparseTerm, Term, TunedTerm
from feedline.nn.fusion.tfidf import Bag
from feedline.runtime.randomness import hashed, key
from feedline.runtime.transfer import sent

#: Given a part and its outputs, what is added up in their place.
Replacement = Callable[[Part, Tensor], Tensor]


class FusionHead(nn.Module):
    #: Whether the terms have their priors, which they get before the first step.
    is_weighed: Tensor

    def __init__(
        self, spec: DataSpec, encoders: Encoders, network_for: Callable[[InputSpec], nn.Module]
    ) -> None:
        super().__init__()
        self.spec, self._widths = spec, encoders.widths
        #: The places, among the model's inputs, of those that no encoder takes.
        self.places = [place for place in range(len(spec.inputs)) if place not in encoders.places]
        self._encoded = encoders.names
        self._direct = [spec.inputs[place] for place in self.places]
        self.network_inputs = [direct for direct in self._direct if not holds_ngrams(direct)]
        self.gates = nn.ModuleList(
            (FixedGate if direct.has_columns else LearntGate)(network_for(direct))
            for direct in self.network_inputs
        )
        self.bias = nn.Parameter(torch.zeros(spec.outputs))
        self.register_buffer("is_weighed", torch.tensor(False))

        example = self.by_name(torch.zeros(1, sum(self._widths)), *map(_example, self._direct))
        self.features = TermFeatures(encoders.specs_for_head, self._encoded, example)
        features = self._term_features(example, {"compared", "crossed"})
        self._terms = {part: self._term_for(part, value) for part, value in features.items()}
        self.terms = nn.ModuleList(self._terms.values())
        self._used_terms = self._terms
        self._replacement: Replacement | None = None
        self._is_held_out: Tensor | None = None
        self.register_load_state_dict_post_hook(_skip_unused_terms)

    def forward(self, vectors: Tensor, *direct: Tensor) -> Any:
        """In training, the outputs of each member of an ensemble, and the terms' penalty."""
        values = self.by_name(vectors, *direct)
        # The terms are cheap, and their many small products need all of float32's digits.
        with torch.autocast(vectors.device.type, enabled=False):
            features = self._term_features(values, {part.role for part in self._used_terms})
            parts = {part: term(features[part]) for part, term in self._used_terms.items()}
        # These have losses of their own, in which they are added to all the others.
        apart: dict[Part, Tensor] = {}
        for spec, gate in zip(self.network_inputs, self.gates, strict=True):
            part = Part((spec.field,), "network")
            parts[part], ungated = gate(values[spec.name], self._is_held_out)
            if ungated is not None:
                apart[part] = ungated
        if self._replacement:
            parts = {part: self._replacement(part, summand) for part, summand in parts.items()}
        outputs = sum(parts.values(), self.bias.expand(vectors.shape[0], -1))
        if not self.training:
            return outputs
        members = [outputs if outputs.ndim == 3 else outputs[None]]
        for part, own in apart.items():
            of_the_others = members[0].mean(0, keepdim=True) - parts[part]
            members.append(of_the_others.detach() + own)
        penalties = [term.penalty() for term in self._used_terms.values()]
        return {"members": torch.cat(members), "penalty": sum(penalties, outputs.new_zeros(()))}

    @contextmanager
    def training_on(self, positions: Tensor) -> Iterator[None]:
        """The next batch has these samples. The same ones are held out in every epoch."""
        if any(isinstance(gate, LearntGate) for gate in self.gates):
            is_held_out = hashed(key("held out"), positions.numpy()) % HELD_OUT_EVERY == 0
            self._is_held_out = sent(is_held_out, self.bias.device)
        try:
            yield
        finally:
            self._is_held_out = None

    def by_name(self, vectors: Tensor, *direct: Tensor) -> dict[str, Tensor]:
        encoded = vectors.float().split(self._widths, dim=1) if self._widths else ()
        names = [*self._encoded, *(spec.name for spec in self._direct)]
        return dict(zip(names, [*encoded, *direct], strict=True))

    def term(self, part: Part) -> Term:
        return self._terms[part]

    @contextmanager
    def replacing(self, replacement: Replacement) -> Iterator[None]:
        self._replacement = replacement
        try:
            yield
        finally:
            self._replacement = None

    def skip_unused_terms(self) -> None:
        self._used_terms = {part: term for part, term in self._terms.items() if term.pace > 0}

    def _term_features(self, values: Values, roles: Collection[str]) -> dict[Part, Bag | Tensor]:
        features = self.features.single(values)
        if "compared" in roles:
            features |= self.features.compared(features)
        if "crossed" in roles:
            features |= self.features.crossed(self.features.summaries(values))
        return features

    def _term_for(self, part: Part, features: Bag | Tensor) -> Term:
        if isinstance(features, Bag):
            ngrams = next(filter(holds_ngrams, self._direct))
            return SparseTerm(ngrams.details["known"], self.spec.outputs)
        if part.what == "encoder" and not self.spec.is_frozen:
            return TunedTerm(features.shape[1], self.spec.outputs)
        return DenseTerm(features.shape[1], self.spec.outputs)


def _skip_unused_terms(head: FusionHead, incompatible_keys: object) -> None:
    head.skip_unused_terms()


def _example(spec: InputSpec) -> Tensor:
    shape = (1,) if holds_ngrams(spec) else spec.shape
    return torch.zeros(1, *shape, dtype=getattr(torch, spec.dtype))
