"""What the first `tf.train.Example` records show of each feature."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.prose import text_names
from feedline.data.formats.infer.targets import (
    Preview,
    says_parts,
)
from feedline.data.formats.tables.cells import IMAGE_MAGIC
from feedline.data.formats.tables.columns.evidence import FEWEST_TO_JUDGE
from feedline.errors import FeedlineError

_MOST_EXAMPLES = 256
# Of an encoded image, only the start is kept as an example.
_IMAGE_START_BYTES = 4096


@dataclass
class FeatureProfile:
    """What one feature has looked like in the records so far."""

    types: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    #: Its first value in each of the first records.
    examples: list[Any] = field(default_factory=list)
    #: Whether it has said nothing but `train`, `val` or `test`.
    only_parts: bool = True

    def add(self, value_type: str, values: Sequence[Any]) -> None:
        self.types.add(value_type)
        self.lengths.add(len(values))
        if self.only_parts:
            self.only_parts = value_type == "bytes" and _names_a_part(values[0])
        if len(self.examples) < _MOST_EXAMPLES:
            first = values[0]
            is_image = value_type == "bytes" and IMAGE_MAGIC.match(first)
            self.examples.append(first[:_IMAGE_START_BYTES] if is_image else first)

    def preview(self) -> Preview:
        is_text = self.types == {"bytes"} and self.is_printable
        return Preview(
            is_single=self.is_scalar and (is_text or "bytes" not in self.types),
            is_class=self.is_scalar and (is_text or self.types == {"int"}),
            is_regular=len(self.lengths) == 1,
            says_parts=self.is_scalar and self.only_parts and any(self.examples),
        )

    def allows(self, value_type: str, values: Sequence[Any]) -> bool:
        """Whether these values would change nothing about the feature's field."""
        return value_type in self.types and (len(values) == 1 or self.lengths != {1})

    @property
    def is_scalar(self) -> bool:
        return self.lengths == {1}

    @property
    def never_repeats(self) -> bool:
        return len(set(self.examples)) == len(self.examples)

    @property
    def is_unique(self) -> bool:
        """Whether there are enough examples to say that each record has its own value."""
        return self.never_repeats and len(self.examples) >= FEWEST_TO_JUDGE

    @property
    def is_printable(self) -> bool:
        """For bytes. A line break is not."""
        return all(map(_is_printable, self.examples))


def texts_among(
    names: Sequence[str], profiles: Mapping[str, FeatureProfile], config: DatasetConfig
) -> list[str]:
    """Those that `dataset.text` lists, or else those that hold free text."""
    examples = {}
    for name in names:
        profile = profiles[name]
        if profile.is_scalar and profile.types == {"bytes"}:
            with suppress(UnicodeError):
                examples[name] = [content.decode(config.encoding) for content in profile.examples]
    examples = {name: texts for name, texts in examples.items() if "\0" not in "".join(texts)}
    texts = text_names(examples, config, list(profiles))
    if unfit := [name for name in texts if name in names and name not in examples]:
        raise FeedlineError(
            f"dataset.text names {unfit[0]}, which is not one {config.encoding} string in each "
            "record."
        )
    return [name for name in texts if name in names]


def _names_a_part(content: bytes) -> bool:
    """An empty text contradicts nothing."""
    return not content or says_parts([content[:_IMAGE_START_BYTES].decode(errors="replace")])


def _is_printable(content: bytes) -> bool:
    text = content.decode(errors="replace")
    return "\N{REPLACEMENT CHARACTER}" not in text and text.isprintable()
