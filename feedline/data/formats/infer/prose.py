"""Tells free text from labels, names and codes, in any script."""

import re
from collections.abc import Collection, Mapping, Sequence

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.tables.column_names import find_column

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no blanks between words.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
#: In those scripts, two characters count as a word.
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_{_UNSPACED}][^\s{_UNSPACED}]*")
_FEWEST_WORDS = 3
_CHARACTERS_LOOKED_AT = 200
_FIRST_VERSION_WITH_TEXT = 3


def word_count(text: str) -> int:
    """Of the text's start. Numbers are no words."""
    return len(_WORD.findall(text[:_CHARACTERS_LOOKED_AT]))


def are_wordy(texts: Collection[str]) -> bool:
    """Whether they have several words each, and are not the names of images."""
    filled = [text for text in texts if text.strip()]
    image_names = sum(text.lower().endswith(EXTENSIONS) for text in filled)
    words = sum(map(word_count, filled))
    return 2 * image_names < len(filled) and words >= _FEWEST_WORDS * len(filled)


def is_free_text(values: Sequence[object]) -> bool:
    """Whether some values of one field are strings of several words that seldom repeat."""
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    return are_wordy(texts) and len(set(texts)) > 0.75 * len(texts)


def text_names(
    examples: Mapping[str, Sequence[object]], config: DatasetConfig, all_names: Sequence[str]
) -> list[str]:
    """The fields that `dataset.text` lists, or else those whose examples are free text."""
    if isinstance(config.text, list):
        return [find_column(wanted, all_names, "dataset.text") for wanted in config.text]
    if config.reading_version < _FIRST_VERSION_WITH_TEXT and config.text is None:
        return []
    return [name for name, values in examples.items() if is_free_text(values)]
