"""Finds free text among values that are in no table."""

from collections.abc import Collection, Mapping, Sequence

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import find_column
from feedline.data.formats.tables.columns.mixed.free_text import word_counts

_FEWEST_WORDS = 3
_FIRST_VERSION_WITH_TEXT = 3


def are_wordy(texts: Collection[str]) -> bool:
    """Whether they have several words each, and are not the names of files."""
    filled = [text.encode(errors="replace").decode() for text in texts if text.strip()]
    return bool(filled) and word_counts(filled).mean() >= _FEWEST_WORDS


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
