"""Texts: class folders of .txt files, or lines of `label<TAB>text`, `__label__x text` or text."""

from collections.abc import Mapping
from typing import Literal

from feedline import Auto, DatasetConfig, IndexedSource, StreamedSource
from feedline.data.formats import (
    holds_image_list,
    holds_texts,
    is_folder,
    list_folder,
    table_kinds_at,
    text_sources,
    write_requests,
)

write_sample = write_requests


def recognises(config: DatasetConfig) -> bool:
    return holds_texts(config) or _is_left_over(config)


def _is_left_over(config: DatasetConfig) -> bool:
    """A folder of .txt files that fits no format. This one can say best what it lacks."""
    folder = config.paths()["train"]
    if config.options or not is_folder(folder):
        return False
    contents = list_folder(folder)
    names = [name.lower() for name in (*contents.folders, *contents.files)]
    names = [name for name in names if not name.startswith(("readme", "licen"))]
    are_texts = bool(names) and all(name.endswith((".txt", ".txt.gz")) for name in names)
    return are_texts and not table_kinds_at(config) and not holds_image_list(config)


def sources(
    config: DatasetConfig,
    *,
    layout: Literal["auto", "files", "tabs", "fasttext", "first_word", "plain"] = "auto",
    header: Auto | bool = "auto",
) -> Mapping[str, IndexedSource | StreamedSource]:
    return text_sources(config, layout=layout, header=header)
