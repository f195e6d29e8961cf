"""What each linear term of a fused model is given."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, islice
from typing import Literal, NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from feedline.data.spec import InputSpec
from feedline.nn.features import Features
from feedline.nn.fusion.encoders import holds_image, holds_ngrams, holds_tokens
from feedline.nn.fusion.pairs import compare_ngrams, compare_vectors
from feedline.nn.fusion.principal_axes import PrincipalAxes
from feedline.nn.fusion.tfidf import Bag, TfIdf

#: Beyond this many pairs of inputs, the later ones are neither compared nor crossed.
_MOST_PAIRS = 6
_AXES_OF_A_TABLE, _OTHER_AXES = 32, 8
_THUMBNAIL_SIDE = 4
_CLIP_LIMIT = 3
Role = Literal["single", "compared", "crossed"]
#: For each input's name: its encoder's vectors if it has one, and otherwise the batch itself.
Values = Mapping[str, Tensor]


class Part(NamedTuple):
    """One summand of the model's outputs."""

    #: The fields that it depends on.
    fields: tuple[str, ...]
    what: str
    role: Role = "single"


class TermFeatures(nn.Module):
    def __init__(
        self, specs: Sequence[InputSpec], encoded: Collection[str], example: Values
    ) -> None:
        """`encoded` has the names of the inputs that come as an encoder's vectors."""
        super().__init__()
        self._specs, self._encoded = specs, encoded
        ngrams = next(filter(holds_ngrams, specs), None)
        table = next((spec for spec in specs if spec.has_columns), None)
        self.tfidf = TfIdf(ngrams) if ngrams else None
        self.columns = Features(table).requires_grad_(False) if table else None
        # A text in two forms is summed up by its encoder, which comes second.
        self._summed_up = {spec.field: spec for spec in specs if self._has_summary(spec)}
        of_other_kinds = (
            (first.field, second.field)
            for first, second in combinations(self._summed_up.values(), 2)
            if first.kind != second.kind
        )
        self._crossed = list(islice(of_other_kinds, _MOST_PAIRS))
        self.axes = nn.ModuleList(
            PrincipalAxes(
                summary.shape[1],
                _AXES_OF_A_TABLE if self._summed_up[field].has_columns else _OTHER_AXES,
            )
            for field, summary in self.summaries(example).items()
        )

    def single(self, values: Values) -> dict[Part, Bag | Tensor]:
        features: dict[Part, Bag | Tensor] = {}
        for spec in self._specs:
            fields, value = (spec.field, *spec.details.get("joined_with", ())), values[spec.name]
            if holds_ngrams(spec):
                features[Part(fields, "n-grams")] = self._bag(value)
            elif holds_tokens(spec):
                features[Part(fields, "encoder")] = functional.normalize(value, dim=1)
            elif spec.name in self._encoded:
                features[Part(fields, "encoder")] = value
                is_missing = value.abs().amax(1, keepdim=True) == 0
                features[Part(fields, "absence")] = 2.0 * is_missing - 1
        return features

    def compared(self, single: Mapping[Part, Bag | Tensor]) -> dict[Part, Bag | Tensor]:
        """Of each pair of texts."""
        texts = dict.fromkeys(
            spec.field for spec in self._specs if holds_ngrams(spec) or holds_tokens(spec)
        )
        features: dict[Part, Bag | Tensor] = {}
        for pair in islice(combinations(texts, 2), _MOST_PAIRS):
            comparisons: dict[str, Bag | Tensor] = {}
            for what in ("n-grams", "encoder"):
                first, second = (single.get(Part((field,), what)) for field in pair)
                if isinstance(first, Bag) and isinstance(second, Bag):
                    assert self.tfidf
                    comparisons |= compare_ngrams(first, second, self.tfidf.is_word)
                elif isinstance(first, Tensor) and isinstance(second, Tensor):
                    comparisons |= compare_vectors(first, second)
            features |= {Part(pair, what, "compared"): value for what, value in comparisons.items()}
        return features

    def summaries(self, values: Values) -> dict[str, Tensor]:
        """A dense vector for each field that has one. None of them is learnt."""
        return {
            field: self._summary(spec, values[spec.name]) for field, spec in self._summed_up.items()
        }

    def adapt_to(self, summaries: Mapping[str, Tensor]) -> None:
        if self._crossed:
            for axes, summary in zip(self.axes, summaries.values(), strict=True):
                assert isinstance(axes, PrincipalAxes)
                axes.adapt_to(summary)

    def crossed(self, summaries: Mapping[str, Tensor]) -> dict[Part, Tensor]:
        """Products of two inputs' main axes, by which one can change what the other means."""
        pairs = zip(summaries.items(), self.axes, strict=True)
        main = {field: axes(summary) for (field, summary), axes in pairs}
        return {
            Part((first, second), "products", "crossed"): (
                main[first][:, :, None] * main[second][:, None]
            ).flatten(1)
            for first, second in self._crossed
        }

    def _has_summary(self, spec: InputSpec) -> bool:
        is_row = spec.has_columns and len(spec.shape) == 1
        return is_row or holds_ngrams(spec) or holds_image(spec) or spec.name in self._encoded

    def _summary(self, spec: InputSpec, value: Tensor) -> Tensor:
        if spec.name in self._encoded:
            return functional.normalize(value, dim=1)
        if holds_ngrams(spec):
            return self._bag(value).sketch()
        if holds_image(spec):
            block = [max(side // _THUMBNAIL_SIDE, 1) for side in spec.shape[1:]]
            return functional.avg_pool2d(value.float(), block).flatten(1)
        assert self.columns
        columns = self.columns(value)
        return columns * (1 + columns.square() / _CLIP_LIMIT**2).rsqrt()

    def _bag(self, indices: Tensor) -> Bag:
        assert self.tfidf
        bag: Bag = self.tfidf(indices)
        return bag
